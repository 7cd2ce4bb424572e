"""The files that commands read and write, and the checks that come before any work."""

import re
from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any

lazy import numpy as np

lazy from gpusvm.data_files import read_data
lazy from gpusvm.io.atomic import atomic_write, check_writable
lazy from gpusvm.io.contents import Columns, Dataset, Options

_PICTURE_FORMATS = ("png", "svg", "pdf", "jpg", "jpeg")
_PASSED_ON = ("label", "header", "decimal", "text_labels", "encoding", "identifier")
# The readers advise in Python's terms.
_ADVICE_AS_FLAGS = {
    r"\bheader=True": "--header",
    r"\bheader=False": "--no-header",
    r"\btext_labels=True": "--text-labels",
    r"\bset encoding= to": "give --encoding",
    r"\b(label|decimal|encoding)=": r"--\1=",
}


def add_data_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "data", metavar="DATA", type=Path,
        help="LIBSVM text, a table (CSV, Parquet, Excel, ARFF), IDX, .npz or text bitmaps",
    )  # fmt: skip
    add = parser.add_argument_group("reading the data").add_argument
    add("--label", type=_column, metavar="COLUMN",
        help="a table's label, by name or by position from 0 (default: the last)")  # fmt: skip
    add("--id", type=_column, metavar="COLUMN", dest="identifier",
        help="a column that names the rows; predict writes it beside each prediction")  # fmt: skip
    add("--drop", type=_column, metavar="COLUMN", action="append", default=[],
        help="a column to leave out; may be repeated")  # fmt: skip
    add("--keep", type=_column, metavar="COLUMN", action="append", default=[],
        help="a feature that only looks like an identifier; may be repeated")  # fmt: skip
    add("--encoding", metavar="NAME", help="of text that is not UTF-8, such as cp1252 or utf-16")
    add("--header", action=BooleanOptionalAction, help="whether a table has one (default: detect)")
    add("--decimal", choices=(".", ","), metavar="MARK", help="a table's: . or , (default: detect)")
    add("--text-labels", action="store_true", help="take a table's labels exactly as written")
    add(
        "--zero-based",
        action="store_true",
        help="index 0 of LIBSVM text is the first column, even if no row has it",
    )


def _column(word: str) -> str | int:
    return int(word) if re.fullmatch(r"-?\d+", word) else word


def read(
    options: Namespace,
    trained_on: Columns | None = None,
    *,
    precomputed: bool = False,
    prepares: bool = False,
) -> Dataset:
    """With `precomputed`, X keeps LIBSVM's column 0 of serial numbers."""
    choices = Options(
        **{name: getattr(options, name) for name in _PASSED_ON},
        zero_based=options.zero_based or precomputed or None,
        trained_on=trained_on,
        prepares=prepares,
        dropped=tuple(options.drop),
        kept=tuple(options.keep),
        unlabelled=getattr(options, "no_label", False),
    )
    try:
        dataset = read_data(options.data, choices)
    except ValueError as error:
        message = str(error)
        for advice, flag in _ADVICE_AS_FLAGS.items():
            message = re.sub(advice, flag, message)
        raise ValueError(message) from None
    if choices.unlabelled:
        if not dataset.is_table:
            raise ValueError("--no-label is for a table")
        return replace(dataset, y=np.ones(len(dataset.X)))
    if precomputed and not dataset.is_libsvm:
        raise ValueError(f"{options.data}: a precomputed kernel must be LIBSVM text")
    return dataset


def check_output(path: Path, *others: Path | None) -> None:
    """Refuse a path that cannot be written, or that is one of the command's other files."""
    check_writable(path)
    if path.exists() and not path.is_file():  # such as /dev/null
        return
    for other in filter(None, others):
        if _is_same(path, other):
            raise ValueError(f"writing {path} would overwrite {other}; choose another name")


def _is_same(a: Path, b: Path) -> bool:
    return a.samefile(b) if a.exists() and b.exists() else a.resolve() == b.resolve()


def check_picture(path: Path, *others: Path | None) -> None:
    import gpusvm.plot  # noqa: F401  (a missing matplotlib is reported before the work)

    check_output(path, *others)
    if path.suffix[1:].lower() not in _PICTURE_FORMATS:
        raise ValueError(f"cannot draw {path}: end its name in .{', .'.join(_PICTURE_FORMATS)}")


def save_picture(figure: Any, path: Path) -> None:
    with atomic_write(path, "wb") as file:
        figure.savefig(file, format=path.suffix[1:].lower())
