"""The estimators inside scikit-learn's meta-estimators, and with its metadata routing."""

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model as reference
from sklearn.base import clone
from sklearn.ensemble import BaggingClassifier
from sklearn.metrics import accuracy_score, make_scorer, mean_squared_error
from sklearn.model_selection import GroupKFold, KFold, cross_validate

from jaxlin.estimators import LinearRegression, LinearSVC, LinearSVCCV, RidgeCV

pytestmark = [
    pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning"),
    pytest.mark.filterwarnings("ignore::jaxlin.GridEdgeWarning"),
]

rng = np.random.default_rng(0)
X = rng.normal(size=(60, 3))
y = X @ [1, 2, 3] + rng.normal(size=60)
WEIGHT, GROUPS = rng.uniform(0.1, 5, 60), np.arange(60) % 6


@pytest.fixture
def routing():
    with sklearn.config_context(enable_metadata_routing=True):
        yield


@pytest.mark.parametrize(
    "base", [LinearSVC(), LinearSVCCV([1.0, 2.0], cv=KFold(2))], ids=["one", "cv"]
)
def test_bagging_with_two_positives(base):
    rare = np.arange(60) % 59 == 0
    rows = X + 20 * rare[:, None]
    bag = BaggingClassifier(base, 20, random_state=0).fit(rows, rare)
    assert any(not member.coef_.any() for member in bag.estimators_)
    assert_array_equal(bag.predict(rows), rare)
    assert bag.decision_function(rows).shape == (60,)


def test_one_class_with_weight_is_always_predicted():
    model = LinearSVC().fit(X, np.where(y > 0, "up", "down"), y > 0)
    assert_array_equal(model.classes_, ["down", "up"])
    assert not model.coef_.any() and model.intercept_ == 1


def test_class_weight_may_name_a_class_of_zero_weight():
    labels = np.digitize(y, [-1, 1])
    model = LinearSVC(class_weight={0: 3, 1: 5}).fit(X, labels, labels != 1)
    alone = LinearSVC(class_weight={0: 3}).fit(X[labels != 1], labels[labels != 1])
    assert_allclose(model.coef_, alone.coef_, atol=1e-6)
    with pytest.raises(ValueError, match="not in class_weight"):
        LinearSVC(class_weight={0: 3, 7: 5}).fit(X, labels, labels != 1)


def test_ransac():
    spoiled = y + 100 * (np.arange(60) < 6)
    ours, theirs = (
        reference.RANSACRegressor(base, random_state=0).fit(X, spoiled)
        for base in (LinearRegression(), reference.LinearRegression())
    )
    assert_allclose(ours.estimator_.coef_, theirs.estimator_.coef_)


def test_groups_are_routed_to_a_nested_search(routing):
    def fitted(model, y):
        outer = cross_validate(
            model, X, y, cv=GroupKFold(2), params={"groups": GROUPS}, return_estimator=True
        )
        return outer["estimator"][0]

    ours, theirs = (fitted(kind(cv=GroupKFold(3)), y) for kind in (RidgeCV, reference.RidgeCV))
    assert ours.best_score_ == pytest.approx(theirs.best_score_)
    asking = RidgeCV(cv=GroupKFold(3)).set_fit_request(groups=True)
    assert fitted(asking, y).best_score_ == ours.best_score_
    # Only the outer splitter wants the groups.
    assert fitted(RidgeCV(), y).alpha_ == fitted(reference.RidgeCV(), y).alpha_
    assert fitted(LinearSVCCV(cv=GroupKFold(3)), y > 0).scores_.shape[0] == 3


@pytest.mark.parametrize("wanted", [False, True, "score_weight"])
def test_a_scorer_gets_the_weights_that_it_asks_for(routing, wanted):
    metadata = {"score_weight": WEIGHT[::-1]} if isinstance(wanted, str) else {}
    scorer = make_scorer(mean_squared_error, greater_is_better=False)
    model = RidgeCV([1.0], cv=3, scoring=scorer.set_score_request(sample_weight=wanted))
    weight = {False: np.ones(60), True: WEIGHT, "score_weight": WEIGHT[::-1]}[wanted]
    errors = [
        mean_squared_error(
            y[test],
            reference.Ridge().fit(X[train], y[train], WEIGHT[train]).predict(X[test]),
            sample_weight=weight[test],
        )
        for train, test in KFold(3).split(X)
    ]
    assert model.fit(X, y, WEIGHT, **metadata).best_score_ == pytest.approx(-np.mean(errors))


def test_a_classifiers_scorer_may_decline_the_weights(routing):
    scorer = make_scorer(accuracy_score).set_score_request(sample_weight=False)
    model = LinearSVCCV([1e-3], cv=KFold(3), scoring=scorer).fit(X, y > 1, WEIGHT)
    assert_allclose(20 * model.scores_, np.round(20 * model.scores_))
    weighted = clone(model).set_params(scoring="accuracy").fit(X, y > 1, WEIGHT)
    assert abs(weighted.scores_ - model.scores_).max() > 1e-3


def test_metadata_without_routing_is_refused():
    with pytest.raises(ValueError, match="enable_metadata_routing"):
        RidgeCV(cv=3).fit(X, y, score_weight=WEIGHT)
