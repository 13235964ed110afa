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

DEFAULTS = {
    "svm": "accuracy",
    "logistic": "neg_log_loss",
    "ridge": "neg_mean_squared_error",
    "svr": "neg_mean_absolute_error",
}
NAMES = {
    "neg_log_loss": "-log loss",
    "roc_auc": "ROC AUC",
    "neg_hinge": "-hinge",
    "neg_mean_squared_error": "-MSE",
    "neg_root_mean_squared_error": "-RMSE",
    "neg_mean_absolute_error": "-MAE",
    "r2": "R2",
}


def title(name: str) -> str:
    return NAMES.get(name, name.replace("_", " "))


def shown(name: str, value: float) -> str:
    return format(value, ".5g" if name.startswith("neg_") else ".4f")


def known_scorers(settings: Settings, dataset: Dataset) -> list[Scorer]:
    """The model's scorers. The first one chooses the strength."""
    known = {
        "svm": scoring.CLASSIFICATION,
        "logistic": scoring.SOFTMAX if settings.is_joint else scoring.LOGISTIC,
    }.get(settings.model, scoring.REGRESSION)
    by_name: dict[str, Scorer] = {scorer.__name__: scorer for scorer in known}
    usual = DEFAULTS[settings.model]
    # The usual score would choose the strength that best undoes the classes' weights.
    name = settings.scoring or ("balanced_accuracy" if settings.class_weight else usual)
    tops = {top.__name__: top for top in map(scoring.TopK, range(2, len(dataset.classes or [])))}
    if name not in by_name | tops:
        raise InputError(
            f"{settings.model} has no --scoring {name!r}. {suggestion(name, by_name | tops)}"
        )
    return [(by_name | tops)[each] for each in dict.fromkeys([name, usual, *by_name])]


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
