"""gpusvm predict"""

import csv
import warnings
from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

lazy import numpy as np
lazy from sklearn.base import is_regressor

from gpusvm.cli import files
from gpusvm.cli.fitting import say
from gpusvm.libsvm.options import add_prediction_options
lazy from gpusvm.cli import tables
lazy from gpusvm.io.atomic import atomic_write
lazy from gpusvm.io.contents import Columns
lazy from gpusvm.io.labels import spelled
lazy from gpusvm.libsvm import prediction
lazy from gpusvm.libsvm.scores import noise_lines, score_lines

USAGE = "[options] DATA MODEL OUTPUT"
DESCRIPTION = """\
Predict with a model, with the options of svm-predict.

If DATA has labels, the predictions are scored against them.

  gpusvm predict test.txt digits.model predictions.txt"""

_BLOCK_VALUES = 2**20


def add_options(parser: ArgumentParser) -> None:
    files.add_data_options(parser)
    add = parser.add_argument
    add("model", metavar="MODEL", type=Path, help="in LIBSVM's format or gpusvm's")
    add(
        "output",
        metavar="OUTPUT",
        type=Path,
        help="gets one prediction a line; with --id, a CSV table",
    )
    add("--features", type=int, metavar="N",
        help="the width of a table, for a LIBSVM model that stops short of it")  # fmt: skip
    add_prediction_options(parser)


def run(options: Namespace) -> None:
    model = prediction.load_any(options.model, options.features, options.zero_based or None)
    svm = prediction.svm_of(model)
    # Classes named 01 and 02 must not be read as numbers here.
    options.text_labels |= hasattr(svm, "classes_") and svm.classes_.dtype.kind in "UO"
    plan, precomputed = tables.plan_of(model), getattr(svm, "kernel", None) == "precomputed"
    columns = _columns(prediction.first_step(model), plan)
    dataset = files.read(options, columns, precomputed=precomputed, prepares=plan is not None)
    if plan and any(plan.categories) and not dataset.is_table:
        raise ValueError(f"{options.data} is not a table, and the model's features have categories")
    if plan and dataset.is_table:
        tables.warn_of_unseen(dataset, plan)
    files.check_output(options.output, *dataset.files, options.model)
    first_index = None if options.zero_based else dataset.first_index
    svm, X = prediction.prepare(model, dataset.X, first_index, options)
    if options.probability and hasattr(svm, "laplace_scale_"):
        say(options, noise_lines(svm.laplace_scale_))
        options.probability = 0
    labels = []
    if options.probability:
        predicted, chances = prediction.with_probabilities(svm, X)
        labels = (
            spelled(prediction.labels_of(svm))
            if hasattr(svm, "classes_")
            else ["normal", "outlier"]
        )
    else:
        predicted, chances = svm.predict(X), np.empty((X.shape[0], 0))
    with atomic_write(options.output) as file:
        if dataset.identifiers is not None:
            header = [
                dataset.identifier_name or "id",
                "prediction",
                *(f"probability {x}" for x in labels),
            ]
            tables.write_table(file, header, [dataset.identifiers, spelled(predicted)], chances)
        elif options.probability:
            header = ["labels" if hasattr(svm, "classes_") else "label", *labels]
            _write_probabilities(file, header, spelled(predicted), chances)
        else:
            file.write("\n".join(spelled(predicted)) + "\n")
    if dataset.y is not None and not options.quiet:
        _score(svm, dataset, predicted, options)


def _columns(first: Any, plan: Any) -> Columns:
    names = tuple(getattr(first, "feature_names_in_", ())) or None
    categories = tuple(
        c for c, own in enumerate(plan.categories if plan else ()) if own is not None
    )
    columns = Columns(first.n_features_in_, names, *getattr(first, "label_column_", ()))
    return replace(columns, categories=categories)


def _write_probabilities(file: IO[str], header: list[str], words: list[str], chances: Any) -> None:
    """A label with a space in it is quoted, so that the columns stay apart."""
    table = csv.writer(file, delimiter=" ", lineterminator="\n")
    table.writerow(header)
    height = _BLOCK_VALUES // len(header) + 1
    for start in range(0, len(words), height):
        block = slice(start, start + height)
        columns = (map("{:g}".format, column) for column in chances[block].T.tolist())
        table.writerows(zip(words[block], *columns, strict=True))


def _score(svm: Any, dataset: Any, predicted: Any, options: Namespace) -> None:
    y = dataset.y
    is_text = y.dtype.kind == "U"
    if is_text != (predicted.dtype.kind in "UO") or (is_text and not set(y) & set(svm.classes_)):
        warnings.warn(f"no score: the labels in {options.data} are not the model's", stacklevel=1)
    else:
        say(options, score_lines(y, predicted, is_regressor(svm)))
        if dataset.is_table:
            say(options, tables.explain_scores(y, predicted, is_regressor(svm)))
