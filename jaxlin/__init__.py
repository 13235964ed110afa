"""Least squares, ridge and the linear SVM as differentiable JAX functions."""

from jaxlin import losses, ridge, svm
from jaxlin._core.matrix import prepare
from jaxlin._core.model import Linear
from jaxlin._core.result import ConvergenceWarning, Fit, Status
from jaxlin._shared.placement import shard_rows
from jaxlin._shared.preconditioner import preconditioner
from jaxlin._shared.selection import CrossValidation, GridEdgeWarning
from jaxlin._shared.training import train
from jaxlin.files.models import load, save
from jaxlin.files.predictor import Predictor

__version__ = "0.1.0"

__all__ = [
    "ConvergenceWarning",
    "CrossValidation",
    "Fit",
    "GridEdgeWarning",
    "Linear",
    "Predictor",
    "Status",
    "load",
    "losses",
    "preconditioner",
    "prepare",
    "ridge",
    "save",
    "shard_rows",
    "svm",
    "train",
]
