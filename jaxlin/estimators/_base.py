"""Prediction, in NumPy alone, and the fitted attributes that the estimators share."""

from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.extmath import safe_sparse_dot
from sklearn.utils.validation import check_is_fitted, validate_data

from jaxlin import Linear
from jaxlin.estimators._inputs import is_plain, widened


def is_finite(model: Linear) -> bool:
    return bool(np.isfinite(model.w).all() and np.isfinite(model.b).all())


class LinearEstimator(BaseEstimator):
    fit_intercept: bool
    coef_: Any
    intercept_: Any

    def _set_model(self, model: Linear) -> None:
        if not is_finite(model):
            raise ValueError("The fit overflowed. Scale X and y down, as StandardScaler does.")
        self.coef_ = np.array(model.w)
        self.intercept_ = np.array(model.b)[()] if self.fit_intercept else 0.0

    def _scores(self, X: Any) -> np.ndarray:
        check_is_fitted(self, "coef_")
        X = widened(X)
        plain = is_plain(X, 2, "f") and np.isfinite(X).all()
        X = validate_data(
            self, X, skip_check_array=plain, accept_sparse=["csr", "csc", "coo"], reset=False
        )
        return safe_sparse_dot(X, self.coef_.T, dense_output=True) + self.intercept_

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


class LinearRegressor(RegressorMixin, LinearEstimator):
    def predict(self, X: Any) -> np.ndarray:
        """Predictions, `(n,)` or `(n, targets)`."""
        return self._scores(X)


class LinearClassifier(ClassifierMixin, LinearEstimator):
    classes_: np.ndarray

    def decision_function(self, X: Any) -> np.ndarray:
        """Scores, `(n, classes)`. For two classes `(n,)`, where positive means `classes_[1]`."""
        scores = self._scores(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, X: Any) -> np.ndarray:
        """The class with the highest score."""
        scores = self.decision_function(X)
        return self.classes_[
            (scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(axis=1)
        ]


class Sparsifiable(LinearEstimator):
    def sparsify(self) -> Self:
        """Store `coef_` as a sparse matrix."""
        check_is_fitted(self, "coef_")
        self.coef_ = sparse.csr_array(self.coef_)
        return self

    def densify(self) -> Self:
        """Store `coef_` as a NumPy array again."""
        check_is_fitted(self, "coef_")
        if sparse.issparse(self.coef_):
            self.coef_ = self.coef_.toarray()
        return self
