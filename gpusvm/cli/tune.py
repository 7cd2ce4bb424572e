"""gpusvm tune"""

import warnings
from argparse import ArgumentParser, ArgumentTypeError, BooleanOptionalAction, Namespace
from pathlib import Path
from typing import Any

lazy import numpy as np
lazy from matplotlib.figure import Figure
lazy from sklearn.base import clone

from gpusvm.cli import files, fitting
from gpusvm.libsvm.options import KernelType, SvmType, UsageError, add_training_options
lazy from gpusvm import SVCCV, SVRCV
lazy from gpusvm.cli import tables
lazy from gpusvm.io.labels import spelled
lazy from gpusvm.libsvm.training import build_estimator, calibrate, deal_folds
lazy from gpusvm.plot import search_grid

USAGE = "[options] DATA [MODEL]"
DESCRIPTION = """\
Scale the data, choose C and gamma by cross-validation, and save the best model.

  gpusvm tune train.txt best.gpusvm
  gpusvm tune -c 1,10,100 -g 0.01,0.1,1 --plot grid.png train.txt"""


def add_options(parser: ArgumentParser) -> None:
    files.add_data_options(parser)
    parser.add_argument("model", metavar="MODEL", type=Path, nargs="?",
                        help="as for train; scaling needs .gpusvm")  # fmt: skip
    add = parser.add_argument_group("the search").add_argument
    add("-c", "--costs", dest="Cs", type=_numbers, metavar="C,C,...",
        help="(default: 0.1 to 1000; for regression, times the labels' spread)")  # fmt: skip
    add("-g", "--gammas", type=_numbers, metavar="G,G,...",
        help="(default: five, centred on one that suits the data's variance)")  # fmt: skip
    add("--scoring", metavar="NAME", help="a scikit-learn scorer (default: accuracy, or r2)")
    add("--plot", type=Path, metavar="FILE", help="draw the scores as a heat map")
    add("--scale", action=BooleanOptionalAction,
        help="scale the features, and keep the scaling in the model (default: yes)")  # fmt: skip
    fitting.add_limits(parser)
    add_training_options(parser, search=True)


def _numbers(word: str) -> list[float]:
    try:
        numbers = sorted({float(part) for part in word.split(",")})
    except ValueError:
        numbers = [0]
    if not all(0 < number < float("inf") for number in numbers):
        raise ArgumentTypeError(f"expected positive numbers with commas between, not {word!r}")
    return numbers


def run(options: Namespace) -> None:
    if options.svm_type not in (SvmType.C_SVC, SvmType.EPSILON_SVR):
        raise UsageError("tune searches C and gamma of -s 0 (c-svc) or -s 3 (epsilon-svr)")
    precomputed = options.kernel_type == KernelType.PRECOMPUTED
    dataset = files.read(options, precomputed=precomputed, prepares=True)
    y = fitting.labels(dataset, options)
    classifies = options.svm_type == SvmType.C_SVC
    X, steps = fitting.features(dataset, options, scales=True)
    search = build_estimator(options, X.shape[1], y, SVCCV if classifies else SVRCV)
    folds = list(deal_folds(y, options.nr_fold, options).split())
    if classifies:  # a fold that trains on one class would score the same in every cell
        folds = [
            (train, test) for train, test in folds if (y[train] != y[train[:1]]).any()
        ] or folds
    search.set_params(cv=folds, verbose=fitting.shows_progress(options))
    fitting.say(options, fitting.describe(dataset, steps))
    path = fitting.choose_model_path(fitting.assemble(steps, search), dataset, options)
    if options.plot:
        files.check_picture(options.plot, *dataset.files, path)
    if classifies:
        _warn_of_small_class(y, options.nr_fold)
    if tables.needs_preparing(dataset):
        search._fit(X, y, None, None, lambda train: tables.prepared(dataset.X, train, options)[0])
    else:
        search.fit(X, y)
    calibrate(search.best_estimator_, X, y, options)

    fitting.save_model(steps, search.best_estimator_, dataset, path)
    scoring = options.scoring or ("accuracy" if classifies else "r2")
    fitting.say(options, f"Mean {scoring} on {search.n_splits_} folds\n{_table(search)}")
    best = ", ".join(f"{name} = {search.best_params_[name]:g}" for name in _axes(search))
    print(f"Best: {best}, {scoring} = {search.best_score_:.6g}")
    if dataset.is_table and not options.quiet:
        chosen = clone(search.best_estimator_)
        predicted = fitting.held_out_predictions(chosen, dataset, X, y, folds, options)
        tested = np.sort(np.concatenate([test for _, test in folds]))
        print(tables.explain_scores(y[tested], predicted, not classifies))
    _warn_of_edges(search)
    fitting.say(options, f"Saved {path}")
    if options.plot:
        _draw(search, options.plot)


def _warn_of_small_class(y: Any, folds: int) -> None:
    classes, counts = np.unique(y, return_counts=True)
    if counts.min() < folds:
        name = spelled(classes)[counts.argmin()]
        warnings.warn(
            f"class {name} is too small for {folds} folds: it has "
            f"{counts.min()} of the rows, so some folds cannot test it",
            stacklevel=1,
        )


def _axes(search: Any) -> dict[str, list[float]]:
    names = ["C"] if search.kernel in ("linear", "precomputed") else ["C", "gamma"]
    return {name: sorted(set(search.cv_results_[f"param_{name}"].tolist())) for name in names}


def _table(search: Any) -> str:
    """A row for each C, with a star on the best cell."""
    axes = _axes(search)
    scores = search.cv_results_["mean_test_score"].tolist()
    cells = [f"{score:#.4g}".replace("nan", "failed") for score in scores]
    cells[search.best_index_] = "*" + cells[search.best_index_]
    gammas = [f"{gamma:.4g}" for gamma in axes.get("gamma", [])]
    width = len(gammas) or 1
    rows = [["C \\ gamma", *gammas] if gammas else ["C", "score"]]
    rows += [[f"{C:g}", *cells[i * width : (i + 1) * width]] for i, C in enumerate(axes["C"])]
    return "\n".join(" ".join(f"{cell:>10}" for cell in row) for row in rows)


def _warn_of_edges(search: Any) -> None:
    for name, values in _axes(search).items():
        best = search.best_params_[name]
        if len(values) > 1 and best in (values[0], values[-1]):
            warnings.warn(
                f"the best {name}, {best:g}, is on the edge of the grid; try "
                f"{'smaller' if best == values[0] else 'larger'} ones with -{name[0].lower()}",
                stacklevel=1,
            )


def _draw(search: Any, path: Path) -> None:
    figure = Figure(layout="constrained")
    search_grid(search, figure.subplots())
    files.save_picture(figure, path)
