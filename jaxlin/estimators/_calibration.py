"""Probabilities from an SVM's scores: `softmax(slope * scores + offsets)`.

For two classes this is Platt's sigmoid. Offsets make the likeliest class differ from the
highest-scoring one on some rows, so they are kept only where the held-out scores call for them,
as they do for rare or reweighted classes.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax


class Calibration(NamedTuple):
    slope: float
    offsets: np.ndarray

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        return softmax(self.slope * _by_class(scores) + self.offsets[:, None], axis=0).T


def _by_class(scores: np.ndarray) -> np.ndarray:
    """`(n, T)` scores as `(classes, n)` in float64."""
    scores = np.array(scores.T, np.float64, order="C")
    return np.concatenate([0 * scores, scores]) if len(scores) == 1 else scores


def calibrate(scores: np.ndarray, codes: np.ndarray, weight: np.ndarray) -> Calibration:
    """Maximise the weighted likelihood of the class `codes`, given held-out `(n, T)` scores."""
    scores = _by_class(scores)
    classes = len(scores)
    # Weights count as repeats, but small ones must not make the rows look fewer than they are.
    total, share = max(weight.sum(), len(weight)), weight / weight.sum()
    # Platt's softened targets keep the slope finite where the scores separate the classes.
    doubt = 1 / (total * np.bincount(codes, share, classes)[codes] + 2)
    targets = np.where(np.arange(classes)[:, None] == codes, 1 - doubt, doubt / (classes - 1))
    wanted = targets @ share

    def fit(centre: np.ndarray, free: bool) -> tuple[float, Calibration]:
        centred = scores - centre[:, None]
        # Scores that differ only by rounding must not be magnified into evidence.
        scale = max(np.sqrt((centred**2).mean(axis=0) @ share), np.finfo(np.float32).eps)
        unit = centred / scale
        agreement = (targets * unit).sum(axis=0) @ share

        def loss(theta: np.ndarray) -> tuple[float, np.ndarray]:
            logits = theta[0] * unit + theta[1:, None]
            peak = logits.max(axis=0)
            odds = np.exp(logits - peak)
            norm = odds.sum(axis=0)
            value = (np.log(norm) + peak) @ share - theta[0] * agreement - theta[1:] @ wanted
            mass = odds * (share / norm)
            return value, np.append((mass * unit).sum() - agreement, mass.sum(axis=1) - wanted)

        # A negative slope would reverse the SVM's ranking.
        bounds = [(0, None)] + [(None, None) if free else (0, 0)] * classes
        options = {"gtol": 1e-8, "ftol": 1e-15}
        best = minimize(loss, np.zeros(classes + 1), jac=True, bounds=bounds, options=options)
        slope = float(best.x[0] / scale)
        return best.fun, Calibration(slope, best.x[1:] - slope * centre)

    plain_loss, plain = fit(np.zeros(classes), free=False)
    shifted_loss, shifted = fit(scores @ share, free=True)
    # The Bayesian information criterion.
    price = (classes - 1) * np.log(total) / (2 * total)
    return shifted if plain_loss - shifted_loss > price else plain
