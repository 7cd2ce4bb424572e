"""The strip loops as kernel evaluators."""

from typing import Any, NamedTuple

import numpy as np

from gpusvm.backends.base import Array, Backend, Destination, NDArray
from gpusvm.backends.compressed import Compressed
from gpusvm.backends.threads import Threads
from gpusvm.kernels.evaluator import Columns, Points
from gpusvm.kernels.formulas import Kernel
from gpusvm.kernels.products import ProductEvaluator
from gpusvm.kernels.stats import DataStats
from gpusvm.kernels.strips.grid import Grid
lazy from gpusvm.kernels.strips.loops import (
    Operand,
    strip_blocks,
    strip_product,
    strip_tile,
    strips_of,
)

_FUSED_ROWS = 512  # in a tile that is never held


class StripPoints(NamedTuple):
    matrix: Compressed
    offsets: NDArray  # −|u|² for distances, and otherwise zero
    norms: NDArray  # in the units of X


class StripEvaluator(ProductEvaluator):
    """The loops apply a Gaussian's profile themselves. Any other is applied to a whole tile."""

    def __init__(self, kernel: Kernel, backend: Backend, dtype: str, stats: DataStats) -> None:
        super().__init__(kernel, backend, dtype, stats)
        self.cost = self.cost_at(backend.costs.strips, stats.nonzeros)
        self.factor = np.array([0.5], dtype)

    def embed(self, X: Any, rows: NDArray, threads: Threads) -> Points:
        matrix = Compressed.of(X, rows, self.centre, self.scale, self.dtype, threads)
        squares = matrix.squared_norms()
        return self._points(matrix, squares, squares.astype(np.float64) / (self.scale**2 or 1))

    def _points(self, matrix: Compressed, squares: NDArray, norms: NDArray) -> StripPoints:
        return StripPoints(matrix, -squares if self.distance else np.zeros_like(squares), norms)

    def norms(self, points: Points) -> Array:
        return points.norms

    def columns(self, points: Points, index: Array | slice) -> Columns:
        rows = np.arange(index.start, index.stop) if isinstance(index, slice) else index
        return strips_of(self._operand(points), np.ascontiguousarray(rows))

    def tile(self, points: Points, rows: Array, columns: Columns) -> Array:
        out = np.empty((len(rows), columns.width), self.dtype)
        strip_tile(out, self._operand(points), rows, columns)
        return self._finished(out)

    def tiles(self, points: Points, rows: Array, columns: Array) -> Array:
        out = np.empty((*rows.shape, columns.shape[1]), self.dtype)
        rows, columns = np.ascontiguousarray(rows), np.ascontiguousarray(columns)
        strip_blocks(out, self._operand(points), rows, columns)
        return self._finished(out)

    def add_tile(self, points: Points, rows: Array, columns: Columns, to: Destination) -> None:
        if not self.kernel.gaussian:
            super().add_tile(points, rows, columns, to)
            return
        if to.slots is None:
            to = to._replace(cache=np.empty((0, 0), self.dtype), slots=rows[:0])
        strip_product(self._operand(points), rows, columns, to)

    def tile_height(self, width: int) -> int:
        fused = min(_FUSED_ROWS, self._prompt_height(width)) if self.kernel.gaussian else 1
        return max(super().tile_height(width), fused)

    def _operand(self, points: Points) -> Operand:
        return Operand(points.matrix, points.offsets, self.factor, self.kernel.gaussian)

    def _finished(self, values: NDArray) -> Array:
        return values if self.kernel.gaussian else self.kernel.profile(self.backend, values)


class GridEvaluator(StripEvaluator):
    """In whole numbers, so a distance or a dot product is exact until it becomes a float."""

    needs_confirming = False

    def __init__(
        self, kernel: Kernel, backend: Backend, dtype: str, stats: DataStats, grid: Grid
    ) -> None:
        super().__init__(kernel, backend, dtype, stats)
        self.grid, rate = grid, backend.costs.grid
        self.cost = self.cost_at(rate, 0) + rate.per_feature * grid.pairs
        self.centre_length = float(np.linalg.norm(self.grid.centre_units)) * self.grid.unit
        self.factor = np.array([0.5 * (self.scale * self.grid.unit) ** 2], dtype)

    def relative_error(self, norms: NDArray) -> NDArray:
        """The profile rounds, and a row may have been moved onto the grid, all in one direction."""
        reach = self.kernel.scale * (np.sqrt(norms) + self.centre_length) / 2
        return self.epsilon + self.grid.rounding * (reach if self.distance else np.ones_like(norms))

    def error_growth(self, nonzeros: NDArray) -> NDArray:
        return super().error_growth(np.zeros(len(nonzeros)))  # as if no sum rounded

    def accepts(self, X: Any, rows: NDArray, threads: Threads) -> NDArray:
        return self.grid.holds(X, rows, threads)

    def embed(self, X: Any, rows: NDArray, threads: Threads) -> Points:
        matrix, squares = self.grid.in_pairs(X, rows, threads)
        return self._points(matrix, squares, squares * self.grid.unit**2)
