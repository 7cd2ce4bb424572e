"""Lines and numbers, as both text formats understand them."""

import codecs
import math
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpusvm.io.contents import DataError

# Stricter than float(), which also takes "nan", "inf" and "1_000".
NUMBER = re.compile(r"[+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?", re.ASCII)
_SWAP_MARKS = str.maketrans(",.", ".,")


def plain_text(data: bytes, encoding: str | None = None, remedy: str = "") -> bytes:
    """Valid UTF-8 with no byte-order mark, in which every line ends in one line feed."""
    try:
        data = data.decode(encoding).encode() if encoding else data
    except (LookupError, UnicodeError) as error:
        raise DataError(f"cannot read it with encoding={encoding!r}: {error}") from None
    data = data.removeprefix(codecs.BOM_UTF8)
    if b"\r" in data:
        data = _unix_line_ends(data)
    fault = data.find(b"\0")
    if not data.isascii():
        try:
            data.decode()
        except UnicodeDecodeError as error:
            fault = error.start
    if fault >= 0:
        line = data.count(b"\n", 0, fault) + 1
        cause = f"byte {data[fault]:#04x} is not UTF-8 text; save the file as UTF-8{remedy}"
        raise DataError(cause, line)
    return data if data.endswith(b"\n") else data + b"\n"


def _unix_line_ends(data: bytes) -> bytes:
    buffer = np.frombuffer(data, np.uint8)
    after_returns = buffer.take(np.flatnonzero(buffer == ord("\r")) + 1, mode="clip")
    if (after_returns == ord("\n")).all():
        return data.replace(b"\r", b"")  # searching for one byte is many times faster than for two
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def line_at(text: bytes, start: int) -> tuple[str, int]:
    """The line that begins at `start`, and where the next one begins."""
    stop = text.index(b"\n", start)
    return text[start:stop].decode(), stop + 1


class Line(NamedTuple):
    number: int
    offset: int
    text: str


def lines(text: bytes) -> Iterator[Line]:
    number = 1
    start = 0
    while start < len(text):
        line, following = line_at(text, start)
        yield Line(number, start, line)
        number += 1
        start = following


def to_number(word: str, decimal: str = ".") -> float | None:
    """The finite number that `word` spells, or None."""
    if decimal == ",":
        word = word.translate(_SWAP_MARKS)
    if NUMBER.fullmatch(word) and math.isfinite(value := float(word)):
        return value
    return None


def quote(word: str) -> str:
    """A user's text, made fit for a one-line message."""
    return repr(word if len(word) <= 40 else word[:40] + "...")
