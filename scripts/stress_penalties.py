"""Check every pair of loss and penalty against Clarabel, on the stress run's small problems.

It fails as `stress.py` does. Derivatives are checked against differences of float64 fits.
"""

import argparse
import itertools
import sys
import warnings
from collections import defaultdict

from joblib import Memory
from stress import MODES, REQUIRED_SHARE, summarise
from stressing.penalties import LOSSES, PENALTIES, case_of, judge, reference
from stressing.problems import SMALL, kind_of

import jaxlin


def references(loss: str, penalty: str, seed: int) -> list[object]:
    case = case_of(loss, penalty, seed)
    return [reference(case, C) for C in case.problem.strengths]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, choices, default in (
        ("--loss", LOSSES, LOSSES),
        ("--penalty", PENALTIES, PENALTIES),
        ("--check", ["fit", "derivative"], ["fit"]),
        ("--mode", MODES, ["plain"]),
        ("--dtype", REQUIRED_SHARE, REQUIRED_SHARE),
    ):
        parser.add_argument(name, nargs="+", choices=list(choices), default=list(default))
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=30, help="seeds for each pair")
    parser.add_argument("--stride", type=int, default=1, help=f"{len(SMALL)} keeps one shape")
    parser.add_argument("--cache", metavar="DIR", help="keep Clarabel's answers here")
    options, tallies = parser.parse_args(), defaultdict(list)
    warnings.simplefilter("ignore", jaxlin.ConvergenceWarning)
    remembered = Memory(options.cache, verbose=0).cache(references)
    seeds = range(options.first, options.first + options.count * options.stride, options.stride)
    seeds = [seed for seed in seeds if kind_of(seed) in SMALL]
    for loss, penalty, seed in itertools.product(options.loss, options.penalty, seeds):
        case, right = case_of(loss, penalty, seed), remembered(loss, penalty, seed)
        for setting in itertools.product(options.check, options.mode, options.dtype):
            title, outcomes = " ".join([loss, *setting]), judge(case, right, *setting)
            tallies[title, setting[-1]].append(outcomes)
            for C, (verdict, detail, _) in zip(case.problem.strengths, outcomes, strict=True):
                if verdict != "converged":
                    lane = f"{penalty}, seed {seed}, {case.problem}, C {C:.1e}"
                    print(f"{verdict}: {title}, {lane}; {detail}", flush=True)
    passed = [summarise(*key, problems) for key, problems in tallies.items()]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
