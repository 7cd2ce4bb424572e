"""From a table in any format to a Dataset."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpusvm.io.cells import Cells, exact_cells, has_open_quote, regular_cells
from gpusvm.io.contents import DataError, Dataset, Options
from gpusvm.io.labels import has_long
from gpusvm.io.table_columns import Roles, choose_columns
from gpusvm.io.table_features import read_feature, refuse_identifier
from gpusvm.io.table_format import find_format, refuse_joined_rows
from gpusvm.io.table_labels import interpret_labels

_BAND = 4096  # rows, whose part of X stays in the cache while its columns are written


def read_table(text: bytes, options: Options, trusts_quotes: bool = False) -> Dataset:
    """Delimited text."""
    table = find_format(text, options)
    if not trusts_quotes and has_open_quote(text):
        refuse_joined_rows(text, table)
    roles = choose_columns(table.names, table.width, options)
    as_text = {roles.label, roles.identifier, *roles.categories}
    if cells := regular_cells(text, table, as_text):
        with suppress(DataError):  # which the exact cells give again, with its line
            return dataset_of(cells, table.names, roles, options)
    return dataset_of(exact_cells(text, table), table.names, roles, options)


def dataset_of(
    cells: Cells, names: Sequence[str] | None, roles: Roles, options: Options
) -> Dataset:
    features = [read_feature(cells, column, names, roles, options) for column in roles.features]
    if options.prepares and options.trained_on is None:
        for column, values in zip(roles.features, features, strict=True):
            if column not in roles.kept:
                refuse_identifier(values, column, names)
    X = np.empty((len(cells.lines), len(features)), np.result_type(*{f.dtype for f in features}))
    for start in range(0, len(X), _BAND):
        X[start : start + _BAND] = np.array([f[start : start + _BAND] for f in features]).T

    label_name = names[roles.label] if names and roles.label is not None else None
    identifiers = None
    if roles.identifier is not None:
        words, codes = cells.words(roles.identifier)
        identifiers = np.array(words, object)[codes]
    return Dataset(
        X,
        None if roles.label is None else _labels(cells, roles.label, label_name, options),
        tuple(names[column] for column in roles.features) if names else None,
        label_name,
        None if roles.label is None else sum(column < roles.label for column in roles.features),
        is_table=True,
        left_out=roles.left_out,
        identifiers=identifiers,
        identifier_name=names[roles.identifier] if names and roles.identifier is not None else None,
    )


def _labels(cells: Cells, column: int, name: str | None, options: Options) -> NDArray[Any] | None:
    if not options.text_labels:
        numbers = cells.numbers(column)
        if np.isfinite(numbers).all() and not has_long(numbers):
            return np.array(numbers)
    words, codes = cells.words(column)
    lines = cells.lines[np.unique(codes, return_index=True)[1]].tolist()
    classes = interpret_labels(words, lines, name, cells.decimal, options)
    return None if classes is None else classes[codes]
