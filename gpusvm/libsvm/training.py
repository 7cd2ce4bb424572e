"""Training as LIBSVM's options describe it, for the command line and svmutil."""

import warnings
from argparse import Namespace
from dataclasses import fields
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.model_selection import PredefinedSplit

import gpusvm
from gpusvm.backends.base import NDArray
from gpusvm.estimators.parameters import check_parameters
from gpusvm.estimators.search import held_out_predictions
from gpusvm.io.labels import numeric_labels
from gpusvm.io.text import quote, to_number
from gpusvm.libsvm.options import CLASSIFIERS, ESTIMATORS, REGRESSORS, KernelType, SvmType
from gpusvm.libsvm.probability import density_marks, laplace_scale
from gpusvm.libsvm.scores import evaluations

_NOISE_FOLDS = 5


def build_estimator(options: Namespace, last_index: int, y: NDArray, kind: Any = None) -> Any:
    """The unfitted estimator of the options' type, or of `kind`, for the labels y."""
    kernel = options.kernel_type
    parameters = vars(options) | {
        "kernel": kernel if isinstance(kernel, str) else KernelType(kernel).name.lower(),
        "gamma": getattr(options, "gamma", 0) or 1 / max(last_index, 1),
        "epsilon": options.p,
        "tol": options.eps,
        "cache_size": "auto" if options.cache_size is None else options.cache_size,
        "shrinking": bool(options.shrinking),
        "probability": bool(options.probability),
        "class_weight": _class_weight(options, y),
        "random_state": options.seed,
        "n_jobs": options.threads,
    }
    kind = kind or getattr(gpusvm, ESTIMATORS[SvmType(options.svm_type)])
    estimator = kind(**{f.name: parameters[f.name] for f in fields(kind) if f.name in parameters})
    check_parameters(estimator)
    return estimator


def checked_labels(y: NDArray, options: Namespace) -> NDArray:
    """y as an estimator of the options' type is to see it."""
    if options.svm_type in REGRESSORS:
        if y.dtype.kind == "U":
            raise ValueError(f"regression needs numbers, but a label is {quote(str(y[0]))}")
        return np.asarray(y, np.float64)
    if options.svm_type in CLASSIFIERS:
        if y.dtype.kind == "O":
            raise ValueError(
                f"the label {max(y, key=abs)} makes the classes too long for 64 bits; "
                "give them shorter numbers, or read a table with --text-labels"
            )
        if y.dtype.kind == "f" and len(fractions := y[y % 1 != 0]):
            raise ValueError(
                f"the label {fractions[0]:g} is not a whole number, so it is not a class; "
                "for regression, give -s 3"
            )
    return y


def calibrate(svm: Any, X: Any, y: NDArray, options: Namespace) -> None:
    """With -b 1, add to a fitted model what a classifier would have learnt by itself."""
    if not options.probability or options.svm_type in CLASSIFIERS:
        return
    if options.svm_type in REGRESSORS:
        folds = deal_folds(y, _NOISE_FOLDS, options)
        svm.laplace_scale_ = laplace_scale(y - held_out_predictions(svm, X, y, folds))
    elif (marks := density_marks(svm.decision_function(X))) is not None:
        svm.density_marks_ = marks
    else:
        warnings.warn(
            "the model has no probabilities, which need 5 rows on each side of the frontier",
            stacklevel=3,
        )


def _class_weight(options: Namespace, y: NDArray) -> dict[Any, float] | str | None:
    if not (options.weight_label or options.balanced):
        return None
    if options.svm_type != SvmType.C_SVC:
        warnings.warn("class weights are ignored, since they are for -s 0", stacklevel=4)
        return None
    if options.balanced:
        if options.weight_label:
            raise ValueError("give either --balanced or -w, not both")
        return "balanced"
    classes = set(y.tolist())
    weights: dict[Any, float] = {}
    for word, weight in zip(options.weight_label, options.weight, strict=True):
        label = word if y.dtype.kind == "U" else _number(str(word))
        if label in classes:
            weights[label] = weights.get(label, 1) * weight
        else:
            warnings.warn(f"-w{word} is ignored, since no row has that label", stacklevel=4)
    return weights


def _number(word: str) -> float | int | None:
    return None if to_number(word) is None else numeric_labels([word]).item()


def label_order(y: NDArray) -> NDArray:
    """The classes as they first appear, except that a lone pair of ±1 starts with +1."""
    classes, first_row = np.unique(y, return_index=True)
    return classes[::-1] if classes.tolist() == [-1, 1] else classes[first_row.argsort()]


def training_kernel(X: Any) -> NDArray:
    """The square matrix in rows that start with their serial number, as -t 4 wants them."""
    count = X.shape[0]
    serials = dense(X[:, :1]).ravel()
    if not np.array_equal(serials, np.arange(1, count + 1)):
        raise ValueError("with a precomputed kernel, the rows must start 0:1, 0:2, 0:3 and so on")
    return kernel_values(X, count)


def kernel_values(X: Any, count: int) -> NDArray:
    """The values against the first `count` training rows, without the serial numbers."""
    if X.shape[1] <= count:
        raise ValueError(f"expected {count} kernel values a row, found {X.shape[1] - 1}")
    return dense(X[:, 1 : count + 1])


def dense(X: Any) -> NDArray:
    return np.asarray(X.toarray() if sparse.issparse(X) else X)


def deal_folds(y: NDArray, count: int, options: Namespace) -> PredefinedSplit:
    """Shuffled rows, dealt class by class. With too few rows, each is a fold, as in LIBSVM."""
    order = np.random.RandomState(options.seed).permutation(len(y))
    if options.svm_type in CLASSIFIERS:
        order = order[y[order].argsort(kind="stable")]
    return PredefinedSplit(order.argsort() % count)


def cross_validate(estimator: Any, X: Any, y: NDArray, options: Namespace) -> float:
    return print_scores(
        y,
        held_out(estimator, X, y, deal_folds(y, options.nr_fold, options).split(), options),
        options,
    )


def held_out(estimator: Any, X: Any, y: NDArray, folds: Any, options: Namespace) -> NDArray:
    """The prediction of each row that some fold holds out, in the order of the rows."""
    if options.probability and options.svm_type in CLASSIFIERS:
        return _held_out_most_probable(estimator, X, y, list(folds))
    return held_out_predictions(estimator, X, y, list(folds))


def print_scores(y: NDArray, predicted: NDArray, options: Namespace) -> float:
    """Returns the accuracy in percent, or the mean squared error."""
    if options.svm_type not in REGRESSORS:
        accuracy = 100 * float(np.mean(predicted == y))
        print(f"Cross Validation Accuracy = {accuracy:g}%")
        return accuracy
    _, error, correlation = evaluations(y, predicted)
    print(f"Cross Validation Mean squared error = {error:g}")
    print(f"Cross Validation Squared correlation coefficient = {correlation:g}")
    return error


def _held_out_most_probable(estimator: Any, X: Any, y: NDArray, folds: list[Any]) -> NDArray:
    predicted = np.empty_like(y)
    for train, test in folds:
        if (y[train] == y[train[0]]).all():
            predicted[test] = y[train[0]]
            continue
        estimator.fit(X, y, sample_weight=np.bincount(train, minlength=len(y)))
        predicted[test] = estimator.classes_[estimator.predict_proba(X[test]).argmax(axis=1)]
    return np.asarray(predicted[np.sort(np.concatenate([test for _, test in folds]))])
