"""What `train` and `tune` share: scaling, and the model's file."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

lazy import numpy as np
lazy from sklearn.pipeline import Pipeline

from gpusvm.cli.files import check_output
from gpusvm.libsvm.options import OWN_SUFFIX, KernelType, is_own_format
lazy from gpusvm.cli import tables
lazy from gpusvm.estimators.scaling import RangeScaler
lazy from gpusvm.io.contents import Dataset
lazy from gpusvm.io.model_file import is_model_file, save
lazy from gpusvm.libsvm.model_file import libsvm_obstacle, writable, write_record
lazy from gpusvm.libsvm.training import checked_labels, held_out, label_order, training_kernel


def add_limits(parser: ArgumentParser, lower: str | None = None, upper: str | None = None) -> None:
    """`lower` and `upper` are the short flags, where there are any."""
    add = parser.add_argument_group("scaling").add_argument
    add(*filter(None, [lower]), "--lower", type=float, default=-1.0, metavar="X",
        help="what a feature's minimum becomes; 0 suits sparse data (default: -1)")  # fmt: skip
    add(*filter(None, [upper]), "--upper", type=float, default=1.0, metavar="X",
        help="what its maximum becomes (default: 1)")  # fmt: skip


def shows_progress(options: Namespace) -> bool:
    return not options.quiet and sys.stderr.isatty()


def features(dataset: Dataset, options: Namespace, scales: bool) -> tuple[Any, list[Any]]:
    """X as the estimator is to see it, and the named steps that made it so.

    `scales` is the default. For a table that needs preparing, it is to standardise instead.
    """
    scales = scales if options.scale is None else options.scale
    if options.kernel_type == KernelType.PRECOMPUTED:
        if scales:
            raise ValueError("a precomputed kernel cannot be scaled; give --no-scale")
        return training_kernel(dataset.X), []
    if tables.needs_preparing(dataset):
        return tables.prepared(dataset.X, slice(None), options)
    if not scales:
        return dataset.X, []
    scaler = RangeScaler(options.lower, options.upper)
    return scaler.fit_transform(dataset.X), [("scale", scaler)]


def labels(dataset: Dataset, options: Namespace) -> Any:
    assert dataset.y is not None
    try:
        return checked_labels(dataset.y, options)
    except ValueError as error:
        if options.label is not None or dataset.X.dtype != object or not dataset.feature_names:
            raise
        name = dataset.feature_names[tables.holds_text(dataset.X).index(True)]
        raise ValueError(f"{error}, or name another column, as in --label={name!r}") from None


def held_out_predictions(
    estimator: Any, dataset: Dataset, X: Any, y: Any, folds: list[Any], options: Namespace
) -> Any:
    """Of the rows that the folds hold out, in order. Each fold prepares a table by itself."""
    if not tables.needs_preparing(dataset):
        return held_out(estimator, X, y, folds, options)
    parts = [
        held_out(estimator, own, y, [fold], options)
        for own, fold in tables.by_fold(dataset, folds, options)
    ]
    return np.concatenate(parts)[np.concatenate([test for _, test in folds]).argsort()]


def check_model_path(path: Path, dataset: Dataset) -> None:
    """Only a model may be replaced, since `train TRAINING TEST` is an easy slip."""
    check_output(path, *dataset.files)
    if path.is_file() and path.stat().st_size and not is_model_file(path):
        with path.open("rb") as file:
            if b"svm_type" not in file.read(64):
                raise ValueError(
                    f"{path} exists and is not a model; remove it, or choose another name"
                )


def choose_model_path(model: Any, dataset: Dataset, options: Namespace) -> Path:
    """MODEL if its format can hold the model. Without MODEL, a name in a format that can."""
    obstacle = libsvm_obstacle(model, dataset.y)
    path = options.model
    if path is None:
        ours = obstacle or _needs_columns(dataset) or options.zero_based
        path = Path(options.data.resolve().name + (OWN_SUFFIX if ours else ".model"))
        if obstacle:
            say(options, f"{obstacle}, so the model will be {path}")
    elif obstacle and not is_own_format(path):
        raise ValueError(f"{obstacle}; end the model's name in {OWN_SUFFIX}")
    check_model_path(path, dataset)
    return Path(path)


def _needs_columns(dataset: Dataset) -> bool:
    return bool(dataset.feature_names or dataset.left_out) or dataset.label_position not in (
        None,
        dataset.X.shape[1],
    )


def assemble(steps: list[Any], estimator: Any) -> Any:
    return Pipeline([*steps, ("svm", estimator)]) if steps else estimator


def save_model(steps: list[Any], estimator: Any, dataset: Dataset, path: Path) -> None:
    assert dataset.y is not None
    estimator.verbose = False
    first = steps[0][1] if steps else estimator
    first.first_index_ = dataset.first_index
    if dataset.feature_names:
        first.feature_names_in_ = np.array(dataset.feature_names, object)
    if dataset.label_position is not None and (is_own_format(path) or _needs_columns(dataset)):
        first.label_column_ = dataset.label_name, dataset.label_position
    if dataset.left_out:
        first.label_column_ = dataset.label_name, dataset.label_position, dataset.left_out
    if is_own_format(path):
        save(assemble(steps, estimator), path)
    else:
        order = label_order(dataset.y) if hasattr(estimator, "classes_") else None
        write_record(writable(estimator), path, order)


def describe(dataset: Dataset, steps: list[Any]) -> str:
    rows, width = dataset.X.shape
    size = f"Read {rows:,} rows of {width:,} features"
    if dataset.label_position is not None:
        size += f"; the label is column {dataset.label_name or dataset.label_position!r}"
    if tables.is_prepared(steps):
        size += f"\n{tables.explain_columns(dataset, steps)}"
    return size


def say(options: Namespace, line: str) -> None:
    if not options.quiet:
        print(line, flush=True)
