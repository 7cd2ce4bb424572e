"""Kernels from products of compressed rows."""

from typing import Any, NamedTuple

import scipy.sparse as sp

from gpusvm.backends.base import Array, Backend, NDArray
from gpusvm.backends.compressed import Compressed
from gpusvm.backends.threads import Threads
from gpusvm.kernels.evaluator import Columns, Points
from gpusvm.kernels.formulas import Kernel
from gpusvm.kernels.products import ProductEvaluator
from gpusvm.kernels.stats import DataStats


class SparsePoints(NamedTuple):
    matrix: Any
    offsets: Array  # `halves` for distances, and otherwise zero
    halves: Array = None  # −|u|² / 2


class SparseEvaluator(ProductEvaluator):
    def __init__(self, kernel: Kernel, backend: Backend, dtype: str, stats: DataStats) -> None:
        super().__init__(kernel, backend, dtype, stats)
        self.cost = self.cost_at(backend.costs.sparse, stats.nonzeros)
        self.tile_cost = 5 * backend.costs.tile  # gathering sparse rows takes many calls

    def embed(self, X: Any, rows: NDArray, threads: Threads) -> Points:
        backend = self.backend
        if not sp.issparse(X):
            X, rows = backend.host_rows(X, rows)
        matrix = Compressed.of(X, rows, self.centre, self.scale, self.dtype, threads)
        halves = backend.asarray(-0.5 * matrix.squared_norms())
        offsets = halves if self.distance else backend.zeros(halves.shape, self.dtype)
        return SparsePoints(backend.sparse(matrix), offsets, halves)

    def norms(self, points: Points) -> Array:
        xp = self.backend.xp
        return xp.astype(points.halves, xp.float64) * (-2 / (self.scale**2 or 1))

    def columns(self, points: Points, index: Array | slice) -> Columns:
        laid_out = self.backend.sparse_columns(points.matrix, index)
        return SparsePoints(laid_out, self.backend.take_rows(points.offsets, index))

    def tile(self, points: Points, rows: Array, columns: Columns) -> Array:
        measure = self.backend.take_rows(points.offsets, rows)[:, None] + columns.offsets
        self.backend.add_sparse_product(measure, points.matrix, rows, columns.matrix)
        return self.kernel.profile(self.backend, measure)
