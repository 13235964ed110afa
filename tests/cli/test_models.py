"""Logistic regression, the joint hinge, SVR and the lasso through the command."""

import json

import numpy as np
import pytest
from scipy.optimize import LinearConstraint, minimize
from sklearn.linear_model import ElasticNet, LogisticRegression
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale
from sklearn.svm import SVR
from sweeps import column, summary, write

import jaxlin
from jaxlin._verbs.folds import shuffled_folds

ROWS = 60
SWEEP = "sweep", "d.csv", "--target", "y", "--no-plots"

rng = np.random.default_rng(0)
X = rng.normal(size=(ROWS, 2)) * [1, 1000]
SIGNAL = X @ [1, 1e-3] + 0.5 * rng.normal(size=ROWS)
FEATURES = {"a": X[:, 0], "b": X[:, 1]}


def saved():
    return jaxlin.load("results/model.npz")


@pytest.mark.parametrize("cuts", [[0], [-0.7, 0.7]])
def test_logistic_scores_and_probabilities_are_scikit_learns(run, cuts):
    def reference(rows):
        model = LogisticRegression(C=30 / rows.sum(), tol=1e-10)
        return make_pipeline(StandardScaler(), model).fit(X[rows], y[rows])

    y = np.digitize(SIGNAL, cuts)
    write(**FEATURES, y=y)
    run(*SWEEP, "--model", "logistic", "--strengths", 30, "--plots")
    fits = [(reference(train), held) for train, held in shuffled_folds(ROWS, 5, 0, y).each()]
    losses = [-log_loss(y[held], model.predict_proba(X[held])) for model, held in fits]
    (result,) = summary()["results"]
    assert result["fold_scores"] == pytest.approx(losses, rel=1e-3)
    assert result["accuracy"] == pytest.approx(np.mean([m.score(X[h], y[h]) for m, h in fits]))
    expected = reference(np.ones(ROWS, bool)).predict_proba(X)
    printed = run("predict", "results/model.npz", "d.csv", "--probabilities")
    found = np.array([column(printed, f"probability {name}") for name in np.unique(y)], float)
    np.testing.assert_allclose(found.T, expected, atol=1e-4)
    np.testing.assert_allclose(saved().probabilities(FEATURES), expected, atol=1e-4)
    with np.load("results/model.npz") as archive:
        assert json.loads(archive["header"].tobytes())["version"] == 2


def test_a_class_that_arrives_late_does_not_stop_the_softmax(run):
    y = np.where((np.arange(ROWS) > 45) & (X[:, 0] > 0), 2, SIGNAL > 0)
    write(**FEATURES, t=np.arange(ROWS), y=y)
    printed = run(*SWEEP, "--model", "logistic", "--time", "t", "--strengths", 1, 30)
    (warning,) = printed.err.splitlines()
    assert "class '2' without having trained" in warning and summary()["best"]["C"] == 30
    assert saved().probabilities({"a": [2], "b": [-2000]})[0, 2] > 0.1


def test_crammer_singer_reaches_the_optimum_of_its_qp(run):
    rows, y = scale(X[:20]), np.digitize(SIGNAL[:20], [-0.7, 0.7])
    write(a=X[:20, 0], b=X[:20, 1], y=y)
    run(*SWEEP, "--loss", "crammer_singer", "--strengths", 30, "--folds", 2, "--plots")
    # The unknowns are (w; b) for each class, and a slack for each row.
    ones, own = np.c_[rows, np.ones(20)], np.eye(3)[y]
    leads = [
        np.c_[np.einsum("nt,nd->ntd", own - rival, ones).reshape(20, 9), np.eye(20)]
        for rival in np.eye(3)
    ]
    margins = LinearConstraint(np.vstack(leads), 1 - own.T.ravel())
    best = minimize(
        lambda v: np.sum(v[:9].reshape(3, 3)[:, :2] ** 2) / 2 + 30 * v[9:].mean(),
        np.r_[np.zeros(9), np.ones(20)],
        method="SLSQP",
        constraints=margins,
        tol=1e-10,
    )
    assert summary()["best"]["objective"] == pytest.approx(best.fun, rel=1e-6)
    error = run("predict", "results/model.npz", "d.csv", "--probabilities", status=2).err
    assert "--model logistic" in error
    assert "--positive" in run(*SWEEP, "--model", "logistic", "--l1-ratio", 1, status=2).err


def test_svr_is_libsvms_with_an_epsilon_from_each_folds_training_rows(run):
    def reference(rows, epsilon=None):
        low, high = np.quantile(SIGNAL[rows], [0.25, 0.75], method="inverted_cdf")
        epsilon = epsilon or (high - low) / 13.49
        model = SVR(kernel="linear", C=30 / rows.sum(), epsilon=epsilon, tol=1e-10)
        return make_pipeline(StandardScaler(), model).fit(X[rows], SIGNAL[rows]).predict(X)

    write(**FEATURES, y=SIGNAL)
    run(*SWEEP, "--model", "svr", "--strengths", 30)
    folds = shuffled_folds(ROWS, 5, 0).each()
    errors = [-abs(reference(train) - SIGNAL)[held].mean() for train, held in folds]
    assert summary()["results"][0]["fold_scores"] == pytest.approx(errors, rel=1e-4)
    run(*SWEEP, "--model", "svr", "--strengths", 30, "--epsilon", 0.4)
    expected = reference(np.ones(ROWS, bool), 0.4)
    np.testing.assert_allclose(saved().predict(FEATURES), expected, atol=1e-4)


@pytest.mark.parametrize("options", ["--model svr", "--model ridge --l1-ratio 1"])
def test_the_defaults_give_one_model_in_any_unit(run, options):
    answers = []
    for unit in 1, 1e-6, 1e6:
        write(**FEATURES, y=unit * (SIGNAL + 100))
        assert "warning" not in run(*SWEEP, *options.split(), "--folds", 2).err
        answers.append(saved().predict(FEATURES) / unit - 100)
    assert np.mean((answers[0] - SIGNAL) ** 2) < 0.3
    np.testing.assert_allclose(answers[1:], [answers[0]] * 2, atol=2e-3)


def test_the_elastic_net_selects_as_scikit_learns_does(run):
    wide = np.c_[X, np.random.default_rng(1).normal(size=(ROWS, 6))]
    write(**{f"x{j}": values for j, values in enumerate(wide.T)}, y=SIGNAL)
    run(*SWEEP, "--model", "ridge", "--l1-ratio", 0.7, "--strengths", 12)
    expected = ElasticNet(12 / ROWS, l1_ratio=0.7, tol=1e-12).fit(scale(wide), SIGNAL).coef_
    np.testing.assert_allclose(saved().model.w, expected, rtol=1e-4)
    assert summary()["best"]["features"] == np.count_nonzero(expected) == 2
    run(*SWEEP, "--model", "ridge", "--l1-ratio", 1, "--plots")
    *_, entered, null = summary()["results"]
    assert (null["features"], entered["features"] > 0) == (0, True)


def test_the_fits_of_a_grown_grid_stay_beside_their_strengths(run, monkeypatch):
    monkeypatch.setattr("jaxlin.cli.sweep._grid", lambda *_: np.array([1e2, 1e3, 1e4]))
    write(**FEATURES, y=SIGNAL)
    run(*SWEEP, "--model", "ridge")
    results, rows, y = summary()["results"], scale(X), SIGNAL - SIGNAL.mean()
    assert len(results) > 3
    for result in results:
        w = np.linalg.solve(rows.T @ rows + result["alpha"] * np.eye(2), rows.T @ y)
        assert result["objective"] == pytest.approx(y @ (y - rows @ w))
