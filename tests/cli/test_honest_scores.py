"""Groups, time, weights and the test file, against scikit-learn and against leaks."""

import csv
from pathlib import Path

import numpy as np
import pytest
from sklearn import metrics
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sweeps import column, predictions, summary, write

import jaxlin
from jaxlin._verbs.folds import shuffled_folds
from jaxlin.cli.folds import forward_folds, grouped_folds

ROWS = 60
SVM = "sweep", "d.csv", "--target", "y", "--no-plots", "--strengths", 30
RIDGE = *SVM, "--model", "ridge"

rng = np.random.default_rng(0)
X = rng.normal(size=(ROWS, 2)) * [1, 1000] + [5, 0]
SIGNAL = X @ [1, 1e-3] - 5 + 0.5 * rng.normal(size=ROWS)
RARE = np.where(SIGNAL > 1, "yes", "no")
WEIGHT = rng.integers(0, 4, ROWS)
FEATURES = {"a": X[:, 0], "b": X[:, 1]}


def saved():
    return jaxlin.load("results/model.npz")


def ridge_score(rows, train, held, weight=None):
    weight = np.ones(ROWS) if weight is None else weight
    rows = StandardScaler().fit(rows[train], sample_weight=weight[train]).transform(rows)
    error = Ridge(30).fit(rows[train], SIGNAL[train], weight[train]).predict(rows) - SIGNAL
    return -np.average(error[held] ** 2, weights=weight[held])


def test_random_folds_leak_through_groups_and_grouped_folds_do_not(run):
    # A patient's visits look alike, and the label is a coin's toss for each patient.
    rng, patient = np.random.default_rng(1), np.arange(80).repeat(5)
    visits = rng.normal(size=(80, 100))[patient] + 0.1 * rng.normal(size=(400, 100))
    labels = rng.permutation(np.arange(80) % 2)[patient]
    write(**{f"x{j}": values for j, values in enumerate(visits.T)}, patient=patient, y=labels)
    run(*SVM, "--drop", "patient")
    assert summary()["best"]["score"] > 0.95
    run(*SVM, "--groups", "patient")
    # Three standard errors of 80 tosses.
    assert summary()["best"]["score"] == pytest.approx(0.5, abs=0.17)
    assert "patient" not in saved().encoding.feature_names


def test_grouped_folds_keep_groups_whole_and_spread_a_rare_class():
    groups = np.arange(40).repeat(np.arange(40) % 7 + 1)
    classes = (groups % 8 == 0).astype(int)
    folds = grouped_folds(groups, classes, 5, seed=0)
    assert (folds.validation.sum(axis=0) == 1).all()
    for train, held in folds.each():
        assert not set(groups[train]) & set(groups[held])
        assert classes[held].any() and 0.15 < held.mean() < 0.25


@pytest.mark.parametrize("sizes", [[1] * 12, [50, 1, 1, 1], [1, 1, 1, 50], [2, 30, 3, 30, 1, 4]])
def test_forward_folds_never_split_a_tie_or_see_the_future(sizes):
    time = np.random.default_rng(0).permutation(np.arange(len(sizes)).repeat(sizes))
    folds = forward_folds(time, 3)
    for train, held in folds.each():
        assert (train == (time < time[held].min())).all() and train.any()
        assert not set(time[held]) & set(time[~held])
    assert (folds.train[0] + folds.validation.sum(axis=0) == 1).all()


def test_time_scores_each_period_by_the_earlier_ones_alone(run):
    day = np.random.default_rng(2).permutation(ROWS) // 2
    write(**FEATURES, day=(20_000 + day).astype("datetime64[D]"), y=SIGNAL)
    run(*RIDGE, "--time", "day")
    expected = [ridge_score(X, day // 5 < k, day // 5 == k) for k in range(1, 6)]
    assert summary()["results"][0]["fold_scores"] == pytest.approx(expected)
    assert saved().encoding.feature_names == ["a", "b"]
    run(*RIDGE, "--time", "day", "--keep", "day")
    assert saved().encoding.feature_names == ["a", "b", "day"]


def test_time_with_groups_scores_only_new_groups(run):
    time, group = np.arange(ROWS), (np.arange(ROWS) + 2) // 4
    write(**FEATURES, t=time, g=group, shop=time % 3, y=SIGNAL)
    run(*RIDGE, "--time", "t", "--groups", "g", "--drop", "shop", "--folds", 2)
    expected = [ridge_score(X, time < t, (t + 2 <= time) & (time < t + 20)) for t in (20, 40)]
    assert summary()["results"][0]["fold_scores"] == pytest.approx(expected)
    assert "no new group" in run(*RIDGE, "--time", "t", "--groups", "shop", status=2).err


@pytest.mark.parametrize("options", [RIDGE, SVM, (*SVM, "--class-weight", "balanced")])
def test_a_weight_counts_as_copies_of_its_row(run, options):
    holes = np.where(np.arange(ROWS) % 9, X[:, 0], np.nan)
    columns = {"a": holes, "b": X[:, 1], "y": SIGNAL if options is RIDGE else RARE}
    write(**{name: values.repeat(WEIGHT) for name, values in columns.items()})
    run(*options, "--missing", "fill")
    copied = saved()
    write(**columns, w=WEIGHT)
    assert "weight is 0" in run(*options, "--missing", "fill", "--weight", "w").err
    np.testing.assert_allclose(saved().model.w, copied.model.w, rtol=1e-5)
    np.testing.assert_allclose(saved().encoding.fill, copied.encoding.fill)


def test_held_out_scores_are_weighted(run):
    write(**FEATURES, w=WEIGHT + 0.5, y=SIGNAL)
    run(*RIDGE, "--weight", "w")
    expected = [ridge_score(X, *fold, WEIGHT + 0.5) for fold in shuffled_folds(ROWS, 5, 0).each()]
    assert summary()["results"][0]["fold_scores"] == pytest.approx(expected)


def test_classes_are_balanced_in_each_fold_and_the_test_file_is_scored(run):
    def reference(rows):
        svc = SVC(kernel="linear", C=30 / rows.sum(), class_weight="balanced", tol=1e-9)
        return make_pipeline(StandardScaler(), svc).fit(X[rows], RARE[rows])

    time, new = np.arange(ROWS), X[::-1] + np.array([0.5, 0])
    write(**FEATURES, t=time, y=RARE)
    write("t.csv", Y=np.char.upper(RARE[::-1]), b=new[:, 1], a=new[:, 0])
    run(
        *SVM,
        "--class-weight",
        "balanced",
        "--time",
        "t",
        "--folds",
        2,
        "--test",
        "t.csv",
        "--plots",
    )
    expected = [
        metrics.balanced_accuracy_score(
            RARE[t : t + 20], reference(time < t).predict(X[t : t + 20])
        )
        for t in (20, 40)
    ]
    assert summary()["results"][0]["fold_scores"] == pytest.approx(expected)
    model, test, truth = reference(time >= 0), summary()["test"], RARE[::-1]
    assert test["confusion"] == metrics.confusion_matrix(truth, model.predict(new)).tolist()
    assert test["scores"]["accuracy"] == pytest.approx(model.score(new, truth))
    area = metrics.roc_auc_score(truth, model.decision_function(new))
    assert test["scores"]["roc_auc"] == pytest.approx(area)
    assert "confusion.png" in summary()["files"]


def test_the_test_file_changes_nothing_but_its_own_scores(run):
    write(**FEATURES, w=WEIGHT + 1, g=np.arange(ROWS) // 3, y=SIGNAL)
    options = *RIDGE[:5], "--model", "ridge", "--missing", "fill", "--weight", "w", "--groups", "g"
    run(*options)
    alone, results = saved(), summary()["results"]
    write("t.csv", a=["", 1e6, 2], b=[0, 1, 2], w=[1, 2, 5], g=[3, 98, 99], y=[1, 2, 3])
    assert "1 rows of t.csv are in the sweep's groups" in run(*options, "--test", "t.csv").err
    assert summary()["results"] == results and (saved().model.w == alone.model.w).all()
    predicted = alone.predict({"a": [np.nan, 1e6, 2], "b": [0, 1, 2]})
    error = metrics.mean_absolute_error([1, 2, 3], predicted, sample_weight=[1, 2, 5])
    assert summary()["test"]["scores"]["neg_mean_absolute_error"] == pytest.approx(-error)


def test_one_class_against_the_rest_in_a_test_file(run):
    write(a=np.arange(ROWS) % 3, y=np.arange(ROWS) % 3)
    write("t.csv", a=[0, 1, 2, 2], y=["0.0", "1.0", "2.0", "1.0"])
    run(*SVM, "--positive", 2, "--test", "t.csv")
    assert summary()["test"]["confusion"] == [[2, 1], [0, 1]]


def test_the_coefficient_table_is_in_the_files_units(run):
    day, red = np.arange(ROWS), np.arange(ROWS) % 2
    y = 7 + 2 * X[:, 0] - 0.003 * X[:, 1] + 0.5 * day + 4 * red
    dates, colours = day.astype("datetime64[D]"), np.where(red, "red", "blue")
    write(**{"=a": X[:, 0]}, b=X[:, 1], day=dates, colour=colours, y=y)
    run(*RIDGE, "--strengths", 1e-9)
    rows = list(csv.DictReader(Path("results/coefficients.csv").read_text().splitlines()))
    expected = {"(intercept)": 9, "'=a": 2, "b": -0.003, "day (days since 1970)": 0.5}
    found = {row["feature"]: float(row["coefficient"]) for row in rows}
    assert found == pytest.approx(expected | {"colour=red": 2, "colour=blue": -2}, rel=1e-4)
    assert float(rows[1]["standardised"]) == pytest.approx(0.5 * day.std())


@pytest.mark.parametrize("ids", [["007", "1.50", "12345678901234567890"], ["=A1", "", "a,b"]])
def test_kept_columns_stay_text(run, ids):
    write(**FEATURES, y=SIGNAL)
    run(*RIDGE)
    write("new.csv", a=[1, 2, 3], ID=ids, b=[1, 2, 3 if ids[1] else ""], prediction=[0] * 3)
    predict = "predict", "results/model.npz", "new.csv", "--missing", "drop", "--keep"
    printed = run(*predict, "id")
    assert column(printed, "ID") == [cell.replace("=", "'=") for cell in ids]
    assert list(map(bool, predictions(printed))) == [True, True, bool(ids[1])]
    assert "its own column 'prediction'" in run(*predict, "prediction", status=2).err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--groups two", "finds 2 groups, too few for --folds 5. Pass --folds 2"),
        ("--groups y", "--groups names the target"),
        ("--groups hole", "line 2 (row 1), column 'hole' is empty, and --groups needs it"),
        ("--time two", "finds 2 different times"),
        ("--time word", "--time needs numbers or dates"),
        ("--weight word", "--weight needs numbers"),
        ("--weight b", "a weight must be 0 or more"),
        ("--class-weight balanced --model ridge", "--class-weight is for classes"),
        ("--test ./d.csv", "the sweep's own data"),
        ("--test unlabelled.csv", "has no column 'y'"),
        ("--test t.csv", "line 3 (row 2), column 'y': the sweep's data has no class 'yes.'"),
    ],
)
def test_mistakes_get_one_line(run, arguments, message):
    write(**FEATURES, two=[0, 1] * 30, word=["p", "q"] * 30, hole=["", *WEIGHT[1:]], y=RARE)
    write("unlabelled.csv", **FEATURES)
    write("t.csv", a=[1, 2], b=[1, 2], y=["no", "yes."])
    printed = run(*SVM, "--drop", "two", "word", "hole", *arguments.split(), status=2)
    (line,) = printed.err.splitlines()
    assert message in line and not Path("results").exists()
