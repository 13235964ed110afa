"""Check the softmax and Crammer–Singer losses on the stress run's small problems.

It fails as `stress.py` does. Derivatives are checked against differences of the references.
"""

import argparse
import itertools
import sys
from collections import defaultdict

from joblib import Memory
from stress import MODES, REQUIRED_SHARE, summarise
from stressing.joint import LOSSES, MOST_ENTRIES, STEP, answers_of, check, problem_with_classes
from stressing.problems import SMALL, kind_of


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, choices, default in (
        ("--loss", LOSSES, LOSSES),
        ("--check", ["fit", "derivative"], ["fit"]),
        ("--mode", MODES, ["plain"]),
        ("--dtype", REQUIRED_SHARE, REQUIRED_SHARE),
    ):
        parser.add_argument(name, nargs="+", choices=list(choices), default=list(default))
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=200, help="seeds for each loss")
    parser.add_argument("--stride", type=int, default=1, help=f"{len(SMALL)} keeps one shape")
    parser.add_argument("--cache", metavar="DIR", help="keep the right answers here")
    options, tallies = parser.parse_args(), defaultdict(list)
    remembered = Memory(options.cache, verbose=0).cache(answers_of)
    seeds = range(options.first, options.first + options.count * options.stride, options.stride)
    for loss, seed in itertools.product(options.loss, seeds):
        if kind_of(seed).rows * kind_of(seed).columns > MOST_ENTRIES[loss]:
            continue
        problem = problem_with_classes(seed)
        for name, mode, dtype in itertools.product(options.check, options.mode, options.dtype):
            steps = (0.0,) if name == "fit" else (0.0, STEP, -STEP)
            answers = [remembered(loss, problem, step) for step in steps]
            title, outcomes = (
                f"{loss} {name} {mode} {dtype}",
                check(loss, problem, answers, dtype, mode),
            )
            tallies[title, dtype].append(outcomes)
            for C, (verdict, detail, _) in zip(problem.strengths, outcomes, strict=True):
                if verdict != "converged":
                    lane = f"seed {seed}, {problem.X.shape}, {', '.join(problem.traits)}, C {C:.1e}"
                    print(f"{verdict}: {title}, {lane}; {detail}", flush=True)
    passed = [summarise(*key, problems) for key, problems in tallies.items()]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
