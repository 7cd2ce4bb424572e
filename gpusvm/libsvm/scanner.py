"""Compiled loops over the plain lines of LIBSVM text.

The scanner never rejects anything. It stops at the first line that it is unsure of, and its caller
reads that line in Python or says what is wrong with it. The text ends in a line feed, which
stops every inner loop.
"""

from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from gpusvm.backends.jit import compiled, inlined

Bytes = NDArray[np.uint8]
Floats = NDArray[np.float64]
Offsets = NDArray[np.int64]

_NEWLINE, _TAB, _SPACE, _HASH, _COLON, _PLUS, _MINUS, _POINT, _ZERO = b"\n\t #:+-.0"
_LOWER_E, _UPPER_E = b"eE"
_QUERY = tuple(b" qid:")

# Each power of ten as a float and the error of that float.
_MAX_POWER = 250
_POWERS = [Fraction(10) ** power for power in range(-_MAX_POWER, _MAX_POWER + 1)]
_TENS = np.array([(float(ten), float(ten - Fraction(float(ten)))) for ten in _POWERS])
_FULL = 10**17  # a mantissa this large takes no more digits


@inlined
def _byte(text: Bytes, at: int) -> int:
    return int(text[np.uint64(at)])  # unsigned, to spare the test for a negative index


@inlined
def _halves(value: float) -> tuple[float, float]:
    """Two floats of 26 bits that sum to `value`, so that their products are exact."""
    spread = value * (2**27 + 1)
    high = spread - (spread - value)
    return high, value - high


@inlined
def _scale(mantissa: int, power: int) -> float:
    """The float nearest to mantissa × 10**power, or NaN when that is too close to call."""
    value = float(mantissa)
    if mantissa < 2**53 and abs(power) <= 22:  # both factors are exact: one rounding
        exact: float = _TENS[_MAX_POWER + abs(power), 0]
        return value * exact if power >= 0 else value / exact
    if abs(power) > _MAX_POWER:
        return np.nan
    ten = _TENS[_MAX_POWER + power, 0]
    ten_error = _TENS[_MAX_POWER + power, 1]
    product = value * ten
    a, b = _halves(value)
    c, d = _halves(ten)
    rest = a * c - product + a * d + b * c + b * d  # Dekker's product: the exact rounding error
    rest += value * ten_error + (mantissa - int(value)) * ten
    gap_error = product * (1.1 / _FULL if mantissa >= _FULL else 1e-28)
    nearest: float = product + (rest - gap_error)
    return nearest if nearest == product + (rest + gap_error) else np.nan


@inlined
def _digits(text: Bytes, at: int, value: int) -> tuple[int, int, int]:
    """Append digits to `value`; also gives their end and how many did not fit."""
    dropped = 0
    while _ZERO <= _byte(text, at) <= _ZERO + 9:
        if value < _FULL:
            value = value * 10 + (_byte(text, at) - _ZERO)
        else:
            dropped += 1
        at += 1
    return value, at, dropped


@inlined
def _sign(text: Bytes, at: int) -> tuple[int, int]:
    byte = _byte(text, at)
    return 1 - 2 * (byte == _MINUS), at + ((byte == _MINUS) | (byte == _PLUS))


@inlined
def _number(text: Bytes, at: int) -> tuple[float, int]:
    """The number at `at`, exactly as float() reads it or else NaN, and its end."""
    sign, start = _sign(text, at)
    mantissa, at, power = _digits(text, start, 0)
    n_digits = at - start
    if _byte(text, at) == _POINT:
        start = at + 1
        mantissa, at, dropped = _digits(text, start, mantissa)
        n_digits += at - start
        power -= at - start - dropped
    if _byte(text, at) == _LOWER_E or _byte(text, at) == _UPPER_E:
        direction, start = _sign(text, at + 1)
        exponent, at, _ = _digits(text, start, 0)
        power += direction * exponent
        if at == start:
            return np.nan, at
    return (sign * _scale(mantissa, power) if n_digits else np.nan), at


@inlined
def _skip_blanks(text: Bytes, at: int) -> int:
    while _byte(text, at) == _SPACE or _byte(text, at) == _TAB:
        at += 1
    return at


@inlined
def _line_end(text: Bytes, at: int) -> int:
    while _byte(text, at) != _NEWLINE:
        at += 1
    return at


@inlined
def _skip_query(text: Bytes, at: int) -> int:
    """Past " qid:N", the ranking group of SVM-light, if it comes next."""
    for step, expected in enumerate(_QUERY):
        if _byte(text, at + step) != expected:
            return at
    return _digits(text, at + len(_QUERY), 0)[1]


@compiled
def scan_libsvm(
    text: Bytes,
    at: int,
    row: int,
    labelled: bool,
    first_index: int,
    last_index: int,
    labels: Floats,
    row_starts: Offsets,
    columns: NDArray[np.int32],
    values: Floats,
) -> tuple[int, int]:
    """Fill CSR arrays from `row` on. Gives the offset and the row at which it stopped."""
    while at < len(text):
        line_start = at
        stored = row_starts[row]
        previous = first_index - 1
        label = 0.0
        if labelled:
            label, at = _number(text, _skip_blanks(text, at))
            at = _skip_query(text, at)
        if np.isnan(label):
            return line_start, row
        while True:
            start = _skip_blanks(text, at)
            if _byte(text, start) == _NEWLINE or _byte(text, start) == _HASH:
                break
            index, colon, _ = _digits(text, start, 0)
            is_apart = at < start or at == line_start
            if not (is_apart and start < colon and _byte(text, colon) == _COLON):
                return line_start, row
            value, at = _number(text, colon + 1)
            if np.isnan(value) or not previous < index <= last_index:
                return line_start, row
            columns[stored] = index - first_index
            values[stored] = value
            stored += 1
            previous = index
        if at == line_start:
            return line_start, row
        labels[row] = label
        row_starts[row + 1] = stored
        at = _line_end(text, start) + 1
        row += 1
    return at, row


@compiled
def count_byte(text: Bytes, wanted: int) -> int:
    """As bytes.count, which is several times slower because it does not vectorise."""
    total = 0
    for at in range(len(text)):
        total += _byte(text, at) == wanted
    return total
