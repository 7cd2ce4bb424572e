"""All use of scikit-learn's private names: its own SVM classes, and the state of a fitted one."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.svm import _classes

from gpusvm.estimators.attributes import as_returned
from gpusvm.kernels.given import take_samples
from gpusvm.model.coefficient_table import from_table

# From here, since gpusvm.accel replaces those in sklearn.svm. Their pickles name this module too.
THEIRS = {
    name: getattr(_classes, name)
    for name in ("SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM", "LinearSVC", "LinearSVR")
}


def write_state(theirs: Any, ours: Any) -> None:
    """Make an unfitted kernel SVM of scikit-learn's the same model as one of gpusvm's."""
    machine, is_classifier = ours._fitted(), hasattr(ours, "classes_")
    kernel, table, count = machine.kernel, ours._dual_coefficients(machine), len(machine.support)
    theirs._sparse = sp.issparse(machine.vectors) and not kernel.is_given
    theirs.support_, theirs.shape_fit_ = machine.support.astype(np.int32), ours.shape_fit_
    theirs.support_vectors_ = np.empty((0, 0))
    if callable(kernel.name):  # it calls the function on all that it keeps as the training set
        theirs._BaseLibSVM__Xfit = machine.vectors
        theirs.support_, theirs.shape_fit_ = np.arange(count, dtype=np.int32), (count,)
    elif theirs._sparse:
        vectors = machine.vectors
        theirs.support_vectors_ = _rows(
            vectors.data, vectors.indices, vectors.indptr, vectors.shape
        )
        places = np.tile(np.arange(count), len(table)), np.arange(len(table) + 1) * count
        table = _rows(table.ravel(), *places, table.shape)  # with its zeros, as LIBSVM reads it
    elif not kernel.is_given:
        theirs.support_vectors_ = np.array(machine.vectors, np.float64, order="C")
    theirs._gamma = kernel.gamma
    theirs._dual_coef_, theirs._intercept_ = table, machine.intercept.copy()
    theirs.dual_coef_, theirs.intercept_ = ours._sign * table, ours.intercept_
    theirs._n_support = np.resize(ours.n_support_, max(2, len(ours.n_support_))).astype(np.int32)
    theirs._probA, theirs._probB = (ours.probA_, ours.probB_) if is_classifier else np.empty((2, 0))
    theirs._effective_probability = bool(len(theirs._probA))
    theirs._num_iter = np.resize(ours.n_iter_, len(machine.intercept)).astype(np.int32)
    theirs.n_iter_ = theirs._num_iter if is_classifier else theirs._num_iter.item()
    theirs.fit_status_ = ours.fit_status_
    if hasattr(ours, "offset_"):
        theirs.offset_ = -theirs._intercept_


def _rows(data: Any, indices: Any, indptr: Any, shape: tuple[int, int]) -> Any:
    parts = np.array(data, np.float64), indices.astype(np.int32), indptr.astype(np.int32)
    return as_returned(sp.csr_array(parts, shape))


def has_lost_a_class(theirs: Any) -> bool:
    """LIBSVM and LIBLINEAR drop a class whose weights are all zero, but `classes_` keeps it."""
    count = len(getattr(theirs, "classes_", ()))
    if hasattr(theirs, "_n_support"):
        return bool(count and len(theirs._n_support) != count)
    return bool(count > 2 and theirs.coef_.shape[0] != count)


def read_state(theirs: Any) -> dict[str, Any]:
    """The fields of records.Svm that make the model."""
    support, table = theirs.support_.astype(np.intp), theirs._dual_coef_
    table = table.toarray() if sp.issparse(table) else table
    vectors = theirs.support_vectors_
    if callable(theirs.kernel):
        rows = theirs._BaseLibSVM__Xfit
        rows = rows.tocsr() if sp.issparse(rows) else rows
        vectors = take_samples(rows, support)
    elif theirs.kernel == "precomputed":
        vectors = None
    else:
        vectors = sp.csr_array(vectors, copy=True) if sp.issparse(vectors) else vectors.copy()
    classes, counts = None, theirs._n_support
    if hasattr(theirs, "classes_"):
        classes = {
            "support_counts": counts.copy(),
            "present": np.ones(len(counts), bool),
            "strategy": "ovo",
            "sigmoids": -np.array([theirs._probA, theirs._probB]) if theirs._probA.size else None,
            "break_ties": bool(theirs.break_ties),
            "vote_order": None,
        }
    return {
        "kernel": theirs.kernel,
        "gamma": float(theirs._gamma),
        "degree": int(theirs.degree),
        "coef0": float(theirs.coef0),
        "vectors": vectors,
        "support": support,
        "coefficients": from_table(table, counts) if classes else sp.csr_array(table),
        "intercepts": theirs._intercept_.copy(),
        "classes": classes,
        "zero_sum": False,  # in LIBSVM, only within the rounding of all its steps
        "precision": "auto",
        "tolerance": min(float(theirs.tol), 1e-3),
        "report": None,
    }
