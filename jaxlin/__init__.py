"""Least squares, ridge, logistic regression and the linear SVM as differentiable JAX functions."""

from jaxlin import logistic, losses, ridge, svm
from jaxlin._arrays.matrix import prepare
from jaxlin._core.model import Linear
from jaxlin._core.result import ConvergenceWarning, Fit, Status
from jaxlin._verbs.cross_validate import CrossValidation, cross_validate
from jaxlin._verbs.fit import fit
from jaxlin._verbs.placement import shard_rows
from jaxlin._verbs.preconditioner import preconditioner
from jaxlin._verbs.selection import GridEdgeWarning
from jaxlin._verbs.training import train
from jaxlin.files.models import load, save
from jaxlin.files.predictor import Predictor
from jaxlin.penalty import Penalty

__version__ = "0.1.0"

__all__ = [
    "ConvergenceWarning",
    "CrossValidation",
    "Fit",
    "GridEdgeWarning",
    "Linear",
    "Penalty",
    "Predictor",
    "Status",
    "cross_validate",
    "fit",
    "load",
    "logistic",
    "losses",
    "preconditioner",
    "prepare",
    "ridge",
    "save",
    "shard_rows",
    "svm",
    "train",
]
