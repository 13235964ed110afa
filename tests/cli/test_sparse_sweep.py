import numpy as np
from scipy import sparse
from sklearn.datasets import dump_svmlight_file
from sklearn.linear_model import Ridge
from sweeps import summary

from jaxlin._verbs.folds import shuffled_folds
from jaxlin.cli.main import main


def test_a_file_too_wide_to_expand_is_swept_and_predicted(tmp_path, capsys):
    y = np.arange(2100) % 2
    columns = np.c_[y, 2 + 20 * np.arange(2100)].ravel()
    X = sparse.csr_matrix((np.ones(4200), columns, 2 * np.arange(2101)))
    data, out = str(tmp_path / "wide.svm"), tmp_path / "out"
    dump_svmlight_file(X, y, data)
    assert not main(["sweep", data, "--folds", "2", "--grid", "1", "100", "2", "--out", str(out)])
    capsys.readouterr()
    assert not main(["predict", str(out / "model.npz"), data])
    assert capsys.readouterr().out.split() == ["prediction", *map(str, y)]


def test_sparse_folds_on_threads_keep_float64_and_their_order(run):
    rng = np.random.default_rng(0)
    X = sparse.random_array((2100, 2100), density=0.002, format="csr", rng=rng)
    y = 1e9 + X @ rng.normal(size=2100)
    dump_svmlight_file(sparse.csr_matrix(X), y, "d.svm")
    options = "--model", "ridge", "--strengths", 1, "--folds", 3, "--tol", 1e-10, "--no-plots"
    run("sweep", "d.svm", *options)
    expected = [
        -np.mean((Ridge(tol=1e-10).fit(X[train], y[train]).predict(X[held]) - y[held]) ** 2)
        for train, held in shuffled_folds(2100, 3, 0).each()
    ]
    np.testing.assert_allclose(summary()["results"][0]["fold_scores"], expected, rtol=1e-4)
