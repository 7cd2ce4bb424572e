"""Tables with gaps and categories, other encodings, and formats other than delimited text."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from gpusvm.data_files import read_data
from gpusvm.io import cells, read_dataset, table
from gpusvm.io.contents import Options

FRAME = pd.DataFrame(
    {"size": [1.5, np.nan, 3], "tame": [True, False, True], "coat": ["a", None, "b, c"]}
).assign(kind=["cat", "dog", "cat"])
ARFF = """% pets
@RELATION pets
@attribute size numeric
@attribute tame {TRUE,FALSE}
@attribute coat {a,'b, c'}
@attribute kind {cat,dog}
@data
1.5,TRUE,a,cat
?,FALSE,?,dog
3,TRUE,"b, c",cat
"""
WRITERS = {
    "pets.csv": FRAME.to_csv,
    "pets.parquet": FRAME.set_axis([5, 9, 2]).astype({"coat": "category"}).to_parquet,
    "pets.xlsx": lambda path: FRAME.to_excel(path, startrow=2, startcol=1),
    "pets.arff": lambda path: path.write_text(ARFF),
}


def shown(X):
    return [[None if cell != cell else cell for cell in row] for row in X.tolist()]


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_one_table(tmp_path, name):
    WRITERS[name](tmp_path / name)
    dataset = read_data(tmp_path / name, Options(prepares=True))
    gap = "?" if name == "pets.arff" else None
    assert shown(dataset.X) == [[1.5, 1, "a"], [None, 0, gap], [3, 1, "b, c"]]
    assert dataset.y.tolist() == ["cat", "dog", "cat"]
    assert dataset.feature_names == ("size", "tame", "coat")
    line = {"pets.csv": 3, "pets.xlsx": 5}.get(name, 2)
    with pytest.raises(ValueError, match=f"line {line}: column 'size' has a missing value"):
        read_dataset(tmp_path / name)


@pytest.mark.parametrize("name", ["pets.parquet", "pets.xlsx", "pets.arff"])
def test_a_cut_file_is_named_as_such(tmp_path, name):
    WRITERS[name](path := tmp_path / name)
    path.write_bytes(path.read_bytes()[:40])
    with pytest.raises(ValueError, match=rf"{name}: .*cannot be"):
        read_dataset(path)


@pytest.mark.parametrize("separator", [",", "\t"])
@pytest.mark.parametrize("row", ["2,x,y", "2,9,x", "2,'y, z',7", "2,x,{5}"])
def test_an_arff_row_with_too_many_cells_is_refused(saved, separator, row):
    head = "@relation r\n@attribute a numeric\n@ATTRIBUTE k {x,'y, z'}\n@DATA\n% a, b, c\n\n"
    body = f"1,x\n{row}\n".replace(",", separator).replace("\t ", ", ")
    with pytest.raises(ValueError, match="line 8: 3 cells where the header declares 2 attributes"):
        read_dataset(saved(head + body))


@pytest.mark.parametrize("row", ["1,'y, z'", '1,"y, z"', "1, 'y, z'", "1,'y, z',", "1\t'y, z'"])
def test_quoted_and_trailing_commas_add_no_arff_cells(saved, row):
    head = "@relation r\n@attribute a numeric\n  @attribute k {x,'y, z'}\n@data\n"
    X, y = read_dataset(saved(f"{head}{row}\n% a, b, c\n"))
    assert (X.tolist(), y.tolist()) == ([[1]], ["y, z"])


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_an_encoding_is_given_and_never_guessed(saved, encoding):
    path = saved("a,k\r\n1,café\r\n".encode(encoding))
    assert read_dataset(path, encoding=encoding)[1].tolist() == ["café"]
    with pytest.raises(ValueError, match="encoding="):
        read_dataset(path)
    with pytest.raises(ValueError, match="encoding='klingon'"):
        read_dataset(path, encoding="klingon")


@pytest.mark.parametrize("extra", ["", "# checked\n"])
def test_quoted_line_breaks_keep_rows_and_line_numbers(saved, extra):
    text = f'a,"the\nkind"\n1,"x\n# y"\n{extra}2,z\n'
    X, y = read_dataset(saved(text))
    assert (X.tolist(), y.tolist()) == ([[1], [2]], ["x\n# y", "z"])
    with pytest.raises(ValueError, match=f"line {6 + bool(extra)}: "):
        read_dataset(saved(text + "oops,z\n"))


@pytest.mark.parametrize("separator", [",", ";", "\t", " "])
@pytest.mark.parametrize("column", [0, 1, 2])
@pytest.mark.parametrize(("first", "last"), [(1, 4), (2, 3), (3, 7), (80, 99)])
@pytest.mark.parametrize("closing", ['5"', '"small'])
def test_stray_quotes_never_join_rows(saved, separator, column, first, last, closing):
    rows = [["a", "b", "c", "k"], *(["x", "y", "z", str(n)] for n in range(99))]
    rows[first - 1][column], rows[last - 1][column] = '"big', closing
    path = saved("\n".join(map(separator.join, rows)))
    with pytest.raises(ValueError, match=f"line {first}: .*quote"):
        read_data(path, Options(prepares=True, header=True))
    cause = "(quote|header or data)" if first == 1 else "quote"  # a header joined to a row is both
    with pytest.raises(ValueError, match=f"line {first}: .*{cause}"):
        read_data(path, Options(prepares=True))


@pytest.mark.parametrize(
    ("text", "first", "last"),
    [
        ('a,k\n1,x\n2,"big\n3,x\n\n# checked\n4,5"\n5,x\n', 3, 7),
        ('a,k\n1,"\n2,"\n3,x\n', 2, 3),
        ('a,b,k\n"u, v",1,"big\nu,2,5"\nu,3,x\n', 2, 3),
        ('a,b,k\n1,"big,x\n2,5","u, v"\n3,u,x\n', 2, 3),
        ('a,k\nu,"big\nv,x\nv,5"\nu,x\n', 2, 4),
        ('"Pets\na,k\n1,5"\n2,x\n3,x\n4,x\n', 1, 3),
    ],
)
def test_joined_rows_are_named_by_both_lines(saved, text, first, last):
    with pytest.raises(ValueError, match=f"line {first}: a quote opens .* on line {last},"):
        read_data(saved(text), Options(prepares=True))


def test_a_first_row_with_an_open_quote_is_no_title(saved):
    with pytest.raises(ValueError, match=r"line 1: .*each quote must close"):
        read_dataset(saved('"big,1\nx,2\nx,3\n'), label=0)


def test_quotes_inside_cells_are_read_as_written(saved):
    X, y = read_dataset(saved('a,k\n1,5"\n2,x\n3,6"\n4,"""big"\n'))
    assert (X.tolist(), y.tolist()) == ([[1], [2], [3], [4]], ['5"', "x", '6"', '"big'])


@pytest.mark.parametrize("cell", ["1 High St\nLeeds, UK", "a, b\nc, d", 'a\n\n"b", c\nd', "a\n2"])
@pytest.mark.parametrize("order", [["a", "k"], ["k", "a"]])
def test_quoted_lines_may_hold_separators(saved, cell, order):
    text = pd.DataFrame({"a": [1, 2], "k": [cell, "z"]})[order].to_csv(index=False)
    X, y = read_dataset(saved(text), label="k")
    assert (X.tolist(), y.tolist()) == ([[1], [2]], [cell, "z"])


def test_a_sheets_cell_may_look_like_rows(tmp_path):
    frame = pd.DataFrame({"a": [1, 3], "k": ["x\n2,y", "z"]})
    frame.to_excel(tmp_path / "a.xlsx", index=False)
    X, y = read_dataset(tmp_path / "a.xlsx")
    assert (X.tolist(), y.tolist()) == ([[1], [3]], ["x\n2,y", "z"])


@pytest.mark.parametrize(
    "text",
    [
        '"a" "k"\n"x" 1.5 "u"\n"y" 2 "v"\n',
        "a\tk\n1\t1.5\tu\n2\t2\tv\n",
        '"","a","k"\n"1",1.5,"u"\n"2",2,"v"\n',
    ],
)
def test_row_names_from_r_are_skipped(saved, text):
    X, y = read_dataset(saved(text))
    assert (X.tolist(), y.tolist()) == ([[1.5], [2]], ["u", "v"])


def test_a_header_that_lacks_a_name_is_not_taken_for_rs(saved):
    with pytest.raises(ValueError, match="line 1: 2 cells where the rows below have 3"):
        read_dataset(saved("a,b\n5,1,u\n7,2,v\n"))


@pytest.mark.parametrize("stray", ["n.d.", "1,200", "$5", "12%", "inf", "TRUE"])
@pytest.mark.parametrize("row", [0, 80])
def test_a_stray_word_among_numbers_is_never_a_category(saved, stray, row):
    rows = [f"{n % 2}\tk" for n in range(99)]
    rows[row] = f"{stray}\tk"
    with pytest.raises(ValueError, match=f"line {row + 2}: column 'a' has"):
        read_data(
            saved("a\tb\n" + "\n".join(rows)), Options(prepares=True, decimal=".", header=True)
        )


@pytest.mark.parametrize("separator", [",", "\t", " "])
@pytest.mark.parametrize("end", ["", "separator"])
def test_arrow_reads_a_regular_file_as_the_csv_module_does(saved, monkeypatch, separator, end):
    values = np.random.default_rng(0).normal(size=(200, 3)) * 10.0 ** np.array([-200, 0, 200])
    rows = [[*map(repr, row), '"a b"', "+1"] for row in values.tolist()]
    path = saved("".join(separator.join(row + [""] * bool(end)) + "\n" for row in rows))
    with monkeypatch.context() as patch:
        patch.setattr(cells, "_rows", None)
        regular = read_data(path, Options(prepares=True))
    monkeypatch.setattr(table, "regular_cells", lambda *_: None)
    exact = read_data(path, Options(prepares=True))
    assert_array_equal(regular.X, exact.X)
    assert_array_equal(regular.X[:, :3], values)
    assert_array_equal(regular.y, np.ones(200))
