"""gpusvm's own model files."""

import os
import warnings
from dataclasses import replace
from typing import Any

from gpusvm.estimators.fitted_state import from_record, to_record
from gpusvm.estimators.records import Classes, Linear, Record, Scaled, Search, Step, Svm
from gpusvm.io.atomic import atomic_write
from gpusvm.io.container import MAGIC, is_storable, read_container, write_container
from gpusvm.io.contents import DataError

_RECORDS = {
    "svm": Svm,
    "classes": Classes,
    "linear": Linear,
    "search": Search,
    "scaled": Scaled,
    "step": Step,
}
# What a description that passes the checksum can cause, if another program wrote it wrongly.
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError)


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted estimator to one file, which `load` reads on any machine.

    Parameters
    ----------
    model : estimator
        Any fitted gpusvm estimator with a built-in or precomputed kernel. It may end a Pipeline
        of StandardScaler or MinMaxScaler, or one that `gpusvm train` made.
    path : str or path-like
        The file, which is written whole or left as it was.
    """
    dropped: set[str] = set()
    record = _without_objects(to_record(model), dropped)
    with atomic_write(path, "wb") as file:
        write_container(file, record, _RECORDS)
    if dropped:
        warnings.warn(
            f"A model file holds no Python objects, so {' and '.join(sorted(dropped))} will load "
            "as None. Predictions are not affected.",
            stacklevel=2,
        )


def load(path: str | os.PathLike[str]) -> Any:
    """Read the estimator that `save` wrote. No code in the file is run.

    Parameters
    ----------
    path : str or path-like
        The file.

    Returns
    -------
    model : estimator
        Fitted, with exactly the saved numbers. With kept scaling, it is a Pipeline.

    Raises
    ------
    ValueError
        If the file is truncated, damaged or from a newer format.
    """
    with open(path, "rb") as file:
        try:
            return from_record(read_container(file, _RECORDS))
        except DataError as error:
            raise DataError(f"{path}: {error}") from None
        except _MALFORMED as error:
            raise DataError(f"{path}: the file is damaged: {error!r}") from error


def is_model_file(path: str | os.PathLike[str]) -> bool:
    """Whether the file begins as one from `save` does."""
    if not os.path.isfile(path):  # looking into a pipe would consume it
        return False
    with open(path, "rb") as file:
        return file.read(len(MAGIC)) == MAGIC


def _without_objects(record: Record, dropped: set[str]) -> Record:
    """A splitter, scorer or RandomState matters only to training, so it is no reason to refuse."""
    objects = {name for name, value in record.parameters.items() if not is_storable(value)}
    dropped |= objects
    inner: dict[str, Any] = {
        name: _without_objects(value, dropped)
        for name, value in vars(record).items()
        if isinstance(value, Record)
    }
    return replace(record, parameters=record.parameters | dict.fromkeys(objects), **inner)
