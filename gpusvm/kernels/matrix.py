"""The kernel matrix of a training set, as an operator. It is never stored unless it is small."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from gpusvm.backends.base import Array, Backend, NDArray, Terms
from gpusvm.backends.threads import Threads, spans
from gpusvm.kernels.columns import UsedColumns
from gpusvm.kernels.evaluator import KernelEvaluator, Points
from gpusvm.kernels.expansion import Expansion
from gpusvm.kernels.formulas import Kernel
from gpusvm.kernels.precision import evaluators_for, is_small, magnitudes_of
from gpusvm.kernels.stats import DataStats, RowStats, data_stats
from gpusvm.kernels.strips.grid import Grid, quickest_grid

_SYMMETRY_SAMPLE = 128
_ASYMMETRY = 1e-4  # allowed, relative to the largest value: float32 rounding is well below it


@dataclass(eq=False)
class KernelMatrix:
    """K(X[order], X[order])."""

    kernel: Kernel
    X: Any
    order: NDArray
    evaluators: list[KernelEvaluator]
    row_stats: RowStats
    backend: Backend
    threads: Threads
    _points: dict[KernelEvaluator, Points] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.order)

    def subset(self, rows: NDArray) -> Self:
        return replace(
            self, order=self.order[rows], row_stats=self.row_stats.take(rows), _points={}
        )

    def points(self, evaluator: KernelEvaluator) -> Points:
        if evaluator not in self._points:
            self._points.clear()
            self._points[evaluator] = evaluator.embed(self.X, self.order, self.threads)
        return self._points[evaluator]

    def release(self) -> None:
        self._points.clear()

    def whole(self, evaluator: KernelEvaluator, rows: slice | None = None) -> Array:
        """K[rows, rows] on the device, or all of it."""
        rows, backend = rows or slice(0, len(self)), self.backend
        points, bands = self.points(evaluator), self._bands(evaluator, rows)
        if len(bands) == 1:
            return evaluator.tile(points, self._index(rows), evaluator.columns(points, rows))
        gram = backend.empty((rows.stop - rows.start,) * 2, evaluator.dtype)

        def fill(band: slice) -> None:
            """Its columns, down to and including their square on the diagonal."""
            corner = 0, band.start - rows.start
            self.fill(gram, corner, evaluator, slice(rows.start, band.stop), band)

        backend.map(self.threads, fill, reversed(bands))
        return gram

    def fill(
        self,
        gram: Array,
        corner: tuple[int, int],
        evaluator: KernelEvaluator,
        rows: slice,
        columns: slice,
    ) -> None:
        """Write K[rows, columns] at `corner` of a symmetric matrix, and at its mirror image."""
        points = self.points(evaluator)
        for right in self._bands(evaluator, columns):
            operand = evaluator.columns(points, right)
            for left in self._bands(evaluator, rows):
                self.threads.check()
                tile = evaluator.tile(points, self._index(left), operand)
                top = corner[0] + left.start - rows.start
                self.backend.put_mirrored(gram, top, corner[1] + right.start - columns.start, tile)

    def _bands(self, evaluator: KernelEvaluator, rows: slice) -> list[slice]:
        """The sides of square tiles."""
        side = int(self.backend.costs.tile_values**0.5)
        side = int((side * min(side, evaluator.tile_height(side))) ** 0.5)
        bands = spans(rows.stop - rows.start, side, multiple=64)
        return [slice(rows.start + band.start, rows.start + band.stop) for band in bands]

    def _index(self, rows: slice) -> Array:
        return self.backend.xp.arange(rows.start, rows.stop, device=self.backend.device)

    def product(
        self, evaluator: KernelEvaluator, terms: Terms, targets: int, rows: NDArray
    ) -> NDArray:
        """out[target, i] = Σ weight * K[source, rows[i]], in bounded memory."""
        return self.product_at(evaluator, terms, targets, self.order[rows])

    def product_at(
        self, evaluator: KernelEvaluator, terms: Terms, targets: int, rows: NDArray
    ) -> NDArray:
        """The same, for `rows` of X itself."""
        sources, source = distinct(terms.source, len(self))
        if not len(sources):
            return np.zeros((targets, len(rows)))
        terms = terms._replace(source=source)
        expansion = Expansion(evaluator, self.X, self.order[sources], terms, targets, self.threads)
        return expansion.at(self.X, rows, self.threads)


@dataclass(frozen=True)
class Samples:
    """Data on a backend, measured once for all the kernels of one name."""

    X: Any
    stats: DataStats | None  # None when the user gives the kernel's values
    backend: Backend
    threads: Threads
    used: UsedColumns | None = None  # if X is only those columns of the data

    @classmethod
    def of(cls, X: Any, kernel: Kernel, zero_sum: bool, backend: Backend, threads: Threads) -> Self:
        if callable(kernel.name):
            return cls(X, None, backend, threads)
        if kernel.name == "linear" and (used := UsedColumns.of(X)):
            return replace(cls.of(used.narrow(X), kernel, zero_sum, backend, threads), used=used)
        if sp.issparse(X) and is_small(*X.shape):
            X = X.toarray()  # one path, so that small dense and sparse fits agree to the last bit
        if not sp.issparse(X):
            X = backend.asarray(X)
        if kernel.is_given:
            return cls(X, None, backend, threads)
        return cls(
            X, data_stats(X, kernel.may_centre(zero_sum), backend, threads), backend, threads
        )

    @property
    def backend_name(self) -> str:
        return self.backend.name

    def matrix(self, kernel: Kernel, order: NDArray, precision: str) -> KernelMatrix:
        row_stats = self.row_stats(kernel, order)
        first, *others = self.evaluators(kernel, row_stats, precision)
        evaluators = [first, *(other for other in others if other.dtype == "float64")]
        matrix = KernelMatrix(
            kernel, self.X, order, evaluators, row_stats, self.backend, self.threads
        )
        if self.stats is None:
            magnitudes = row_stats.magnitudes * _checked_magnitude(matrix)
            matrix.row_stats = row_stats._replace(magnitudes=magnitudes)
        return matrix

    def evaluators(
        self, kernel: Kernel, rows: RowStats, precision: str, many_rows: bool = False
    ) -> list[KernelEvaluator]:
        data = self.X, self.stats, rows.magnitudes
        return evaluators_for(kernel, *data, precision, self.backend, many_rows, lambda: self._grid)

    @cached_property
    def _grid(self) -> Grid | None:
        assert self.stats is not None
        return quickest_grid(self.X, self.stats, self.backend.costs, self.threads)

    def row_stats(self, kernel: Kernel, order: NDArray) -> RowStats:
        if self.stats is None:
            magnitudes = norms = counts = copies = np.ones(len(order))
        else:
            norms, counts = self.stats.norms[order], self.stats.row_nonzeros[order]
            magnitudes, copies = magnitudes_of(kernel, norms), self.stats.copies[order]
            if not (magnitudes.max(initial=0) < 1e75 and norms.max(initial=0) < np.inf):
                raise ValueError(
                    "The dual coefficients or intercepts are not finite: the kernel's values "
                    "overflow. Scale X, or lower gamma or degree."
                )
        return RowStats(norms, counts, copies, magnitudes)


def distinct(rows: NDArray, count: int) -> tuple[NDArray, NDArray]:
    """np.unique with its inverse, for numbers below `count`. It needs no sort."""
    present = np.zeros(count, bool)
    present[rows] = True
    return np.flatnonzero(present), (present.cumsum() - 1)[rows]


def _checked_magnitude(matrix: KernelMatrix) -> float:
    """The magnitude of a given kernel's values, from a sample that must also be symmetric."""
    sample = matrix.subset(np.arange(0, len(matrix), -(-len(matrix) // _SYMMETRY_SAMPLE)))
    values = matrix.backend.to_host(sample.whole(matrix.evaluators[-1]))
    largest = float(np.abs(values).max())
    if np.abs(values - values.T).max() > _ASYMMETRY * largest:
        raise ValueError("The kernel matrix is not symmetric: K[i, j] must equal K[j, i].")
    return float(largest**0.5)
