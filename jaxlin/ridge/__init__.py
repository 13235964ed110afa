"""Least squares and ridge: `Σ sᵢ (yᵢ - f(xᵢ))² + alpha R(w)`, by default with `‖w‖²`.

`alpha` is scikit-learn's, and 0 gives least squares. The bias is not penalised.
"""

from jaxlin.ridge._cross_validate import cross_validate
from jaxlin.ridge._fit import fit, is_unique
from jaxlin.ridge._fit_summary import fit_summary
from jaxlin.ridge._inference import infer
from jaxlin.ridge._inference_result import Inference
from jaxlin.ridge._objective import gradient, hessian, objective, score
from jaxlin.ridge._summary import Summary, summarise
from jaxlin.ridge._train import train

__all__ = [
    "Inference",
    "Summary",
    "cross_validate",
    "fit",
    "fit_summary",
    "gradient",
    "hessian",
    "infer",
    "is_unique",
    "objective",
    "score",
    "summarise",
    "train",
]
