import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import svm as reference

from jaxlin.estimators import LinearSVR

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")

rng = np.random.default_rng(0)
X = rng.normal(size=(50, 3))
y = X @ [1, -2, 0.5] + rng.standard_t(3, 50)
WEIGHT = rng.uniform(0.5, 3, 50)


def test_defaults_are_scikit_learns():
    assert LinearSVR().get_params() == reference.LinearSVR().get_params()


@pytest.mark.parametrize("epsilon", [0, 0.4])
def test_agrees_with_libsvm_whose_bias_is_free_too(epsilon):
    ours = LinearSVR(C=0.3, epsilon=epsilon).fit(X, y + 100, WEIGHT)
    theirs = reference.SVR(kernel="linear", C=0.3, epsilon=epsilon, tol=1e-10)
    theirs.fit(X, y + 100, WEIGHT)
    assert_allclose(ours.coef_, theirs.coef_[0], atol=1e-4, strict=True)
    assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-4, strict=True)


@pytest.mark.parametrize("epsilon", [0, 0.4, 3])
def test_the_squared_loss_is_at_its_stationary_point(epsilon):
    model = LinearSVR(C=0.3, epsilon=epsilon, loss="squared_epsilon_insensitive")
    residual = y - model.fit(X, y, WEIGHT).predict(X)
    pull = 2 * 0.3 * WEIGHT * (residual - residual.clip(-epsilon, epsilon))
    assert_allclose([*model.coef_, 0], [*(pull @ X), pull.sum()], atol=1e-6)


@pytest.mark.parametrize(
    ("options", "message"), [({"epsilon": -1}, "epsilon is -1"), ({"loss": "l1"}, "loss is 'l1'")]
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        LinearSVR(**options).fit(X, y)
