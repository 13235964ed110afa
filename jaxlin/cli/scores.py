"""The scores that the command offers, and their names in tables and plots."""

import numpy as np

from jaxlin import Linear
from jaxlin._arrays import checks
from jaxlin._arrays.matrix import as_matrix
from jaxlin._core.data import Data
from jaxlin._verbs import scoring, selection
from jaxlin._verbs.scoring import Scorer
from jaxlin.cli.dataset import Dataset
from jaxlin.cli.settings import Settings
from jaxlin.files.errors import InputError, suggestion
from jaxlin.files.predictor import Encoding

NAMES = {
    "balanced_accuracy": "balanced accuracy",
    "roc_auc": "ROC AUC",
    "neg_hinge": "-hinge",
    "neg_mean_squared_error": "-MSE",
    "neg_root_mean_squared_error": "-RMSE",
    "neg_mean_absolute_error": "-MAE",
    "r2": "R2",
}


def title(name: str) -> str:
    return NAMES.get(name, name)


def shown(name: str, value: float) -> str:
    return format(value, ".5g" if name.startswith("neg_") else ".4f")


def known_scorers(settings: Settings) -> list[Scorer]:
    """The model's scorers. The first one chooses the strength."""
    known = scoring.CLASSIFICATION if settings.classifies else scoring.REGRESSION
    by_name = {scorer.__name__: scorer for scorer in known}
    # Plain accuracy would choose the strength that best undoes the classes' weights.
    name = settings.scoring or ("balanced_accuracy" if settings.class_weight else known[0].__name__)
    if name not in by_name:
        raise InputError(f"{settings.model} has no --scoring {name!r}. {suggestion(name, by_name)}")
    return [by_name.pop(name), *by_name.values()]


def score_rows(
    scorers: list[Scorer],
    model: Linear,
    encoding: Encoding,
    dataset: Dataset,
    rows: np.ndarray | slice,
) -> list[np.ndarray]:
    """Each scorer's value for each lane of the model."""
    X = checks.cast(as_matrix(encoding(dataset.rows.take(rows))), float)
    data = Data(X, dataset.targets[rows], dataset.weight[rows], finite=True)
    labels = dataset.classes is not None
    return [
        np.asarray(selection.score_lanes(scorer, model, data, labels=labels, per_target=False))
        for scorer in scorers
    ]
