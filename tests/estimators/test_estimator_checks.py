"""scikit-learn's own conformance suite."""

import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from jaxlin.estimators import (
    ElasticNet,
    ElasticNetCV,
    Lasso,
    LassoCV,
    LinearRegression,
    LinearSVC,
    LinearSVCCV,
    LinearSVR,
    LogisticRegression,
    LogisticRegressionCV,
    Ridge,
    RidgeCV,
)

ESTIMATORS = [
    LinearSVC(),
    LinearSVC(loss="hinge"),
    LinearSVC(multi_class="crammer_singer"),
    LinearSVCCV(),
    LinearSVR(),
    LogisticRegression(),
    LogisticRegressionCV(Cs=[0.01, 1], cv=3),
    Lasso(),
    ElasticNet(),
    LassoCV(alphas=3, cv=3),
    ElasticNetCV(l1_ratio=[0.5, 1], alphas=2, cv=2),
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
