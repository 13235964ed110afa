import pickle
from dataclasses import replace
from xml.etree import ElementTree

import jax
import numpy as np
import pytest
from references import XB, yB

from jaxlin import ConvergenceWarning, Status, ridge, svm

pytestmark = pytest.mark.filterwarnings("ignore::jaxlin.GridEdgeWarning")
GRID = [0.01, 1.0, 10.0, 1e4]


def cells(result):
    page = ElementTree.fromstring(result._repr_html_())
    return [[(cell.text or "").strip() for cell in row] for row in page.iter("tr")]


@pytest.mark.parametrize("folds", [None, 3])
def test_a_cross_validation_prints_one_line_a_strength(folds):
    result = ridge.cross_validate(XB, yB, GRID, folds=folds)
    lines = [line.split() for line in str(result).splitlines()[2:-1]]
    assert [float(line[1]) for line in lines] == GRID
    np.testing.assert_allclose([float(line[2]) for line in lines], result.scores, rtol=1e-5)
    assert ["*" in line for line in lines] == [k == result.best_index for k in range(4)]
    assert [" ".join(row).split() for row in cells(result)[1:]] == lines
    if folds:
        spread = np.std(np.asarray(result.fold_scores), axis=0, ddof=1)
        np.testing.assert_allclose([float(line[-1]) for line in lines], spread, rtol=0.05)
    assert str(pickle.loads(pickle.dumps(result))) == str(result)


def test_strengths_that_failed_in_a_fold_are_marked():
    with pytest.warns(ConvergenceWarning):
        result = svm.cross_validate(XB, yB, [1e-3, 1e4], max_steps=1)
    assert result.status[1] == Status.MAX_STEPS
    marked = ["not converged (max_steps)" in line for line in str(result).splitlines()[2:4]]
    assert marked == [status == Status.MAX_STEPS for status in np.asarray(result.status)]


def test_each_target_has_its_own_mark():
    Y = np.c_[XB @ [1, 2], np.tile([1, -1], 30)]
    result = ridge.cross_validate(XB, Y, GRID, per_target=True)
    marks = np.array([["*" in cell for cell in row[2:4]] for row in cells(result)[1:]])
    np.testing.assert_array_equal(np.argwhere(marks.T)[:, 1], result.best_index)


def test_abridged_tables_keep_the_chosen_and_the_failed_lanes():
    grid = np.logspace(-6, 6, 200)
    result = ridge.cross_validate(XB, yB, grid)
    assert 20 < result.best_index < 180 and len(str(result).splitlines()) < 50
    assert [row[0] for row in cells(result) if "*" in row[2]] == [str(result.best_index)]
    assert len(result.to_string().splitlines()) == 203
    fit = ridge.fit(XB, yB, grid)
    fit = replace(fit, status=np.where(np.arange(200) == 77, Status.PRECISION, 0))
    assert len(cells(fit)) < 50 and [row[0] for row in cells(fit) if "precision" in row] == ["77"]


@pytest.mark.parametrize("verb", [ridge.fit, ridge.cross_validate, ridge.infer])
def test_printing_survives_any_leaves(verb):
    result = verb(XB, yB)
    name = type(result).__name__
    batched = jax.tree.map(lambda leaf: np.stack([leaf] * 9), result)
    assert not str(batched).startswith(f"{name}(") and len(cells(batched)) > 9
    printed = []
    jax.eval_shape(lambda traced: printed.extend([str(traced), traced._repr_html_()]), result)
    assert printed[0].startswith(f"{name}(") and printed[1] is None
    for change in (
        np.shape,
        lambda _: None,
        np.sum,
        np.isnan,
        lambda leaf: np.asarray(leaf) * np.nan,
    ):
        assert str(jax.tree.map(change, result))
