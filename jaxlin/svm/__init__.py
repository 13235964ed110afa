"""The soft-margin linear SVM: `½‖w‖² + (C / Σs) Σ sᵢ max(0, 1 - yᵢ f(xᵢ))`.

`C` weighs the mean hinge, so it is `n` times scikit-learn's `C`. The bias is not penalised.
"""

from jaxlin._verbs.classifier import one_vs_rest, score
from jaxlin.svm._cross_validate import cross_validate
from jaxlin.svm._fit import fit
from jaxlin.svm._geometry import distance, margin, project, slack
from jaxlin.svm._objective import gradient, hessian, objective
from jaxlin.svm._train import train

__all__ = [
    "cross_validate",
    "distance",
    "fit",
    "gradient",
    "hessian",
    "margin",
    "objective",
    "one_vs_rest",
    "project",
    "score",
    "slack",
    "train",
]
