"""The design matrix of a linear problem, and its products. Vectors are on the host."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from gpusvm.backends import NUMPY
from gpusvm.backends.base import Array, Backend, NDArray
from gpusvm.backends.threads import Threads, spans

_FEW_ROWS = 0.2  # of them all: so few are gathered before a product
_DENSE_ENOUGH = 0.05  # of the entries: BLAS then multiplies rows faster than SciPy


@dataclass(frozen=True, eq=False)
class Design:
    """A line for each variable: its row of X, and a one in the column of its intercept."""

    X: Any  # float64: dense on the backend, or sparse rows on the host
    backend: Backend
    threads: Threads
    intercepts: int = 0
    # Copies × rows: each variable's intercept. Regression has two variables on each row.
    side: NDArray = field(default_factory=lambda: np.zeros((1, 1), np.int8))

    @property
    def rows(self) -> int:
        return int(self.X.shape[0])

    @property
    def features(self) -> int:
        return int(self.X.shape[1])

    @property
    def width(self) -> int:
        return self.features + self.intercepts

    @property
    def is_sparse(self) -> bool:
        return bool(sp.issparse(self.X))

    @property
    def on_host(self) -> bool:
        return self.backend is NUMPY

    @property
    def nonzeros(self) -> float:
        """In a typical row."""
        return float(self.X.nnz / max(1, self.rows) if self.is_sparse else self.features)

    @cached_property
    def norms(self) -> NDArray:
        """Of each row of X, squared."""
        return self._squares(axis=1)

    @cached_property
    def typical_norm(self) -> float:
        return float(np.median(self.norms[:: 1 + self.rows // 1024]))

    @cached_property
    def longest(self) -> float:
        return float(self.norms.max() ** 0.5)

    @cached_property
    def sides(self) -> NDArray:
        return np.broadcast_to(self.side, (len(self.side), self.rows)).copy()

    def times(self, w: NDArray) -> NDArray:
        """For one w, or for a column of each of several."""
        normal = w[: self.features]
        if self.is_sparse:
            values = self.X @ normal
        else:
            normal = self.backend.asarray(np.ascontiguousarray(normal))
            values = np.concatenate(self._by_rows(lambda span: self.X[span, :] @ normal))
        if self.intercepts:
            intercepts = w[self.features :]
            values = values + (intercepts[self.side] if self.intercepts > 1 else intercepts[0])
        shape = self.sides.shape + w.shape[1:]
        return np.broadcast_to(values, shape).reshape(self.sides.size, *w.shape[1:])

    def transposed_times(self, beta: NDArray) -> NDArray:
        backend, X = self.backend, self.X
        by_row = beta if len(self.side) == 1 else beta.reshape(self.sides.shape).sum(axis=0)
        if not len(used := np.flatnonzero(by_row != 0)):
            return np.append(np.zeros(self.features), self.sums(beta))
        if len(used) < _FEW_ROWS * self.rows:
            return np.append(self.take(used).transposed_times(by_row[used]), self.sums(beta))
        if self.is_sparse:
            return np.append(by_row @ X, self.sums(beta))
        by_row = backend.asarray(by_row)
        return np.append(sum(self._by_rows(lambda s: by_row[s] @ X[s, :])), self.sums(beta))

    def take(self, rows: NDArray) -> Design:
        """Some rows of X, with no intercept."""
        backend = self.backend
        taken = self.X[rows] if self.is_sparse else backend.take_rows(self.X, backend.asarray(rows))
        return Design(taken, backend, self.threads)

    def restricted(self, variables: NDArray) -> Design:
        taken, side = self.take(variables % self.rows), self.sides.ravel()[variables]
        return replace(taken, intercepts=self.intercepts, side=side[None])

    def lines(self, variables: NDArray, factors: NDArray) -> Design:
        """Those of some variables, each times a factor. Their intercepts become plain columns."""
        backend, (scaled, border) = self.backend, self._scaled(variables, factors)
        if self.is_sparse:
            return replace(scaled, X=sp.hstack([scaled.X, sp.csr_array(border)], "csr"))
        return replace(scaled, X=backend.xp.concat([scaled.X, backend.asarray(border)], axis=1))

    def _scaled(self, variables: NDArray, factors: NDArray) -> tuple[Design, NDArray]:
        """Their rows of X, and their intercepts' columns."""
        scaled = self.take(variables % self.rows)
        if self.is_sparse:
            scaled.X.data *= factors.repeat(np.diff(scaled.X.indptr))
        elif (factors != 1).any():
            scaled.X[...] *= self.backend.asarray(factors[:, None])
        own = self.sides.ravel()[variables, None] == np.arange(self.intercepts)
        return scaled, own * factors[:, None]

    def gram(self, variables: NDArray, weights: NDArray) -> NDArray:
        """Σ weight * line lineᵀ over some variables."""
        backend, roots, d = self.backend, np.sqrt(weights), self.features
        height = max(2 * self.width, backend.costs.tile_values / (4 * self.nonzeros + 4))

        def total(part: NDArray) -> NDArray:
            sums = np.zeros((self.width, self.width))
            for span in spans(len(part), int(height)):
                self.threads.check()
                scaled, border = self._scaled(variables[part[span]], roots[part[span]])
                sums[:d, :d] += scaled.products(of_rows=False)
                for k, column in enumerate(border.T, d):
                    sums[k, :d] += scaled.transposed_times(column)
                    sums[k, k] += column @ column
            sums[:d, d:] = sums[d:, :d].T
            return sums

        workers = backend.workers(self.threads, 0.05 * len(variables) * self.nonzeros * self.width)
        parts = np.array_split(np.arange(len(variables)), workers)
        return np.asarray(sum(backend.map(self.threads, total, parts)))

    def products(self, of_rows: bool) -> NDArray:
        """X Xᵀ, or Xᵀ X."""
        X = self.X
        if self.is_sparse and self.nonzeros > _DENSE_ENOUGH * self.features:
            X = X.toarray()
        product = X @ X.T if of_rows else X.T @ X
        return np.asarray(product.toarray() if sp.issparse(X) else self.backend.to_host(product))

    def column_squares(self) -> NDArray:
        return self._squares(axis=0)

    def dense(self) -> NDArray:
        return np.asarray(self.X.toarray() if self.is_sparse else self.backend.to_host(self.X))

    def _squares(self, axis: int) -> NDArray:
        X, xp = self.X, self.backend.xp
        if self.is_sparse:
            squares = sp.csr_array((X.data * X.data, X.indices, X.indptr), shape=X.shape)
            return np.asarray((squares if axis else squares.T) @ np.ones(X.shape[axis]))
        if axis:
            return np.concatenate(self._by_rows(lambda s: xp.vecdot(X[s, :], X[s, :])))
        return np.asarray(sum(self._by_rows(lambda s: xp.sum(X[s, :] * X[s, :], axis=0))))

    def sums(self, beta: NDArray) -> NDArray:
        """Over the variables of each intercept."""
        if self.intercepts > 1:
            return np.bincount(self.sides.ravel(), beta, self.intercepts)
        return np.full(self.intercepts, beta.sum())

    def _by_rows(self, task: Callable[[slice], Array]) -> list[NDArray]:
        backend = self.backend
        parts = spans(self.rows, backend.costs.tile_values // self.features)
        return backend.download(backend.map(self.threads, task, parts))
