"""Logistic regression: `½‖w‖² + (C / Σs) Σ sᵢ log(1 + exp(-yᵢ f(xᵢ)))`.

`C` weighs the mean loss, so it is `n` times scikit-learn's `C`. The bias is not penalised.
"""

from jaxlin._verbs.classifier import one_vs_rest, score
from jaxlin.logistic._cross_validate import cross_validate
from jaxlin.logistic._fit import fit
from jaxlin.logistic._objective import gradient, hessian, objective
from jaxlin.logistic._probabilities import probabilities
from jaxlin.logistic._train import train

__all__ = [
    "cross_validate",
    "fit",
    "gradient",
    "hessian",
    "objective",
    "one_vs_rest",
    "probabilities",
    "score",
    "train",
]
