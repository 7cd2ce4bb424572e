"""What the commands do for a table: prepare it inside each fold, and explain its scores."""

import csv
import warnings
from argparse import Namespace
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
from sklearn.metrics import precision_recall_fscore_support
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from gpusvm.backends.base import NDArray
from gpusvm.estimators.preparation import MOST_CATEGORIES, Plan
from gpusvm.estimators.scaling import RangeScaler
from gpusvm.io.contents import Dataset
from gpusvm.io.labels import spelled
from gpusvm.io.text import quote, to_number

_MOST_CLASSES = 50  # that are listed


def needs_preparing(dataset: Dataset) -> bool:
    return dataset.is_table and (dataset.X.dtype == object or bool(np.isnan(dataset.X).any()))


def is_prepared(steps: list[Any]) -> bool:
    return "prepare" in dict(steps)


def holds_text(X: NDArray) -> list[bool]:
    return [X.dtype == object and str in map(type, column) for column in X.T]


def prepared(X: NDArray, rows: NDArray | slice, options: Namespace) -> tuple[NDArray, list[Any]]:
    """All of X after the steps that its `rows` alone have taught, and those steps."""
    is_category = holds_text(X)
    steps = [("prepare", Plan.learn(X[rows], is_category).transformer())]
    numbers = np.asarray(steps[0][1].transform(X), np.float64)
    if options.scale is False:
        return numbers, steps
    if options.scale:
        scaler = RangeScaler(options.lower, options.upper).fit(numbers[rows])
    else:  # a range would squeeze a column with a long tail, such as incomes
        scaler = StandardScaler().fit(numbers[rows])
        flags = slice(is_category.count(False), None)  # standardised, a rare one would be huge
        scaler.mean_[flags], scaler.scale_[flags] = 0, 1
    return scaler.transform(numbers), [*steps, ("scale", scaler)]


def by_fold(dataset: Dataset, folds: Any, options: Namespace) -> Iterator[tuple[NDArray, Any]]:
    for fold in folds:
        yield prepared(dataset.X, fold[0], options)[0], fold


def explain_columns(dataset: Dataset, steps: list[Any]) -> str:
    plan, lines, plain = Plan.of(steps[0][1]), [], []
    assert plan is not None
    for name, column, known, fill in zip(_names(dataset), dataset.X.T, *plan[:2], strict=True):
        gaps = np.count_nonzero(column != column)
        counted_gaps = _counted(gaps, "gap", "gaps")
        if known is not None:
            count = len(set(column[column == column]))
            done = f"{_counted(count, 'category', 'categories')}, one-hot"
            done += f" for the commonest {MOST_CATEGORIES}" * (count > MOST_CATEGORIES)
            lines.append(f"  {name}: {done}" + f"; {counted_gaps}, as one more" * bool(gaps))
        elif gaps == len(column):
            lines.append(f"  {name}: empty, so it has no effect")
        elif gaps:
            lines.append(f"  {name}: numbers; {counted_gaps}, flagged and filled with {fill:g}")
        else:
            plain.append(name)
    lines += [f"  {', '.join(plain)}: numbers"] * bool(plain)
    return "\n".join(["Prepared the columns" + ", and scaled them" * (len(steps) > 1), *lines])


def _counted(count: Any, one: str, several: str) -> str:
    return f"{count:,} {one if count == 1 else several}"


def _names(dataset: Dataset) -> list[str]:
    if dataset.feature_names:
        return [*map(quote, dataset.feature_names)]
    return [f"feature {place + 1}" for place in range(dataset.X.shape[1])]


def plan_of(model: Any) -> Plan | None:
    return Plan.of(model[0]) if isinstance(model, Pipeline) else None


def warn_of_unseen(dataset: Dataset, plan: Plan) -> None:
    for name, column, known in zip(_names(dataset), dataset.X.T, plan.categories, strict=True):
        if known is None or len(known) == MOST_CATEGORIES:
            continue
        if unseen := sorted(set(column[column == column]) - set(known)):
            count = _counted(len(unseen), "category", "categories")
            warnings.warn(
                f"{name} has {count} that training lacked, such as {quote(unseen[0])}; each "
                "counts as none of the others",
                stacklevel=1,
            )


def explain_scores(y: NDArray, predicted: NDArray, is_regression: bool) -> str:
    """Beside what a model that ignores the features would score."""
    if is_regression:
        error, spread = np.sqrt(np.mean(np.square(y - predicted))), np.std(y)
        return f"Root mean squared error {error:g}; always guessing the mean gives {spread:g}"
    y, predicted = np.array(spelled(y)), np.array(spelled(predicted))
    classes = np.union1d(y, predicted)
    precision, recall, _, counts = precision_recall_fscore_support(
        y, predicted, labels=classes, average=None, zero_division=np.nan
    )
    listed = np.sort(np.argsort(-counts, kind="stable")[:_MOST_CLASSES])
    names = [word if word.isprintable() else repr(word) for word in classes[listed].tolist()]
    width = max(len("class"), *map(len, names))
    lines = [f"{'class':{width}} {'rows':>9} {'recall':>9} {'precision':>9}"]
    for name, k in zip(names, listed, strict=True):
        shares = (f"{share:9.1%}".replace("nan%", "   -") for share in (recall[k], precision[k]))
        lines.append(f"{name:{width}} {counts[k]:9,.0f} {' '.join(shares)}")
    lines += [f"and {len(classes) - len(listed):,} smaller classes"] * (len(classes) > len(listed))
    commonest = str(classes[counts.argmax()])
    lines.append(f"Always guessing {quote(commonest)} would score {counts.max() / len(y):.1%}")
    return "\n".join(lines)


def write_table(file: IO[str], header: list[str], columns: list[Any], chances: NDArray) -> None:
    """Columns of text, and then the probabilities."""
    rows = [header, *zip(*columns, strict=True)]
    if not all(cell.isascii() for row in rows for cell in row):
        file.write("\ufeff")  # or Excel would take it for a Windows code page
    table = csv.writer(file, lineterminator="\n")
    table.writerow(map(_inert, header))
    for row, own in zip(rows[1:], chances, strict=True):
        table.writerow([*map(_inert, row), *map("{:g}".format, own.tolist())])


def _inert(cell: str) -> str:
    """A spreadsheet runs a cell that starts like a formula, even in quotes."""
    return f"'{cell}" if cell[:1] in tuple("=+-@\t\r") and to_number(cell) is None else cell
