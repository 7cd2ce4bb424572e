"""Tables that are not delimited text: Parquet, Excel and ARFF."""

import csv
import io
import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
lazy from pyarrow import parquet
lazy from scipy.io import arff

from gpusvm.io.cells import Cells
from gpusvm.io.contents import MAX_VALUES, DataError, Dataset, Options, check_limit
from gpusvm.io.table import dataset_of, read_table
from gpusvm.io.table_columns import choose_columns
from gpusvm.io.table_format import TRUTHS, clean, trim
from gpusvm.io.text import lines, plain_text

_ARFF_QUOTED = re.compile(r"""(?<![^,\s])(['"])(?:\\.|(?!\1).)*+\1""")


def read_parquet(data: bytes, options: Options) -> Dataset:
    try:
        file = parquet.ParquetFile(pa.BufferReader(data))
        check_limit(file.metadata.num_rows * file.metadata.num_columns, MAX_VALUES, "values")
        table = file.read()
    except pa.ArrowException as error:
        raise DataError(f"this Parquet file cannot be read ({error})") from None
    # pandas writes its index last, where the label is expected. One with no name is row numbers.
    index = (table.schema.pandas_metadata or {}).get("index_columns", [])
    names = [name for name in index if isinstance(name, str) and not name.startswith("__index")]
    names += [name for name in table.column_names if name not in index]
    if len(set(names)) < len(names):
        raise DataError("two columns have the same name")
    return _typed(names, [table[name] for name in names], options)


def read_arff(text: bytes, options: Options) -> Dataset:
    _refuse_long_rows(text)
    try:
        rows, _ = arff.loadarff(io.StringIO(text.decode()))
    except (arff.ArffError, ValueError, NotImplementedError, IndexError, StopIteration) as error:
        raise DataError(f"this ARFF file cannot be read ({error!r})") from None
    names = list(rows.dtype.names)
    columns = [pa.chunked_array([rows[name].tolist()]) for name in names]
    nominal = [c.dictionary_encode() if pa.types.is_binary(c.type) else c for c in columns]
    return _typed(names, nominal, options)


def _refuse_long_rows(text: bytes) -> None:
    """SciPy drops the cells past the last attribute."""
    rest, width = lines(text), 0
    for line in rest:
        if line.text.lower().startswith("@data"):
            break
        width += line.text.lstrip().lower().startswith("@attribute")
    for number, _, row in rest:
        bare = re.split(r"(?<![^,\s])%", _ARFF_QUOTED.sub("text", row))[0].strip()
        count = len(trim([*map(str.strip, bare.split("," if "," in bare else "\t"))]))
        if count > width:
            raise DataError(f"{count} cells where the header declares {width} attributes", number)


def read_workbook(data: bytes, options: Options) -> Dataset:
    """Its first sheet, by the rules for delimited text. A line is a row of the sheet."""
    try:
        import python_calamine
    except ImportError:
        raise DataError("a workbook needs the excel extra: pip install python-calamine") from None
    try:
        sheet = python_calamine.load_workbook(io.BytesIO(data)).get_sheet_by_index(0)
    except python_calamine.CalamineError as error:
        raise DataError(f"this workbook cannot be read ({error})") from None
    check_limit(sheet.height * sheet.width, MAX_VALUES, "values")
    text = io.StringIO("\n" * (sheet.start or (0, 0))[0])
    text.seek(0, io.SEEK_END)
    rows = ([*map(_as_shown, row)] for row in sheet.to_python())
    csv.writer(text, quoting=csv.QUOTE_STRINGS, lineterminator="\n").writerows(rows)
    return read_table(plain_text(text.getvalue().encode()), options, trusts_quotes=True)


def _as_shown(cell: Any) -> Any:
    return int(cell) if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e15 else cell


def _as_text(column: Any) -> Any:
    text = column.cast(pa.string())
    return pc.ascii_capitalize(text) if pa.types.is_boolean(column.type) else text  # as in a CSV


def _typed(names: list[str], columns: list[Any], options: Options) -> Dataset:
    """An error's line is the row's number."""
    if not (columns and len(columns[0])):
        raise DataError("there are no data rows")
    header = tuple(map(clean, names))
    roles = choose_columns(header, len(header), options)
    for place, column in enumerate(columns):
        is_used = place in (*roles.features, roles.label, roles.identifier)
        if is_used and not (pa.types.is_floating(column.type) or pa.types.is_integer(column.type)):
            try:
                columns[place] = _as_text(column)
            except pa.ArrowException:
                cause = f"column {names[place]!r} holds {column.type}, not numbers or text"
                raise DataError(cause) from None
        is_declared = pa.types.is_dictionary(column.type) and place in roles.features
        if is_declared and options.prepares and not options.trained_on:
            words = {str(word).lower() for word in columns[place].unique().to_pylist()}
            roles.categories.update([place] if words.isdisjoint(TRUTHS) else [])
    return dataset_of(Cells(columns, np.arange(1, len(columns[0]) + 1)), header, roles, options)
