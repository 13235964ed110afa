import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import svm as reference
from sklearn.datasets import load_digits, load_iris
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import normalize

from jaxlin.estimators import LinearSVC

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")

X4, y4 = np.array([[-2.0], [-1], [1], [2]]), np.array([-1, -1, 1, 1])
rng = np.random.default_rng(0)
XB = rng.normal(size=(60, 2))
yB = np.where(XB.sum(1) + rng.normal(size=60) > 0, 1, -1)
IRIS, SPECIES = load_iris(return_X_y=True)


def test_hinge_agrees_with_libsvm_whose_bias_is_free_too():
    weight = np.linspace(0.5, 3, 60)
    options = {"C": 0.7, "class_weight": {1: 2.0}}
    ours = LinearSVC(loss="hinge", **options).fit(XB, yB, weight)
    theirs = reference.SVC(kernel="linear", tol=1e-10, **options).fit(XB, yB, weight)
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-4)
    assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-4)
    assert_array_equal(ours.support_, np.sort(theirs.support_))
    assert_allclose(ours.dual_coef_, theirs.dual_coef_[:, theirs.support_.argsort()], atol=1e-3)


@pytest.mark.parametrize("class_weight", [None, "balanced", {0: 0.2, 2: 5.0}])
def test_multiclass_weights_agree_with_liblinear(class_weight):
    X, y, weight = IRIS[20:], SPECIES[20:], np.linspace(0.5, 2, 130)
    options = {"C": 0.3, "fit_intercept": False}
    ours = LinearSVC(class_weight=class_weight, **options).fit(X, y, weight)
    if class_weight == "balanced":
        class_weight = dict(enumerate(weight.sum() / (3 * np.bincount(y, weight))))
    theirs = reference.LinearSVC(class_weight=class_weight, tol=1e-12, **options).fit(X, y, weight)
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-5)
    assert ours.intercept_ == 0.0


@pytest.mark.parametrize("class_weight", [None, {0: 0.2, 2: 5.0}])
def test_l1_agrees_with_liblinear(class_weight):
    X, weight = IRIS - IRIS.mean(axis=0), np.linspace(0.5, 2, 150)
    options = {"C": 0.05, "fit_intercept": False, "class_weight": class_weight}
    ours = LinearSVC("l1", **options).fit(X, SPECIES, weight)
    theirs = reference.LinearSVC("l1", tol=1e-9, max_iter=10**5, **options).fit(X, SPECIES, weight)
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-5)
    assert_array_equal(ours.coef_ == 0, theirs.coef_ == 0)
    assert not ours.coef_.all()


@pytest.mark.parametrize(
    ("X", "y"), [(XB, yB), (IRIS - IRIS.mean(axis=0), SPECIES)], ids=["two", "three"]
)
@pytest.mark.parametrize("weighted", [False, True])
def test_crammer_singer_agrees_with_liblinear(X, y, weighted):
    options = {"C": 0.1, "fit_intercept": False, "multi_class": "crammer_singer"}
    ours = LinearSVC(class_weight={1: 2} if weighted else None, **options).fit(X, y)
    rows = np.arange(len(y)).repeat(1 + weighted * (y == 1))
    theirs = reference.LinearSVC(tol=1e-6, max_iter=10**5, random_state=0, **options).fit(
        X[rows], y[rows]
    )
    assert_allclose(ours.coef_, theirs.coef_, atol=2e-4)
    assert_allclose(ours.dual_coef_ @ X[ours.support_], ours.coef_, atol=2e-4)
    assert ours.gap_.shape == (1,)


def test_defaults_are_scikit_learns():
    assert LinearSVC().get_params() == reference.LinearSVC().get_params()


def test_default_loss_is_the_squared_hinge():
    # ½w² + 2(1 - w)² from the two inner rows is least at 0.8.
    assert_allclose(LinearSVC().fit(X4, y4).coef_, [[0.8]], rtol=1e-8)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_bias_is_not_penalised(dtype):
    model = LinearSVC(loss="hinge").fit((X4 + 100).astype(dtype), y4)
    assert_allclose([model.coef_[0, 0], model.intercept_[0]], [1, -100], rtol=1e-3)
    assert model.coef_.dtype == dtype


def test_unscaled_columns():
    X = XB * [1, 1000]
    model = LinearSVC(loss="hinge").fit(X, yB)
    slack = np.maximum(0, 1 - yB * model.decision_function(X))
    assert (model.coef_**2).sum() / 2 + slack.sum() == pytest.approx(25.46332, abs=1e-5)


@pytest.mark.parametrize("C", [1e3, 1e6])
def test_huge_C(C):
    model = LinearSVC(loss="hinge", C=C).fit(XB, yB)
    assert_allclose([*model.coef_[0], *model.intercept_], [2.15138, 0.83299, 0.13828], atol=1e-5)


def test_bias_is_the_midpoint_where_it_is_not_unique():
    model = LinearSVC(loss="hinge", C=0.1).fit([[0], [1]], [-1, 1])
    assert_allclose([model.coef_[0, 0], model.intercept_[0]], [0.1, -0.05], atol=1e-8)


def test_tiny_C_still_ranks_the_rows():
    X, y = load_digits(return_X_y=True)
    X = normalize(X).astype(np.float32)
    model = LinearSVC(loss="hinge", C=1e-4).fit(X, y == 8)
    assert roc_auc_score(y == 8, model.decision_function(X)) > 0.96


def test_support_vectors_and_gap():
    model = LinearSVC(loss="hinge", C=10).fit(X4, y4)
    assert_array_equal(model.support_, [1, 2])
    assert_allclose(model.dual_coef_, [[-0.5, 0.5]], atol=1e-8)
    assert model.gap_.shape == (1,) and model.gap_[0] <= 1e-8


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_duals_rebuild_the_coefficients(loss):
    model = LinearSVC(loss=loss, class_weight={1: 3}).fit(IRIS, SPECIES)
    assert_allclose(model.dual_coef_ @ IRIS[model.support_], model.coef_, atol=1e-6)


@pytest.mark.parametrize("class_weight", [None, {1: 3.0}])
def test_multiclass_equals_one_fit_a_class(class_weight):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(4500, 30))
    y = (X[:, :3] + rng.normal(size=(4500, 3))).argmax(axis=1)
    model = LinearSVC(class_weight=class_weight).fit(X, y)
    alone = LinearSVC().fit(X, y == 1, np.where(y == 1, 3.0 if class_weight else 1.0, 1.0))
    assert_allclose(model.coef_[1], alone.coef_[0], atol=1e-4)


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
@pytest.mark.parametrize("class_weight", [None, "balanced"])
@pytest.mark.parametrize(("X", "y"), [(XB, yB), (IRIS[::2], SPECIES[::2])], ids=["two", "three"])
def test_integer_weights_equal_repeated_rows(X, y, class_weight, loss):
    repeats = np.random.default_rng(1).integers(0, 4, len(X))
    weighted = LinearSVC(loss=loss, class_weight=class_weight).fit(X, y, repeats)
    repeated = LinearSVC(loss=loss, class_weight=class_weight)
    repeated.fit(X.repeat(repeats, axis=0), y.repeat(repeats))
    assert_allclose(weighted.decision_function(X), repeated.decision_function(X), atol=1e-6)


def test_a_label_without_weight_is_no_class():
    X, y = np.vstack([XB, [0, 0]]), np.append(yB, 7)
    model = LinearSVC(class_weight="balanced").fit(X, y, y != 7)
    assert_array_equal(model.classes_, [-1, 1])
    assert_allclose(model.coef_, LinearSVC(class_weight="balanced").fit(XB, yB).coef_)


@pytest.mark.parametrize("names", [(0, 1), (1, 2), (False, True), ("no", "yes"), (-3.0, 4.0)])
@pytest.mark.parametrize("step", [1, -1])
def test_a_positive_score_means_the_second_class(names, step):
    y = np.repeat(names, 2)
    model = LinearSVC().fit(X4[::step], y[::step])
    assert_array_equal(model.classes_, names)
    assert_array_equal(np.sign(model.decision_function(X4)), y4)
    assert_array_equal(model.predict(X4), y)


def test_running_out_of_steps_warns_once_with_the_remedy():
    with pytest.warns(ConvergenceWarning, match="did not converge.*max_iter") as caught:
        model = LinearSVC(loss="hinge", max_iter=1).fit(XB, yB)
    assert [warning.filename for warning in caught] == [__file__]
    assert model.gap_[0] > 1e-8 and model.n_iter_ == 1


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_tol_beyond_the_float_type_does_not_warn(dtype):
    model = LinearSVC(loss="hinge", tol=1e-15).fit(XB.astype(dtype), yB)
    assert model.gap_[0] <= (1e-4 if dtype == np.float32 else 1e-10)


def test_verbose_prints_the_fit(capsys):
    LinearSVC(verbose=1).fit(X4, y4)
    assert "converged" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"penalty": "l1", "multi_class": "crammer_singer"}, "does not support penalty='l1' with"),
        ({"loss": "log"}, "loss is 'log'"),
        ({"C": 0}, "C is 0"),
        ({"C": [1, 2]}, "pass one number"),
        ({"tol": np.nan}, "tol is nan"),
        ({"max_iter": 0}, "max_iter is 0"),
        ({"class_weight": "even"}, "class_weight is 'even'"),
        ({"class_weight": {1: -1}}, "class_weight is"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        LinearSVC(**options).fit(X4, y4)
