"""A quick part of `scripts/stress.py`, and proof that it notices what it looks for."""

from dataclasses import replace

import numpy as np
import pytest
import stress
from references import close, logistic_solution, ridge_solution, svm_qp
from stressing import judge
from stressing.answers import Estimate, answers_of
from stressing.calls import Setting, call
from stressing.judge import Outcome
from stressing.problems import LANES, Kind, kind_of, problem_of

from jaxlin import Linear, Status

TALL, WIDE, SQUARED = Kind(40, 5), Kind(20, 60), Kind(300, 40, squared=True)
# Well-scaled problems of the kinds TALL and SQUARED.
EASY, EASY_SQUARED = 1, 8
FLOAT64 = Setting("float64")


@pytest.mark.parametrize(
    ("family", "name", "kind", "mode"),
    [
        *(("svm", "fit", kind, "plain") for kind in (TALL, WIDE, SQUARED)),
        *(("logistic", "fit", kind, "plain") for kind in (TALL, WIDE)),
        *(
            ("ridge", name, kind, "plain")
            for name in ("fit", "stream", "leave-one-out")
            for kind in (TALL, WIDE)
        ),
        *((family, "derivative", TALL, "jit") for family in ("svm", "ridge")),
    ],
    ids=lambda value: f"{value.rows}x{value.columns}" if isinstance(value, Kind) else value,
)
def test_hard_problems(family, name, kind, mode, dtype):
    problems = [problem_of(family, seed) for seed in range(350) if kind_of(seed) == kind]
    outcomes = [judge.check(name, p, answers_of(p), Setting(dtype, mode)) for p in problems]
    failures = "\n".join(
        f"seed {problem.seed}: {lane.verdict}; {lane.detail}"
        for problem, lanes in zip(problems, outcomes, strict=True)
        for lane in lanes
        if lane.verdict != "converged"
    )
    verdicts = [lane.verdict for lanes in outcomes for lane in lanes]
    assert not set(verdicts) & set(judge.FAULTS), failures
    # The script's shares need its thousands of lanes. Here two problems may admit failure, and
    # more where float32 cannot hold a derivative.
    excused = len(verdicts) // 4 if (name, dtype) == ("derivative", "float32") else 2 * LANES
    assert len(verdicts) - verdicts.count("converged") <= excused, failures


def independent_w(problem, strength, scales=1, weights=1):
    X, y, weight = problem.X * scales, problem.y, problem.weight * weights
    if problem.family == "ridge":
        return ridge_solution(X, y, strength, weight)[0]
    if problem.family == "logistic":
        return logistic_solution(X, y, strength, weight)[0]
    return svm_qp(X, y, strength, weight, problem.kind.squared)[0]


@pytest.mark.parametrize(
    ("family", "seed"), [("svm", EASY), ("svm", EASY_SQUARED), ("ridge", EASY), ("logistic", EASY)]
)
def test_the_answers_agree_with_clarabel_and_an_svd(family, seed):
    problem, step = problem_of(family, seed), 1e-4
    strength, answer = problem.strengths[1], answers_of(problem)[1]
    close(answer.w.value, independent_w(problem, strength), "float64")
    moves = {
        "strength": lambda t: (strength * (1 + t), 1, 1),
        "weights": lambda t: (strength, 1, 1 + t * problem.weight_rates),
        "column scales": lambda t: (strength, 1 + t * problem.column_rates, 1),
    }
    for direction, move in moves.items():
        after, before = (independent_w(problem, *move(t)) for t in (step, -step))
        error = answer.derivatives[direction].value - (after - before) / (2 * step)
        assert abs(error).max() < 1e-5 * abs(answer.w.value).max()


@pytest.mark.parametrize("seed", [EASY, 4])
def test_the_leave_one_out_answer_is_that_of_refits(seed):
    problem = problem_of("ridge", seed)
    X, y, weight, errors = problem.X, problem.y, problem.weight, []
    for row, others in enumerate(1 - np.eye(len(y))):
        w, b = ridge_solution(X, y, problem.strengths[1], weight * others)
        errors.append(y[row] - X[row] @ w - b)
    score = answers_of(problem)[1].score
    assert score.value == pytest.approx(-np.average(np.square(errors), weights=weight), rel=1e-6)


def scaled(fit, factor, **changes):
    return replace(fit, model=Linear(factor * fit.model.w, fit.model.b), **changes)


def verdicts(family, name, spoil, monkeypatch, warned=False, revise=lambda answer: answer):
    problem = problem_of(family, EASY)
    monkeypatch.setattr(judge, "call", lambda *given: (spoil(call(*given)[0]), warned))
    answers = [revise(answer) for answer in answers_of(problem)]
    return {lane.verdict for lane in judge.check(name, problem, answers, FLOAT64)}


@pytest.mark.parametrize("family", ["svm", "ridge"])
@pytest.mark.parametrize(
    ("spoil", "verdict"),
    [
        (lambda fit: fit, "converged"),
        (lambda fit: scaled(fit, np.nan), "NaN"),
        (lambda fit: scaled(fit, 1.5), "false gap"),
        (lambda fit: replace(fit, gap=fit.gap + 1e-3), "false gap"),
        (lambda fit: scaled(fit, 1.5, status=fit.status + Status.PRECISION), "false gap"),
        (
            lambda fit: scaled(fit, 1.5, status=fit.status + Status.PRECISION, gap=fit.gap + 1),
            "precision",
        ),
        (lambda fit: fit.absent, "error"),
    ],
)
def test_a_spoiled_fit_is_caught(family, spoil, verdict, monkeypatch):
    assert verdicts(family, "fit", spoil, monkeypatch) == {verdict}


@pytest.mark.parametrize(("doubt", "verdict"), [(0, "wrong w"), (0.02, "converged")])
def test_a_wrong_w_is_caught_unless_the_answer_is_in_doubt(doubt, verdict, monkeypatch):
    def revise(answer):
        w = answer.w.value
        return answer._replace(w=Estimate(1.02 * w, doubt * np.linalg.norm(w)))

    assert verdicts("svm", "fit", lambda fit: fit, monkeypatch, revise=revise) == {verdict}


@pytest.mark.parametrize(
    ("factor", "verdict"), [(1.005, "converged"), (1.02, "wrong derivative"), (np.nan, "NaN")]
)
def test_a_spoiled_derivative_is_caught(factor, verdict, monkeypatch):
    def spoil(result):
        return factor * result[0], result[1]

    assert verdicts("ridge", "derivative", spoil, monkeypatch) == {verdict}


@pytest.mark.parametrize(
    ("factor", "warned", "verdict"),
    [
        (1, False, "converged"),
        (1.02, False, "wrong score"),
        (1.02, True, "warned"),
        (np.nan, False, "no score"),
    ],
)
def test_a_spoiled_score_is_caught(factor, warned, verdict, monkeypatch):
    found = verdicts("ridge", "leave-one-out", lambda scores: factor * scores, monkeypatch, warned)
    assert found == {verdict}


def test_a_call_past_its_time_limit_fails_the_run(capsys):
    arguments = "--family svm --check fit --seeds 2 --dtype float32 --timeout 0.001"
    assert stress.main(arguments.split()) == 1
    assert "hang 3" in capsys.readouterr().out


def test_the_required_shares():
    good = [Outcome("converged")]
    assert stress.summarise("", "float32", [good * 99, [Outcome("precision")]])
    assert not stress.summarise("", "float64", [good * 99, [Outcome("precision")]])
    assert not stress.summarise("", "float32", [good * 9999, [Outcome("NaN")]])


@pytest.mark.parametrize("solver", ["newton", "active_set", "dual_gradients"])
def test_a_solver_alone_has_no_fault(solver):
    problems = [problem_of("svm", seed) for seed in range(100) if kind_of(seed) == WIDE]
    setting = Setting("float32", solver=solver)
    outcomes = [judge.check("fit", p, answers_of(p), setting) for p in problems]
    assert stress.summarise(solver, "float32", outcomes, alone=True)
    converged = [lane.verdict == "converged" for lanes in outcomes for lane in lanes]
    # Only Newton's method has a guarantee, so no failure at all would show that a fallback ran.
    assert any(converged)
    assert all(converged) == (solver == "newton")
