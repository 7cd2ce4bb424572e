"""Data whose entries are whole multiples of one unit, as pixels and counts are, however scaled."""

from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse as sp
from numpy import uintp

from gpusvm.backends.base import NDArray
from gpusvm.backends.compressed import Compressed
from gpusvm.backends.costs import Costs
from gpusvm.backends.jit import compiled, readable, reordering
from gpusvm.backends.threads import Threads, spans
from gpusvm.kernels.stats import DataStats, sample_rows

_MOST_UNITS = 2**14 - 1  # in an entry, so that twice as many fit an int16
_MOST_SQUARED = 2**29 - 1  # units in a row's squared norm, so that any squared distance fits int32
_ROUNDINGS = 2.0**-44, 2.0**-23  # for data that was rounded to float64, and to float32
_VALUES_A_TASK = 1 << 18
_EXACT_WORTH = 1.2  # times the cost of floats, since exact products spare the check
_GRID_WORK = 1e7  # nanoseconds for all kernel values, below which a grid is not looked for


class Grid(NamedTuple):
    """x = centre + unit * (q ± rounding * (|q| + centre_units)), for a whole number q."""

    centre: NDArray
    unit: float
    centre_units: NDArray  # within the data's span, so that an offset excuses nothing
    rounding: float
    pairs: float  # of neighbouring features in a typical row, that are not both at the centre

    @classmethod
    def of_sample(cls, sample: NDArray, centre: NDArray) -> Self | None:
        """The grid that these dense rows lie on, if any. Other rows have yet to be tested."""
        shifted = sample - centre
        levels = np.unique(np.append(np.abs(shifted), 0))
        steps = np.diff(levels)
        steps = steps[steps > levels[-1] / _MOST_UNITS]  # the others are only rounding
        if not (len(steps) and 1e-15 < levels[-1] < 1e15):
            return None
        multiples = np.rint(levels / steps.min())
        unit = float(levels @ multiples / (multiples @ multiples))
        pairs = np.logical_or.reduceat(shifted != 0, np.arange(0, len(centre), 2), axis=1)
        centre_units = np.minimum(np.abs(centre), levels[-1]) / unit
        for rounding in _ROUNDINGS:
            grid = cls(centre, unit, centre_units, rounding, pairs.sum() / len(sample))
            if grid.holds(sample, np.arange(len(sample)), Threads(1)).all():
                return grid
        return None

    @property
    def serves_float64(self) -> bool:
        return self.rounding == _ROUNDINGS[0]

    def holds(self, X: Any, rows: NDArray, threads: Threads) -> NDArray:
        """Which of these rows lie on it, within the range of its whole numbers."""
        held = np.empty(len(rows), bool)
        threads.map(lambda span: _test(held[span], *_dense(X, rows[span]), self), _tasks(X, rows))
        return held

    def in_pairs(self, X: Any, rows: NDArray, threads: Threads) -> tuple[Compressed, NDArray]:
        """Of rows that it holds: q with two int16 to an entry, and |q|²."""
        width, tasks = -(-len(self.centre) // 2), _tasks(X, rows)
        counts, squares = np.zeros(len(rows) + 1, np.intp), np.empty(len(rows), np.int32)

        def convert(span: slice) -> NDArray:
            whole = np.zeros((span.stop - span.start, 2 * width), np.int16)
            _round(whole, squares[span], *_dense(X, rows[span]), self)
            entries = np.empty((2, whole.size // 2), np.int32)
            return entries[:, : _compress(entries, counts[1:][span], whole.view(np.int32))].copy()

        indices, data = np.concatenate(threads.map(convert, tasks), axis=1)
        return Compressed(counts.cumsum(), indices, data, width), squares


def quickest_grid(X: Any, stats: DataStats, costs: Costs, threads: Threads) -> Grid | None:
    """The grid that all the rows lie on, if products are quickest there."""
    count = X.shape[0]
    floats = _EXACT_WORTH * min(costs.dense.at(stats.features), costs.strips.at(stats.nonzeros))
    at_best = costs.grid.at(stats.nonzeros / 2)
    if not at_best < floats or count * count * floats < _GRID_WORK or stats.is_very_sparse:
        return None
    sample = X[sample_rows(count)]
    if grid := Grid.of_sample(sample.toarray() if sp.issparse(X) else sample, stats.centre):
        grid = grid._replace(pairs=min(grid.pairs, stats.nonzeros))
        if costs.grid.at(grid.pairs) < floats and grid.holds(X, np.arange(count), threads).all():
            return grid
    return None


def _tasks(X: Any, rows: NDArray) -> list[slice]:
    return spans(len(rows), _VALUES_A_TASK // X.shape[1])


def _dense(X: Any, rows: NDArray) -> tuple[NDArray, NDArray]:
    return readable(*((X[rows].toarray(), np.arange(len(rows))) if sp.issparse(X) else (X, rows)))


@reordering
def _test(held: NDArray, X: NDArray, rows: NDArray, grid: Grid) -> None:
    centre, centre_units, inverse = grid.centre, grid.centre_units, 1 / grid.unit
    for i in range(len(rows)):
        row, square, misses = X[rows[i]], 0.0, 0
        for k in range(len(row)):
            units = (row[k] - centre[k]) * inverse
            is_whole = abs(units - np.rint(units)) <= grid.rounding * (abs(units) + centre_units[k])
            misses += not (is_whole & (abs(units) <= _MOST_UNITS))
            square += np.rint(units) * np.rint(units)
        held[i] = misses == 0 and square <= _MOST_SQUARED


@compiled
def _round(whole: NDArray, squares: NDArray, X: NDArray, rows: NDArray, grid: Grid) -> None:
    centre, inverse = grid.centre, 1 / grid.unit
    for i in range(len(rows)):
        row, out, square = X[rows[i]], whole[i], 0
        for k in range(len(row)):
            units: Any = np.int32(np.rint((row[k] - centre[k]) * inverse))
            out[k] = units
            square += units * units
        squares[i] = square


@compiled
def _compress(entries: NDArray, counts: NDArray, pairs: NDArray) -> int:
    e = uintp(0)
    for i in range(len(pairs)):
        first = e
        for k in range(pairs.shape[1]):  # a zero is overwritten by the next, which spares a branch
            entries[0, e], entries[1, e] = k, pairs[i, k]
            e += uintp(pairs[i, k] != 0)
        counts[i] = e - first
    return int(e)
