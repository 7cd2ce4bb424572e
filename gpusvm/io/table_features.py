"""What a column of features holds: numbers, categories, or an identifier that must not be one."""

import re
import shlex
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpusvm.io.cells import Cells
from gpusvm.io.contents import DataError, Options
from gpusvm.io.table_columns import Roles
from gpusvm.io.table_format import MISSING, TRUTHS
from gpusvm.io.text import quote, to_number

# As pandas reads them, so that a saved model does the same with a frame.
_NO_CATEGORY = MISSING - {"?", "-"} | {"None"}
_FEWEST_ROWS = 8  # in which values that all differ are more than chance
_DECORATED = re.compile(r"[$€£¥(+-]*[\d.,' ]*\d ?[%$€£¥)]?|[+-]?inf(inity)?", re.IGNORECASE)
_IDENTIFIER = re.compile(
    r"(?i:(?<![a-z])(id|uid|uuid|guid)(?![a-z]))|[a-z](Id|ID)$"
    r"|(?i:^(index|idx|key|row ?_?(id|names?|no|num|number)?|unnamed: 0"
    r"|(customer|user|client|patient|passenger|employee|order|item|sample|record)id)$)"
)


def read_feature(
    cells: Cells, column: int, names: Sequence[str] | None, roles: Roles, options: Options
) -> NDArray[Any]:
    """Floats, or text objects for categories. With `options.prepares`, a gap is NaN in both."""
    is_category = column in roles.categories
    values = cells.numbers(column)
    if not is_category and np.isfinite(values).all():
        return values
    is_number = np.isfinite(values)
    words, codes = cells.words(column)
    is_gap = np.array([word in MISSING for word in words])[codes]
    if not is_category and all(word in MISSING or word.lower() in TRUTHS for word in words):
        values = np.array([TRUTHS.get(word.lower(), np.nan) for word in words])[codes]
        is_number = ~is_gap
    faulty = ~is_number & ~(is_gap & options.prepares)
    may_choose = options.prepares and options.trained_on is None
    if is_category or (may_choose and faulty.any() and not _is_numeric(words, codes)):
        return np.array([np.nan if word in _NO_CATEGORY else word for word in words], object)[codes]
    if faulty.any():
        row = int(faulty.argmax())
        cause = _fault(words[codes[row]], column, names, cells.decimal, row, may_choose)
        raise DataError(cause, int(cells.lines[row]))
    return values


def _is_numeric(words: list[str], codes: NDArray[np.intp]) -> bool:
    """Whether half of its values, or of its cells, are meant as numbers."""
    meant = np.array([bool(_DECORATED.fullmatch(w)) or to_number(w) is not None for w in words])
    present, counts = np.array([word not in MISSING for word in words]), np.bincount(codes)
    return bool(2 * meant.sum() >= present.sum() or 2 * counts @ meant >= counts @ present)


def _fault(
    cell: str, column: int, names: Sequence[str] | None, decimal: str, row: int, may_drop: bool
) -> str:
    name = quote(names[column]) if names else column + 1
    if cell in MISSING:
        return f"column {name} has a missing value ({cell!r})"
    cause = f"column {name} has {quote(cell)}, which is not a finite number"
    if to_number(cell.replace(",", "").replace(".", "")) is not None:
        return f"{cause} with decimal={decimal!r} and no thousands marks"
    if row == 0 and not names:
        cause += f"; if that column is the label, set label={column}"
        return f"{cause}, or header=True if the line is a header"
    if may_drop:
        return f"{cause}, among numbers; correct it, or give --drop {_argument(column, names)}"
    return f"{cause}; if that column is the label, set label={name}" if row == 0 else cause


def refuse_identifier(values: NDArray[Any], column: int, names: Sequence[str] | None) -> None:
    if len(values) < _FEWEST_ROWS:
        return
    if values.dtype == object:
        sign = "different text in every row"
    elif names and _IDENTIFIER.search(names[column]) and not (values % 1 > 0).any():
        sign = "a different whole number in every row"
    else:
        return
    present = [value for value in values.tolist() if value == value]
    if len(set(present)) == len(present) > len(values) / 2:
        name, given = quote(names[column]) if names else column + 1, _argument(column, names)
        raise DataError(
            f"column {name} looks like an identifier, with {sign}, and a model would learn it by "
            f"heart; give --id {given} or --drop {given}, or --keep {given} if it is a feature"
        )


def _argument(column: int, names: Sequence[str] | None) -> str:
    return shlex.quote(names[column]) if names else str(column)
