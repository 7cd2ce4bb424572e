"""Kernels from matrix products, through −|u − v|² = 2u·v − |u|² − |v|²."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from gpusvm.backends.base import Array, Backend, Destination, NDArray
from gpusvm.backends.threads import Threads, spans
from gpusvm.kernels.evaluator import Columns, KernelEvaluator, Points
from gpusvm.kernels.formulas import Kernel
from gpusvm.kernels.stats import DataStats


class ProductEvaluator(KernelEvaluator):
    def __init__(self, kernel: Kernel, backend: Backend, dtype: str, stats: DataStats) -> None:
        super().__init__(kernel, backend, dtype)
        self.distance = kernel.formula.measure == "squared"
        self.stats, self.centre = stats, stats.centre
        self.scale = kernel.scale * (2**0.5 if self.distance else 1)

    def relative_error(self, norms: NDArray) -> NDArray:
        # The rounding of a product grows with its terms, whatever is left after they cancel.
        kernel = self.kernel
        if kernel.formula.degree:
            return super().relative_error(norms)
        terms = norms * self.scale * self.scale
        if kernel.name == "sigmoid" and self.dtype == "float64":
            terms = np.minimum(terms, 1e6)  # beyond that, tanh is flat for nearly every pair
        error = self.epsilon * (1 + terms)
        return error if kernel.formula.smooth else np.sqrt(error)

    def error_growth(self, nonzeros: NDArray) -> NDArray:
        formula = self.kernel.formula
        growth = (formula.degree(self.kernel) if formula.degree else 1) * np.sqrt(1 + nonzeros / 6)
        return np.asarray(growth if formula.smooth else np.sqrt(growth))


class DenseEvaluator(ProductEvaluator):
    """For distances, two extra features carry the norms: a tile is one product and one profile."""

    def __init__(self, kernel: Kernel, backend: Backend, dtype: str, stats: DataStats) -> None:
        super().__init__(kernel, backend, dtype, stats)
        self.cost = self.cost_at(backend.costs.dense, stats.features)
        self.width = stats.features
        self.full_speed_rows = backend.costs.full_speed_rows
        norm_unit = (self.scale**2 or 1) / (-2 if self.distance else 1)
        self.device_centre, self.norm_unit = backend.upload((stats.centre, np.array([norm_unit])))

    def embed(self, X: Any, rows: NDArray, threads: Threads) -> Points:
        backend, d = self.backend, X.shape[1]
        points = backend.empty((len(rows), d + 2 * self.distance), self.dtype)

        def fill(span: slice) -> None:
            source, own = X, rows[span]
            if sp.issparse(X):
                source, own = dense_rows(X, own, backend), np.arange(len(own))
            backend.embed_rows(points[span, :], source, own, self.device_centre, self.scale)

        backend.map(threads, fill, spans(len(rows), backend.costs.tile_values // (4 * d)))
        return points

    def norms(self, points: Points) -> Array:
        scaled = points[:, -2] if self.distance else self.backend.xp.vecdot(points, points)
        return scaled / self.norm_unit

    def columns(self, points: Points, index: Array | slice) -> Columns:
        return self.backend.take_rows(points, index).mT

    def tile(self, points: Points, rows: Array, columns: Columns) -> Array:
        return self.kernel.profile(self.backend, self._measures(points, rows, columns))

    def add_tile(self, points: Points, rows: Array, columns: Columns, to: Destination) -> None:
        if self.kernel.gaussian:
            self.backend.add_exponentials(self._measures(points, rows, columns), to)
        else:
            super().add_tile(points, rows, columns, to)

    def _measures(self, points: Points, rows: Array, columns: Columns) -> Array:
        # For distances, each norm must meet the other side's one.
        take = self.backend.take_swapped if self.distance else self.backend.take_rows
        return take(points, rows) @ columns

    def tiles(self, points: Points, rows: Array, columns: Array) -> Array:
        gathered = (rows.shape[1] + columns.shape[1]) * points.shape[1]  # values for one tile
        parts = [
            self.tile(points, rows[span, :], self.columns(points, columns[span, :]))
            for span in spans(rows.shape[0], 4 * self.backend.costs.tile_values // gathered)
        ]
        return parts[0] if len(parts) == 1 else self.backend.xp.concat(parts)


class LinearEvaluator(DenseEvaluator):
    """Σ weight * K(source, ·) is the product with one summed row, so no tile is needed."""

    needs_tiles = False

    def __init__(self, kernel: Kernel, backend: Backend, dtype: str, stats: DataStats) -> None:
        super().__init__(kernel, backend, dtype, stats)
        self.full_speed_rows = 1

    def add_tile(self, points: Points, rows: Array, columns: Columns, to: Destination) -> None:
        backend, xp, out = self.backend, self.backend.xp, to.sums
        if (out.shape[0] - columns.shape[1]) * self.width > rows.shape[0] * columns.shape[1]:
            super().add_tile(points, rows, columns, to)  # the tile is the smaller
            return
        summed = backend.zeros((out.shape[0], self.width))
        backend.add_rows(summed, 0, backend.take_rows(points, rows), to.terms)
        product = xp.astype(summed, points.dtype) @ columns
        out[:, to.start : to.start + columns.shape[1]] += xp.astype(product, out.dtype)

    def tile_height(self, width: int) -> int:
        return 16 * super().tile_height(self.width)


def dense_rows(X: Any, rows: NDArray, backend: Backend) -> Array:
    """A float64 copy of X[rows] on the device."""
    if sp.issparse(X):
        return backend.asarray(X[rows].toarray())
    xp = backend.xp
    return xp.astype(backend.take_rows(X, backend.asarray(rows)), xp.float64, copy=False)
