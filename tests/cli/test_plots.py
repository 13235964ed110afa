"""What the public figures draw, read back from their axes."""

from dataclasses import replace

import numpy as np
import pytest
from matplotlib.figure import Figure

from jaxlin import CrossValidation, Fit, Linear, plots, svm

X4, Y4 = np.array([[-2.0, 0], [-1, 0], [1, 0], [2, 0]]), np.array([-1.0, -1, 1, 1])


@pytest.fixture
def ax():
    return Figure(layout="constrained").subplots()


def made(strengths, w):
    zeros = np.zeros(np.shape(w)[:-1])
    return Fit(Linear(np.array(w), zeros), np.array(strengths), zeros, zeros, zeros, zeros)


def labelled(ax):
    return dict(zip(*ax.get_legend_handles_labels()[::-1], strict=True))


def marks(ax, marker):
    return [line.get_xydata().tolist() for line in ax.lines if line.get_marker() == marker]


def test_scores_are_drawn_in_order_with_their_standard_error(ax):
    folds = np.array([[0.5, 0.8, 0.6], [0.7, 1.0, 0.8]])
    cv = CrossValidation(np.array([100.0, 1, 10]), folds.mean(0), 1, 1.0, None, folds, None, None)
    assert plots.scores(cv, ax, label="mine") is ax
    np.testing.assert_allclose(labelled(ax)["mine"].get_xydata(), [[1, 0.9], [10, 0.7], [100, 0.6]])
    band = ax.collections[0].get_paths()[0].vertices
    assert np.unique(band[band[:, 0] == 10, 1]) == pytest.approx([0.6, 0.8])
    assert [[1, 0.9]] in marks(ax, "o")


@pytest.mark.parametrize(("strengths", "entries"), [([1, 2, 4], [1, 2]), ([4, 2, 1], [4, 2])])
def test_paths_show_where_each_coefficient_enters(ax, strengths, entries):
    fit = made(strengths, [[0, 0, 0], [0, 1.0, 0], [-1, 2, 0]])
    plots.coefficients(fit, ax, names=["$a$", "_b", "c"])
    assert list(labelled(ax)) == [" _b", r"\$a\$", "c"]
    assert marks(ax, "^") == [[[entry, 0]] for entry in entries]
    ax.figure.draw_without_rendering()
    counts = [label.get_text() for label in ax.child_axes[0].get_xticklabels()]
    assert counts == (["0", "1", "2"] if strengths[0] == 1 else ["2", "1", "0"])


def test_paths_of_several_targets_need_one_named(ax):
    fit = made([1, 2], np.arange(1.0, 13).reshape(2, 3, 2))
    with pytest.raises(ValueError, match="3 targets or classes; pass `target`"):
        plots.coefficients(fit, ax)
    plots.coefficients(fit, ax, target=1)
    assert labelled(ax)["column 0"].get_ydata().tolist() == [3, 9]
    assert not marks(ax, "^") and not ax.child_axes


def test_history_ends_where_each_lane_stopped(ax):
    fit = made([1, 10], [[1.0], [1]])
    with pytest.raises(TypeError, match="result of `train`"):
        plots.history(fit, ax)
    plots.history(
        replace(fit, steps=np.array([2, 3]), history=np.array([[4, 2, 2], [9, 6, 3]])), ax
    )
    assert [labelled(ax)[name].get_ydata().tolist() for name in ("1", "10")] == [[2, 1], [3, 2, 1]]


def test_the_boundary_has_its_margins_and_support_vectors(ax):
    fit = svm.fit(X4, Y4, [40.0])
    with pytest.raises(ValueError, match=r"fit\[k\]"):
        plots.boundary(fit, X4, Y4, ax)
    plots.boundary(fit[0], X4, Y4 > 0, ax)
    assert labelled(ax)["support vector"].get_offsets().tolist() == [[-1, 0], [1, 0]]
    assert labelled(ax)["+1"].get_offsets().tolist() == [[1, 0], [2, 0]]
    lines = [np.mean(part.get_paths()[0].vertices[:, 0]) for part in ax.collections[-3:]]
    assert lines == pytest.approx([0, -1, 1], abs=1e-3)


def test_confusion_has_a_row_for_each_true_class(ax):
    plots.confusion([[3, 1], [0, 0]], ax, classes=["a", "b"])
    assert ax.images[0].get_array().tolist() == [[0.75, 0.25], [0, 0]]
    assert {text.get_position(): text.get_text() for text in ax.texts}[1, 0] == "1"


def test_a_sample_of_residuals_keeps_the_worst(ax):
    y = np.zeros(100_000)
    y[12_345] = 9
    points = plots.residuals(np.ones_like(y), y, ax).collections[0].get_offsets()
    assert len(points) < 21_000 and [1, 8] in points.tolist()
