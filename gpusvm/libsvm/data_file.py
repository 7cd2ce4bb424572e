"""LIBSVM text: a label, then index:value pairs."""

import re

import numpy as np
from scipy.sparse import csr_array

from gpusvm.io.contents import MAX_FEATURES, DataError, Dataset, Options
from gpusvm.io.labels import has_long, numeric_labels
from gpusvm.io.text import NUMBER, line_at, lines, quote, to_number
from gpusvm.libsvm.scanner import count_byte, scan_libsvm

_ROW_START = re.compile(
    rf"^[ \t]*(?:{NUMBER.pattern}(?:,\d+)*[ \t]+)?(?:qid|-?\d+):[^\s,;:]*\s".encode(), re.MULTILINE
)
_INDEX = re.compile(r"[+-]?\d{1,100}", re.ASCII)


def is_libsvm(text: bytes) -> bool:
    """Whether a row of pairs begins near the first colon, which may be in a comment."""
    colon = text.find(b":")
    start = text.rfind(b"\n", 0, max(colon, 0)) + 1
    return colon >= 0 and _ROW_START.search(text, start, colon + 2**16) is not None


def read_libsvm(text: bytes, options: Options) -> Dataset:
    options.refuse_label("LIBSVM text")
    first_index = 1 if options.zero_based is False else 0
    last_index = MAX_FEATURES - 1 if options.zero_based else MAX_FEATURES
    first_row = next(words for _, _, line in lines(text) if (words := _words(line)))
    labelled = options.trained_on is None or ":" not in first_row[0]
    buffer = np.frombuffer(text, np.uint8)
    max_rows = count_byte(buffer, ord("\n"))
    max_pairs = count_byte(buffer, ord(":"))
    labels = np.empty(max_rows)
    row_starts = np.zeros(max_rows + 1, np.int64)
    columns = np.empty(max_pairs, np.int32)
    values = np.empty(max_pairs)

    at = row = n_skipped = 0
    while True:
        at, row = scan_libsvm(
            buffer, at, row, labelled, first_index, last_index, labels, row_starts, columns, values
        )
        if at == len(text):
            break
        line, at = line_at(text, at)
        number = row + n_skipped + 1
        if not (words := _words(line)):
            n_skipped += 1
            continue
        if labelled == (":" in words[0]):
            raise DataError(
                "the label is missing" if labelled else "only some rows have labels", number
            )
        if labelled:
            labels[row] = _value(words.pop(0), "the label", number)
        pairs = _pairs(words, first_index, last_index, number)
        row_starts[row + 1] = row_starts[row] + len(pairs)
        stored = slice(row_starts[row], row_starts[row + 1])
        columns[stored] = list(pairs)
        values[stored] = list(pairs.values())
        row += 1

    n_pairs = row_starts[row]
    columns = columns[:n_pairs]
    values = values[:n_pairs]
    if options.zero_based is None and columns.all():
        first_index = 1
        columns -= 1
    width = int(columns.max(initial=-1)) + 1
    # MAX_BYTES holds fewer than 2**31 pairs, and scikit-learn's SVMs want 32-bit indices.
    X = csr_array((values, columns, row_starts[: row + 1].astype(np.int32)), shape=(row, width))
    y = labels[:row]
    if has_long(y):
        y = numeric_labels([words[0] for _, _, line in lines(text) if (words := _words(line))])
    return Dataset(X, y if labelled else None, first_index=first_index)


def _words(line: str) -> list[str]:
    return line.partition("#")[0].split()


def _pairs(words: list[str], first_index: int, last_index: int, line: int) -> dict[int, float]:
    """One row's values by column."""
    if words and re.fullmatch(r"qid:\d*", words[0]):
        words = words[1:]
    pairs = {}
    previous = first_index - 1
    for word in words:
        digits, colon, value = word.partition(":")
        if not (colon and _INDEX.fullmatch(digits)):
            raise DataError(f"expected index:value, found {quote(word)}", line)
        index = int(digits)
        if index < first_index:
            fix = "; if the file counts from 0, set zero_based=True" if index == 0 else ""
            raise DataError(f"feature indices start at {first_index}, found {index}{fix}", line)
        if index > last_index:
            raise DataError(f"feature index {index} is beyond the limit of {last_index:,}", line)
        if index <= previous:
            raise DataError(f"feature indices must ascend, but {index} follows {previous}", line)
        pairs[index - first_index] = _value(value, f"feature {index}", line)
        previous = index
    return pairs


def _value(word: str, what: str, line: int) -> float:
    value = to_number(word)
    if value is None:
        raise DataError(f"{what} is {quote(word)}, which is not a finite number", line)
    return value
