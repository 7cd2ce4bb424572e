"""What a label column means when it is not all short numbers."""

import re
import unicodedata
import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpusvm.io.contents import DataError, Options
from gpusvm.io.labels import numeric_labels
from gpusvm.io.table_format import MISSING
from gpusvm.io.text import quote, to_number

_SPREADSHEET_ERROR = re.compile(r"#[A-Z/0]+[!?]")
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1f\x7f\u200b\ufeff]")


def interpret_labels(
    words: list[str], lines: list[int], label_name: str | None, decimal: str, options: Options
) -> NDArray[Any] | None:
    """The words as text or as numbers, or None for a column left blank to be predicted."""
    if options.trained_on and set(words) <= MISSING and not (options.text_labels and any(words)):
        return None
    if options.trained_on and set(words) & ({""} if options.text_labels else MISSING):
        warnings.warn("no score: some of the labels are missing", stacklevel=1)
        return None
    if "" in words:
        raise DataError("the label is missing", lines[words.index("")])
    if options.text_labels:
        return np.array(words)
    numbers = [to_number(word, decimal) for word in words]
    if None not in numbers:
        return numeric_labels([word.replace(decimal, ".") for word in words])

    # Numbers with thousands marks or the other decimal mark must not pass for class names.
    has_numbers = any(to_number(re.sub(r"[,.\s]", "", word)) is not None for word in words)
    spellings: dict[str, str] = {}
    for word, line, number in zip(words, lines, numbers, strict=True):
        if number is not None:
            continue
        if word in MISSING or _SPREADSHEET_ERROR.fullmatch(word):
            doubt = "looks like a missing value"
        elif has_numbers:
            doubt = "is not a finite number, in a column of numbers"
        elif _CONTROL.search(word):
            doubt = "has a control character"
        elif word == label_name:
            doubt = "is also in the line taken for the header"
        elif (earlier := spellings.setdefault(_essence(word), word)) != word:
            doubt = f"is nearly the same as {quote(earlier)}"
        else:
            continue
        fix = "correct it, or set text_labels=True to take labels as written"
        raise DataError(f"the label {quote(word)} {doubt}; {fix}", line)
    return np.array(words)


def _essence(word: str) -> str:
    """What slips of typing leave alone. Single letters keep their case, as in handwriting sets."""
    return unicodedata.normalize("NFKC", word).casefold().rstrip(".") if word[1:] else word
