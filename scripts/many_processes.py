"""Sweep an SVM over rows that several processes hold between them.

With no arguments, this starts two processes on this machine. On a cluster, run it once on each
host with `--coordinator HOST:PORT --processes N --index I`.
"""

import argparse
import socket
import subprocess
import sys

import jax
import numpy as np

import jaxlin
from jaxlin import ridge, svm

GRID = np.logspace(0, 3, 4)


def own_rows(index: int) -> tuple[np.ndarray, np.ndarray]:
    """Stands in for reading this process's files. The counts need not be equal."""
    rng = np.random.default_rng(index)
    X = rng.normal(size=(1000 + 333 * index, 8)).astype(np.float32)
    return X, np.sign(X[:, :3].sum(axis=1) + rng.normal(size=len(X)))


def work(coordinator: str, processes: int, index: int) -> None:
    jax.distributed.initialize(coordinator, processes, index, coordinator_bind_address=coordinator)
    mesh = jax.make_mesh((jax.device_count(),), ("rows",))
    X, y, weight = jaxlin.shard_rows(mesh, *own_rows(index))
    fit = svm.fit(X, y, GRID, sample_weight=weight)
    choice = ridge.cross_validate(X, y, sample_weight=weight)
    if index == 0:
        print(fit)
        print("SVM weights:", np.asarray(fit.model.w[-1]).tolist())
        print("Ridge's leave-one-out error:", -float(choice.scores.max()))


def launch(processes: int) -> None:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = "{}:{}".format(*probe.getsockname())
    command = [sys.executable, __file__, "--coordinator", address, "--processes", str(processes)]
    workers = [subprocess.Popen([*command, "--index", str(index)]) for index in range(processes)]
    sys.exit(any([worker.wait() for worker in workers]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--coordinator", help="the address of process 0")
    parser.add_argument("--processes", type=int, default=2)
    parser.add_argument("--index", type=int, default=0)
    options = parser.parse_args()
    if options.coordinator:
        work(options.coordinator, options.processes, options.index)
    else:
        launch(options.processes)
