"""A table's cells, column by column. Arrow reads a regular file, and the csv module any other."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import batched
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from gpusvm.io.contents import DataError
from gpusvm.io.table_format import MISSING, TableFormat, clean, is_comment, records, split, trim
from gpusvm.io.text import NUMBER

_BATCH_CELLS = 1 << 20
_NOT_A_ROW = r'(?m)^[ \t,;"]+$|^[ \t]*#( |$)'
_ODD_QUOTES = r'(?m)^[^"\n]*"([^"\n]*"[^"\n]*")*[^"\n]*$'


class Cells(NamedTuple):
    columns: list[Any]  # Arrow arrays, of text or of numbers
    lines: NDArray[Any]  # of each row
    decimal: str = "."

    def numbers(self, column: int) -> NDArray[np.float64]:
        """Rounded as Python's `float` rounds. What is not a finite number is not finite."""
        cells = self.columns[column]
        if pa.types.is_string(cells.type):
            if self.decimal == ",":
                cells = pc.replace_substring(pc.replace_substring(cells, ".", "?"), ",", ".")
            try:
                cells = cells.cast(pa.float64())
            except pa.ArrowInvalid:
                cells = pc.utf8_trim_whitespace(cells)
                is_number = pc.match_substring_regex(cells, f"^(?:{NUMBER.pattern})$")
                cells = pc.if_else(is_number, cells, None)
        return np.asarray(cells.cast(pa.float64(), safe=False))

    def words(self, column: int) -> tuple[list[str], NDArray[np.intp]]:
        """The distinct cells as text, in the order in which they first come, and each row's."""
        cells = self.columns[column]
        if pa.types.is_floating(cells.type):
            with suppress(pa.ArrowInvalid):  # or long whole numbers would get exponents
                cells = cells.cast(pa.int64())
        coded = cells.cast(pa.string()).fill_null("").dictionary_encode().combine_chunks()
        places: dict[str, int] = {}
        merged = [places.setdefault(clean(w), len(places)) for w in coded.dictionary.to_pylist()]
        return list(places), np.array(merged, np.intp)[np.asarray(coded.indices)]


def regular_cells(text: bytes, table: TableFormat, as_text: Collection[int | None]) -> Cells | None:
    """None if Arrow refuses the rows, or might misread them. The line numbers are not real."""
    body, separator = pa.py_buffer(text)[table.first_offset :], table.separator
    field = f'("([^"]|"")*"|[^"{separator}\\n]*)'
    if b'"' in text and not _matches(body, rf"\A({field}[{separator}\n])*\z"):
        return None
    if separator == " " and b"\t" in text:
        return None
    count = table.width + table.spare_columns
    numeric = table.numeric.intersection(range(table.width)).difference(as_text)
    kinds = [pa.float64() if c in numeric else pa.string() for c in range(count)]
    names = [str(column) for column in range(count)]
    try:
        columns = pyarrow.csv.read_csv(
            pa.BufferReader(body),
            pyarrow.csv.ReadOptions(column_names=names, block_size=1 << 22),
            pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=b'"' in text),
            pyarrow.csv.ConvertOptions(
                column_types=dict(zip(names, kinds, strict=True)),
                null_values=[*(MISSING - {""} if separator == " " else MISSING)],
                decimal_point=table.decimal,
            ),
        ).columns
    except pa.ArrowInvalid:
        return None
    if any(pc.max(pc.binary_length(spare)).as_py() for spare in columns[table.width :]):
        return None
    if (kinds[0] == pa.string() or columns[0].null_count) and _matches(body, _NOT_A_ROW):
        return None
    if separator == " " and pa.string() in kinds[: table.width] and _matches(body, "(?m)^ |  "):
        return None
    return Cells(columns[: table.width], np.arange(len(columns[0])), table.decimal)


def has_open_quote(text: bytes) -> bool:
    """Whether any line has an odd number of quotes."""
    return b'"' in text and _matches(pa.py_buffer(text), _ODD_QUOTES)


def _matches(body: Any, pattern: str) -> bool:
    ends = pa.py_buffer(np.array([0, body.size], np.int64))
    whole = pa.Array.from_buffers(pa.large_binary(), 1, [None, ends, body])
    return bool(pc.match_substring_regex(whole, pattern)[0].as_py())


def exact_cells(text: bytes, table: TableFormat) -> Cells:
    """All as text, past comments, blank rows and stray spaces. A faulty row is an error."""
    numbers: list[int] = []
    parts: list[list[Any]] = [[] for _ in range(table.width)]
    for batch in batched(_rows(text, table), 1 + _BATCH_CELLS // table.width, strict=False):
        numbers += (number for number, _ in batch)
        for part, cells in zip(parts, zip(*(row for _, row in batch), strict=False), strict=False):
            part.append(pa.array(cells, pa.string()))
    columns = [pa.chunked_array(part, pa.string()) for part in parts]
    return Cells(columns, np.array(numbers), table.decimal)


def _rows(text: bytes, table: TableFormat) -> Iterator[tuple[int, list[str]]]:
    for number, _, line in records(text, table.first_offset, table.first_line):
        cells = [] if is_comment(line) else split(line, table.separator, number, strict=True)
        if not any(cells):
            continue
        count = max(len(trim(cells)), min(len(cells), table.width))
        if count != table.width:
            others = "the header has" if table.names else "the other rows have"
            raise DataError(f"{count} cells where {others} {table.width}", number)
        yield number, cells
