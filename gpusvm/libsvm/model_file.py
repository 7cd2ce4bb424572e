"""LIBSVM's model files, to and from fitted estimators."""

import json
import os
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray
from sklearn.pipeline import Pipeline

from gpusvm.estimators.fitted_state import from_record, to_record
from gpusvm.estimators.linear import LinearModel
from gpusvm.estimators.records import (
    CLASSIFIERS,
    DENSITY_MARKS,
    Classes,
    Record,
    Search,
    Svm,
)
from gpusvm.io.atomic import atomic_write
from gpusvm.io.container import MAGIC
from gpusvm.io.contents import MAX_BYTES, MAX_FEATURES, DataError, check_limit
from gpusvm.libsvm.model_text import COLUMNS_MARK, MAX_INT, ModelText, model_lines
from gpusvm.model.coefficient_table import from_table, to_table
from gpusvm.model.planes import as_vectors, normals_of
from gpusvm.model.reordered import pairs_in_order

_TYPES = {
    "c_svc": "SVC",
    "nu_svc": "NuSVC",
    "one_class": "OneClassSVM",
    "epsilon_svr": "SVR",
    "nu_svr": "NuSVR",
}
_KERNELS = {
    "linear": "linear",
    "polynomial": "poly",
    "rbf": "rbf",
    "sigmoid": "sigmoid",
    "precomputed": "precomputed",
}
_KERNEL_PARAMETERS = {
    "poly": ("degree", "gamma", "coef0"),
    "rbf": ("gamma",),
    "sigmoid": ("gamma", "coef0"),
}
_LIBSVM_NAMES = {ours: theirs for theirs, ours in (_TYPES | _KERNELS).items()}
_CANNOT = "LIBSVM's model format cannot hold"


def read_libsvm_model(
    path: str | os.PathLike[str], n_features: int | None = None, *, zero_based: bool = False
) -> Any:
    """Read a model that LIBSVM wrote.

    Parameters
    ----------
    path : str or path-like
        The file.
    n_features : int, optional
        The width of the data, which the file does not give. The model takes as many features as
        its highest index, or this many if that is more.
    zero_based : bool, default=False
        The first column of the data is index 0, not 1.

    Returns
    -------
    model : SVC, NuSVC, OneClassSVM, SVR or NuSVR
        Fitted, and predicting as LIBSVM does with this file.
    """
    record = read_record(path, n_features, bool(zero_based))
    return from_record(replace(record, feature_names=None, label_column=None))


def write_libsvm_model(model: Any, path: str | os.PathLike[str], label_order: Any = None) -> None:
    """Write a fitted estimator as LIBSVM would.

    Parameters
    ----------
    model : estimator
        A fitted gpusvm estimator. Of a search, the best model is written.
    path : str or path-like
        The file, which is written whole or left as it was.
    label_order : sequence, optional
        A classifier's labels. LIBSVM gives a tied vote to the earliest, so the default is the
        order in which the model itself settles ties.

    Raises
    ------
    ValueError
        If LIBSVM's format cannot hold the model.
    """
    write_record(replace(writable(model), feature_names=None, label_column=None), path, label_order)


def read_record(
    path: str | os.PathLike[str], n_features: int | None, zero_based: bool | None
) -> Record:
    """With `zero_based=None`, the indices start at 0 if the file has that index."""
    try:
        with open(path, "rb") as file:
            check_limit(os.fstat(file.fileno()).st_size, MAX_BYTES, "bytes")
            data = file.read()
        if data.startswith(MAGIC):
            raise DataError("this is gpusvm's own model file; use gpusvm.load")
        text = ModelText(data)
        svm: Record = _parsed(text, zero_based)
        if text.columns:
            svm = _with_columns(svm, text.columns)
    except ValueError as error:
        raise DataError(f"{path}: {error}") from None
    return widened(svm, max(svm.n_features, n_features or 0))


def write_record(svm: Svm, path: str | os.PathLike[str], label_order: Any = None) -> None:
    svm = in_label_order(svm, label_order)
    header = {
        "svm_type": _LIBSVM_NAMES[svm.estimator],
        "kernel_type": _LIBSVM_NAMES[svm.kernel],
        **{name: getattr(svm, name) for name in _KERNEL_PARAMETERS.get(svm.kernel, ())},
        "nr_class": len(svm.classes.labels) if svm.classes else 2,
        "total_sv": len(svm.support),
        **model_header(svm),
    }
    vectors, first_index = indexed_vectors(svm, 0 if svm.first_index == 0 else 1)
    vectors = _showing(vectors, vectors.shape[1] - 1)
    if first_index == 0:
        vectors = _showing(vectors, 0)
    names = None if svm.feature_names is None else svm.feature_names.tolist()
    with atomic_write(path) as file:
        file.writelines(model_lines(header, coefficient_table(svm).T, vectors, first_index))
        if names or svm.label_column:
            file.write(f"{COLUMNS_MARK}{json.dumps([svm.n_features, names, svm.label_column])}\n")


def model_header(svm: Svm) -> dict[str, Any]:
    """The arrays in the header, in LIBSVM's order and with its signs."""
    lines: dict[str, Any] = {"rho": -svm.intercepts}
    if svm.laplace_scale is not None:
        lines["probA"] = np.array([svm.laplace_scale])
    if svm.density_marks is not None:
        lines["prob_density_marks"] = svm.density_marks
    if classes := svm.classes:
        lines["label"] = classes.labels
        if classes.sigmoids is not None:
            lines["probA"], lines["probB"] = -classes.sigmoids
        lines["nr_sv"] = classes.support_counts
    return lines


def coefficient_table(svm: Svm) -> NDArray[np.float64]:
    if svm.classes:
        return to_table(svm.coefficients, svm.classes.support_counts)
    return np.asarray(svm.coefficients.toarray())


def indexed_vectors(svm: Svm, first_index: int) -> tuple[Any, int]:
    """The vectors as LIBSVM has them, and the index of their first column."""
    if svm.kernel == "precomputed":  # a vector is "0:" and its row, counted from 1
        return sp.csr_array(svm.support[:, None] + 1.0), 0
    return sp.csr_array(svm.vectors), first_index


def in_label_order(svm: Svm, label_order: Any = None) -> Svm:
    """With its classes as listed, or else in the order in which they win tied votes."""
    svm = _without_planes(svm)
    if not (classes := svm.classes):
        return svm
    if label_order is None:
        return svm if classes.vote_order is None else _reordered(svm, classes, classes.vote_order)
    if not np.array_equal(np.sort(label_order), classes.labels):
        raise ValueError(f"label_order must have each of {classes.labels.tolist()} once.")
    return _reordered(svm, classes, classes.labels.searchsorted(label_order))


def _without_planes(svm: Svm) -> Svm:
    classes = svm.classes
    if svm.planes is None or (classes and classes.strategy != "ovo"):  # which LIBSVM lacks anyway
        return svm
    normals = normals_of(svm.coefficients, svm.vectors, svm.zero_sum, svm.planes)
    plain = as_vectors(normals, len(classes.labels) if classes else 0)
    return replace(
        svm,
        vectors=plain.vectors,
        support=plain.support,
        coefficients=plain.weights,
        classes=classes and replace(classes, support_counts=plain.counts),
        zero_sum=False,
        planes=None,
    )


def libsvm_obstacle(estimator: Any, labels: Any = None) -> str | None:
    """Why LIBSVM's format could not hold this estimator once it is fitted to `labels`, if so."""
    if isinstance(estimator, Pipeline):
        return f"{_CANNOT} scaling, or any other step of a pipeline"
    if isinstance(estimator, LinearModel):
        return f"{_CANNOT} {type(estimator).__name__}, which has no support vectors"
    if obstacle := _kernel_obstacle(getattr(estimator, "kernel", "rbf")):
        return obstacle
    if hasattr(estimator, "multiclass"):
        return _class_obstacle(labels, estimator.multiclass, estimator.break_ties)
    return None


def writable(model: Any) -> Svm:
    """The record of a fitted estimator, if LIBSVM's format can hold it."""
    if obstacle := libsvm_obstacle(model, getattr(model, "classes_", None)):
        raise ValueError(f"{obstacle}.")
    record = to_record(model)
    svm = record.best if isinstance(record, Search) else record
    if not isinstance(svm, Svm):
        raise ValueError("This search was fitted with refit=False, so it has no model to write.")
    obstacle = _kernel_obstacle(svm.kernel)  # again, as set_params may have followed fit
    if classes := svm.classes:
        obstacle = obstacle or _class_obstacle(classes.labels, classes.strategy, classes.break_ties)
        if classes.sigmoids is not None and not classes.present.all():
            label = classes.labels[~classes.present][0]
            obstacle = f"{_CANNOT} probabilities for class {label}, which has no weight"
    if obstacle:
        raise ValueError(f"{obstacle}.")
    return svm


def _kernel_obstacle(kernel: Any) -> str | None:
    name = getattr(kernel, "__name__", kernel)
    return None if kernel in _KERNELS.values() else f"{_CANNOT} the kernel {name!r}"


def _class_obstacle(labels: Any, multiclass: str, break_ties: bool) -> str | None:
    if labels is not None:
        labels = np.unique(labels)
        if labels.dtype.kind not in "iuf":
            return f"{_CANNOT} the label {labels.tolist()[0]!r}: its labels are whole numbers"
        if (wrong := labels[(labels % 1 != 0) | (np.abs(labels * 1.0) > MAX_INT)]).size:
            return f"{_CANNOT} the label {wrong[0]}: its labels are whole numbers of 32 bits"
        if len(labels) <= 2:
            return None
    if multiclass != "ovo":
        return f"{_CANNOT} multiclass={multiclass!r}"
    return f"{_CANNOT} break_ties=True" if break_ties else None


def widened(record: Record, n_features: int) -> Record:
    """A model for wider data, as if the new features had been zero in training.

    Its vectors are sparse, so it takes both sparse and dense data.
    """
    check_limit(n_features, MAX_FEATURES, "features")
    if (extra := n_features - record.n_features) < 0:
        raise ValueError(f"The model has {record.n_features} features, more than {n_features}.")
    changes: dict[str, Any] = {"feature_names": None, "label_column": None} if extra else {}
    match record:
        case Svm(vectors=vectors) if vectors is not None:
            changes["vectors"] = sp.csr_array(vectors, copy=True)
            changes["vectors"].resize(vectors.shape[0], n_features)
        case Search(best=Svm() as best):
            changes["best"] = widened(best, n_features)
    return replace(record, n_features=int(n_features), **changes)


def _parsed(text: ModelText, zero_based: bool | None) -> Svm:
    estimator = text.choice("svm_type", _TYPES)
    kernel = text.choice("kernel_type", _KERNELS)
    parameters: dict[str, Any] = {"kernel": kernel}
    for name in _KERNEL_PARAMETERS.get(kernel, ()):
        parameters[name] = (text.integers if name == "degree" else text.numbers)(name).item()
    classes = _parsed_classes(text) if estimator in CLASSIFIERS else None
    intercepts = -text.numbers("rho", classes.functions if classes else 1)
    precomputed = kernel == "precomputed"
    lines = len(classes.labels) - 1 if classes else 1
    coefficients, rows = text.vectors(lines, precomputed or zero_based)
    table = coefficients.T
    vectors = rows.X
    if precomputed:
        support = _training_rows(vectors)
        vectors = None
        n_samples = n_features = int(support.max(initial=0)) + 1
    else:
        n_samples = vectors.shape[0]
        n_features = max(vectors.shape[1], 1)
        support = np.arange(n_samples)
        vectors.resize(n_samples, n_features)
        vectors.eliminate_zeros()
    if classes:
        parameters["probability"] = classes.sigmoids is not None
    svm = Svm(
        estimator=estimator,
        parameters=parameters,
        n_features=n_features,
        first_index=rows.first_index,
        kernel=kernel,
        gamma=parameters.get("gamma", 0.0),
        degree=parameters.get("degree", 3),
        coef0=parameters.get("coef0", 0.0),
        vectors=vectors,
        support=support,
        coefficients=from_table(table, classes.support_counts) if classes else sp.csr_array(table),
        intercepts=intercepts,
        n_samples=n_samples,
        classes=classes,
    )
    if classes:
        return _reordered(svm, classes, classes.labels.argsort())
    if estimator == "OneClassSVM":
        if "prob_density_marks" in text:
            return replace(svm, density_marks=text.numbers("prob_density_marks", DENSITY_MARKS))
    elif "probA" in text:
        return replace(svm, laplace_scale=text.numbers("probA").item())
    return svm


def _with_columns(svm: Record, line: bytes) -> Record:
    """With the width, the names and the label's column of the table that it was trained on."""
    match json.loads(line):
        case [
            int(width),
            None | list() as names,
            None | [None | str(), int(), *_] | [None, None, int()] as label,
        ]:
            return replace(
                widened(svm, width),
                feature_names=np.array(names, str).astype(object) if names else None,
                label_column=tuple(label[:3]) if label else None,
            )
    raise DataError("the last line, which lists a table's columns, is damaged")


def _parsed_classes(text: ModelText) -> Classes:
    """In the file's order."""
    count = text.integers("nr_class", least=2).item()
    labels = text.integers("label", count, -MAX_INT - 1)
    counts = text.integers("nr_sv", count)
    if len(np.unique(labels)) < count:
        raise DataError("the label line has a label twice")
    if counts.sum() != (total := text.integers("total_sv").item()):
        raise DataError(f"nr_sv adds up to {counts.sum():,}, but total_sv is {total:,}")
    classes = Classes(
        labels=labels,
        support_counts=counts.astype(np.int32),
        weights=np.ones(count),
        present=np.ones(count, bool),
        vote_order=np.arange(count),
    )
    if "probA" not in text and "probB" not in text:
        return classes
    lines = [text.numbers(name, classes.functions) for name in ("probA", "probB")]
    return replace(classes, sigmoids=-np.array(lines))


def _showing(vectors: Any, column: int) -> Any:
    """With a zero stored in this column if no vector has it, as the header gives no width."""
    if not vectors.shape[0] or column in vectors.indices:
        return vectors
    entries = vectors.tocoo()
    places = np.append(entries.row, vectors.shape[0] - 1), np.append(entries.col, column)
    return sp.csr_array((np.append(entries.data, 0), places), shape=vectors.shape)


def _training_rows(vectors: Any) -> NDArray[np.intp]:
    rows = vectors.data
    is_single = (np.diff(vectors.indptr) == 1).all() and not vectors.indices.any()
    if not (is_single and ((rows % 1 == 0) & (rows >= 1) & (rows <= MAX_FEATURES)).all()):
        raise DataError(
            f"a precomputed kernel's vectors must be 0:ROW, with ROW from 1 to {MAX_FEATURES:,}"
        )
    return np.asarray(rows - 1, np.intp)


def _reordered(svm: Svm, classes: Classes, order: NDArray[np.intp]) -> Svm:
    """The same classifier, with class order[i] in place i."""
    pair, sign = pairs_in_order(order)
    place = order.argsort()
    rows = place.repeat(classes.support_counts).argsort(kind="stable")
    sigmoids = classes.sigmoids
    votes = classes.vote_order
    return replace(
        svm,
        vectors=None if svm.vectors is None else svm.vectors[rows],
        support=svm.support[rows],
        coefficients=(sp.diags_array(sign) @ svm.coefficients[pair][:, rows]).sorted_indices(),
        intercepts=sign * svm.intercepts[pair],
        classes=replace(
            classes,
            labels=classes.labels[order],
            support_counts=classes.support_counts[order],
            weights=classes.weights[order],
            present=classes.present[order],
            # Swapping a pair negates both its decision and its logit, so the slope stays.
            sigmoids=None if sigmoids is None else sigmoids[:, pair] * [np.abs(sign), sign],
            vote_order=None if votes is None else place[votes],
        ),
    )
