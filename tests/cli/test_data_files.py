import bz2
import gzip
import io

import numpy as np
import pytest

from jaxlin.files import limits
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
