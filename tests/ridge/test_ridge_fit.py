import re

import numpy as np
import pytest
from references import XB, close, data_file, random_problem, ridge_objective, ridge_solution, yB
from scipy import stats

from jaxlin import ridge


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("shape", [(40, 5), (20, 18), (20, 60), (3000, 400)])
def test_random_problems_against_an_svd(shape, intercept, dtype):
    for seed in range(1 if shape[0] > 100 else 15):
        X, y, weight = random_problem(seed, *shape, decades=2)
        if seed % 3 == 0:
            X[:, 1] = 2 * X[:, 0]
        y, grid = np.c_[y + 10, X[:, 2] + y].astype(np.float32), [1e6, 0, 0.5]
        fit = ridge.fit(X, y, grid, sample_weight=weight, fit_intercept=intercept)
        for k, t in np.ndindex(3, 2):
            problem, lane = (X, y[:, t], grid[k], weight), fit[k, t]
            w, b = ridge_solution(*problem, intercept)
            close(lane.model.w, w, dtype, float32=2e-3)
            value = ridge_objective(lane.model.w, lane.model.b, *problem)
            reference = max(value, np.finfo(dtype).eps * weight @ y[:, t] ** 2)
            assert (value - ridge_objective(w, b, *problem)) / reference <= lane.gap
            assert abs(lane.objective - value) <= 1e-4 * reference


def test_the_rank_cut_off_ignores_scale_and_row_count():
    X = (np.random.default_rng(0).normal(size=(20000, 2)) * [1e3, 1]).astype(np.float32)
    fit = ridge.fit(X, X @ np.array([1e-3, 1]))
    np.testing.assert_allclose(fit.model.w, [1e-3, 1], rtol=1e-5)
    assert fit.rank == 2


def test_centring_noise_is_not_rank(dtype):
    rng = np.random.default_rng(0)
    X, y = (rng.normal(size=(5, 12)) + 100).astype(dtype), rng.normal(size=5)
    fit = ridge.fit(X, y, tol=1e-2)
    assert fit.rank == 4
    close(fit.model.w, ridge_solution(X, y, 0)[0], dtype)


def test_a_constant_column_is_dropped_and_a_tiny_one_kept(dtype):
    y = np.arange(30) / 7
    constant = ridge.fit(np.full((30, 1), 0.1), y)
    close(constant.model.flat, [0, 29 / 14], dtype)
    assert constant.rank == 0
    twins = np.cos(np.arange(30))
    fit = ridge.fit(np.c_[1e-12 * y, twins, twins], y + twins, [0, 1e-30, 1])
    np.testing.assert_allclose(fit.model.w[0], [1e12, 0.5, 0.5], rtol=1e-4)
    np.testing.assert_allclose(
        fit.model.w[2, 1:], ridge_solution(np.c_[twins, twins], y + twins, 1)[0], rtol=1e-4
    )


def test_alpha_is_not_lost_to_rounding():
    x = 4096 * np.array([-1, -1, 1, 1], np.float32)
    fit = ridge.fit(np.c_[x, x], x, 1)
    np.testing.assert_allclose(fit.model.w, [0.5, 0.5], rtol=1e-6)
    assert fit.rank == 1


def test_unix_times_in_float64(x64):
    x = 1_700_000_000 + np.arange(60)[:, None]
    np.testing.assert_allclose(
        ridge.fit(x, np.arange(60) / 2).model(x), np.arange(60) / 2, atol=1e-6
    )


def test_weights_are_copies_and_zero_is_deletion(dtype):
    weight = np.random.default_rng(1).integers(4, size=60)
    copied = ridge.fit(XB.repeat(weight, axis=0), yB.repeat(weight), 3)
    for junk in 1e30, np.nan:
        X, y = np.where(weight[:, None] > 0, XB, junk), np.where(weight > 0, yB, junk)
        close(ridge.fit(X, y, 3, sample_weight=weight).model.flat, copied.model.flat, dtype)


def test_uniqueness_follows_the_hessian():
    one_hot = np.eye(3)[np.arange(60) % 3]
    assert ridge.is_unique(XB)
    np.testing.assert_array_equal(ridge.is_unique(one_hot, [0, 1]), [False, True])
    assert ridge.is_unique(one_hot, fit_intercept=False)


@pytest.mark.parametrize("rows", [4, 60, 20000])
def test_inference_matches_the_textbook(rows, dtype):
    x, noise = np.random.default_rng(0).normal(size=(2, rows))
    x, y = x + 5, 2 * x + noise
    expected, result = stats.linregress(x, y), ridge.infer(x[:, None], y, level=0.9)
    errors = np.array([expected.stderr, expected.intercept_stderr])
    close(result.standard_error.flat, errors, dtype)
    close(
        result.upper.flat - result.lower.flat,
        2 * stats.t.ppf(0.95, rows - 2) * errors,
        dtype,
        float32=1e-3,
    )


def test_a_coefficient_that_cannot_be_identified_has_no_standard_error():
    with pytest.warns(UserWarning, match=r"identify w\[1\], w\[2\],"):
        errors = ridge.infer(np.c_[XB, XB[:, 1]], yB).standard_error
    np.testing.assert_array_equal(np.isnan(errors.flat), [False, True, True, False])
    np.testing.assert_allclose(errors.w[0], ridge.infer(XB, yB).standard_error.w[0], rtol=1e-4)


NIST_DIGITS = {"NoInt1": 14, "NoInt2": 14, "Longley": 13, "Norris": 12, "Pontius": 12, "Filip": 7}
NIST_DIGITS |= {"Wampler1": 9, "Wampler2": 12, "Wampler3": 9, "Wampler4": 8, "Wampler5": 6}


@pytest.mark.parametrize(("name", "digits"), NIST_DIGITS.items())
def test_nist_certified_values(name, digits, x64):
    path = data_file(f"nist/{name}.dat")
    certified = np.array(re.findall(r"^\s+B\d+\s+(\S+)\s+(\S+)", path.read_text(), re.M), float)
    table, intercept = np.loadtxt(path, skiprows=60), not name.startswith("NoInt")
    y, X = table[:, 0], table[:, 1:]
    if X.shape[1] == 1:
        X = X ** np.arange(1, len(certified) + 1 - intercept)

    def in_nists_order(model):
        return np.roll(model.flat, 1)[1 - intercept :]

    fit = ridge.fit(X, y, fit_intercept=intercept)
    np.testing.assert_allclose(in_nists_order(fit.model), certified[:, 0], rtol=10.0**-digits)
    errors = in_nists_order(ridge.infer(X, y, fit_intercept=intercept).standard_error)
    # Two sets are exact fits, whose certified standard errors are 0.
    np.testing.assert_allclose(
        errors, certified[:, 1], rtol=1e-6, atol=1e-8 * (certified[0, 1] == 0)
    )
