"""The command, run in this process. Most files have one shape, so that they share a compilation."""

import csv
import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sweeps import predictions, summary, write

import jaxlin
from jaxlin._verbs.folds import shuffled_folds
from jaxlin.cli import figures, solvers
from jaxlin.cli.settings import OPTIONS, flag, gather

ROOT = Path(__file__).parents[2]
SHARED = Path(os.environ.get("JAXLIN_DATA", ROOT.parent / "shared" / "data"))
FILES = {"model.npz", "results.csv", "results.json", "coefficients.csv"}
ROWS = 60
GRID = "--strengths", "0.1", "3", "100"
RIDGE = "sweep", "d.csv", "--target", "y", "--model", "ridge", "--no-plots", *GRID

rng = np.random.default_rng(0)
X = rng.normal(size=(ROWS, 2)) * [1, 1000]
SIGNAL = X @ [1, 1e-3] + 0.5 * rng.normal(size=ROWS)
LABELS = np.where(SIGNAL > 0, "yes", "no")


def snapshot():
    return {path.name: path.read_bytes() for path in Path("results").iterdir()}


def test_the_default_runs_both_solvers_to_convergence(run):
    printed = run("sweep")
    assert "warning" not in printed.err
    assert all(word in printed.out for word in ("svm.train", "svm.fit", "margin", "scikit-learn"))
    assert set(snapshot()) == FILES | {"scores.png", "coefficients.png", "history.png"}
    results = summary()["results"]
    assert all(row["converged"] for row in results)
    optax, exact = np.reshape([row["objective"] for row in results], (2, -1))
    np.testing.assert_allclose(optax, exact, rtol=1e-3)
    assert summary()["best"]["score"] > 0.95
    assert gather(None, {}) == gather(str(ROOT / "configs" / "digits.toml"), {})
    assert not jax.config.jax_enable_x64


def test_the_svm_agrees_with_libsvm_and_matches_columns_by_name(run):
    write(a=X[:, 0], b=X[:, 1], y=LABELS)
    run("sweep", "d.csv", "--target", "y", *GRID)
    assert "boundary.png" in snapshot()
    svc = SVC(kernel="linear", C=summary()["best"]["C"] / ROWS, tol=1e-9)
    reference = make_pipeline(StandardScaler(), svc).fit(X, LABELS)
    write("new.csv", B=X[:, 1], note=["x"] * ROWS, a=X[:, 0])
    printed = run("predict", "results/model.npz", "new.csv", "--scores")
    assert predictions(printed) == reference.predict(X).tolist()
    scores = [float(row["score"]) for row in csv.DictReader(printed.out.splitlines())]
    np.testing.assert_allclose(scores, reference.decision_function(X), atol=1e-4)
    write("new.csv", a=X[:, 0], c=X[:, 1])
    assert "no column 'b'" in run("predict", "results/model.npz", "new.csv", status=2).err
    # A later run leaves no plot of the earlier one behind.
    run("sweep", "d.csv", "--target", "y", "--no-plots", *GRID)
    assert set(snapshot()) == FILES


def test_each_fold_is_standardised_and_filled_from_its_training_rows(run):
    holes = X.copy()
    holes[::7, 0], holes[3, 1] = np.nan, 1e6
    write(a=holes[:, 0], b=holes[:, 1], y=SIGNAL)
    run(*RIDGE, "--missing", "fill")
    folds = shuffled_folds(ROWS, 5, seed=0)
    for row in summary()["results"]:
        for train, score in zip(folds.train, row["fold_scores"], strict=True):
            Z = np.nan_to_num(StandardScaler().fit(holes[train]).transform(holes))
            error = Ridge(row["alpha"]).fit(Z[train], SIGNAL[train]).predict(Z) - SIGNAL
            assert score == pytest.approx(-np.mean(error[~train] ** 2), rel=1e-7)


def test_unix_times_keep_their_digits(run):
    write(t=1_700_000_000 + np.arange(ROWS), constant=[0.1] * ROWS, y=np.arange(ROWS) / 2)
    run(*RIDGE, "--strengths", 0, 1, 10)
    values = np.array(predictions(run("predict", "results/model.npz", "d.csv")), float)
    np.testing.assert_allclose(values, np.arange(ROWS) / 2, atol=1e-8)


def test_text_columns_are_one_hot_and_unseen_values_are_reported(run):
    write(colour=["red", "blue"] * 30, id=range(ROWS), y=[1, 3] * 30)
    run(*RIDGE, "--drop", "id")
    write("new.csv", colour=["Blue", "red", "green"])
    printed = run("predict", "results/model.npz", "new.csv")
    np.testing.assert_allclose(np.array(predictions(printed), float), [3, 1, 2], atol=0.01)
    assert "'green'" in printed.err


def test_three_classes_in_awkward_names(run):
    names = np.array(["=1+1", r"$\oops{$", "_c"])
    index = np.arange(ROWS) % 3
    points = 10 * np.eye(3)[index, :2] + X / [1, 1000]
    write(**{"$x^$": points[:, 0], "_b": points[:, 1], "y": names[index]})
    run("sweep", "d.csv", "--target", "y", *GRID)
    assert "boundary.png" in snapshot()
    expected = ["'=1+1", *names[1:]] * 20
    assert predictions(run("predict", "results/model.npz", "d.csv")) == expected


def test_empty_cells(run):
    write(a=[*X[:, 0], ""], b=[*X[:, 1], 1], y=[*SIGNAL, 0])
    error = run(*RIDGE, status=2).err
    assert all(part in error for part in ("line 62", "'a'", "--missing drop", "--missing fill"))
    assert "Left out 1 of 61" in run(*RIDGE, "--missing", "drop").err
    values = predictions(run("predict", "results/model.npz", "d.csv"))
    assert [bool(value) for value in values] == [True] * ROWS + [False]
    assert all(predictions(run("predict", "results/model.npz", "d.csv", "--missing", "fill")))


def test_a_config_finds_its_data_and_yields_to_options(run):
    Path("project").mkdir()
    write("project/d.csv", a=X[:, 0], b=X[:, 1], y=SIGNAL)
    text = 'data = "d.csv"\ntarget = "y"\nmodel = "ridge"\ngrid = [1, 10, 50]\nplots = false\n'
    Path("project/run.toml").write_text(text)
    run("sweep", "project/run.toml", "--strengths", 1e3, 1e4, 1e5)
    assert [row["alpha"] for row in summary()["results"]] == [1e3, 1e4, 1e5]
    assert summary()["versions"]["jaxlin"] == jaxlin.__version__


def test_a_named_optimizer_that_falls_short_says_so(run):
    write(a=X[:, 0], b=X[:, 1], y=SIGNAL)
    printed = run(*RIDGE, "--optimizer", "adam", "--steps", 3)
    assert "optax fits did not converge" in printed.err
    assert not summary()["best"]["converged"]


def test_a_diverged_sweep_saves_nothing(run):
    write(a=X[:, 0], b=X[:, 1], y=SIGNAL)
    printed = run(*RIDGE, "--optimizer", "sgd", "--learning-rate", 1e9, status=2)
    assert "Lower --learning-rate" in printed.err
    assert not Path("results").exists()


def test_optimizer_names_are_optimizers():
    names = solvers.optimizer_names()
    assert {"adam", "sgd", "lbfgs", "lion"} <= set(names)
    assert not {"chain", "scale_by_learning_rate", "huber_loss"} & set(names)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("absent.csv", "absent.csv: No such file"),
        ("d.csv", "Pass --target"),
        ("d.csv --target lable", "Did you mean 'label'"),
        ("d.csv --target label --drop weigth", "Did you mean 'weight'"),
        ("d.csv --target weight", "--model ridge"),
        ("d.csv --target label --positive yess", "Did you mean 'yes'"),
        ("d.csv --target label --drop weight", "no column to learn from"),
        ("d.csv --target label --optimizer adamm", "Did you mean 'adam'"),
        ("d.csv --target label --optimizer lookahead", "lookahead wraps another"),
        ("d.csv --target label --scoring acuracy", "Did you mean 'accuracy'"),
        ("d.csv --target label --grid 1 10 1e9", "COUNT from 2 to 1000"),
        ("d.csv --target label --strengths 0", "must be positive"),
        ("d.csv --target label --strengths 1 --steps 10000000000", "the limit is 1 GiB"),
        ("d.csv --target label --loss crammer_singer", "three classes or more"),
        ("d.csv --target label --scoring top_2_accuracy", "svm has no --scoring"),
        ("d.csv --target label --epsilon 1", "is for --model svr"),
        ("d.csv --target label --l1-ratio 2", "from 0 to 1"),
        ("d.csv --target label --l1-ratio 1 --steps 5", "needs the exact solver"),
        ("d.csv --target label --model svr --solver both", "needs the exact solver"),
        ("d.csv --target label --folds 61", "too few"),
        ("d.csv --target label --solver exact --steps 5", "--solver optax"),
        ("d.csv --target label --out d.csv/sub", "another --out"),
    ],
)
def test_mistakes_get_one_line(run, arguments, message):
    write(weight=X[:, 0], label=LABELS)
    (line,) = run("sweep", *arguments.split(), status=2).err.splitlines()
    assert message in line
    assert not Path("results").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("fodls = 3", "'fodls'. Did you mean 'folds'"),
        ('folds = "many"', "whole number"),
        ('model = "rigde"', "Did you mean 'ridge'"),
        ("folds = ", "not valid TOML"),
    ],
)
def test_config_mistakes(run, text, message):
    Path("c.toml").write_text(f'data = "digits"\n{text}\n')
    assert message in run("sweep", "c.toml", status=2).err


def test_an_id_column_is_refused_by_name(run):
    write(user=[f"u{number}" for number in range(3000)], y=[0, 1] * 1500)
    assert "'user' has 3,000 different" in run("sweep", "d.csv", "--target", "y", status=2).err


@pytest.mark.parametrize(("failure", "status"), [(KeyboardInterrupt, 130), (OSError, 2)])
def test_a_failed_run_leaves_earlier_results_whole(run, monkeypatch, failure, status):
    def fail(*_):
        raise failure

    write(a=X[:, 0], b=X[:, 1], y=SIGNAL)
    run(*RIDGE)
    before = snapshot()
    monkeypatch.setattr(figures, "draw", fail)
    run(*RIDGE, "--plots", "--seed", 1, status=status)
    assert snapshot() == before


def test_a_file_of_the_users_is_never_overwritten(run):
    write("results.csv", a=X[:, 0], y=LABELS)
    error = run("sweep", "results.csv", "--target", "y", "--out", ".", status=2).err
    assert "would be overwritten" in error


@pytest.mark.parametrize(
    ("module", "extra"), [("matplotlib", "plot"), ("sklearn.datasets", "sklearn")]
)
def test_a_missing_extra_names_its_remedy(run, monkeypatch, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    assert f"pip install 'jaxlin[{extra}]'" in run("sweep", status=2).err


def test_xla_running_out_of_memory_gets_the_usual_message(run, monkeypatch):
    def fail(*_, **__):
        raise jax.errors.JaxRuntimeError(message)

    write(a=X[:, 0], b=X[:, 1], y=SIGNAL)
    monkeypatch.setattr(jaxlin.ridge, "train", fail)
    message = "RESOURCE_EXHAUSTED: Out of memory allocating 40000000000 bytes."
    (line,) = run(*RIDGE, "--solver", "optax", status=2).err.splitlines()
    assert "Out of memory. Use fewer" in line
    message = "INTERNAL: a fault of another kind"
    with pytest.raises(jax.errors.JaxRuntimeError):
        run(*RIDGE, "--solver", "optax")


@pytest.mark.parametrize("name", ["fromage", "adafactor", "lars"])
def test_optimizers_that_scale_by_the_parameters_leave_zero(run, name):
    write(a=X[:, 0], b=X[:, 1], y=SIGNAL)
    run(*RIDGE, "--optimizer", name, "--steps", 200, "--folds", 2)
    assert all(row["converged"] for row in summary()["results"])


def test_the_manual_has_every_option():
    manual = (ROOT / "docs" / "command-line.md").read_text(encoding="utf-8")
    assert [name for name in OPTIONS if name != "data" and flag(name) not in manual] == []


@pytest.mark.skipif(not SHARED.is_dir(), reason="needs the public data sets")
@pytest.mark.parametrize(
    ("name", "options", "dialect", "rows", "least"),
    [
        ("tables/watermelon3.0a_gbk.csv", "--target 好瓜 --drop 编号", "--encoding gbk", 17, 0.6),
        ("libsvm/heart_scale", "", "", 270, 0.8),
        ("tables/gasoline.csv", "--target octane --model ridge --scoring r2", "", 60, 0.95),
    ],
)
def test_public_files(run, name, options, dialect, rows, least):
    run("sweep", SHARED / name, "--no-plots", *options.split(), *dialect.split())
    assert summary()["best"]["score"] > least
    printed = run("predict", "results/model.npz", SHARED / name, *dialect.split())
    assert len(predictions(printed)) == rows


@pytest.mark.skipif(not SHARED.is_dir(), reason="needs the public data sets")
def test_every_lane_of_covtype_converges(run):
    printed = run("sweep", SHARED / "tables/covtype.csv", "--target", "Cover_Type", "--no-plots")
    assert "warning" not in printed.err and "squared hinge" in printed.out
    assert all(row["converged"] for row in summary()["results"])
    assert summary()["best"]["score"] > 0.66


def test_an_exact_sweep_loads_and_compiles_only_what_it_needs():
    write(a=X[:, 0], b=X[:, 1], y=LABELS)
    script = (
        "import sys; from jaxlin.cli.main import main; main('sweep d.csv --target y'.split()); "
        "print(*sys.modules)"
    )
    settings = os.environ | {"PYTHONPATH": str(ROOT), "JAX_LOG_COMPILES": "1"}
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, env=settings
    )
    loaded = set(done.stdout.split())
    assert "matplotlib.figure" in loaded and "Compiling" not in done.stderr
    assert not loaded & {"optax", "sklearn", "tqdm", "matplotlib.pyplot", "jax.experimental.sparse"}
    assert "duckdb" not in loaded


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("grid", [GRID, ("--strengths", 1), ("--strengths", 0)])
def test_plots_raise_no_python_warning(run, grid):
    write(**{"a\U000f0000": X[:, 0], "b": X[:, 1], "y": SIGNAL})
    assert run(*RIDGE, "--plots", *grid).err.count("lack a font") == 1
