"""A fitted set of functions f(x) = Σ weight * K(support vector, x) + intercept."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from functools import cache, cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from gpusvm.backends.base import Backend, NDArray, Sparse
from gpusvm.backends.threads import Threads, spans
from gpusvm.kernels.columns import UsedColumns
from gpusvm.kernels.formulas import Kernel
from gpusvm.kernels.given import take_samples
from gpusvm.kernels.precision import is_small
from gpusvm.model.planes import evaluate_planes, normals_of
from gpusvm.model.predictor import Finish as Finish
from gpusvm.model.predictor import Predictor

_MANY_VALUES = 1 << 20  # kernel values in one prediction
_PLANE_VALUES = 1 << 22  # a linear model is collapsed to normal vectors up to this size


@dataclass(eq=False)
class Machine:
    kernel: Kernel
    vectors: Any  # None for a precomputed kernel
    support: NDArray  # the vectors' rows in the training set
    weights: Sparse  # outputs × vectors
    intercept: NDArray
    balanced: bool  # zero_sum, for each output's weights. Stored pickles have this name
    precision: str = "auto"
    tolerance: float = 1e-3  # the error in f that float32 kernel values may cause
    planes: Sparse | None = None  # outputs × features: normals that the weights cannot express
    _prepared: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__} | {"_prepared": {}}

    @cached_property
    def normals(self) -> Any:
        """Of a linear kernel's functions."""
        if self._narrowed:
            used, narrow = self._narrowed
            return used.widen(narrow.normals)
        return normals_of(self.weights, self.vectors, self.balanced, self.planes)

    @cached_property
    def _narrowed(self) -> tuple[UsedColumns, Machine] | None:
        """A linear machine over only the columns that it uses."""
        if not sp.issparse(self.vectors):
            return None
        held = self.vectors if self.planes is None else sp.vstack([self.vectors, self.planes])
        if not (used := UsedColumns.of(held)):
            return None
        planes = None if self.planes is None else used.narrow(self.planes)
        return used, replace(self.settled(), vectors=used.narrow(self.vectors), planes=planes)

    def settled(self) -> Machine:
        """A plain Machine, which holds all that it needs."""
        return Machine(**{f.name: getattr(self, f.name) for f in fields(self) if f.init})

    def came_from(self, X: Any, backend: Backend) -> bool:
        """Whether X has the support vectors where the training set had them, as far as is known."""
        if self.kernel.is_given:
            return True
        found = support_vectors(X, self.support, self.kernel, backend)
        alike = (
            sp.issparse(found) == sp.issparse(self.vectors) and found.shape == self.vectors.shape
        )
        return bool(alike and (found != self.vectors).sum() == 0)

    def evaluate(
        self,
        X: Any,
        rows: int,
        finish: Finish,
        backend: Backend,
        threads: Threads,
        signs: bool = False,
    ) -> NDArray:
        """finish(f(X)), a panel of rows at a time. With `signs`, finish reads only the signs."""
        if not len(self.support) and self.planes is None:
            return finish(np.tile(self.intercept, (rows, 1)))
        linear = self.kernel.name == "linear"
        if linear and self._narrowed:
            used, narrow = self._narrowed
            return narrow.evaluate(used.narrow(X), rows, finish, backend, threads, signs)
        if not (callable(self.kernel.name) or sp.issparse(X)):
            most = max(1, backend.costs.upload_values // X.shape[1])
            if rows > most and isinstance(X, np.ndarray):  # it may be larger than the device
                parts = (X[span] for span in spans(rows, most))
                options = finish, backend, threads, signs
                return np.concatenate([self.evaluate(part, len(part), *options) for part in parts])
            X = backend.asarray(X)
        if linear and (self.planes is not None or self._has_few_normals):
            normals = self._transposed_normals
            return evaluate_planes(X, normals, self.intercept, finish, backend, threads)
        count = len(self.support)
        many = (
            self.kernel.is_given or rows * count > _MANY_VALUES or not is_small(count, X.shape[1])
        )
        key = type(backend), str(backend.device), many
        if key not in self._prepared:
            self._prepared[key] = Predictor(self, backend, threads, many)
        predictor: Predictor = self._prepared[key]
        return predictor.evaluate(X, rows, finish, threads, signs)

    @cached_property
    def _transposed_normals(self) -> Any:
        """Dense, unless that would be much larger than the model."""
        normals = self.normals
        if sp.issparse(normals) and not self._has_few_normals:
            return normals.T.tocsr()
        return np.ascontiguousarray((normals.toarray() if sp.issparse(normals) else normals).T)

    @property
    def _has_few_normals(self) -> bool:
        values = len(self.intercept) * self.vectors.shape[1]
        return bool(values <= max(_PLANE_VALUES, self.vectors.size))


class LazyMachine(Machine):
    """Its `vectors` are given as a function, which is called if they are ever read."""

    @property
    def vectors(self) -> Any:
        return self._read_vectors()

    @vectors.setter
    def vectors(self, read: Callable[[], Any]) -> None:
        self._read_vectors = cache(read)

    def __reduce__(self) -> Any:
        return copy.copy, (self.settled(),)


def support_vectors(X: Any, rows: NDArray, kernel: Kernel, backend: Backend) -> Any:
    """X[rows] on the host, as a machine holds them."""
    if kernel.is_given:
        return take_samples(X, rows) if callable(kernel.name) else None
    if sp.issparse(X):
        return X[rows]
    if isinstance(X, np.ndarray) or not hasattr(X, "__dlpack__"):
        return np.asarray(X[rows], dtype=np.float64)
    return backend.to_host(backend.take_rows(X, backend.asarray(rows))).astype(np.float64)
