import numpy as np
from scipy import sparse
from sklearn.datasets import dump_svmlight_file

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
