import bz2
import gzip
import io
import sys
import tempfile
from pathlib import Path

import duckdb
import numpy as np
import pytest

from jaxlin.files import duck, limits
from jaxlin.files.errors import InputError
from jaxlin.files.reading import read
from jaxlin.files.spreadsheet import write_csv
from jaxlin.files.table import Dialect

CLEAN = "a,b,y\n1.5,1200,é\n-2,30.25,no\n"


@pytest.fixture
def table(tmp_path):
    def table(content, name="data.csv", expected=(), **dialect):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read(str(path), Dialect(**dialect), expected)

    return table


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "|"),
        CLEAN.replace(",", "  "),
        CLEAN.replace(",", " , "),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("\n", "\n\n,,\n"),
        CLEAN.replace("é", "e\u0301"),
        CLEAN.replace("1200", '"$1,200.00"').replace("-2", "−2").replace("1.5", "150%"),
        "\ufeff" + CLEAN.rstrip(),
        "Sales, 2024\n\n" + CLEAN,
        "Sales,,\n" + CLEAN,
        "A;B;Y\n1,5;1.200;é\n(2);30,25;no\n",
    ],
)
def test_spellings_give_the_clean_table(table, content):
    data = table(content)
    assert [data.kind(name) for name in data.names] == ["number", "number", "text"]
    assert data.numbers(["a", "b"]).tolist() == [[1.5, 1200], [-2, 30.25]]
    assert data.text("y").tolist() == ["é", "no"]


@pytest.mark.parametrize(("name", "pack"), [("d.csv.gz", gzip.compress), ("d.bz2", bz2.compress)])
def test_compressed_files(table, name, pack):
    assert table(pack(CLEAN.encode()), name).names == ["a", "b", "y"]
    with pytest.raises(InputError, match="damaged"):
        table(pack(CLEAN.encode())[:-9], name)


@pytest.mark.parametrize("encoding", ["gbk", "utf-16"])
def test_another_encoding_must_be_named(table, encoding):
    content = "密度,好瓜\n1,是\n".encode(encoding)
    with pytest.raises(InputError, match="--encoding"):
        table(content)
    assert table(content, encoding=encoding).names == ["密度", "好瓜"]


@pytest.mark.parametrize(
    ("content", "expected", "names", "size"),
    [
        ("39, Private, no\n50, State, yes\n", (), ["1", "2", "3"], 2),
        ("?,1\n3,0\n", (), ["1", "2"], 2),
        ("p,x\ne,x\np,s\n", (), ["1", "2"], 3),
        ("900,902,kind\n1,2,a\n", ("kind",), ["900", "902", "kind"], 1),
        ("0,1,2\n5,6,7\n", (), ["0", "1", "2"], 1),
        ("x\n1\n2\n", (), ["x"], 2),
    ],
)
def test_no_row_is_lost_to_a_header(table, content, expected, names, size):
    data = table(content, expected=expected)
    assert (data.names, data.size) == (names, size)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("a,b\n", "no rows"),
        ("a,a\n1,2\n", "several columns named 'a'"),
        ("a,b\n1,2\n3,4\n5\n", "line 4 has 1 cells"),
        ("a,b\n1,2\n3,4\n5,6,7\n", "line 4 has 3 cells"),
        ('a,b\n1,x\n3,"y\n5,z\n', "line 3 opens a quote"),
        ("b,a\nx,1\ny,2\nTotal,3\n", "line 4 looks like a 'Total' row"),
        ("a,b\n1,2\n\n2,2\noops,3\n", r"line 5 \(row 3\), column 'a': 'oops'"),
        ("a,b\n1,2\n2,2\ninf,3\n", "'inf' is not a number"),
        ("a;b\n1,234;2\n", "could be 1234 or 1.234.*--decimal"),
        ("a;b\n1.234;2\n", "could be 1.234 or 1234.*--decimal"),
        ("aa,b\n1,2\n", "no column 'a'. Did you mean 'aa'"),
    ],
)
def test_faults_and_ambiguities_are_named(table, content, message):
    with pytest.raises(InputError, match=message):
        table(content).numbers(["a"])


def test_the_decimal_option_settles_it(table):
    assert table("a;b\n1.234;2\n", decimal=",").numbers(["a"]).item() == 1234
    assert table("a;b\n1,234;2\n", decimal=",").numbers(["a"]).item() == 1.234


@pytest.mark.parametrize(
    "day", ["1970-01-13", "13.01.1970", "1/13/1970", "13 Jan 1970", "1970-01-13T01:00+01:00"]
)
def test_dates_become_unix_times(table, day):
    data = table(f"day,y\n{day},1\n")
    assert data.kind("day") == "date"
    assert data.numbers(["day"], ["day"]).item() == 12 * 86400


def test_an_ambiguous_date_needs_its_pattern(table):
    with pytest.raises(InputError, match="--date-format"):
        table("d,y\n02/01/1970,1\n").numbers(["d"], ["d"])
    data = table("d,y\n02/01/1970,1\n", date_format="%d/%m/%Y")
    assert data.numbers(["d"], ["d"]).item() == 86400


def test_only_numbers_have_words_for_empty(table):
    data = table("n,land\nNA,NA\n1,?\n")
    assert np.isnan(data.numbers(["n"])[:, 0]).tolist() == [True, False]
    assert data.text("land").tolist() == ["NA", "?"]


def test_svmlight_indices_are_never_shifted(table):
    names = table("1 0:1 1:2 2:3\n", "train").names[:-1]
    assert table("1 1:2\n", "test", names).numbers(names).tolist() == [[0, 2, 0]]
    assert table("1 1:2 9:1\n", "test", names).numbers(names).tolist() == [[0, 2, 0]]
    assert table("+1 1:2 3:1\r\n", "train").names == ["1", "2", "3", "y"]


@pytest.mark.parametrize("index", [10**9, 10**12])
def test_a_huge_svmlight_index_is_refused(table, index):
    with pytest.raises(InputError, match="feature index"):
        table(f"1 {index}:1\n", "train")


def test_sparse_data_too_large_to_expand_stays_sparse(table):
    data = table("1 100000:1\n" * 2000, "train")
    assert data.numbers(data.names[:-1]).nnz == 2000


def test_the_size_limit_counts_decompressed_bytes(table, monkeypatch):
    monkeypatch.setattr(limits, "MAX_BYTES", 1000)
    with pytest.raises(InputError, match="limit"):
        table(gzip.compress(b"1,2\n" * 1000), "d.csv.gz")


def test_npz(tmp_path):
    path = str(tmp_path / "d.npz")
    np.savez(path, X=np.eye(2, dtype=np.uint8), y=["a", "b"])
    data = read(path, Dialect())
    assert data.numbers(["x1"]).tolist() == [[0], [1]]
    assert data.text(data.target).tolist() == ["a", "b"]
    np.savez(path, np.eye(2))
    with pytest.raises(InputError, match="name the arrays X and y"):
        read(path, Dialect())


def test_formulas_stay_text_and_numbers_stay_numbers():
    out = io.StringIO()
    write_csv(out, [["=1+1", "@a", "-1+A1", "-1", "+", -2.5, "<=50K"]])
    assert out.getvalue() == "'=1+1,'@a,'-1+A1,-1,+,-2.5,<=50K\n"


def contents(data):
    return {name: data.text(name).tolist() for name in data.names}


@pytest.mark.parametrize("expected", [(), ("y",)])
@pytest.mark.parametrize(
    "content",
    [
        '"a"\t"y"\n"1"\t1.5\t"p q"\n"2"\t2.5\t"r"\n',
        '"a" "y"\n"1" 1.5 "p q"\n"2" 2.5 "r"\n',
        '"a","y"\n"7",1.5,"p q"\n"3",2.5,"r"\n',
        "a;y\nMazda RX4;1.5;p q\nFiat;2.5;r\n",
        "a,y\n1.5,'p q'\n2.5,'r'\n",
        '# made by hand\na   y\n1.5\t"p q"\n  2.5 r \n',
        "sep=;\na;y\n1.5;p q\n2.5;r\n",
        "a,y\r\n1.5,p q\n2.5,r\r",
    ],
)
def test_row_names_quotes_and_preambles(table, content, expected):
    assert contents(table(content, expected=expected)) == {"a": ["1.5", "2.5"], "y": ["p q", "r"]}


@pytest.mark.parametrize(
    ("content", "columns"),
    [
        (
            '31.1   272.9      144.4\t"make 0 model"\n9.0   1.5      2.\t"make 1 model"\n',
            [["31.1", "9.0"], ["272.9", "1.5"], ["144.4", "2."], ["make 0 model", "make 1 model"]],
        ),
        ("1\t2\n3\t\t4\n5\t6\n", [["1", "3", "5"], ["2", "4", "6"]]),
        ("|held-out rows\n1, a b, x\n2, c, y\n", [["1", "2"], ["a b", "c"], ["x", "y"]]),
        ("|held-out, rows\n1, a, x\n2, c, y\n", [["1", "2"], ["a", "c"], ["x", "y"]]),
        ("My data\n1;2;3\n4;5;6\n", [["1", "4"], ["2", "5"], ["3", "6"]]),
        ("1,5;2,5;Ann\n3,5;4,5;Bob\n", [["1,5", "3,5"], ["2,5", "4,5"], ["Ann", "Bob"]]),
        ("?,Ann,1\n2,Bob,3\n", [["?", "2"], ["Ann", "Bob"], ["1", "3"]]),
        ("1,Ann,?\n2,Bob,?\n", [["1", "2"], ["Ann", "Bob"], ["?", "?"]]),
        ("1\t18:00\t2\n3\t19:00\t4\n", [["1", "3"], ["18:00", "19:00"], ["2", "4"]]),
        (
            "Mon 9:00 17:00\nMon 8:00 16:00\n",
            [["Mon", "Mon"], ["9:00", "8:00"], ["17:00", "16:00"]],
        ),
        ("a,b\n#1,2\n3,4\n", [["#1", "3"], ["2", "4"]]),
        ("a;b\nx, y, z;1\nu, v, w;2\n", [["x, y, z", "u, v, w"], ["1", "2"]]),
        ("a,b\n1,p|q|r\n2,p\n", [["1", "2"], ["p|q|r", "p"]]),
        ("a\tb\n1\t2.5 3.5\n2\t4.5 5.5\n", [["1", "2"], ["2.5 3.5", "4.5 5.5"]]),
        ('a,b\n1,"x\\"y"\n2,z\n', [["1", "2"], ['x"y', "z"]]),
        ('a,b\n1,"dear\nsir, hello"\n2,z\n', [["1", "2"], ["dear\nsir, hello", "z"]]),
        (
            'a b\n2020-01-01 "x, y"\n2020-01-02 z\n2020-01-03 z\n',
            [["2020-01-01", "2020-01-02", "2020-01-03"], ["x, y", "z", "z"]],
        ),
        ("a b\n2020-01-01 10\n", [["2020-01-01"], ["10"]]),
        ("My data,,\n1,2,3\n4,5,6\n", [["1", "4"], ["2", "5"], ["3", "6"]]),
        ("|held-out rows\n1 2\n4 5\n", [["1", "4"], ["2", "5"]]),
        ("My data\n1;2\n4;5\n", [["1", "4"], ["2", "5"]]),
        ("a\n2020-01-01 10:00\n", [["2020-01-01 10:00"]]),
    ],
)
def test_every_cell_lands_in_its_column(table, content, columns):
    assert list(contents(table(content, "data.txt")).values()) == columns


def test_a_name_that_is_asked_for_shows_the_header(table):
    assert contents(table("a,b\n1,2,\n3,4,\n", expected=["b"]))["b"] == ["2", "4"]
    assert contents(table("city\nNew York\nSan José\n", expected=["city"])) == {
        "city": ["New York", "San José"]
    }
    assert table("# a b\n1 2\n3 4\n", expected=["b"]).names == ["a", "b"]
    assert table("# a,b\n1,2\n3,4\n", expected=["a"]).text("a").tolist() == ["1", "3"]


def test_plain_numbers_keep_their_spelling_and_lines(table):
    data = table("Title\nzip,a\n01001, 1.50\n2,-1e3\n")
    assert data.numbers(["A", "zip"]).tolist() == [[1.5, 1001], [-1000, 2]]
    assert contents(data) == {"zip": ["01001", "2"], "a": ["1.50", "-1e3"]}
    assert data.where(1, "a").endswith("line 4 (row 2), column 'a'")
    wide = table("\n".join(",".join(f"{mark}{n}" for n in range(20)) for mark in "x0"))
    assert contents(wide) == {f"x{n}": [f"0{n}"] for n in range(20)}


def test_a_decimal_comma_is_not_a_row_name(table):
    with pytest.raises(InputError, match="line 2 has 3 cells"):
        table("a,y\n1,5,p\n7,25,q\n", expected=["y"])


@pytest.mark.parametrize("separator", "\t,;")
@pytest.mark.parametrize("before", [0, 500])
def test_stray_quotes_swallow_no_rows(table, separator, before):
    rows = [*["0|w|1"] * before, "1|w|1", '2|"big|1', "3|x|1", '4|d 5"|1', "5|z|1"]
    content = "\n".join(["a|b|c", *rows]).replace("|", separator)
    with pytest.raises(InputError, match=rf"line {before + 3} opens a quote.*--quote none"):
        table(content)
    assert table(content, quote="").text("b")[before:].tolist() == ["w", '"big', "x", 'd 5"', "z"]
    assert table(content, quote='"').size == before + 3


def test_the_sample_may_end_inside_a_cell(table):
    data = table("a;b\n" + '1;"x, y\nz, w\nv"\n' * 300)
    assert contents(data) == {"a": ["1"] * 300, "b": ["x, y\nz, w\nv"] * 300}


@pytest.mark.parametrize("separator", ",\t")
def test_a_very_wide_table(table, separator):
    names = [f'"gene {number}"' for number in range(20_000)]
    data = table("\n".join(map(separator.join, [names, *[["1.5"] * 20_000] * 6])))
    assert (len(data.names), data.size, data.names[-1]) == (20_000, 6, "gene 19999")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le"])
def test_a_byte_order_mark_joins_no_name(table, encoding):
    assert table(("\ufeff" + CLEAN).encode(encoding), encoding=encoding).names == ["a", "b", "y"]


@pytest.mark.parametrize(
    "months",
    [
        ("1970-01", "1970-04"),
        ("1970/1", "1970/4"),
        ("01/1970", "04/1970"),
        ("Jan 1970", "Apr 1970"),
        ("January 1970", "April 1970"),
        ("Jan-70", "Apr-70"),
        ("1970M01", "1970M04"),
        ("1970年1月", "1970年4月"),
        ("1970-Q1", "1970-Q2"),
        ("Q1 1970", "Q2 1970"),
    ],
)
def test_months_are_dates(table, months):
    data = table("m,y\n{},1\n{},2\n".format(*months))
    assert data.kind("m") == "date"
    assert data.numbers(["m"], ["m"])[:, 0].tolist() == [0, 90 * 86400]


@pytest.mark.parametrize(
    "cells", [("2010-11", "2011-12", "2012-13"), ("Market 2015", "Decor-12"), ("3:1", "16:9")]
)
def test_codes_are_not_dates(table, cells):
    assert table("m,y\n" + "".join(f"{cell},1\n" for cell in cells)).kind("m") == "text"


@pytest.mark.parametrize("pattern", [None, "%d/%m/%Y"])
@pytest.mark.parametrize(
    "times", [("06.00.00", "18.30.00"), ("06.00.00", "18:30"), ("6:00 AM", "6:30:00 pm")]
)
def test_times_of_day(table, times, pattern):
    data = table("t,y\n{},1\n{},2\n".format(*times), date_format=pattern)
    assert data.kind("t") == "date"
    hours = data.numbers(["t"], ["t"])[:, 0] % 86400 / 3600
    assert hours.tolist() == [6, 18.5]


def test_a_time_that_could_be_a_day_needs_its_pattern(table):
    with pytest.raises(InputError, match="a time or a day"):
        table("t,y\n06.01.15,1\n").numbers(["t"], ["t"])
    stated = table("t,y\n06.01.15,1\n", date_format="%H.%M.%S").numbers(["t"], ["t"])
    assert stated == table("t,y\n06:01:15,1\n").numbers(["t"], ["t"])


def test_quantities_with_a_unit_are_not_categories(table):
    data = table("w,term\n" + "".join(f"{n}.5 kg,{36 + n % 2} months\n" for n in range(20)))
    assert (data.kind("w"), data.kind("term")) == ("number", "text")
    with pytest.raises(InputError, match=r"line 2 .* the unit 'kg'"):
        data.numbers(["w"])


def test_a_minus_may_follow_its_number(table):
    assert table("a,b\n1.5-,1\n2,1\n").numbers(["a"])[:, 0].tolist() == [-1.5, 2]


@pytest.mark.parametrize(
    ("content", "labels"),
    [
        ("0   1:1.00   3: .50\n1 2:\t2\n", [0, 1]),
        ("# a remark\n0 qid:4 1:1 3:.5 # another\r\n1 qid:4 2:2\r\n", [0, 1]),
        (" 1:1 3:.5\n2:2\n", None),
        ("-1e0 3:5e-1 1:+1\n\n+1 2:2.", [-1, 1]),
    ],
)
def test_svmlight_as_libsvm_reads_it(table, content, labels):
    data = table(content, "data.txt")
    assert data.numbers(["1", "2", "3"]).tolist() == [[1, 0, 0.5], [0, 2, 0]]
    assert (data.target and data.numbers(["y"])[:, 0].tolist()) == labels


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1,2 1:1 3:1\n2 1:1\n", "line 1 has several labels"),
        ("1 1:1\n2 1:1\n 1:1 2:1\n1 1:1\n", "line 3 has no label"),
        ("1 1:1\n\n2 1:1\n1 1:x\n1 1:y\n", "line 4 is not in svmlight"),
        ("1 1:1\n\n1 2:1 1:1 2:3\n1 1:1\n", "line 3 gives one feature twice"),
        ("1 1:1\n1 1:1 2.5:1\n", "line 2 is not in svmlight"),
        ("1 1:1\n1 1:1:2 3\n", "line 2 is not in svmlight"),
        ("cat 1:1 2:1\n", "line 1 is not in svmlight"),
        ("2 3 1\n1 1:1 2:1\n", "line 1 is not in svmlight"),
    ],
)
def test_svmlight_faults_name_their_line(table, content, message):
    with pytest.raises(InputError, match=message):
        table(content, "data.txt")


def test_byte_labels_are_decoded(tmp_path):
    path = str(tmp_path / "d.npz")
    np.savez(path, X=np.eye(2), y=["é".encode(), "是".encode()])
    assert read(path, Dialect()).text("y").tolist() == ["é", "是"]
    np.savez(path, X=np.eye(2), y=["é".encode("cp1252"), b"a"])
    with pytest.raises(InputError, match="--encoding"):
        read(path, Dialect())
    assert read(path, Dialect(encoding="cp1252")).text("y").tolist() == ["é", "a"]


def parquet(path, query):
    duckdb.sql(query).write_parquet(str(path))
    return path.read_bytes()


def test_parquet_keeps_its_types(table, tmp_path):
    content = parquet(
        tmp_path / "made",
        """FROM (VALUES
            (1, 1.5::DOUBLE, '01', true, DATE '1970-01-02',
             TIMESTAMPTZ '1970-01-01 01:00:00+01', [1]),
            (NULL, NULL, NULL, NULL, NULL, NULL, [2])
        ) AS t(n, "a ""b", zip, flag, day, moment, list)""",
    )
    data = table(content, "data.parquet")
    kinds = {name: data.kind(name) for name in data.names}
    assert list(kinds.values()) == ["number", "number", "text", "text", "date", "date"]
    values = data.numbers(["n", 'a "b', "day", "moment"], ["day", "moment"])
    np.testing.assert_array_equal(values, [[1, 1.5, 86400, 0], [np.nan] * 4])
    texts = [data.text(name).tolist() for name in ("n", "zip", "flag")]
    assert texts == [["1", ""], ["01", ""], ["True", ""]]
    with pytest.raises(InputError, match="damaged"):
        table(content[:-9], "data.parquet")


def test_a_parquet_file_is_measured_before_it_is_read(table, tmp_path, monkeypatch):
    content = parquet(tmp_path / "made", "SELECT 1 AS a FROM range(100000)")
    monkeypatch.setattr(limits, "MAX_ENTRIES", 50_000)
    with pytest.raises(InputError, match=r"The cells of .* the limit"):
        table(content, "data.parquet")


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_a_name_is_never_a_pattern_or_a_partition(table, tmp_path, monkeypatch, suffix):
    def content(value):
        made = parquet(tmp_path / "made", f"SELECT {value} AS a, 0 AS b")
        return made if suffix == ".parquet" else f"a;b\n{value};0\n"

    scratch = tmp_path / "k=it's [1]"
    scratch.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    table(content(1), f"d1{suffix}")
    for name in ("d[1]", "d*", f"{scratch.name}/d"):
        assert contents(table(content(2), name + suffix)) == {"a": ["2"], "b": ["0"]}
    with pytest.raises(FileNotFoundError):
        read(str(tmp_path / f"d?{suffix}"), Dialect())


def test_duckdb_fetches_no_extension():
    query = "SELECT value FROM duckdb_settings() WHERE name LIKE 'auto%_known_extensions'"
    with duck.opened(Path.touch, "nothing") as (connection, _):
        assert connection.execute(query).fetchall() == [("false",), ("false",)]


@pytest.mark.parametrize("name", ["data.csv", "data.parquet"])
def test_the_missing_extra_is_named(table, monkeypatch, name):
    monkeypatch.setitem(sys.modules, "duckdb", None)
    with pytest.raises(InputError, match=r"pip install 'jaxlin\[tables\]'"):
        table(CLEAN, name)
