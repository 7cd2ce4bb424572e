"""Read a data file in whichever format it is."""

import lzma
import os
import re
import zipfile
import zlib
from contextlib import ExitStack
from dataclasses import replace
from io import BufferedReader
from pathlib import Path
from typing import Any, Literal

from numpy.typing import NDArray

from gpusvm.io.arrays import is_idx, read_idx, read_npz
from gpusvm.io.bitmaps import bitmap_files, is_bitmap, read_bitmaps
from gpusvm.io.contents import DataError, Dataset, Options
from gpusvm.io.sources import Source, locate, on_disk, open_stream, read_all, size
from gpusvm.io.text import plain_text
lazy from gpusvm.io.table import read_table
lazy from gpusvm.io.table_files import read_arff, read_parquet, read_workbook
lazy from gpusvm.libsvm.data_file import is_libsvm, read_libsvm

_OLD_WORKBOOK = b"\xd0\xcf\x11\xe0"
_ARFF = re.compile(rb"(?:\s++|%.*+)*+@relation\s", re.IGNORECASE)
# zipfile raises RuntimeError for encryption, and its subclass for an unknown compression method.
_UNPACKING_ERRORS = (
    OSError, EOFError, RuntimeError, UnicodeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile,
)  # fmt: skip


def read_dataset(
    path: str | os.PathLike[str],
    *,
    label: str | int | None = None,
    header: bool | None = None,
    decimal: Literal[".", ","] | None = None,
    text_labels: bool = False,
    zero_based: bool = False,
    n_features: int | None = None,
    encoding: str | None = None,
) -> tuple[Any, NDArray[Any]]:
    """Read LIBSVM text, a table, IDX, .npz or text bitmaps, compressed or not.

    Parameters
    ----------
    path : str or path-like
        A file or folder. It may lead into a zip, as "digits.zip/trainingDigits" does.
    label : str or int, optional
        A table's label column, by name or by position from 0; the last by default.
        For .npz, the name of the array of labels; "y" by default.
    header : bool, optional
        Whether a table has a header. By default, a header is a line with no numbers.
    decimal : {".", ","}, optional
        A table's decimal mark, for files that leave it in doubt.
    text_labels : bool, default=False
        Keep the labels of a table or of bitmaps as written, even if they look like numbers,
        missing values or misspellings of each other.
    zero_based : bool, default=False
        The indices of LIBSVM text start at 0.
    n_features : int, optional
        The width that X must have. LIBSVM text that stops short of it is padded with zeros.
    encoding : str, optional
        Of text that is not UTF-8, as Python names it.

    Returns
    -------
    X : ndarray, or scipy.sparse.csr_array for LIBSVM text
        Finite float64 values, one row a sample.
    y : ndarray
        float64 or str. Whole numbers are integers if one is 2**53 or more, and so stay exact.

    Raises
    ------
    ValueError
        If the file is damaged, ambiguous or too large. The message gives file, line and cause.
    """
    options = Options(label, header, decimal, text_labels, zero_based, encoding=encoding)
    dataset = read_data(path, options)
    assert dataset.y is not None  # only `trained_on` makes labels optional
    if n_features is not None:
        n_rows, width = dataset.X.shape
        if not dataset.is_libsvm:
            _check_width(dataset, n_features, path)
        elif width > n_features:
            raise ValueError(f"{path}: {width} features, but n_features={n_features}")
        else:
            dataset.X.resize(n_rows, n_features)
    return dataset.X, dataset.y


def read_data(path: str | os.PathLike[str], options: Options | None = None) -> Dataset:
    """As `read_dataset`, with what a command line needs to know about the columns.

    With `options.trained_on`, X has the model's features in the model's order, and y is None if
    the file has no labels. Only LIBSVM text may have another width, since it leaves out zeros.
    """
    options = options or Options()
    try:
        with ExitStack() as stack:
            source = locate(Path(path).expanduser(), stack)
            dataset = _read(source, options, stack)
            if not dataset.is_table and (options.identifier is not None or options.dropped):
                raise DataError("--id and --drop choose columns, but this is not a table")
            dataset = replace(dataset, files=(on_disk(source), *dataset.files))
    except DataError as error:
        raise ValueError(f"{path}: {error}") from None
    except FileNotFoundError, PermissionError, NotADirectoryError:
        raise
    except _UNPACKING_ERRORS as error:
        raise ValueError(f"{path}: the file is damaged or cannot be unpacked ({error})") from error
    if options.trained_on and not dataset.is_libsvm:
        _check_width(dataset, options.trained_on.n_features, path)
    return dataset


def _check_width(dataset: Dataset, n_features: int, path: str | os.PathLike[str]) -> None:
    if (width := dataset.X.shape[1]) != n_features:
        besides = "" if dataset.y is None else " besides the label"
        raise ValueError(f"{path}: expected {n_features} features, found {width}{besides}")


def _read(source: Source, options: Options, stack: ExitStack) -> Dataset:
    if source.is_dir():
        return read_bitmaps(bitmap_files(source), options)
    stream = open_stream(source, stack)
    head = stream.peek(64)
    if is_bitmap(source.name, head):
        return read_bitmaps([source], options)
    if is_idx(head):
        return read_idx(source, stream, options)
    if head.startswith(b"PAR1"):
        return read_parquet(read_all(stream, size(source)), options)
    is_zip = head.startswith(b"PK\x03\x04")
    if head.startswith(_OLD_WORKBOOK) or (is_zip and _is_workbook(stream)):
        return read_workbook(read_all(stream, size(source)), options)
    if is_zip:
        return read_npz(stream, options)
    text = plain_text(
        read_all(stream, size(source)),
        options.encoding,
        ", or set encoding= to its own, such as cp1252",
    )
    if _ARFF.match(text):
        return read_arff(text, options)
    return read_libsvm(text, options) if is_libsvm(text) else read_table(text, options)


def _is_workbook(stream: BufferedReader) -> bool:
    with zipfile.ZipFile(stream) as archive:
        found = any(name.startswith(("xl/", "content.xml")) for name in archive.namelist())
    stream.seek(0)
    return found
