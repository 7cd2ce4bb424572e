"""The same fitted model in scikit-learn's classes, and back."""

import copy
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MinMaxScaler
from sklearn.utils.validation import check_is_fitted

from gpusvm.estimators.fitted_state import ESTIMATORS, restore_fields
from gpusvm.estimators.linear import LinearModel
from gpusvm.estimators.pickling import Versioned
from gpusvm.estimators.scaling import RangeScaler
from gpusvm.estimators.sklearn_state import THEIRS, has_lost_a_class, read_state, write_state
from gpusvm.kernels.given import take_samples
from gpusvm.model.multiclass import OneVsOne
from gpusvm.model.planes import as_vectors
from gpusvm.model.reordered import ReorderedPairs

_THEIR_KERNELS = ("linear", "poly", "rbf", "sigmoid", "precomputed")
_THEIR_CACHE_SIZE = 200
_SHARED = ("n_features_in_", "feature_names_in_", "classes_", "class_weight_")
_LINEAR = ("coef_", "intercept_", "n_iter_")
_TRIAL_ROWS = 6
_DECISIONS = 2e-3  # twice the tolerance of a prediction
_PROBABILITIES = 2e-2  # LIBSVM stops coupling pairs at an error of 0.005 / classes


def to_sklearn(model: Any) -> Any:
    """A fitted model in scikit-learn's classes, which needs no gpusvm to unpickle.

    Parameters
    ----------
    model : estimator
        A fitted SVM of gpusvm's, a Pipeline that has one, or a search over either.

    Returns
    -------
    model : estimator
        A copy, tested on a few rows. Of a search, only the best model.

    Raises
    ------
    ValueError
        If scikit-learn cannot express the model. The message names what it lacks.
    """
    return _converted(model, _leave, lambda part: isinstance(part, Versioned), "gpusvm's")


def from_sklearn(model: Any) -> Any:
    """A fitted model of scikit-learn's in gpusvm's classes.

    Parameters
    ----------
    model : estimator
        A fitted SVM of scikit-learn's, a Pipeline that has one, or a search over either.

    Returns
    -------
    model : estimator
        A copy, tested on a few rows. Of a search, only the best model.
    """
    theirs = tuple(THEIRS.values())
    return _converted(model, _arrive, lambda part: isinstance(part, theirs), "scikit-learn's")


def _converted(
    model: Any, convert: Callable[[Any], Any], is_source: Callable[[Any], bool], whose: str
) -> Any:
    found = False

    def walk(part: Any) -> Any:
        nonlocal found
        if hasattr(part, "cv") and hasattr(part, "refit"):
            check_is_fitted(part)
            if not hasattr(part, "best_estimator_"):
                raise ValueError("This search was fitted with refit=False, so it has no model.")
            return walk(part.best_estimator_)
        if isinstance(part, Pipeline):
            twin = copy.copy(part)
            twin.steps = [(name, walk(step)) for name, step in part.steps]
            scales = convert is _leave and any(type(step) is RangeScaler for _, step in part.steps)
            if scales and sp.issparse(getattr(twin[-1], "support_vectors_", None)):
                raise ValueError("scikit-learn cannot express a RangeScaler of sparse rows.")
            return twin
        if is_source(part):
            check_is_fitted(part)
            found = True
            return convert(part)
        inside = part.get_params().values() if isinstance(part, BaseEstimator) else ()
        if inner := [type(value).__name__ for value in inside if is_source(value)]:
            raise ValueError(
                f"The {inner[0]} inside {type(part).__name__} cannot be converted: only a "
                "Pipeline or a search can be opened."
            )
        return copy.deepcopy(part)

    converted = walk(model)
    if not found:
        raise TypeError(f"This {type(model).__name__} holds none of {whose} SVMs.")
    return converted


def _leave(ours: Any) -> Any:
    if type(ours) is RangeScaler:
        return _min_max_scaler(ours)
    theirs = _twin(ours, ESTIMATORS, THEIRS)
    if not isinstance(ours, LinearModel):
        _check_expressible(ours)
        kernel = ours._fitted().kernel  # as it was fitted, whatever has been set since
        theirs.set_params(kernel=kernel.name, degree=kernel.degree, coef0=kernel.coef0)
        if isinstance(theirs.cache_size, str):
            theirs.cache_size = _THEIR_CACHE_SIZE
        if hasattr(ours, "classes_"):
            theirs.probability = True if len(ours.probA_) else "deprecated"
            theirs.break_ties = ours._break_ties
        write_state(theirs, _without_planes(ours))
    _verify(ours, theirs)
    return theirs


def _arrive(theirs: Any) -> Any:
    if has_lost_a_class(theirs):
        raise ValueError(
            "This model lost a class whose weights were all zero, so its coefficients do not match "
            "`classes_`. Fit it without those rows."
        )
    ours = _twin(theirs, THEIRS, ESTIMATORS)
    if not isinstance(ours, LinearModel):
        restore_fields(ours, read_state(theirs))
        ours.shape_fit_, ours.fit_status_ = theirs.shape_fit_, theirs.fit_status_
        ours.n_iter_ = copy.copy(theirs.n_iter_)
        if ours.cache_size == _THEIR_CACHE_SIZE:
            ours.cache_size = "auto"
        if getattr(ours, "probability", None) == "deprecated":
            ours.probability = False
    _verify(ours, theirs)
    return ours


def _twin(model: Any, own: dict[str, Any], others: dict[str, Any]) -> Any:
    """Its namesake, with the parameters and the plain attributes that both have."""
    if own.get(name := type(model).__name__) is not type(model):
        raise ValueError(f"{name} is a subclass, whose own behaviour cannot be converted.")
    twin, parameters = others[name](), model.get_params(deep=False)
    twin.set_params(**{key: parameters[key] for key in twin.get_params() if key in parameters})
    for attribute in (*_SHARED, *_LINEAR) if name.startswith("Linear") else _SHARED:
        if hasattr(model, attribute):
            setattr(twin, attribute, copy.deepcopy(getattr(copy.copy(model), attribute)))
    return twin


def _check_expressible(ours: Any) -> None:
    kernel, strategy = ours._fitted().kernel.name, getattr(ours, "_strategy", OneVsOne(2))
    if not (callable(kernel) or kernel in _THEIR_KERNELS):
        lacks = f"kernel={kernel!r}"
    elif not isinstance(strategy, OneVsOne):
        lacks = f"multiclass={ours.multiclass!r}"
    elif getattr(ours, "_sigmoids", None) is not None and not ours._present.all():
        lacks = "probabilities in which a class has no weight"
    elif isinstance(strategy, ReorderedPairs) and strategy.classes > 2:
        if (np.diff(strategy.order) > 0).all():
            return
        lacks = "votes whose ties follow the unsorted labels of a LIBSVM model"
    else:
        return
    raise ValueError(f"scikit-learn's {type(ours).__name__} cannot express {lacks}.")


def _without_planes(ours: Any) -> Any:
    if (machine := ours._fitted()).planes is None:
        return ours
    twin, plain = copy.copy(ours), as_vectors(machine.normals, len(getattr(ours, "classes_", ())))
    vectors = plain.vectors if sp.issparse(machine.vectors) else plain.vectors.toarray()
    twin._machine = replace(
        machine, vectors=vectors, support=plain.support, weights=plain.weights, planes=None
    )
    twin._support_counts = plain.counts
    return twin


def _min_max_scaler(ours: RangeScaler) -> MinMaxScaler:
    theirs = MinMaxScaler((ours.lower, ours.upper)).fit([ours.minimum_, ours.maximum_])
    spread = ours.maximum_ - ours.minimum_
    theirs.scale_ = (ours.upper - ours.lower) / np.where(spread > 0, spread, np.inf)
    theirs.min_ = np.where(spread > 0, ours.lower - ours.minimum_ * theirs.scale_, 0)
    if hasattr(ours, "feature_names_in_"):
        theirs.feature_names_in_ = ours.feature_names_in_.copy()
    return theirs


def _verify(ours: Any, theirs: Any) -> None:
    """In case this release of scikit-learn keeps its state otherwise."""
    ours, theirs = twins = copy.copy(ours), copy.copy(theirs)
    for twin in twins:
        vars(twin).pop("feature_names_in_", None)
        twin.decision_function_shape, twin.backend = "ovo", "numpy"
    if (rows := _trial_rows(ours)) is None:
        return
    checks = {"decision_function" if hasattr(ours, "decision_function") else "predict": _DECISIONS}
    if getattr(ours, "_sigmoids", None) is not None:
        ours.probability = theirs.probability = True
        checks["predict_proba"] = _PROBABILITIES
    for method, allowed in checks.items():
        found, expected = getattr(theirs, method)(rows), getattr(ours, method)(rows)
        if not np.allclose(found, expected, rtol=1e-6, atol=allowed):
            raise ValueError(
                f"The two libraries' {method} differ by {np.abs(found - expected).max():.3g} on "
                "this model. Either X is too badly scaled for LIBSVM's arithmetic, or this release "
                "of scikit-learn is newer than gpusvm knows."
            )


def _trial_rows(ours: Any) -> Any:
    machine, random = getattr(ours, "_machine", None), np.random.default_rng(0)
    if machine is None:
        width = ours.n_features_in_
        return sp.random_array(
            (_TRIAL_ROWS, width), density=min(1, 1e4 / width), format="csr", rng=random
        )
    if machine.vectors is None:
        return random.random((2, ours.n_features_in_))
    if not (count := len(machine.support)):
        return None
    rows = take_samples(machine.vectors, random.integers(count, size=_TRIAL_ROWS))
    if sp.issparse(rows):
        rows.indices, rows.indptr = rows.indices.astype(np.int32), rows.indptr.astype(np.int32)
    return rows
