"""Data frames, given to the functions."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from references import ridge_solution, svm_qp

from jaxlin import ridge, svm

rng = np.random.default_rng(0)
RAW = pd.DataFrame(
    {"a": rng.normal(size=40), "n": rng.integers(9, size=40), "c": rng.choice(list("xyz"), 40)}
)
DUMMIES = pd.get_dummies(RAW, drop_first=True)
X = DUMMIES.to_numpy(float)
y = X @ [1, 0.3, 1, -1] + rng.normal(size=40)
FORMS = {
    "dummies": lambda frame: frame,
    "nullable": lambda frame: frame.convert_dtypes(),
    "arrow": lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
    "objects": lambda frame: frame.astype(object),
    "polars": pl.from_pandas,
    "pyarrow": lambda frame: (pa.table if frame.ndim == 2 else pa.array)(frame),
}


@pytest.fixture(params=FORMS)
def form(request):
    return FORMS[request.param]


def test_frames_give_the_fit_of_their_numbers(form):
    frame, weight = form(DUMMIES), np.arange(40) % 3
    fit = ridge.fit(frame, form(pd.Series(y)), 1.0, sample_weight=form(pd.Series(weight)))
    w, b = ridge_solution(X, y, 1.0, weight)
    np.testing.assert_allclose(fit.model(frame), X @ w + b, atol=1e-5)
    inferred = ridge.infer(frame, form(pd.Series(y))).fit
    np.testing.assert_allclose(inferred.model.w, ridge_solution(X, y, 0)[0], atol=1e-5)
    separated = svm.fit(frame, form(pd.Series(y > 1)), 10.0)
    assert separated.objective == pytest.approx(svm_qp(X, np.sign(y - 1), 10.0)[2], rel=1e-4)


@pytest.mark.parametrize("name", ["nullable", "arrow", "polars", "pyarrow"])
@pytest.mark.parametrize(("column", "place"), [("n", 1), ("c_y", 2)])
def test_a_missing_cell_is_named(name, column, place):
    frame = DUMMIES.convert_dtypes()
    frame.loc[5, column] = pd.NA
    with pytest.raises(ValueError, match=rf"X\[5, {place}\] is nan"):
        ridge.fit(FORMS[name](frame), y)


def test_text_is_refused_even_if_it_spells_numbers():
    for frame in RAW, RAW.assign(c="1"):
        with pytest.raises(TypeError, match="must hold real numbers"):
            ridge.fit(frame, y)


def test_float32_columns_beside_dummies_stay_float32(x64):
    frame = DUMMIES.astype({"a": "float32", "n": "float32"})
    assert ridge.fit(frame, y).model.w.dtype == "float32"
