"""scikit-learn's own conformance suite."""

import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from jaxlin.estimators import LinearRegression, LinearSVC, LinearSVCCV, Ridge, RidgeCV

ESTIMATORS = [
    LinearSVC(),
    LinearSVC(loss="hinge"),
    LinearSVCCV(),
    LinearRegression(),
    Ridge(),
    RidgeCV(),
]


# The best of RidgeCV's three default alphas is usually the first or the last.
@pytest.mark.filterwarnings("ignore::jaxlin.GridEdgeWarning")
@pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
@parametrize_with_checks(ESTIMATORS)
def test_conforms_to_scikit_learn(estimator, check):
    check(estimator)
