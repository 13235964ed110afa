"""Check each family against independent answers, on seeded hard problems.

The run fails on a hang, an error, a NaN, a false gap, a converged lane whose `w` or derivative is
over 1% off, a wrong leave-one-out score, or too small a share of converged lanes. Tune on the
seeds from 0, and report on others. `--seeds 17 408` prints every lane of those problems.
`--solver NAME` runs one SVM solver with no fallback, so it may leave any share unconverged.
"""

import argparse
import itertools
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor
from stressing.answers import answers_of
from stressing.calls import CALLS, Setting, accepts, checks_of
from stressing.judge import FAULTS, Outcome, check
from stressing.problems import FAMILIES, LANES, LARGE, Problem, kind_of, problem_of

from jaxlin._engine.choice import SOLVERS

REQUIRED_SHARE = {"float32": 0.99, "float64": 0.999}
MODES = "plain", "jit"


def run(
    family: str, seeds: Sequence[int], settings: Sequence[Setting], options: argparse.Namespace
) -> Iterator[tuple[Problem, str, Setting, list[Outcome]]]:
    """Call jaxlin in a second process, since compiled code that hangs cannot be interrupted.

    Each kind of problem gets a new one, so that its programs are compiled once and then released.
    """
    for kind, group in itertools.groupby(sorted(seeds, key=kind_of), kind_of):
        names = [name for name in checks_of(family, kind) if name in options.check]
        pool = ProcessPoolExecutor(1)
        try:
            for seed in group if names else ():
                problem = problem_of(family, seed)
                answers = answers_of(problem, options.cache)
                for name, setting in itertools.product(names, settings):
                    job = pool.submit(check, name, problem, answers, setting)
                    try:
                        outcomes = job.result(options.timeout)
                    except (TimeoutError, BrokenProcessPool) as error:
                        verdict = "hang" if isinstance(error, TimeoutError) else "error"
                        outcomes = [Outcome(verdict, repr(error))] * LANES
                        pool.shutdown(kill_workers=True)
                        pool = ProcessPoolExecutor(1)
                    yield problem, name, setting, outcomes
        finally:
            pool.shutdown(kill_workers=True)


def summarise(
    title: str, dtype: str, problems: Sequence[Sequence[Outcome]], alone: bool = False
) -> bool:
    """Print a tally of the problems' lanes, and return whether it meets the requirements."""
    lanes = [lane for problem in problems for lane in problem]
    verdicts = Counter(lane.verdict for lane in lanes)
    share, required = (
        verdicts.pop("converged", 0) / len(lanes),
        0 if alone else REQUIRED_SHARE[dtype],
    )
    whole = sum(all(lane.verdict == "converged" for lane in problem) for problem in problems)
    faults = sum(verdicts[fault] for fault in FAULTS)
    passed = share >= required and not faults
    print(
        f"{title} {'passed' if passed else 'FAILED'}: {faults} faults; {share:.2%} of {len(lanes)} "
        f"lanes converged ({required:.1%} required), and all in {whole} of {len(problems)} problems"
        + "".join(f"; {verdict} {count}" for verdict, count in verdicts.most_common())
        + f"; at a kink or with a vague reference {sum(not lane.sharp for lane in lanes)}"
    )
    return passed


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, choices, default in (
        ("--family", FAMILIES, FAMILIES),
        ("--check", list(CALLS), list(CALLS)),
        ("--dtype", list(REQUIRED_SHARE), list(REQUIRED_SHARE)),
        ("--mode", MODES, ["plain"]),
    ):
        parser.add_argument(
            name, nargs="+", choices=choices, default=default, help=f"default: {' '.join(default)}"
        )
    parser.add_argument("--solver", choices=list(SOLVERS), default="", help="of the SVM, alone")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=1000, help="seeds for each family")
    parser.add_argument("--seeds", type=int, nargs="+", help="run these instead, in detail")
    parser.add_argument("--size", choices=["small", "large"], help="skip the other problems")
    parser.add_argument("--cache", type=Path, metavar="DIR", help="keep the right answers here")
    parser.add_argument("--timeout", type=float, default=300, help="seconds for one call")
    return parser.parse_args(arguments)


def main(arguments: Sequence[str] | None = None) -> int:
    options = parse(arguments)
    seeds = options.seeds or range(options.first, options.first + options.count)
    if options.size:
        seeds = [seed for seed in seeds if (kind_of(seed) in LARGE) == (options.size == "large")]
    seeds = [seed for seed in seeds if accepts(options.solver, kind_of(seed))]
    families = [family for family in options.family if family == "svm" or not options.solver]
    settings = [
        Setting(dtype, mode, options.solver) for mode in options.mode for dtype in options.dtype
    ]
    tallies = defaultdict(list)
    for family in families:
        for problem, name, setting, outcomes in run(family, seeds, settings, options):
            title = " ".join([family, name, *setting]).strip()
            tallies[title, setting.dtype].append(outcomes)
            for strength, (verdict, detail, _) in zip(problem.strengths, outcomes, strict=True):
                if verdict != "converged" or options.seeds:
                    lane = f"seed {problem.seed}, {problem}, strength {strength:.1e}"
                    print(f"{verdict}: {title}, {lane}; {detail}", flush=True)
    if not tallies:
        sys.exit("These options select no problem.")
    passed = [summarise(*key, problems, bool(options.solver)) for key, problems in tallies.items()]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
