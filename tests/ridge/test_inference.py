import pickle
from fractions import Fraction
from functools import partial
from types import SimpleNamespace
from xml.etree import ElementTree

import jax
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.api as sm
from references import data_file
from scipy import stats

import jaxlin
from jaxlin import Status, ridge
from jaxlin._engine.ridge import student

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
KINDS = ["classical", "HC0", "HC1", "HC2", "HC3", "CR0", "CR1"]


def clustered(rows=240, count=24):
    """In float32's numbers, with noise that is uneven and shared within a cluster."""
    rng = np.random.default_rng(0)
    groups = rng.integers(count, size=rows)
    X = (rng.normal(size=(rows, 3)) + rng.normal(size=(count, 3))[groups] + 2) * [1, 30, 0.01]
    y = X @ [0.3, 0, 20] + rng.normal(size=count)[groups] + X[:, 0] * rng.normal(size=rows)
    return X.astype("f4").astype(float), y.astype("f4").astype(float), groups


def california():
    table = pd.read_csv(data_file("tables/california_housing.csv")).dropna()
    cells = table["latitude"].round().to_numpy()
    return table.iloc[:, :8].to_numpy(), table["median_house_value"].to_numpy(), cells


def longley():
    table = sm.datasets.longley.load()
    return table.exog.to_numpy(), table.endog.to_numpy(), np.arange(16) // 2


X, y, GROUPS = clustered()
PRECISION = np.random.default_rng(1).integers(1, 40, len(y)) / 8
COPIES = np.random.default_rng(2).integers(0, 4, len(y))
FRAME = pd.DataFrame(X, columns=["age", "income", "dose"])


def options(kind, groups):
    if kind.startswith("CR"):
        return {"clusters": groups} | ({"errors": "HC0"} if kind == "CR0" else {})
    return {"errors": kind}


def with_ones(X):
    return np.c_[X, np.ones(len(X))]


def reference(kind, design, y, groups=None, precision=1.0):
    model = sm.WLS(y, design, weights=precision)
    if kind.startswith("CR"):
        settings = {"groups": groups, "use_correction": kind == "CR1"}
        return model.fit(cov_type="cluster", cov_kwds=settings, use_t=True)
    return model.fit(cov_type=kind.replace("classical", "nonrobust"), use_t=True)


def agree(result, expected, tolerance=1e-8, level=0.95):
    same, size = partial(np.testing.assert_allclose, rtol=tolerance), len(expected.params)
    errors, freedom = expected.bse, getattr(expected, "df_resid_inference", expected.df_resid)

    def flat(part):
        return np.asarray(part.flat, float)[:size]

    same(flat(result.standard_error), errors)
    same(flat(result.t), expected.tvalues, atol=tolerance)
    # Far in the tail, a p value magnifies any change of `t` by `t²`.
    logs = np.log(np.maximum([flat(result.p_value), expected.pvalues], 1e-30))
    same(*logs, atol=tolerance)
    bounds = np.array([flat(result.lower), flat(result.upper)])
    same(bounds / errors, expected.conf_int(1 - level).T / errors, atol=tolerance)
    scale = np.outer(errors, errors)
    covariance = np.asarray(result.covariance)[:size, :size]
    same(covariance / scale, expected.cov_params() / scale, atol=tolerance)
    same(result.r_squared, expected.rsquared)
    same(result.residual_std, expected.scale**0.5)
    assert (result.degrees_of_freedom, result.observations) == (freedom, expected.nobs)


def uncentred(fitted, mean):
    """The same results with the bias at the origin, which is a contrast of the coefficients."""
    contrast = np.eye(len(mean) + 1)
    contrast[-1, :-1] = -mean
    tests = fitted.t_test(contrast)
    kept = "df_resid", "df_resid_inference", "rsquared", "scale", "nobs"
    return SimpleNamespace(
        params=tests.effect,
        bse=tests.sd,
        tvalues=tests.tvalue,
        pvalues=tests.pvalue,
        conf_int=tests.conf_int,
        cov_params=partial(fitted.cov_params, contrast),
        **{name: getattr(fitted, name) for name in kept if hasattr(fitted, name)},
    )


def predicted(expected, design, observation, alpha=0.05):
    prediction = expected.get_prediction(design)
    # With clusters, its `conf_int` and `t_test` have these degrees of freedom, but not this.
    prediction.dist_args = (getattr(expected, "df_resid_inference", expected.df_resid),)
    return prediction.conf_int(obs=observation, alpha=alpha).T


def agree_on_intervals(result, expected, rows, design, tolerance=1e-8):
    for observation in False, True:
        wanted = predicted(expected, design, observation)
        found = np.array(result.interval(rows, observation=observation), float)
        size = np.broadcast_to(wanted[1] - wanted[0] + abs(wanted), wanted.shape)
        np.testing.assert_allclose(found / size, wanted / size, rtol=0, atol=tolerance)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("load", [clustered, california, longley])
def test_equal_to_statsmodels(load, kind, x64):
    X, y, groups = load()
    result = ridge.infer(X, y, **options(kind, groups))
    # On raw Longley statsmodels itself loses the eighth digit, so it gets centred columns.
    centred = with_ones(X - X.mean(axis=0))
    expected = reference(kind, centred, y, groups)
    agree(result, uncentred(expected, X.mean(axis=0)))
    agree_on_intervals(result, expected, X[:16], centred[:16])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("intercept", [True, False])
def test_both_weights_equal_weighted_least_squares_on_repeated_rows(kind, intercept, dtype):
    precision, rows = np.where(GROUPS == 3, 0, PRECISION), np.repeat(np.arange(len(y)), COPIES)
    rows, design = rows[precision[rows] > 0], with_ones(X) if intercept else X
    expected = reference(kind, design[rows], y[rows], GROUPS[rows], precision[rows])
    left_out = COPIES * precision == 0
    result = ridge.infer(
        np.where(left_out[:, None], np.nan, X),
        np.where(left_out, 1e30, y),
        precision=precision,
        sample_weight=COPIES,
        fit_intercept=intercept,
        level=0.95,
        **options(kind, np.where(left_out, np.nan, GROUPS)),
    )
    tolerance = 1e-8 if dtype == "float64" else 2e-5
    agree(result, expected, tolerance)
    agree_on_intervals(result, expected, X[:9], design[:9], tolerance)


@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
def test_only_the_ratios_of_precisions_matter(scale, x64):
    result = ridge.infer(X, y, precision=scale * PRECISION, level=0.8)
    expected = reference("classical", with_ones(X), y, precision=scale * PRECISION)
    agree(result, expected, level=0.8)
    new = scale * np.array([0.5, 1, 4])
    wanted = expected.get_prediction(with_ones(X[:3]), weights=new)
    for level, alpha in (None, 0.2), (0.99, 0.01):
        found = result.interval(X[:3], True, precision=new, level=level)
        np.testing.assert_allclose(found, wanted.conf_int(obs=True, alpha=alpha).T, rtol=1e-8)


@pytest.mark.parametrize("kind", ["classical", "HC3", "CR1"])
def test_many_blocks_of_rows(kind, dtype):
    X, y, groups = clustered(300_000, 100_000)
    groups = np.unique(groups, return_inverse=True)[1]
    result = ridge.infer(X, y, **options(kind, groups))
    expected = reference(kind, with_ones(X), y, groups)
    tolerance = 1e-8 if dtype == "float64" else 1e-4
    agree(result, expected, tolerance)
    agree_on_intervals(result, expected, X, with_ones(X), tolerance)


@pytest.mark.parametrize("kind", ["classical", "HC3", "CR1"])
def test_intervals_do_not_depend_on_a_shift(kind, dtype):
    rows, shift = np.round(X * [8, 1, 800]), 2.0 ** (40 if dtype == "float64" else 14)
    expected = reference(kind, with_ones(rows), y, GROUPS)
    result = ridge.infer(rows + shift, y, **options(kind, GROUPS))
    tolerance = 1e-10 if dtype == "float64" else 1e-5
    agree_on_intervals(result, expected, rows + shift, with_ones(rows), tolerance)


def test_longley_in_exact_arithmetic(x64):
    X, y, _ = longley()
    design, target = (np.vectorize(Fraction)(part) for part in (with_ones(X), y))
    table = np.c_[design.T @ design, design.T]
    for k in range(7):
        table[k] /= table[k, k]
        table[np.arange(7) != k] -= np.outer(np.delete(table[:, k], k), table[k])
    solver = table[:, 7:]
    hat = design @ solver
    scaled = (target - hat @ target) / (1 - hat.diagonal())
    result = ridge.infer(X, y, errors="HC3")
    np.testing.assert_allclose(
        result.standard_error.flat**2, (solver**2 @ scaled**2).astype(float), rtol=1e-10
    )
    lower, upper = result.interval(X)
    reach = stats.t.ppf(0.975, 9) * (hat**2 @ scaled**2).astype(float) ** 0.5
    np.testing.assert_allclose((upper - lower) / 2, reach, rtol=1e-10)


@pytest.mark.parametrize("kind", ["classical", "HC2", "CR1"])
@pytest.mark.parametrize("own_weights", [False, True])
def test_each_target_is_its_own_problem(kind, own_weights, x64):
    Y = np.c_[y, y[::-1]]
    precision = np.c_[PRECISION, PRECISION[::-1] if own_weights else PRECISION]
    result = ridge.infer(
        X, Y, precision=precision if own_weights else PRECISION, **options(kind, GROUPS)
    )
    assert result.covariance.shape == (2, 4, 4) and result.interval(X[0])[0].shape == (2,)
    for t in range(2):
        expected = reference(kind, with_ones(X), Y[:, t], GROUPS, precision[:, t])
        agree(jax.tree.map(lambda leaf, t=t: leaf[t], result), expected)
        wanted = predicted(expected, with_ones(X[:2]), True)
        np.testing.assert_allclose(np.array(result.interval(X[:2], True))[..., t], wanted)


def test_many_targets_share_one_matrix(x64):
    rng = np.random.default_rng(0)
    X, Y = rng.normal(size=(80, 40)), rng.normal(size=(80, 400))
    result, expected = ridge.infer(X, Y), reference("classical", with_ones(X), Y[:, 7])
    assert sum(leaf.size for leaf in jax.tree.leaves(result)) < 400 * 41**2 / 2
    np.testing.assert_allclose(result.covariance[7], expected.cov_params(), atol=1e-12)
    wanted = predicted(expected, with_ones(X[:3]), False)
    np.testing.assert_allclose(np.array(result.interval(X[:3]))[..., 7], wanted)


@pytest.mark.parametrize("kind", ["classical", "HC1", "HC3", "CR1"])
def test_dependent_columns_spoil_only_what_rests_on_them(kind, dtype):
    full = np.c_[X, np.eye(3)[np.arange(len(y)) % 3]]
    with pytest.warns(UserWarning, match=r"identify w\[3\], w\[4\], w\[5\], b, whose"):
        result = ridge.infer(full, y, **options(kind, GROUPS))
    expected, known = reference(kind, full, y, GROUPS), np.arange(7) < 3
    for part in result.standard_error, result.t, result.p_value:
        np.testing.assert_array_equal(np.isfinite(part.flat), known)
    np.testing.assert_array_equal(np.isfinite(result.covariance), np.outer(known, known))
    np.testing.assert_allclose(result.covariance[:3, :3], expected.cov_params()[:3, :3], rtol=1e-4)
    far = full[:9] * [1e4, 1, 1, 1, 1, 1]
    agree_on_intervals(result, expected, far, far, 1e-5)
    with pytest.warns(UserWarning, match="1 of 2 intervals are NaN"):
        lower = result.interval([[1, 2, 0, 0, 1, 0], [1, 2, 0, 0, 1, 1]])[0]
    np.testing.assert_array_equal(np.isnan(lower), [False, True])


@pytest.mark.parametrize("kind", ["HC2", "HC3"])
@pytest.mark.parametrize("rows", [240, 80_000])
def test_a_row_of_leverage_one_spoils_only_its_own_coefficient(kind, rows, dtype):
    X, y, _ = clustered(rows)
    single = np.c_[X, np.arange(rows) == 0]
    with pytest.warns(UserWarning, match=r"errors of w\[3\] are NaN.*leverage 1"):
        result = ridge.infer(single, y, errors=kind)
    expected = reference(kind, with_ones(X[1:]), y[1:])
    np.testing.assert_allclose(
        result.standard_error.flat, np.insert(expected.bse, 3, np.nan), rtol=1e-5
    )
    agree_on_intervals(result, expected, single[1:9], with_ones(X[1:9]), 1e-5)
    with pytest.warns(UserWarning, match="1 of 1 intervals"):
        result.interval(single[0])


def test_extreme_leverages_and_variances_keep_their_digits_in_float32(variant):
    infer = variant(partial(ridge.infer, errors="HC3"))
    far = X.copy()
    far[0, 2] = 500
    expected = reference("HC3", with_ones(far), y)
    assert 1 - with_ones(far)[0] @ np.linalg.pinv(with_ones(far))[:, 0] < 1e-6
    np.testing.assert_allclose(infer(far, y).standard_error.flat, expected.bse, rtol=1e-4)
    # The bias is the mean of the quiet group.
    group = GROUPS % 4
    dummies, uneven = np.eye(4)[group, 1:], y * np.where(group == 0, 2.0**-14, 1)
    expected = reference("HC3", with_ones(dummies), uneven)
    np.testing.assert_allclose(infer(dummies, uneven).standard_error.flat, expected.bse, rtol=1e-4)


def test_traced_clusters_and_weights_under_vmap():
    def run(precision, groups):
        result = ridge.infer(X, y, clusters=groups, precision=precision, sample_weight=COPIES)
        assert str(result).startswith("Inference(")
        return result, result.covariance, result.interval(X[:4], True, level=0.9)

    precision = np.array([PRECISION, PRECISION, -PRECISION])
    groups = np.array([1000 * GROUPS - 7, 0 * GROUPS, GROUPS])
    results, covariance, bounds = jax.jit(jax.vmap(run))(precision, groups)
    rows = np.repeat(np.arange(len(y)), COPIES)
    expected = reference("CR1", with_ones(X[rows]), y[rows], GROUPS[rows], PRECISION[rows])
    agree(jax.tree.map(lambda leaf: leaf[0], results), expected, 2e-4)
    np.testing.assert_allclose(covariance, results.covariance, rtol=1e-4)
    wanted = predicted(expected, with_ones(X[:4]), True, 0.1)
    np.testing.assert_allclose(np.array(bounds)[:, 0], wanted, rtol=2e-4)
    assert np.isnan(results.standard_error.flat[1:]).all() and np.isnan(bounds[0][1:]).all()
    assert results.fit.status[2] == Status.INVALID_INPUT
    assert str(results).count("Least squares, lane") == 3


def test_compiled_p_values(dtype):
    t = np.array([0, 1e-4, 0.5, -1, 2, 5, 9, np.inf], dtype)[None]
    freedom = np.array([0.5, 1, 3, 50, 60, 8000, 9000, 1e7], dtype)[:, None]
    expected = 2 * stats.t.sf(abs(t).astype(float), freedom.astype(float))
    found = jax.jit(student.p_value)(t, freedom)
    np.testing.assert_allclose(found, expected, rtol=1e-9 if dtype == "float64" else 2e-4)


LABELS = {
    "strings": [f"firm {group}" for group in GROUPS],
    "tuples": [(group // 5, str(group % 5)) for group in GROUPS],
    "1 and '1'": [int(group // 2) if group % 2 else str(group // 2) for group in GROUPS],
    "long ids": GROUPS + 2**60,
    "dates": GROUPS.astype("datetime64[D]"),
    "categories": pd.Series(GROUPS.astype(str), dtype="category"),
    "two levels": pd.MultiIndex.from_arrays([GROUPS // 5, GROUPS % 5]),
    "polars": pl.Series(GROUPS.astype(str)),
}


@pytest.mark.parametrize("labels", LABELS.values(), ids=LABELS)
def test_any_labels_name_clusters(labels):
    agree(ridge.infer(X, y, clusters=labels), reference("CR1", with_ones(X), y, GROUPS), 1e-5)


def with_gap(value):
    return [*GROUPS[:5].tolist(), value, *GROUPS[6:].tolist()]


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ({"errors": "hc3"}, "'HC3'"),
        ({"errors": "HC3", "clusters": GROUPS}, "no clustered form"),
        ({"clusters": GROUPS[1:]}, "one label a row"),
        ({"clusters": "firm"}, "one label a row"),
        ({"clusters": [[1]] * len(y)}, "hashable"),
        ({"clusters": 0 * GROUPS}, "one cluster"),
        ({"clusters": GROUPS, "precision": GROUPS == 1}, "one cluster"),
        ({"clusters": with_gap(None)}, r"clusters\[5\]"),
        ({"clusters": with_gap((1, np.nan))}, r"clusters\[5\]"),
        ({"clusters": np.array(with_gap(np.nan))}, r"clusters\[5\]"),
        ({"clusters": pd.Series(with_gap(pd.NA), dtype="string")}, r"clusters\[5\]"),
        ({"clusters": pl.Series(with_gap(None))}, r"clusters\[5\]"),
        ({"clusters": np.ma.masked_equal(with_gap(-1), -1)}, r"clusters\[5\]"),
        ({"precision": with_gap(-1)}, r"precision\[5\] is -1"),
        ({"precision": PRECISION[1:]}, "precision has shape"),
        ({"sample_weight": np.full(len(y), 1 / len(y))}, "as `precision`"),
    ],
)
def test_bad_options_are_named(bad, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ridge.infer(X, y, **bad)


@pytest.mark.parametrize("form", [pd.DataFrame, pl.DataFrame, pa.table])
def test_frames_are_matched_by_name(form):
    columns = {name: FRAME[name].to_numpy() for name in FRAME}
    result = pickle.loads(pickle.dumps(ridge.infer(form(columns), y)))
    assert result.feature_names == ("age", "income", "dose")
    shuffled = {"note": ["a"] * len(y)} | dict(reversed(columns.items()))
    np.testing.assert_allclose(result.interval(form(shuffled)), result.interval(X), rtol=1e-6)
    np.testing.assert_array_equal(result.interval(FRAME.iloc[0, ::-1]), result.interval(X[0]))
    for rows, extra, message in [
        (form({"age": [1], "Income": [1], "dose": [1]}), {}, "lacks the columns 'income'"),
        (FRAME[["age", "dose", "age", "income"]], {}, "'age' repeats"),
        (X[:, :2], {}, "3 features"),
        (X, {"level": 95}, "0.95"),
        (X, {"precision": 2}, "observation=True"),
        (X, {"precision": 0, "observation": True}, "positive"),
    ]:
        with pytest.raises(ValueError, match=message):
            result.interval(rows, **extra)


def test_names_are_no_part_of_the_tree(tmp_path):
    named = ridge.infer(FRAME, y)
    others = (
        ridge.infer(X, y, level=0.5, fit_intercept=False),
        ridge.infer(FRAME.add_prefix("_"), y),
    )
    stacked = jax.tree.map(lambda *leaves: np.stack(leaves), named, *others)
    assert stacked.feature_names is None and stacked.covariance.shape == (3, 4, 4)
    jaxlin.save(tmp_path / "fit.npz", named.fit)
    np.testing.assert_array_equal(jaxlin.load(tmp_path / "fit.npz").model.w, named.fit.model.w)


def test_float64_outlives_its_block():
    with jax.enable_x64(True):
        result = ridge.infer(X, y)
    expected = reference("classical", with_ones(X), y)
    np.testing.assert_allclose(result.covariance, expected.cov_params(), rtol=1e-10)
    agree_on_intervals(result, expected, X, with_ones(X), 1e-10)


def test_the_regression_table(x64):
    result = ridge.infer(FRAME, pd.Series(y, name="cost"), clusters=GROUPS, level=0.9)
    expected = reference("CR1", with_ones(X), y, GROUPS)
    title, header, *lines, footer = str(result).splitlines()
    assert title == "Least squares of cost, CR1 errors from 24 clusters" and "lower 90%" in header
    assert footer.startswith(f"R² {expected.rsquared:.4f}") and "240 observations" in footer
    cells = np.array([line.split() for line in lines])
    assert list(cells[:, 0]) == ["age", "income", "dose", "intercept"]
    parts = expected.params, expected.bse, expected.tvalues, expected.pvalues
    wanted = np.column_stack([*parts, expected.conf_int(0.1)])
    np.testing.assert_allclose(cells[:, 1:].astype(float), wanted, rtol=5e-3, atol=5e-3)
    assert "intercept" not in str(ridge.infer(X, y, fit_intercept=False))


def test_names_stay_text():
    names = ["<b>age</b> & $x$", "two\nlines\x1b[31m", "long" * 30]
    result = ridge.infer(FRAME.set_axis(names, axis=1), pl.DataFrame({"<i>": y, "z": -y}))
    page = ElementTree.fromstring(result._repr_html_())
    assert [row[0].text for row in page.iter("tr")][1:3] == [names[0], r"two\nlines\x1b[31m"]
    assert [title.text.split(",")[0][17:] for title in page.iter("b")] == ["<i>", "z"]
    assert "\x1b" not in str(result) and max(map(len, str(result).splitlines())) < 120


def test_a_long_table_is_abridged():
    rng = np.random.default_rng(0)
    result = ridge.infer(rng.normal(size=(200, 100)), rng.normal(size=(200, 6)))
    assert str(result).count("... 61 more\n") == 4 and "2 more tables" in str(result)
    assert result.to_string().count("w[50]") == 6
