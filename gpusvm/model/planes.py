"""Linear decision functions, held as their normal vectors."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from gpusvm.backends.base import Backend, NDArray, Sparse
from gpusvm.backends.threads import Threads, spans
from gpusvm.kernels.stats import shift_sparse, sparse_median


def finite(values: NDArray) -> NDArray:
    if not np.isfinite(values).all():
        raise ValueError(
            "The prediction overflows: some rows of X are far larger than the training rows."
        )
    return values


def evaluate_planes(
    X: Any,
    normals: Any,
    intercept: Any,
    finish: Callable[[NDArray], NDArray],
    backend: Backend,
    threads: Threads,
) -> NDArray:
    """finish(X @ normals + intercept), some rows at a time. Sparse products stay on the host."""
    xp, sparse_rows = backend.xp, sp.issparse(X)
    on_device = None if sparse_rows or sp.issparse(normals) else backend.asarray(normals)

    def product(span: slice) -> Any:
        if sparse_rows:
            return (X if len(parts) == 1 else X[span]) @ normals
        if on_device is None:
            return backend.to_host(X[span, :]) @ normals
        return backend.to_host(xp.astype(X[span, :], xp.float64, copy=False) @ on_device)

    def evaluate(span: slice) -> NDArray:
        values = product(span)
        return finish(finite((values.toarray() if sp.issparse(values) else values) + intercept))

    width = normals.shape[1] if sparse_rows else max(normals.shape)
    parts = spans(X.shape[0], backend.costs.tile_values // width)
    return np.concatenate(backend.map(threads, evaluate, parts))


def normals_of(weights: Sparse, vectors: Any, zero_sum: bool, planes: Sparse | None) -> Any:
    """w = Σ weight * vector, centred first so that less cancels; or the row that `planes` has."""
    if zero_sum and vectors.shape[0] and sp.issparse(vectors):
        vectors = shift_sparse(vectors, sparse_median(vectors))
    elif zero_sum and vectors.shape[0]:
        vectors = vectors - np.median(vectors[:63], axis=0)
    return weights @ vectors if planes is None else _others(weights, planes) @ vectors + planes


class PlainVectors(NamedTuple):
    vectors: Sparse
    support: NDArray
    weights: Sparse
    counts: NDArray  # of vectors in each class


def as_vectors(normals: Any, classes: int) -> PlainVectors:
    """For LIBSVM, which has only support vectors: each function's normal becomes its one vector."""
    count = normals.shape[0]
    counts = np.arange(classes)[::-1]  # it belongs to the first class of its pair
    weights = sp.eye_array(count, format="csr")
    return PlainVectors(sp.csr_array(normals), np.arange(count), weights, counts)


def origin_shift(
    weights: Sparse, vectors: Any, centre: NDArray, planes: Sparse | None = None
) -> NDArray:
    """What each intercept gains when the origin moves to `centre`: w·centre."""
    shifted = shift_sparse(vectors, centre) if sp.issparse(vectors) else vectors - centre
    if planes is None:
        return np.asarray(weights @ (shifted @ centre))
    return np.asarray(_others(weights, planes) @ (shifted @ centre) + planes @ centre)


def _others(weights: Sparse, planes: Sparse) -> Sparse:
    """Zero in the rows that have a plane."""
    return sp.diags_array(np.diff(planes.indptr) == 0, dtype=float, format="csr") @ weights
