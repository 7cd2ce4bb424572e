"""How a table was saved: its separator, its header, where its rows begin and its decimal mark."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import zip_longest

from gpusvm.io.contents import DataError, Options
from gpusvm.io.text import Line, line_at, quote, to_number

MISSING = {"", "?", "-", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>"}
TRUTHS = {"true": 1.0, "false": 0.0}
LABEL_NAMES = {"label", "class", "target"}
_SAMPLE_LINES = 60
_UNSURE = "this may be a header or data; set header=True or header=False"
# A quote at the start of a cell may close on a later line.
_RECORD = re.compile(rb'(?:[^"\n]++|(?<![^,;\t\n ])"(?:[^"]++|"")*+"(?![^,;\t\n ])|")*+\n')
_CELL_OR_LONE_QUOTE = re.compile(r'((?<![^,;\t ])"(?:[^"]|"")*+"(?![^,;\t ]))|"')


@dataclass(frozen=True)
class TableFormat:
    separator: str
    decimal: str
    names: tuple[str, ...] | None
    width: int
    first_line: int
    first_offset: int
    spare_columns: int  # left by separators at the end of the first row
    numeric: set[int]  # columns, as far as the first rows show


@dataclass(frozen=True)
class _Row:
    line: int
    offset: int
    cells: list[str]
    is_comment: bool
    written: int  # cells, with the empty ones at the end


def is_comment(line: str) -> bool:
    """The space tells a comment from a spreadsheet's #N/A."""
    return line.strip()[:2] in ("#", "# ")


def clean(cell: str) -> str:
    return unicodedata.normalize("NFC", cell.strip())


def records(text: bytes, start: int = 0, number: int = 1) -> Iterator[Line]:
    """Lines, joined where a cell has a quoted line break."""
    while start < len(text):
        line, stop = line_at(text, start)
        if line.count('"') % 2 and not is_comment(line) and (whole := _RECORD.match(text, start)):
            line, stop = whole[0][:-1].decode(), whole.end()
        yield Line(number, start, line)
        number, start = number + line.count("\n") + 1, stop


def split(line: str, separator: str, number: int, strict: bool = False) -> list[str]:
    """A line's cells. Titles may be loose with quotes, but in data "1"2 must not become 12."""
    if separator == " ":
        line = line.replace("\t", " ").strip()
    elif '" ' in line:
        line = re.sub(rf'" +(?={separator}|$)', '"', line)
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True, strict=strict))
    except csv.Error as error:
        cause = f"cannot split into cells ({error}); each quote must close at the end of a cell"
        raise DataError(cause, number) from None
    return [*map(str.strip if line.isascii() else clean, cells)]


def trim(cells: list[str]) -> list[str]:
    """Without the empty cells at the end."""
    return cells[: max((place + 1 for place, cell in enumerate(cells) if cell), default=0)]


def find_format(text: bytes, options: Options) -> TableFormat:
    sample = _sample(text)
    body = [line for line in sample if not is_comment(line.text)]
    if not body:
        raise DataError("there are no data rows")
    separator, body = _find_separator(body), body[len(body) // 2 :]
    widths = Counter(len(trim(split(line.text, separator, line.number))) for line in body)
    width = max(widths, key=lambda width: (widths[width], width))

    rows = []
    for number, offset, line in sample:
        comment = is_comment(line)
        cells = split(line.strip()[1:] if comment else line, separator, number)
        if not comment and len(cells) < width <= len(_without_lone_quotes(line, separator, number)):
            split(line, separator, number, strict=True)  # or the row could pass for a title
        rows.append(_Row(number, offset, trim(cells), comment, len(cells)))
    _name_row_names(rows, sample, width)
    header, first = _find_header(rows, width, options)
    decimal = options.decimal or _find_decimal(text, first, separator)
    names = tuple(header.cells) if header else None
    width = len(names or ()) or width
    data = [row.cells for row in rows if row.line >= first.line and not row.is_comment]
    is_number = partial(_is_number_or_gap, decimal=decimal)
    written = next(line.text for line in sample if line.number == first.line)
    spare = len(split(written, separator, first.line)) + (separator == written[-1] == " ") - width
    return TableFormat(
        separator=separator,
        decimal=decimal,
        names=names,
        width=width,
        first_line=first.line,
        first_offset=first.offset,
        spare_columns=max(0, spare),
        numeric={
            c for c, own in enumerate(zip_longest(*data, fillvalue="")) if all(map(is_number, own))
        },
    )


def refuse_joined_rows(text: bytes, table: TableFormat) -> None:
    """Two stray quotes look like one cell with line breaks, but its lines look like rows."""
    for number, _, record in records(text):
        if "\n" not in record:
            continue
        lines = [line for line in record.split("\n") if line.strip() and not is_comment(line)]
        are_rows = [_is_row(line, table, number) for line in lines]
        if number < table.first_line and table.numeric:  # titles and names are no rows themselves
            is_doubtful = any(are_rows)
        else:
            is_doubtful = sum(are_rows) > max(1, len(lines) / 2)
        if is_doubtful:
            raise DataError(
                f"a quote opens here and closes on line {number + record.count('\n')}, joining "
                'lines that look like rows; remove stray quotes or write them as "5""", '
                "or save the table as Parquet or .xlsx if this is one cell",
                number,
            )


def _without_lone_quotes(line: str, separator: str, number: int) -> list[str]:
    return split(_CELL_OR_LONE_QUOTE.sub(r"\1", line), separator, number)


def _is_row(line: str, table: TableFormat, number: int) -> bool:
    """Whether it has the table's width and numbers, once lone quotes are taken out."""
    cells = _without_lone_quotes(line, table.separator, number)
    return len(trim(cells)) <= table.width <= len(cells) and all(
        _is_number_or_gap(cell, table.decimal) for c, cell in enumerate(cells) if c in table.numeric
    )


def _sample(text: bytes) -> list[Line]:
    """The first lines that hold anything. Of a run of comments, only the last can be a header."""
    sample: list[Line] = []
    for line in records(text):
        if re.search(r'[^\s,;"]', line.text):
            if sample and is_comment(sample[-1].text) and is_comment(line.text):
                sample.pop()
            sample.append(line)
        if len(sample) == _SAMPLE_LINES:
            break
    return sample


def _find_separator(sample: list[Line]) -> str:
    """Commas come late because they are also decimal marks. Text may hold any of them."""
    unquoted = [re.sub(r'"[^"]*"', "text", line.text).strip() for line in sample]
    body = unquoted[len(unquoted) // 2 :]  # clear of titles
    common = [mark for mark in "\t;," if 2 * sum(mark in line for line in body) >= len(body)]
    even = [mark for mark in common if len({line.count(mark) for line in unquoted}) == 1]
    return next(iter(even or common), " ")


def _is_value(cell: str) -> bool:
    return bool(cell) and (cell in MISSING or to_number(cell.replace(",", ".")) is not None)


def _is_number_or_gap(cell: str, decimal: str) -> bool:
    return cell in MISSING or to_number(cell, decimal) is not None


def _name_row_names(rows: list[_Row], sample: list[Line], width: int) -> None:
    """R's write.table puts no cell above its row names, which it quotes or else counts up."""
    header, *data = rows
    firsts = [row.cells[0] for row in data if row.cells]
    if len(header.cells) != width - 1 or any(map(_is_value, header.cells)) or len(firsts) < 2:
        return
    is_quoted = all(
        line.text[0] == '"' and re.search(r'[^"][,;\s]|[^"]$', line.text) for line in sample[1:]
    )
    is_quoted &= sample[0].text[0] == '"' and len({*firsts}) == len(data)
    is_counted = firsts == [str(place + 1) for place in range(len(data))]
    if not header.is_comment and width > 2 and (is_quoted or is_counted):
        header.cells.insert(0, "")


def _find_header(rows: list[_Row], width: int, options: Options) -> tuple[_Row | None, _Row]:
    """The header, if any, and the first data row. What may be damaged data is never skipped."""
    full = [row for row in rows if len(row.cells) >= width and not row.is_comment]
    header_is = _known_header(full, options) if options.header is None else options.header
    # Below a header, or where none is expected, a row can end in gaps.
    padded = [row for row in rows if row.written >= width and not row.is_comment]
    if header_is:
        data = [row for row in rows if row.line > full[0].line and not row.is_comment]
    elif header_is is None:
        below = [row for row in padded if row.line > full[0].line]
        data = [row for row in [full[0], *below] if any(map(_is_value, row.cells))]
        if options.prepares and below and "" in below[0].cells and full[0] not in data:
            data = below
    else:
        data = [row for row in padded if row in full or (len(row.cells) > 1 and options.prepares)]
    if not data:
        raise DataError("there are no data rows", full[-1].line)
    first = data[0]
    above = [row for row in rows if row.line < first.line]
    titles = [row for row in above if not row.is_comment]

    if titles and len(titles[-1].cells) >= width:
        header = titles.pop()
        for title in titles:
            if sum(map(bool, title.cells)) >= width:
                raise DataError(
                    f"this and line {header.line} both look like the header; "
                    "keep one, or start the other with '# '",
                    title.line,
                )
        return header, first
    for title in reversed(titles):
        if len(title.cells) > 1 or any(map(_is_value, title.cells)):
            raise DataError(
                f"{len(title.cells)} cells where the rows below have {width}; "
                "complete the line, or start it with '# ' if it is a title or a row of units",
                title.line,
            )
    if header_is is not None:
        return None, first
    last = above[-1] if above else first
    if last.is_comment and len(last.cells) == width and not any(map(_is_value, last.cells)):
        return last, first  # as numpy.savetxt writes a header
    if _may_be_numbered_header(first.cells) or (options.prepares and _has_names(full)):
        raise DataError(_UNSURE, first.line)
    return None, first


def _known_header(full: list[_Row], options: Options) -> bool | None:
    """From a model's own names; or, where no cell is a number, from whether the words recur."""
    first, *others = full
    names = options.trained_on and options.trained_on.feature_names
    if names and {name.casefold() for name in names} <= {cell.casefold() for cell in first.cells}:
        return True
    cells = {cell for row in full for cell in row.cells} - MISSING
    if not others or any(map(_is_value, cells)):
        return None
    recurs = _recurring(first, others).values()
    if all(recurs) or not any(recurs):
        return not any(recurs)
    raise DataError(_UNSURE, first.line)


def _recurring(first: _Row, others: list[_Row]) -> dict[int, bool]:
    """For each cell of text, whether it is a truth value or comes again in its column."""
    return {
        c: cell.lower() in TRUTHS or any(row.cells[c : c + 1] == [cell] for row in others)
        for c, cell in enumerate(first.cells)
        if cell and not _is_value(cell)
    }


def _has_names(full: list[_Row]) -> bool:
    """As in region,2023,outcome: words that head columns of categories, and are none of them."""
    first, *others = full
    recurs = _recurring(first, others)
    repeats = [
        c
        for c in recurs
        if 2 * len({row.cells[c] for row in others if c < len(row.cells)}) < len(others)
    ]
    return len(repeats) > 1 and not any(recurs.values())


def _may_be_numbered_header(cells: list[str]) -> bool:
    """As pandas writes columns that have no names: 0,1,2,... and perhaps a named label."""
    numbers = [cell for cell in cells if _is_value(cell)]
    counts_up = len(numbers) > 2 and numbers == [str(place) for place in range(len(numbers))]
    return counts_up or any(cell.casefold() in LABEL_NAMES for cell in cells)


def _find_decimal(text: bytes, first: _Row, separator: str) -> str:
    """Semicolons suggest a decimal comma and other separators a point; the other needs proof."""
    if separator == ",":
        return "."
    usual, other = ",." if separator == ";" else ".,"
    if text.find(other.encode(), first.offset) < 0:
        return usual
    # A mark between digits, in a cell that holds nothing but a number.
    edge = r"\s" if separator == " " else rf"\n{separator}"
    cell = rf'(?<![^{edge}"]) *([+-]?\d*[{other}]\d+(?:[eE][+-]?\d+)?) *(?![^{edge}"])'
    thousands = re.compile(rf"[+-]?[1-9]\d{{0,2}}[{other}]\d{{3}}".encode())
    marked = re.compile(cell.encode()).finditer(text, first.offset)
    if (earliest := next(marked, None)) is None:
        return usual
    if thousands.fullmatch(earliest[1]) and all(thousands.fullmatch(found[1]) for found in marked):
        raise DataError(
            f"{quote(earliest[1].decode())} may have a decimal or a thousands mark; "
            f"set decimal={other!r}, or save the file without thousands marks",
            text.count(b"\n", 0, earliest.start(1)) + 1,
        )
    return other
