"""Run adelie in its own environment: take one problem, then solve it on each request."""

import pickle
import sys

import adelie
import numpy as np
from scipy import sparse


def answer(message: object) -> None:
    pickle.dump(message, sys.stdout.buffer)
    sys.stdout.buffer.flush()


def main() -> None:
    logit, tol, shape, parts, y, grid = pickle.load(sys.stdin.buffer)
    parts, y = [np.frombuffer(*part).copy() for part in parts], np.array(y)
    X = sparse.csc_matrix(tuple(parts), shape) if parts[1:] else parts[0].reshape(shape, order="F")
    answer(None)
    while sys.stdin.buffer.peek(1):
        pickle.load(sys.stdin.buffer)
        path = adelie.grpnet(
            adelie.matrix.sparse(X) if parts[1:] else X,
            adelie.glm.binomial((y > 0) * 1.0) if logit else adelie.glm.gaussian(y),
            lmda_path=np.array(grid),
            tol=tol,
            irls_tol=1e-10,
            early_exit=False,
            progress_bar=False,
        )
        answer(np.c_[path.betas.toarray(), path.intercepts].tobytes())


if __name__ == "__main__":
    main()
