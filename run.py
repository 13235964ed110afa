#!/usr/bin/env python3
"""Run jaxlin from a clone, in an environment that this script sets up on first use.

python3 run.py sweep [ARGUMENTS]    the `jaxlin` command, here with its `sweep` verb
python3 run.py test [ARGUMENTS]     the tests
python3 run.py lint                 ruff and mypy
python3 run.py SCRIPT.py [...]      a script, such as scripts/benchmark.py

Each Python version has its own environment, `.venv3.X`, with the newest JAX that it supports.
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
HOME = ROOT / f".venv{sys.version_info.major}.{sys.version_info.minor}"
PYTHON = HOME / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def python(*arguments: str, cwd: Path | None = None) -> None:
    if status := subprocess.run([PYTHON, *arguments], cwd=cwd, check=False).returncode:
        sys.exit(status)


def install(extra: str) -> None:
    """Install the project with `extra`, unless that was done since its requirements changed."""
    stamp, requirements = HOME / f"installed-{extra}", (ROOT / "pyproject.toml").read_bytes()
    if stamp.exists() and stamp.read_bytes() == requirements:
        return
    print(f"Installing jaxlin[{extra}] into {HOME.name}", file=sys.stderr, flush=True)
    if not any(HOME.glob("installed-*")):
        venv.create(HOME, with_pip=True, clear=True)
    python("-m", "pip", "install", "--quiet", "--editable", f".[{extra}]", cwd=ROOT)
    stamp.write_bytes(requirements)


def main(verb: str = "", *arguments: str) -> None:
    if verb in ("", "-h", "--help"):
        print(__doc__)
    elif verb == "test":
        install("test")
        # Neighbouring tests share compiled programs, and `worksteal` keeps them on one worker.
        workers = "--numprocesses=auto", "--maxprocesses=8", "--dist=worksteal"
        python("-m", "pytest", *workers, *arguments, cwd=ROOT)
    elif verb == "lint":
        install("lint")
        for command in ("ruff", "check"), ("ruff", "format", "--check"), ("mypy",):
            python("-m", *command, cwd=ROOT)
    elif verb.endswith(".py"):
        install(
            {"benchmark": "bench", "stress": "test"}.get(Path(verb).stem.split("_")[0], "examples")
        )
        python(verb, *arguments)
    else:
        install("all")
        python("-m", "jaxlin", verb, *arguments)


if __name__ == "__main__":
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("jaxlin needs Python 3.11 or newer.")
    main(*sys.argv[1:])
