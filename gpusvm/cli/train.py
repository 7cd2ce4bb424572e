"""gpusvm train"""

import warnings
from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from pathlib import Path
from typing import Any

from gpusvm.cli import files, fitting
from gpusvm.libsvm.options import KernelType, SvmType, UsageError, add_training_options
lazy from gpusvm.cli import tables
lazy from gpusvm.libsvm.training import (
    build_estimator,
    calibrate,
    deal_folds,
    label_order,
    print_scores,
)

USAGE = "[options] DATA [MODEL]"
DESCRIPTION = """\
Train a model, with the options of svm-train.

  gpusvm train -c 10 -g 0.5 train.txt digits.model
  gpusvm train --scale --label species iris.csv iris.gpusvm
  gpusvm train -v 5 train.txt"""


def add_options(parser: ArgumentParser) -> None:
    files.add_data_options(parser)
    add = parser.add_argument
    add("model", metavar="MODEL", type=Path, nargs="?",
        help="in LIBSVM's format, or in gpusvm's if it ends in .gpusvm "
        "(default: DATA's name with .model, or with .gpusvm if that is needed)")  # fmt: skip
    add("--scale", action=BooleanOptionalAction,
        help="scale the features, and keep the scaling in the model "
        "(default: standardise only a table with gaps or categories)")  # fmt: skip
    add("--no-label", action="store_true", help="for one-class: every column is a feature")
    fitting.add_limits(parser)
    add_training_options(parser)


def run(options: Namespace) -> None:
    if options.no_label and options.svm_type != SvmType.ONE_CLASS:
        raise UsageError("--no-label is for one-class models (-s 2)")
    if options.nr_fold and options.model:
        warnings.warn(f"-v saves no model, so {options.model} is not written", stacklevel=1)
    precomputed = options.kernel_type == KernelType.PRECOMPUTED
    dataset = files.read(options, precomputed=precomputed, prepares=True)
    y = fitting.labels(dataset, options)
    X, steps = fitting.features(dataset, options, scales=False)
    first_index = 0 if dataset.first_index == 0 and not options.zero_based else 1
    if tables.is_prepared(steps):  # one over the number of columns would count every category
        options.gamma = options.gamma or "scale"
    last = 0 if options.gamma else _last_column(X, dict(steps).get("scale"))
    estimator = build_estimator(options, last + first_index, y)
    estimator.verbose = fitting.shows_progress(options)
    fitting.say(options, fitting.describe(dataset, steps))
    if options.nr_fold:
        folds = list(deal_folds(y, options.nr_fold, options).split())
        predicted = fitting.held_out_predictions(estimator, dataset, X, y, folds, options)
        print_scores(y, predicted, options)
        return
    path = fitting.choose_model_path(fitting.assemble(steps, estimator), dataset, options)
    calibrate(estimator.fit(X, y), X, y, options)
    fitting.save_model(steps, estimator, dataset, path)
    fitting.say(options, f"{_summary(estimator, y)}\nSaved {path}")


def _last_column(X: Any, scaler: Any) -> int:
    """For the default gamma. svm-scale leaves constant features out, so last ones do not count."""
    if scaler is None:
        return int(X.shape[1]) - 1
    return int((scaler.minimum_ < scaler.maximum_).nonzero()[0].max(initial=0))


def _summary(estimator: Any, y: Any) -> str:
    report = estimator.report_
    rho = ""
    if len(estimator.intercept_) == 1:
        # LIBSVM's function is positive for its first label, and scikit-learn's for the larger.
        swapped = hasattr(estimator, "classes_") and label_order(y)[0] == estimator.classes_[0]
        rho = f", rho = {estimator.intercept_[0] * (1 if swapped else -1):f}"
    return (
        f"Trained on {report.backend} in {report.seconds:.2f} s, to a KKT gap of "
        f"{report.kkt_gap:.2g}\nobj = {report.dual_objective:f}{rho}\n"
        f"Total nSV = {len(estimator.support_)}"
    )
