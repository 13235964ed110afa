"""A quick part of `scripts/stress.py`, and proof that it notices what it looks for."""

from collections import Counter
from dataclasses import replace

import pytest
import stress
from stress import KINDS, Kind

from jaxlin import Linear, svm

QUICK = Kind(40, 5, "squared_hinge"), Kind(20, 60), Kind(500, 12)
EASY_SEED = 2


@pytest.mark.parametrize("kind", QUICK, ids=str)
def test_random_problems_converge(kind, dtype):
    for seed in range(KINDS.index(kind), 36 * len(KINDS), len(KINDS)):
        (outcome,) = stress.check(seed, [dtype])
        assert outcome.verdict == "converged", outcome


@pytest.mark.parametrize(
    ("factor", "verdict"), [(1, "converged"), (1.5, "false converged"), (float("nan"), "NaN")]
)
def test_a_spoiled_fit_is_caught(factor, verdict, monkeypatch):
    def spoiled(*arguments, solve=svm.fit, **options):
        fit = solve(*arguments, **options)
        return replace(fit, model=Linear(factor * fit.model.w, fit.model.b))

    monkeypatch.setattr(svm, "fit", spoiled)
    assert stress.check(EASY_SEED, ["float64"])[0].verdict == verdict


def test_a_w_far_from_the_reference_is_caught():
    problem = stress.problem_of(EASY_SEED)
    reference = stress.reference_of(problem)
    moved = reference._replace(w=1.02 * reference.w)
    assert stress.judge(EASY_SEED, "float64", problem, moved).verdict == "wrong w"


def test_a_problem_past_its_time_limit_fails_the_run(capsys):
    assert stress.main(["--seeds", "2", "--dtype", "float32", "--timeout", "0.001"]) == 1
    assert "hang 1" in capsys.readouterr().out


def test_the_required_shares():
    assert stress.summarise("float32", Counter(converged=99, precision=1))
    assert not stress.summarise("float64", Counter(converged=99, precision=1))
    assert not stress.summarise("float32", Counter(converged=9999, NaN=1))
