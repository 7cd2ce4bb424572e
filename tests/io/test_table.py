import re
import tracemalloc

import numpy as np
import pytest

from gpusvm.data_files import read_data
from gpusvm.io import cells, read_dataset
from gpusvm.io.contents import Columns, Options

CLEAN = "width,height,kind\n1.5,-2,cat\n0.25,1000,dog\n3,4.125,cat\n"
BODY = CLEAN.partition("\n")[2]
X = [[1.5, -2], [0.25, 1000], [3, 4.125]]
Y = ["cat", "dog", "cat"]
SEMICOLONS = CLEAN.replace(",", ";")

WITH_HEADER = {
    "clean": CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "doubled cr": CLEAN.replace("\n", "\r\r\n"),
    "bom": "\ufeff" + CLEAN,
    "no last newline": CLEAN.strip(),
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": SEMICOLONS,
    "decimal commas": SEMICOLONS.replace(".", ","),
    "tabs and decimal commas": CLEAN.replace(",", "\t").replace(".", ","),
    "aligned with spaces": "  " + CLEAN.replace(",", "   ").replace("\n", " \n "),
    "spaces around separators": CLEAN.replace(",", " , "),
    "quoted": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN),
    "quoted and spaced": re.sub(r"[^,\n]+", r' "\g<0>" ', CLEAN),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "empty rows": CLEAN.replace("\n", "\n\n,,\n  \n"),
    "title": "Pets of 2024\n\n" + CLEAN,
    "padded title": "Pets,,\n,,\n" + CLEAN,
    "export details": "Exported:,2024-05-01 12:30\nRows:,3\n" + CLEAN,
    "sep line": "sep=;\n" + SEMICOLONS,
    "comments": "# a, b, c\n" * 100 + CLEAN.replace("dog\n", "dog\n# checked\n"),
    "numpy header": "# " + CLEAN,
    "row names": ",width,height,kind\n0,1.5,-2,cat\n1,0.25,1000,dog\n2,3,4.125,cat\n",
    "exponents": CLEAN.replace("1000", "+1E3").replace("0.25", ".025e+1"),
}


@pytest.mark.parametrize("text", WITH_HEADER.values(), ids=WITH_HEADER)
def test_saved_forms_give_one_result(saved, text):
    dataset = read_data(saved(text))
    assert (dataset.X.tolist(), dataset.y.tolist()) == (X, Y)
    assert dataset.feature_names == ("width", "height")
    assert (dataset.label_name, dataset.label_position, dataset.is_libsvm) == ("kind", 2, False)


@pytest.mark.parametrize("above", ["", "Pets\n", "# my pets\n"])
def test_no_header(saved, above):
    dataset = read_data(saved(above + BODY))
    assert (dataset.X.tolist(), dataset.y.tolist(), dataset.feature_names) == (X, Y, None)


@pytest.mark.parametrize(
    ("text", "options", "features", "labels"),
    [
        ("k,a,b\n7,1,2\n", {"label": "K"}, [[1, 2]], [7]),
        ("7 1 2\n", {"label": 0}, [[1, 2]], [7]),
        ("1 7 2\n", {"label": -2}, [[1, 2]], [7]),
        ("0,1,2\n4,5,6\n", {"header": True}, [[4, 5]], [6]),
        ("0,1,2\n4,5,6\n", {"header": False}, [[0, 1], [4, 5]], [2, 6]),
        ("1,234\t1\n", {"decimal": ","}, [[1.234]], [1]),
        ('"1,5",1\n', {"decimal": ","}, [[1.5]], [1]),
        ("1,01\n2,1\n3,NA\n", {"text_labels": True}, [[1], [2], [3]], ["01", "1", "NA"]),
        ("1,+1\n2,1.0 \n", {}, [[1], [2]], [1, 1]),
        ('1,"a, ""b"""\n2,a\n3,A\n', {}, [[1], [2], [3]], ['a, "b"', "a", "A"]),
        ("1,caf\u00e9\n2,cafe\u0301\n", {}, [[1], [2]], ["café", "café"]),
    ],
)
def test_options_and_labels(saved, text, options, features, labels):
    X, y = read_dataset(saved(text), **options)
    assert (X.tolist(), y.tolist()) == (features, labels)


@pytest.mark.parametrize(
    "cell", ["", "NA", "nan", "inf", "1e999", "1_0", "0x1", "1e", "-", "1 2", "#N/A", '"1"2', "１"]
)
@pytest.mark.parametrize("line", [1, 2, 90])
def test_a_bad_cell_never_becomes_a_number(saved, cell, line):
    rows = ["1,2,3"] * 99
    rows[line - 1] = f"{cell},2,3"
    with pytest.raises(ValueError, match=rf"data\.txt: line {line}: "):
        read_dataset(saved("\n".join(rows)))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no data rows"),
        ("a,b\n", "no data rows"),
        ("1\n2\n", "only one column"),
        (CLEAN + "1,2\n" + BODY, "line 5: 2 cells where the header has 3"),
        (CLEAN + "1,2,cat,4\n" + BODY, "line 5: 4 cells where the header has 3"),
        ("1,2\n" + BODY, "line 1: 2 cells where the rows below have 3"),
        ("NA,NA,cow\n" + BODY, "line 1: column 1 has a missing value"),
        ("x,z,cat\n" + BODY, "line 2: .* taken for the header"),
        (CLEAN + "\n1,2,\n", "line 6: the label is missing"),
        (CLEAN + "1,2,?\n", "line 5: .* missing value"),
        (CLEAN + "1,2,Cat\n", "line 5: the label 'Cat' is nearly the same as 'cat'"),
        (CLEAN + "1,2,\x1b[1mcat\n", "line 5: .* control character"),
        (CLEAN + '1,2,"cat\n' + BODY, "line 5: .* quote"),
        ("1,2.5\n3,4.5kg\n", "line 2: the label '4.5kg' is not a finite number"),
        ('1,"1,200"\n3,"4,500"\n', "line 1: the label '1,200' is not a finite number"),
        ("a,b,k\ncm,cm,name\n" + BODY, "line 1: this and line 2 both look like the header"),
        ("0,1,2\n4,5,6\n", "line 1: this may be a header or data"),
        ("2020,2021,label\n" + BODY, "line 1: this may be a header or data"),
        ("label,a,b\n1,2,3\n", "the label may be 'label' or the last column"),
        ("a,a,k\n" + BODY, "2 columns named 'a'"),
        ("a,,k\n" + BODY, "column 2 has no name"),
        ("cat,1,2\n", "line 1: .* set label=0"),
        ("5\t1\n1,234\t1\n", "line 2: '1,234' may have a decimal or a thousands mark"),
        ("1.234;1\n", "line 1: '1.234' may have a decimal or a thousands mark"),
        ("1,5;1\n2.5;1\n", "line 1: .* decimal='.'"),
        ("1,2\n3,é\n".encode("latin-1"), "line 2: .* UTF-8"),
        (CLEAN.encode("utf-16"), "line 1: .* UTF-8"),
    ],
)
def test_errors_name_the_cause(saved, text, message):
    with pytest.raises(ValueError, match=rf"data\.txt: .*{message}"):
        read_dataset(saved(text))


@pytest.mark.parametrize(
    ("text", "label", "message"),
    [(CLEAN, "age", "no column is named 'age'"), (CLEAN, 3, "outside"), (BODY, "k", "a header")],
)
def test_label_that_is_not_there(saved, text, label, message):
    with pytest.raises(ValueError, match=message):
        read_dataset(saved(text), label=label)


def test_parts_keep_the_order_of_rows_and_report_the_first_fault(saved, monkeypatch):
    monkeypatch.setattr(cells, "_BATCH_CELLS", 50)
    text = "".join(f"{row},k{row % 7}\n" + "\n" * (row % 2) for row in range(200))
    X, y = read_dataset(saved(text))
    assert X.ravel().tolist() == list(range(200))
    assert y.tolist() == [f"k{row % 7}" for row in range(200)]
    with pytest.raises(ValueError, match="line 301: "):
        read_dataset(saved(text + "x,k\n" + text + "y,k\n"))


def test_blank_lines_under_a_wide_row_take_no_room(saved):
    path = saved("1," * 2000 + "1" + "\n" * 20_000)
    read_dataset(path)  # compiles
    tracemalloc.start()
    X, _ = read_dataset(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.array_equal(X, np.ones((1, 2000)))
    assert peak < 100e6  # a row for each line would take 320 MB


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("k,a,b\n7,1,2\n", [7]),
        ("B,id,K,A\n2,r1,7,1\n", [7]),
        ("id,b,a\n9,2,1\n", None),
        ("a,b,k\n1,2,\n", None),
        ("a,b,k\n1,2,?\n", None),
        ("1,2\n", None),
        ("7,1,2\n", [7]),
    ],
)
def test_columns_are_matched_to_a_model(saved, text, labels):
    dataset = read_data(saved(text), Options(trained_on=Columns(2, ("a", "b"), "k", 0)))
    assert dataset.X.tolist() == [[1, 2]]
    assert (None if dataset.y is None else dataset.y.tolist()) == labels


@pytest.mark.parametrize(
    ("text", "message"),
    [("a,c\n1,2\n", "lacks the model's 'b'"), ("1,2,3,4\n", "expected 2 features, found 3")],
)
def test_columns_that_do_not_fit_a_model(saved, text, message):
    with pytest.raises(ValueError, match=message):
        read_data(saved(text), Options(trained_on=Columns(2, ("a", "b"), "k")))
