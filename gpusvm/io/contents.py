"""What every data reader is asked, what it answers, and the limits that it keeps to."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from numpy.typing import NDArray

MAX_BYTES = 2**32
MAX_FEATURES = 2**26
MAX_VALUES = 2**30


class DataError(ValueError):
    """A fault in a file's contents; `read_data` puts the file's name in front."""

    def __init__(self, cause: str, line: int | None = None) -> None:
        super().__init__(cause if line is None else f"line {line}: {cause}")


@dataclass(frozen=True)
class Dataset:
    """A file's rows, with what it says about its columns."""

    X: Any  # a CSR array from LIBSVM text, else an ndarray: of objects if it has categories
    y: NDArray[Any] | None  # str, or as `numeric_labels` gives them
    feature_names: tuple[str, ...] | None = None
    label_name: str | None = None
    label_position: int | None = None
    first_index: int | None = None  # of LIBSVM text: the index that is X's column 0
    files: tuple[Path, ...] = ()  # all that were read
    is_table: bool = False
    left_out: int = 0  # as in Columns
    identifiers: NDArray[Any] | None = None
    identifier_name: str | None = None

    @property
    def is_libsvm(self) -> bool:
        return self.first_index is not None


@dataclass(frozen=True)
class Columns:
    """The columns that a model was trained on, as their `Dataset` gave them."""

    n_features: int
    feature_names: tuple[str, ...] | None = None
    label_name: str | None = None
    label_position: int | None = None
    left_out: int = 0  # columns of the training table, by --id and --drop
    categories: tuple[int, ...] = ()  # which features are


@dataclass(frozen=True)
class Options:
    """The choices of `read_dataset`. With `trained_on`, a file need not have labels."""

    label: str | int | None = None
    header: bool | None = None
    decimal: Literal[".", ","] | None = None
    text_labels: bool = False
    zero_based: bool | None = False  # None: if the file has an index 0
    trained_on: Columns | None = None
    encoding: str | None = None
    prepares: bool = False  # a table may have gaps and categories, but no identifier
    identifier: str | int | None = None
    dropped: tuple[str | int, ...] = ()
    kept: tuple[str | int, ...] = ()  # however much they look like identifiers
    unlabelled: bool = False  # every column of a table is a feature

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.' or ',', not {self.decimal!r}")

    def refuse_label(self, form: str) -> None:
        if self.label is not None:
            raise DataError(f"label={self.label!r} chooses a column, but this is {form}")


def check_limit(count: int, limit: int, things: str) -> None:
    if count > limit:
        raise DataError(f"{count:,} {things} are beyond the limit of {limit:,}")
