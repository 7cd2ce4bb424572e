"""Prediction by LIBSVM's conventions, for the command line and svmutil."""

from argparse import Namespace
from copy import copy
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier, is_regressor
from sklearn.pipeline import Pipeline

from gpusvm.backends.base import NDArray
from gpusvm.estimators.fitted_state import from_record, to_record
from gpusvm.estimators.linear import LinearModel
from gpusvm.estimators.scaling import RangeScaler
from gpusvm.io.model_file import is_model_file, load
from gpusvm.libsvm.model_file import read_record, widened
from gpusvm.libsvm.probability import chance_of_normal
from gpusvm.libsvm.training import dense, kernel_values
from gpusvm.model.multiclass import OneVsOne
from gpusvm.model.reordered import pairs_in_order
lazy from gpusvm.estimators.preparation import Plan


def load_any(path: Any, n_features: int | None = None, zero_based: bool | None = None) -> Any:
    """A model in either format. The other arguments say what LIBSVM's does not record."""
    if is_model_file(path):
        return load(path)
    return from_record(read_record(path, n_features, zero_based))


def svm_of(model: Any) -> Any:
    """The SVM, inside any scaling and search."""
    last = model[-1] if isinstance(model, Pipeline) else model
    return getattr(last, "best_estimator_", last)


def first_step(model: Any) -> Any:
    """The part of a model that knows the data's columns."""
    return model[0] if isinstance(model, Pipeline) else model


def prepare(model: Any, X: Any, first_index: int | None, options: Namespace) -> tuple[Any, Any]:
    """A copy of the SVM, ready to run, and X as it is to see it. A feature either lacks is zero.

    `first_index` is LIBSVM's index for X's column 0, or None if that is the model's column 0.
    """
    if options.probability and not has_probabilities(svm_of(model)):
        raise ValueError("-b 1 needs a model that was trained with -b 1")
    width = model.n_features_in_
    if getattr(svm_of(model), "kernel", None) == "precomputed":
        X = kernel_values(X, width)
    elif first_index is not None:
        X = _matched_by_index(X, first_index, first_step(model))
    if X.shape[1] > width and isinstance(model, Pipeline | LinearModel):
        X = X[:, :width]
    elif X.shape[1] > width:
        model = from_record(widened(to_record(model), X.shape[1]))
    elif X.shape[1] < width:
        X = _padded(X, width)
    for _, step in model.steps[:-1] if isinstance(model, Pipeline) else ():
        takes_sparse = isinstance(step, RangeScaler) or getattr(step, "with_mean", None) is False
        X = _unnamed_copy(step).transform(X if takes_sparse else dense(X))
    svm = _unnamed_copy(svm_of(model)).set_params(backend=options.backend, n_jobs=options.threads)
    if sparse.issparse(X) and not sparse.issparse(getattr(svm, "support_vectors_", X)):
        X = dense(X)
    return svm, X


def _matched_by_index(X: Any, first_index: int, model: Any) -> Any:
    if first_index == getattr(model, "first_index_", 1):
        return X
    if first_index == 1:
        return sparse.hstack([sparse.csr_array((X.shape[0], 1)), sparse.csr_array(X)], "csr")
    if not hasattr(model, "first_index_"):
        raise ValueError(
            "the data has a feature index 0, but the model's first column is index 1; "
            "number the features from 1, or give `gpusvm predict` --zero-based"
        )
    # The model lacks feature 0, so it goes with any others that are beyond the model's last.
    X = _padded(X, max(X.shape[1], model.n_features_in_ + 1))
    return sparse.hstack([X[:, 1:], X[:, :1]], "csr")


def _padded(X: Any, width: int) -> Any:
    X = sparse.csr_array(X, copy=True)
    X.resize(X.shape[0], width)
    return X


def _unnamed_copy(estimator: Any) -> Any:
    """The columns are already in order, and scikit-learn would warn that X has no names."""
    if plan := Plan.of(estimator):
        return plan.transformer()
    unnamed = copy(estimator)
    vars(unnamed).pop("feature_names_in_", None)
    return unnamed


def has_probabilities(svm: Any) -> bool:
    if is_classifier(svm):
        return len(getattr(svm, "probA_", ())) > 0
    return hasattr(svm, "laplace_scale_") or hasattr(svm, "density_marks_")


def labels_of(svm: Any) -> NDArray:
    """A classifier's labels, in the order of its LIBSVM file if it came from one."""
    return np.asarray(getattr(svm, "label_order_", svm.classes_))


def with_probabilities(svm: Any, X: Any) -> tuple[NDArray, NDArray]:
    """Each row's label and its probabilities: in the order of `labels_of`, or normal and novel."""
    if is_regressor(svm):
        return svm.predict(X), np.empty((X.shape[0], 0))
    if not is_classifier(svm):
        predicted, decisions = with_decisions(svm, X)
        normal = chance_of_normal(decisions, svm.density_marks_)
        return predicted, np.hstack([normal, 1 - normal])
    labels = labels_of(svm)
    chances = svm.predict_proba(X)[:, svm.classes_.searchsorted(labels)]
    return labels[chances.argmax(axis=1)], chances


def with_decisions(svm: Any, X: Any) -> tuple[NDArray, NDArray]:
    """Each row's label and its decision values, in the order of `labels_of`."""
    if is_regressor(svm):
        predicted = svm.predict(X)
        return predicted, predicted[:, None]
    if not is_classifier(svm):
        decisions = svm.decision_function(X)
        return np.where(decisions > 0, 1, -1), decisions[:, None]
    labels = labels_of(svm)
    order = svm.classes_.searchsorted(labels)
    if len(labels) == 2:
        decisions = -svm.decision_function(X)[:, None]
    elif svm.multiclass == "ovo":
        decisions = copy(svm).set_params(decision_function_shape="ovo").decision_function(X)
    else:
        return svm.predict(X), svm.decision_function(X)[:, order]
    pair, sign = pairs_in_order(order)
    decisions = decisions[:, pair] * sign
    if svm.break_ties:
        return svm.predict(X), decisions
    return labels[OneVsOne(len(labels)).predict(decisions)], decisions
