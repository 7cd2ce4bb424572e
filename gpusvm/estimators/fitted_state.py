"""From a fitted estimator to a plain record of it, and back."""

from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.utils.validation import check_is_fitted
lazy from sklearn.compose import ColumnTransformer

from gpusvm.estimators.attributes import as_returned
from gpusvm.estimators.classifiers import SVC, Classifier, NuSVC
from gpusvm.estimators.linear import LinearSVC, LinearSVR
from gpusvm.estimators.one_class import OneClassSVM
from gpusvm.estimators.records import (
    EXTRAS,
    STEP_FIELDS,
    Classes,
    Linear,
    Record,
    Scaled,
    Search,
    Step,
    Svm,
)
from gpusvm.estimators.regressors import SVR, NuSVR
from gpusvm.estimators.report import LinearReport, Report
from gpusvm.estimators.scaling import RangeScaler
from gpusvm.estimators.search import SVCCV, SVRCV
from gpusvm.estimators.search_results import set_best
from gpusvm.kernels.formulas import Kernel
from gpusvm.model.machine import Machine
from gpusvm.model.multiclass import OneVsOne, OneVsRest, Strategy, Tree
from gpusvm.model.reordered import ReorderedPairs
from gpusvm.training.fit import WarmStart
lazy from gpusvm.estimators.preparation import Plan

_SVMS = {kind.__name__: kind for kind in (SVC, NuSVC, SVR, NuSVR, OneClassSVM)}
_LINEAR = {kind.__name__: kind for kind in (LinearSVC, LinearSVR)}
ESTIMATORS: dict[str, Any] = _SVMS | _LINEAR  # that scikit-learn has too
_SCALERS = {kind.__name__: kind for kind in (StandardScaler, MinMaxScaler)}
_SEARCHES = {kind.__name__: kind for kind in (SVCCV, SVRCV)}
_STRATEGIES = {OneVsOne: "ovo", ReorderedPairs: "ovo", OneVsRest: "ovr", Tree: "tree"}
# The attributes that a pickle holds as a record. Any other is the user's, or has a public name.
_RECORDED = {
    "_machine", "_strategy", "_support_counts", "_present", "_sigmoids", "_break_ties", "_warm",
    "_known", "report_",
}  # fmt: skip


def to_record(model: Any) -> Record:
    """The record shares the model's arrays."""
    if not isinstance(model, Pipeline):
        return _estimator_record(model)
    if len(model) == 1:
        return to_record(model[0])
    step = model[0]
    rest: dict[str, Any] = {"step_names": list(model.named_steps), "model": to_record(model[1:])}
    if type(step) is RangeScaler:
        return Scaled(**_common(step), minimum=step.minimum_, maximum=step.maximum_, **rest)
    if type(step) in _SCALERS.values():
        common = _common(step)
        fitted = {name: getattr(step, name) for name in STEP_FIELDS[type(step).__name__]}
        return Step(**common, fitted=fitted, **rest)
    if type(step) is ColumnTransformer and (common := _common(step)) and (plan := Plan.of(step)):
        common["parameters"] = {}
        return Step(**common, fitted=plan._asdict(), **rest)
    raise TypeError(
        "A model file holds a Pipeline of StandardScaler, MinMaxScaler or the steps of `gpusvm "
        f"train`, not one with {type(step).__name__}. Save its last step, or pickle all of it."
    )


def from_record(record: Record) -> Any:
    """A fitted estimator, which shares the record's arrays."""
    if isinstance(record, Svm):
        return _svm(record)
    if isinstance(record, Linear):
        return _linear(record)
    if isinstance(record, Search):
        return _search(record)
    if not isinstance(record, Scaled | Step):
        raise TypeError(f"{type(record).__name__} is not the record of a model")
    rest = from_record(record.model)
    later = [step for _, step in rest.steps] if isinstance(rest, Pipeline) else [rest]
    return Pipeline(list(zip(record.step_names, [_step(record), *later], strict=True)))


def _step(record: Scaled | Step) -> Any:
    if isinstance(record, Scaled):
        step, fitted = (
            _bare(RangeScaler, record),
            {"minimum_": record.minimum, "maximum_": record.maximum},
        )
    elif record.estimator == "ColumnTransformer":
        return _bare(partial(Plan(**record.fitted).transformer, record.feature_names), record)
    else:
        step, fitted = _bare(_SCALERS[record.estimator], record), record.fitted
    vars(step).update(fitted)
    return step


def to_state(svm: Any, attributes: dict[str, Any]) -> dict[str, Any]:
    """What an SVM pickles: its attributes, with a record of plain values for the private ones."""
    if "_machine" not in attributes:
        return attributes
    state = {name: value for name, value in attributes.items() if name not in _RECORDED}
    state["_gpusvm_record"] = _svm_fields(svm)
    if warm := attributes.get("_warm"):
        state["_gpusvm_warm_start"] = {"beta": warm.beta, "C": warm.C}
    return state


def restore_state(svm: Any) -> None:
    """Put the private attributes in place of the record that `to_state` made of them."""
    if fields := vars(svm).pop("_gpusvm_record", None):
        restore_fields(svm, fields)
    if warm := vars(svm).pop("_gpusvm_warm_start", None):
        svm._warm = WarmStart(**warm)


def _estimator_record(model: Any) -> Svm | Linear | Search:
    if type(model) in _SVMS.values():
        return _svm_record(model)
    if type(model) in _LINEAR.values():
        return _linear_record(model)
    if type(model) not in _SEARCHES.values():
        kind = type(model)
        raise TypeError(
            f"Expected gpusvm's {', '.join(_SVMS | _LINEAR | _SEARCHES)}, alone or ending a "
            f"Pipeline. Got {kind.__module__}.{kind.__name__}."
        )
    return Search(
        **_common(model),
        results=model.cv_results_,
        best_index=getattr(model, "best_index_", None),
        n_splits=model.n_splits_,
        labels=getattr(model, "classes_", None),
        best=_svm_record(model.best_estimator_) if hasattr(model, "best_estimator_") else None,
    )


def _common(model: Any) -> dict[str, Any]:
    check_is_fitted(model)
    _refuse_function(getattr(model, "kernel", None))
    return {
        "estimator": type(model).__name__,
        "parameters": model.get_params(deep=False),
        "n_features": int(model.n_features_in_),
        "feature_names": getattr(model, "feature_names_in_", None),
        **{name: vars(model)[f"{name}_"] for name in EXTRAS if f"{name}_" in vars(model)},
    }


def _refuse_function(kernel: Any) -> None:
    if callable(kernel):
        raise ValueError(
            f"The kernel function {getattr(kernel, '__name__', kernel)!r} cannot be saved, since "
            "a model file holds no code. Use kernel='precomputed', or pickle the model."
        )


def _bare(kind: Any, record: Record) -> Any:
    model = kind(**record.parameters)
    model.n_features_in_ = record.n_features
    if record.feature_names is not None:
        model.feature_names_in_ = record.feature_names
    for name in EXTRAS:
        if (value := getattr(record, name, None)) is not None:
            setattr(model, f"{name}_", value)
    return model


def _svm_record(model: Any) -> Svm:
    _refuse_function(model._fitted().kernel.name)
    fields = _svm_fields(model)
    if fields["classes"]:
        fields["classes"] = Classes(**fields["classes"])
    return Svm(**_common(model), **fields)


def _svm_fields(model: Any) -> dict[str, Any]:
    """Those of Svm, unchecked: a pickle takes any fitted model, even one that a file cannot."""
    machine = model._fitted()
    return {
        "kernel": machine.kernel.name,
        "gamma": machine.kernel.gamma,
        "degree": machine.kernel.degree,
        "coef0": machine.kernel.coef0,
        "vectors": machine.vectors,
        "support": machine.support,
        "coefficients": machine.weights,
        "intercepts": machine.intercept,
        "n_samples": model.shape_fit_[0],
        "classes": _class_fields(model) if isinstance(model, Classifier) else None,
        "zero_sum": machine.balanced,
        "precision": machine.precision,
        "tolerance": machine.tolerance,
        "planes": machine.planes,
        "iterations": model.n_iter_,
        "converged": model.fit_status_ == 0,
        "report": asdict(model.report_) if hasattr(model, "report_") else None,
    }


def _svm(record: Svm) -> Any:
    model = _bare(_SVMS[record.estimator], record)
    model.shape_fit_ = record.n_samples, record.n_features
    model.n_iter_ = record.iterations
    model.fit_status_ = int(not record.converged)
    if classes := record.classes:
        model.classes_ = classes.labels
        model.class_weight_ = classes.weights
        if classes.vote_order is not None:
            model.label_order_ = classes.labels[classes.vote_order]
    restore_fields(model, vars(record) | {"classes": classes and vars(classes)})
    return model


def restore_fields(model: Any, fields: dict[str, Any]) -> None:
    model._machine = Machine(
        kernel=Kernel(fields["kernel"], fields["gamma"], fields["degree"], fields["coef0"]),
        vectors=fields["vectors"],
        support=fields["support"],
        weights=fields["coefficients"],
        intercept=fields["intercepts"],
        balanced=fields["zero_sum"],
        precision=fields["precision"],
        tolerance=fields["tolerance"],
        planes=fields.get("planes"),
    )
    if fields["report"] is not None:
        model.report_ = Report(**fields["report"])
    if classes := fields["classes"]:
        model._support_counts = classes["support_counts"]
        model._present = classes["present"]
        model._sigmoids = classes["sigmoids"]
        model._break_ties = classes["break_ties"]
        model._strategy = _strategy(classes)


def _class_fields(model: Classifier) -> dict[str, Any]:
    strategy = model._strategy
    return {
        "labels": model.classes_,
        "support_counts": model.n_support_,
        "weights": model.class_weight_,
        "present": model._present,
        "strategy": _STRATEGIES[type(strategy)],
        "tree": strategy.signs if isinstance(strategy, Tree) else None,
        "sigmoids": model._sigmoids,
        "break_ties": model._break_ties,
        "vote_order": strategy.order if isinstance(strategy, ReorderedPairs) else None,
    }


def _strategy(classes: dict[str, Any]) -> Strategy:
    count = len(classes["present"])
    if classes["strategy"] == "tree":
        return Tree(np.asarray(classes["tree"]))
    if classes["strategy"] == "ovr":
        return OneVsRest(count)
    if classes["vote_order"] is None:
        return OneVsOne(count)
    return ReorderedPairs(count, classes["vote_order"])


def _linear_record(model: Any) -> Linear:
    common = _common(model)
    if "coef_" in vars(model):
        columns, coef = None, model.coef_
        coefficients = sp.csr_array(coef) if sp.issparse(coef) else np.atleast_2d(coef)
    else:
        columns, coefficients = model._narrow[0], model._narrow[1].T
    intercepts = np.full(coefficients.shape[0], model.intercept_, float)
    return Linear(
        **common,
        coefficients=coefficients,
        columns=columns,
        intercepts=intercepts if np.ndim(model.intercept_) or intercepts.any() else None,
        labels=getattr(model, "classes_", None),
        iterations=model.n_iter_,
        report=asdict(model.report_) if hasattr(model, "report_") else None,
    )


def _linear(record: Linear) -> Any:
    model, coefficients = _bare(_LINEAR[record.estimator], record), record.coefficients
    if sp.issparse(coefficients):
        model.coef_ = as_returned(coefficients)
    elif record.columns is None:
        model.coef_ = model._shaped(np.ascontiguousarray(coefficients.T))
    else:
        model._narrow = record.columns, np.ascontiguousarray(coefficients.T)
    model.intercept_ = 0.0 if record.intercepts is None else record.intercepts
    model.n_iter_ = record.iterations
    if record.labels is not None:
        model.classes_ = record.labels
    if record.report is not None:
        model.report_ = LinearReport(**record.report)
    return model


def _search(record: Search) -> Any:
    model = _bare(_SEARCHES[record.estimator], record)
    model.cv_results_ = {
        name: np.ma.array(column) if name.startswith("param_") else column
        for name, column in record.results.items()
    }
    model.n_splits_ = record.n_splits
    set_best(model, record.best_index)
    if record.labels is not None:
        model.classes_ = record.labels
    if record.best is not None:
        model.best_estimator_ = _svm(record.best)
    return model
