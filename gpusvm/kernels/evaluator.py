"""A way to evaluate a kernel: one layout of the data, at one precision."""

from abc import ABC, abstractmethod
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from gpusvm.backends.base import Array, Backend, Destination, NDArray, Terms
from gpusvm.backends.costs import Rate
from gpusvm.backends.threads import Threads, spans
from gpusvm.kernels.formulas import Kernel

Points = Any  # rows of data as an evaluator holds them, on the device
Columns = Any  # some points, laid out as the right operand of a tile

_LONGEST_TILE = 2e8  # nanoseconds, so that Ctrl-C is answered promptly


class Chunk(NamedTuple):
    """Terms whose sources make one tile: `terms.source` indexes `rows`."""

    rows: Array
    terms: Terms


class KernelEvaluator(ABC):
    cost: float  # nanoseconds that a kernel value takes, roughly
    width = 1  # values in a point, where they are held dense
    full_speed_rows = 1  # a tile with fewer rows costs much more for each value
    needs_tiles = True  # for a weighted sum of kernel rows, so that keeping them can save work

    def __init__(self, kernel: Kernel, backend: Backend, dtype: str) -> None:
        self.kernel = kernel
        self.backend = backend
        self.dtype = dtype
        self.epsilon = float(np.finfo(dtype).eps) / 2
        self.itemsize = np.dtype(dtype).itemsize
        self.tile_cost = 0.0  # nanoseconds that each tile adds in `tiles`, unless they are batched

    def cost_at(self, rate: Rate, features: float) -> float:
        return rate.at(features) * (1 if self.dtype == "float32" else self.backend.costs.float64)

    @property
    def needs_confirming(self) -> bool:
        """Whether a sample must show that the device rounds as finely as the bound assumes."""
        return self.dtype == "float32"

    def relative_error(self, norms: NDArray) -> NDArray:
        """Of a row's kernel values, from its squared norm: e in error_bound.py."""
        return np.full_like(norms, self.epsilon)

    def error_growth(self, nonzeros: NDArray) -> NDArray:
        """What the sum over a row's features adds to that: c in error_bound.py."""
        return np.ones(len(nonzeros))

    def norms(self, points: Points) -> Array:
        """Squared, about the centre, in the units of X."""
        raise NotImplementedError

    def accepts(self, X: Any, rows: NDArray, threads: Threads) -> NDArray | None:
        """Which of these new rows it can embed. None means any."""
        return None

    @abstractmethod
    def embed(self, X: Any, rows: NDArray, threads: Threads) -> Points:
        """X[rows], ready for `columns` and `tile`."""

    @abstractmethod
    def columns(self, points: Points, index: Array | slice) -> Columns: ...

    @abstractmethod
    def tile(self, points: Points, rows: Array, columns: Columns) -> Array:
        """K(points[rows], columns)."""

    def tiles(self, points: Points, rows: Array, columns: Array) -> Array:
        """K(points[rows[b]], points[columns[b]]) for each b."""
        tiles = [
            self.tile(points, rows[b, :], self.columns(points, columns[b, :]))
            for b in range(rows.shape[0])
        ]
        return tiles[0][None, ...] if len(tiles) == 1 else self.backend.xp.stack(tiles)

    def add_tile(self, points: Points, rows: Array, columns: Columns, to: Destination) -> None:
        """Some evaluators can do this without ever holding the tile."""
        self.backend.add_tile(self.tile(points, rows, columns), to)

    @property
    def worth_caching(self) -> bool:
        return self.needs_tiles and self.cost > self.backend.costs.worth_caching

    def tile_height(self, width: int) -> int:
        """Rows in a tile of this width."""
        values = self.backend.costs.tile_values * 4 // self.itemsize
        gathered = max(64, 8 * values // self.width)  # the rows are copied before the product
        return max(1, min(values // width, self._prompt_height(width), gathered))

    def _prompt_height(self, width: int) -> int:
        return int(_LONGEST_TILE / self.cost) // width


def in_chunks(rows: NDArray, terms: Terms, height: int) -> list[Chunk]:
    """Split terms, whose sources index `rows`, into tiles of at most `height` rows."""
    pieces = spans(len(rows), height)
    if len(pieces) == 1:
        return [Chunk(rows, terms)]
    if not pieces:
        return []
    piece, source = np.divmod(terms.source, pieces[0].stop)
    # Stable, to keep the targets in order. For short integers, it is a counting sort.
    order = piece.astype(np.min_scalar_type(len(pieces))).argsort(kind="stable")
    ordered = terms.target[order], source[order], terms.weight[order]
    ends = np.bincount(piece, minlength=len(pieces)).cumsum().tolist()
    return [
        Chunk(rows[span], Terms(*(array[start:stop] for array in ordered)))
        for span, (start, stop) in zip(pieces, pairwise([0, *ends]), strict=True)
    ]
