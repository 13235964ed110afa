"""What the columns of a file become, in a sweep and in a saved model."""

import csv
import json
import os
import warnings
from datetime import time
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pytest

import jaxlin
from jaxlin.cli.dataset import prepare
from jaxlin.cli.main import main
from jaxlin.cli.settings import Settings
from jaxlin.files.errors import InputError
from jaxlin.files.reading import read

SHARED = Path(os.environ.get("JAXLIN_DATA", Path(__file__).parents[3] / "shared" / "data"))
MODEL = "results/model.npz"
ROWS = 12


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    caplog.set_level("INFO", "jaxlin")


def write(columns, name="d.csv"):
    with open(name, "w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])


def dataset(columns, **options):
    write(columns)
    settings = Settings(data="d.csv", target="y", **options)
    return prepare(read("d.csv", settings.dialect, ["y"]), settings)


def sweep(*options, data="d.csv", target="y"):
    ridge = "--model", "ridge", "--strengths", "1e-9", "--no-plots"
    assert main(["sweep", data, "--target", target, *ridge, *options]) == 0
    return jaxlin.load(MODEL)


def by_code(codes):
    """A model that answers 100, 200 and 300 for the three codes."""
    write({"code": list(codes) * 4, "y": [100, 200, 300] * 4})
    return sweep("--categorical", "code")


@pytest.fixture
def printed(capsys):
    def printed(content, *options):
        Path("new.csv").write_text(content, encoding="utf-8")
        capsys.readouterr()
        assert main(["predict", MODEL, "new.csv", *options]) == 0
        _, *lines = csv.reader(capsys.readouterr().out.splitlines())
        return [round(float(cell), 3) if cell else None for (cell,) in lines]

    return printed


@pytest.mark.parametrize(
    "codes",
    [
        ("01001", "02002", "03003"),
        ("1.0", "2.50", "1e3"),
        ("01001", "02002", "NA"),
        ("None", "Some", "All"),
        ("TRUE", "FALSE", "null"),
        ("2020-01-01", "2020-01-02", "2020-01-03"),
    ],
)
@pytest.mark.parametrize(
    "options", [{}, {"dtype_backend": "numpy_nullable"}, {"dtype": {"code": "category"}}]
)
def test_codes_survive_pandas(codes, options):
    predictor = by_code(codes)
    frame = pd.read_csv("d.csv", parse_dates=["code"] * ("-" in codes[0]), **options)
    with warnings.catch_warnings(action="error"):
        np.testing.assert_allclose(predictor.predict(frame), [100, 200, 300] * 4)


def test_codes_survive_other_types_and_spreadsheets(printed):
    predictor = by_code(["01", "2", "3"])
    for column in ([1.0, 2.0, 3.0], np.float32([1, 2, 3]), ["1.0", "02", 3], [b"1", b"2", b"3"]):
        np.testing.assert_allclose(predictor.predict({" Code": column}), [100, 200, 300])
    assert printed("code\n1\n2.0\n003\n") == [100, 200, 300]
    with pytest.warns(UserWarning, match="'code'.*never saw.*'4'") as caught:
        np.testing.assert_allclose(predictor.predict({"code": [4]}), 200)
    assert caught[0].filename == __file__
    with pytest.warns(UserWarning, match="empty cells"):
        predictor.predict({"code": [None]})


def test_a_number_that_could_be_two_codes_is_refused():
    predictor = by_code(["01", "1", "2"])
    np.testing.assert_allclose(predictor.predict({"code": ["01", "1", "2"]}), [100, 200, 300])
    with pytest.raises(InputError, match=r"could be '01', '1'.*dtype=str"):
        predictor.predict({"code": [1]})


def test_months_forecast_and_times_count(printed):
    months = pd.period_range("2015-01", periods=ROWS, freq="M")
    days, hours = (months.start_time - months[0].start_time).days, np.arange(ROWS) * 5 % 12
    write({"month": months, "at": [f"{hour:02}.00.00" for hour in hours], "y": days + hours})
    predictor = sweep()
    assert printed("month,at\n2016-01,18:00\n") == [365 + 18]
    np.testing.assert_allclose(predictor.predict(pd.read_csv("d.csv")), days + hours, atol=1e-5)
    for month, at in [
        (pd.PeriodIndex(["2016-01"], freq="M"), [time(18)]),
        (pd.to_datetime(["2016-01-01"], utc=True), pd.to_timedelta(["18h"])),
    ]:
        np.testing.assert_allclose(predictor.predict({"month": month, "at": at}), 383)


def test_an_empty_record_keeps_its_line(printed):
    a, b = np.arange(ROWS), np.arange(ROWS) % 3
    write({"a": a, "b": b, "y": a + b})
    sweep()
    assert printed("a,b\n1,2\n,\n\n3,4\n") == [3, None, 7]
    assert printed("a\tb\n\t\n3\t4\n\t\n") == [None, 7, None]
    assert printed("a,b\n1,2\n,\n3,4\n", "--missing", "fill") == [3, 6.5, 7]
    write({"a": a, "y": a})
    sweep()
    assert printed('a\n1\n\n""\n3\n\n') == [1, None, None, 3]


@pytest.mark.parametrize("mark", ["NA", "N/A", "#N/A", "NaN", "NULL", "?", "<NA>"])
def test_a_missing_label_is_no_class(mark, caplog):
    columns = {"a": range(ROWS), "y": ["yes", "no"] * 5 + [mark] * 2}
    with pytest.raises(InputError, match=r"line 12 .*--missing drop.*--categorical"):
        dataset(columns)
    data = dataset(columns, missing="drop")
    assert (data.classes, len(data.y)) == (["no", "yes"], 10)
    assert "Left out 2 of 12" in caplog.text
    assert mark in dataset(columns, categorical=("y",)).classes


def test_words_for_nothing_can_be_classes():
    data = dataset({"a": range(ROWS), "y": ["+", "-", "none"] * 4})
    assert data.classes == ["+", "-", "none"]


def test_spellings_are_one_category(caplog):
    city = ["LYON", "Lyon", "Lyon", "Ｌｙｏｎ", "New  York", "New  York", "New\xa0york"]
    columns = {"city": city, "y": ["yes", "yes", "YES", "no", "no", "No", "no"]}
    data = dataset(columns, positive="Yes")
    assert (data.categories, data.classes) == ({"city": ["Lyon", "New  York"]}, ["no", "yes"])
    assert data.y.tolist() == [1, 1, 1, 0, 0, 0, 0]
    assert "'Lyon', 'LYON', 'Ｌｙｏｎ'" in caplog.text
    assert "--no-merge-spellings" in caplog.text
    apart = dataset(columns, merge_spellings=False)
    assert (len(apart.categories["city"]), len(apart.classes)) == (5, 4)


def test_a_model_knows_other_spellings(printed):
    predictor = by_code(["Lyon", "Nice", "Zürich"])
    cells = ["Ｌｙｏｎ", "NICE ", "Zu\u0308rich"]
    np.testing.assert_allclose(predictor.predict({"code": cells}), [100, 200, 300])
    assert printed("\n".join(["code", *cells])) == [100, 200, 300]


SHUFFLED = [40, 7, 93, 2, 18, 65, 31, 77, 5, 59, 84, 26]


@pytest.mark.parametrize(
    ("name", "values", "is_feature"),
    [
        *((name, range(1, ROWS + 1), False) for name in ("Id", "PassengerId", "#", "No.", "编号")),
        *((name, range(ROWS), False) for name in ("", "Unnamed: 0", "index", "row_number")),
        *((name, SHUFFLED, False) for name in ("", "id", "user_id")),
        ("", [*range(6), *range(6)], False),
        ("", [f"car {number}" for number in range(ROWS)], False),
        *((name, range(ROWS), True) for name in ("x", "year", "humid", "paid")),
        ("index", SHUFFLED, True),
        ("id", [1, 2, 3] * 4, True),
        *((name, np.linspace(0, 1, ROWS), True) for name in ("", "id")),
    ],
)
def test_row_numbers_are_left_out(name, values, is_feature, caplog):
    columns = {name: values, "a": range(ROWS), "y": [0] * 6 + [1] * 6}
    assert dataset(columns).width == 1 + is_feature
    assert ("only numbers the rows" in caplog.text) != is_feature
    assert dataset(columns, keep=(name or "1",)).width > 1
    assert dataset(columns, drop=(name or "1",)).width == 1


def test_pandas_index_beside_numbered_columns():
    pd.DataFrame(np.arange(36).reshape(ROWS, 3) % 2).to_csv("d.csv")
    assert prepare(read("d.csv", Settings().dialect), Settings(target="2")).numbers == ["0", "1"]


@pytest.mark.skipif(not SHARED.is_dir(), reason="needs the public data sets")
def test_covtype_loses_its_id():
    settings = Settings(target="Cover_Type")
    data = prepare(read(str(SHARED / "tables/covtype.csv"), settings.dialect), settings)
    assert (data.rows.numbers.shape, data.numbers[0]) == ((15120, 54), "Elevation")


def test_parquet_gives_the_model_of_the_csv():
    a = np.arange(ROWS)
    days = [f"2020-01-{day % 5 + 1:02}" for day in a]
    write({"id": a, "a": a**2 / 4, "day": days, "colour": ["red", "blue"] * 6, "y": a % 7})
    duckdb.read_csv("d.csv").write_parquet("d.parquet")
    text, typed = sweep(), sweep(data="d.parquet")
    assert typed.encoding.feature_names == ["a", "day", "colour=blue", "colour=red"]
    np.testing.assert_array_equal(typed.model.w, text.model.w)


def test_an_earlier_model_survives_another_problem():
    def files(folder):
        return {path.name: path.read_bytes() for path in Path(folder).glob("*.*")}

    a = np.arange(ROWS)
    write({"a": a, "y": 2 * a})
    sweep()
    sweep("--seed", "1")
    assert not list(Path("results").glob("earlier*"))
    first = files("results")
    assert sweep(target="a").target == "a"
    second = files("results")
    write({"a": a, "y": 3 * a})
    np.testing.assert_allclose(sweep(target="a").predict({"y": [3]}), 1)
    assert [files(f"results/earlier-{number}") for number in (1, 2)] == [first, second]
    # Results that record no fingerprint could be of anything.
    summary = json.loads(files("results")["results.json"])
    del summary["fingerprint"]
    Path("results/results.json").write_text(json.dumps(summary))
    third = files("results")
    sweep(target="a")
    assert files("results/earlier-3") == third
