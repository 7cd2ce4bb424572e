"""Which of a table's columns are the features, and which is the label."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from gpusvm.io.contents import DataError, Options
from gpusvm.io.table_format import LABEL_NAMES, clean
from gpusvm.io.text import quote

type Names = Sequence[str] | None


class Roles(NamedTuple):
    """Each is a position, or some."""

    features: list[int]  # in order
    label: int | None
    identifier: int | None
    left_out: int  # how many
    kept: set[int]
    categories: set[int]  # those that a model takes as such


def choose_columns(names: Names, width: int, options: Options) -> Roles:
    def given(option: str, column: str | int | None) -> int | None:
        return None if column is None else _position(option, column, names, width)

    trained = options.trained_on
    label, identifier = given("label=", options.label), given("--id ", options.identifier)
    left_out = {identifier, *(given("--drop ", column) for column in options.dropped)} - {None}
    kept = {_position("--keep ", column, names, width) for column in options.kept}
    label = None if options.unlabelled else label
    if label in left_out:
        raise DataError(f"the label, {options.label!r}, is also given to --id or --drop")
    columns = [column for column in _usable_columns(names, width) if column not in left_out]
    if trained and names and trained.feature_names:
        features, label = _match_names(names, trained.feature_names, label, trained.label_name)
        label = None if label in left_out else label
        if needed := [names[c] for c in features if c in left_out and c != identifier]:
            raise DataError(f"the model needs {_listed(needed)}, which --drop leaves out")
    else:
        is_bare = options.unlabelled or (trained and len(columns) == trained.n_features)
        if trained and trained.left_out > len(left_out) and not is_bare:
            raise DataError("training left out some columns; give --id or --drop here too")
        if label is None and columns and not is_bare:
            position = trained.label_position if trained else None
            label = (
                _last_column(columns, names) if position is None else columns[: position + 1][-1]
            )
        features = [column for column in columns if column != label]
    if not features:
        if left_out:
            raise DataError("--id and --drop leave no features")
        raise DataError("there is only one column; separate cells by comma, tab, ; or space")
    categories = {c for place, c in enumerate(features) if trained and place in trained.categories}
    return Roles(features, label, identifier, len(left_out), kept, categories)


def _usable_columns(names: Names, width: int) -> list[int]:
    """All but an unnamed first column, where pandas and R write row names."""
    if names is None:
        return list(range(width))
    if "" in names[1:]:
        raise DataError(f"column {names.index('', 1) + 1} has no name in the header")
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise DataError(f"the header has {count} columns named {quote(name)}")
    return [column for column, name in enumerate(names) if name]


def _find(wanted: Sequence[str], names: Sequence[str]) -> list[int | None]:
    """Where each name is. Letter case counts only where it tells two columns apart."""
    exact = {name: column for column, name in enumerate(names)}
    folded = {name.casefold(): column for name, column in exact.items()}
    wanted = [clean(name) for name in wanted]
    counts = Counter(name.casefold() for name in {*names}) | Counter(map(str.casefold, wanted))
    return [
        folded.get(name.casefold()) if counts[name.casefold()] == 1 else exact.get(name)
        for name in wanted
    ]


def _listed(names: Sequence[str]) -> str:
    return ", ".join(map(quote, names[:8])) + (", ..." if len(names) > 8 else "")


def _position(option: str, given: str | int, names: Names, width: int) -> int:
    if not isinstance(given, str):
        if not -width <= given < width:
            raise DataError(f"{option}{given} is outside the {width} columns, counted from 0")
        return given % width
    if names is None:
        raise DataError(f"{option}{given!r} needs a header; give a position, or set header=True")
    (column,) = _find([given], names)
    if column is None:
        raise DataError(f"no column is named {given!r}; the header has {_listed(names)}")
    return column


def _last_column(columns: list[int], names: Names) -> int:
    own = [names[column] for column in columns] if names else []
    likely = [name for name in own if name.casefold() in LABEL_NAMES]
    if likely and own[-1] not in likely:
        raise DataError(
            f"the label may be {likely[0]!r} or the last column, {quote(own[-1])}; "
            f"choose with label={likely[0]!r} or label={columns[-1] - len(names or ())}"
        )
    return columns[-1]


def _match_names(
    names: Sequence[str], feature_names: Sequence[str], label: int | None, label_name: str | None
) -> tuple[list[int], int | None]:
    *found, named_label = _find([*feature_names, label_name or ""], names)
    if absent := [name for name, at in zip(feature_names, found, strict=True) if at is None]:
        raise DataError(f"the header lacks the model's {_listed(absent)}; it has {_listed(names)}")
    features = [column for column in found if column is not None]
    if label in features:
        raise DataError(f"{quote(names[label])} is one of the model's features, not its label")
    return features, named_label if label is None and label_name else label
