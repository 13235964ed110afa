"""Scores for choosing a strength, and the ways to hold rows out."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from references import ridge_solution
from scipy.special import expit, softmax
from sklearn import metrics
from sklearn.model_selection import StratifiedKFold

from jaxlin import ridge, svm
from jaxlin._arrays.running import solver
from jaxlin._core.data import check_data
from jaxlin._verbs import cross_validate, scoring
from jaxlin._verbs.folds import make_folds

pytestmark = pytest.mark.filterwarnings("ignore::jaxlin.GridEdgeWarning")

rng = np.random.default_rng(0)
LABELS = np.sort(rng.integers(4, size=60))
X = rng.normal(size=(60, 4)) + 1.5 * np.eye(4)[LABELS]
ONE_HOT = np.eye(4)[LABELS]
Y = 2 * ONE_HOT - 1


def by_columns(labels, scores, **weight):
    return -np.mean(
        [metrics.log_loss(labels == t, expit(scores[:, t]), **weight) for t in range(4)]
    )


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (scoring.TopK(2), metrics.top_k_accuracy_score),
        (scoring.neg_log_loss, by_columns),
        (scoring.neg_softmax_log_loss, lambda y, s, **w: -metrics.log_loss(y, softmax(s, 1), **w)),
    ],
)
def test_scores_of_classes(ours, theirs, variant, strict):
    weight = np.arange(60.0) % 4
    score = variant(solver()(lambda *arrays: scoring.by_lane(ours, *arrays, joint=True)))
    found = score(np.float32([X.T, -3 * X.T]), np.float32([Y.T]), np.float32([[weight]]))
    expected = [theirs(LABELS, lane, sample_weight=weight) for lane in (X, -3 * X)]
    np.testing.assert_allclose(found, expected, rtol=1e-5)


def test_tied_scores_do_not_all_count_as_the_top():
    score = solver()(lambda *arrays: scoring.by_lane(scoring.TopK(2), *arrays, joint=True))
    found = score(np.float32(0 * X.T), np.float32(Y.T), np.ones((1, 60), np.float32))
    assert found == pytest.approx(np.mean(LABELS < 2))


@pytest.mark.parametrize("y", [Y, ONE_HOT, ONE_HOT > 0], ids=["signs", "one-hot", "booleans"])
@pytest.mark.parametrize("folds", [None, 3])
def test_ridge_on_class_columns_is_scored_by_accuracy(y, folds):
    alone = [(np.arange(60) != row, [row]) for row in range(60)]
    ranks = []
    for train, held in alone if folds is None else StratifiedKFold(3).split(X, LABELS):
        models = [ridge_solution(X[train], column[train], 5.0) for column in ONE_HOT.T]
        scores = np.array([X[held] @ w + b for w, b in models]).T
        ranks += list(np.sum(scores > scores[ONE_HOT[held] > 0][:, None], axis=1))
    for name, k in ("accuracy", 1), ("top_2_accuracy", 2):
        cv = ridge.cross_validate(X, y, [5.0], folds=folds, scoring=name)
        assert cv.scores[0] == pytest.approx(np.mean(np.array(ranks) < k))


def test_traced_real_targets_have_no_accuracy():
    score = solver()(lambda *arrays: scoring.by_lane(scoring.accuracy, *arrays, joint=False))
    assert np.isnan(jax.jit(score)(X[:, 0], ONE_HOT[:, 0], np.ones(60)))


@pytest.mark.parametrize(
    ("verb", "y", "scorer", "message"),
    [
        (svm, Y, lambda scores, y: 0.0, "missing|positional"),
        (svm, Y, lambda scores, y, weight: scores * y, r"returns shape \(60, 4\)"),
        (svm, Y, lambda scores, y, weight: None, "returns None"),
        (svm, Y, lambda scores, y, weight: np.asarray(scores).sum(), "JAX function"),
        (svm, Y, lambda scores, y, weight: jnp.dot(scores, y), r"each of shape \(60, 4\)"),
        (svm, Y[:, 0], metrics.accuracy_score, "jaxlin.estimators"),
        (svm, Y, "top_4_accuracy", "smaller k"),
        (svm, Y[:, 0], "top_1_accuracy", "class columns"),
        (svm, X > 0, "top_2_accuracy", "one_vs_rest"),
        (svm, Y, "top_0_accuracy", "top_5_accuracy"),
        (svm, Y, "neg_log_loss", "pass one of"),
        (svm, Y, ["accuracy"], "pass one of"),
        (ridge, X, "accuracy", "real targets"),
        (ridge, ONE_HOT[:, 0], "accuracy", r"labels of -1 and \+1"),
    ],
)
def test_a_scorer_that_cannot_work_is_refused_before_any_fit(verb, y, scorer, message, monkeypatch):
    monkeypatch.setattr(cross_validate, "select", lambda *_: pytest.fail("It fitted."))
    with pytest.raises((TypeError, ValueError), match=message):
        verb.cross_validate(X, y, scoring=scorer)


def test_a_share_holds_out_the_end_of_each_class(variant, strict):
    labels, weight = np.r_[[0, 1] * 8, 1, 1, 1, 1, 2, 0], np.r_[np.ones(21), 0]

    def held_out(y, weight):
        data = check_data(np.ones((22, 1)), y, weight, labels=True)
        return make_folds(0.25, data, stratified=True).validation

    (mask,) = variant(held_out)(svm.one_vs_rest(labels, 3), weight)
    np.testing.assert_array_equal(np.flatnonzero(mask), [12, 14, 17, 18, 19])


def test_one_split_in_each_spelling():
    held = np.arange(60) >= 48
    w, b = ridge_solution(X[~held], X[~held, 0] ** 2, 1.0)
    expected = -np.mean((X @ w + b - X[:, 0] ** 2)[held] ** 2)
    for folds in 0.2, (~held, held), (range(48), list(range(48, 60))), [(~held, held)]:
        cv = ridge.cross_validate(X, X[:, 0] ** 2, [1.0], folds=folds)
        np.testing.assert_allclose(cv.fold_scores, [[expected]], rtol=1e-5)


@pytest.mark.parametrize(("folds", "message"), [(1e-3, "no row"), (2.5, "0.2"), (1.0, "0.2")])
def test_a_useless_share_is_refused(folds, message):
    with pytest.raises((TypeError, ValueError), match=message):
        svm.cross_validate(X, Y, folds=folds)
