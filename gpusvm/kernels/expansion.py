"""Weighted sums of kernel values, computed tile by tile and never stored."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from gpusvm.backends.base import Array, Destination, NDArray, Terms
from gpusvm.backends.threads import Threads, spans
from gpusvm.kernels.evaluator import Chunk, Columns, KernelEvaluator, Points, in_chunks

_COSTLY_VALUE = 16  # nanoseconds, beyond which no more rows count as few
_BANDS = 8  # of sources, whatever the threads, so that their sums round alike
_BAND_NANOSECONDS = 8000  # at least, for one row's values in a band


class Expansion:
    """The functions f_target(z) = Σ weight * K(X[sources[source]], z)."""

    def __init__(
        self,
        evaluator: KernelEvaluator,
        X: Any,
        sources: NDArray,
        terms: Terms,
        targets: int,
        threads: Threads,
    ) -> None:
        self.evaluator, self.terms, self.targets = evaluator, terms, targets
        self.points = evaluator.embed(X, sources, threads)
        self.count, costs = len(sources), evaluator.backend.costs
        few = costs.few_rows * min(evaluator.cost, _COSTLY_VALUE)
        self._few_rows = int(min(few, costs.tile_values / targets))  # are evaluated by bands
        self._chunks: tuple[int, list[Chunk]] = 0, []  # with their height

    def at(self, X: Any, rows: NDArray, threads: Threads) -> NDArray:
        """f(X[rows]) on the host."""
        parts = self.map(X, rows, threads, lambda values, _: values)
        parts = self.evaluator.backend.download(parts)
        return np.concatenate([np.empty((self.targets, 0)), *parts], axis=1)

    def map(
        self, X: Any, rows: NDArray, threads: Threads, finish: Callable[[Array, Points], Any]
    ) -> list[Any]:
        """finish(f, points) for one panel of X[rows] after another. f is targets × rows."""
        if 0 < len(rows) <= self._few_rows and self.count and not self.evaluator.kernel.is_given:
            points = self.evaluator.embed(X, rows, threads)
            return [finish(self._by_bands(points, len(rows), threads), points)]
        return self._by_panels(X, rows, threads, finish)

    def _by_bands(self, points: Points, count: int, threads: Threads) -> Array:
        """For a few rows, the sources are the tile's wide side, and the workers share them out."""
        evaluator, backend = self.evaluator, self.evaluator.backend
        index = backend.asarray(np.arange(count))

        def evaluate(band: tuple[Columns, Terms]) -> Array:
            columns, terms = band
            values = backend.zeros((self.targets, count))
            backend.add_rows(values, 0, evaluator.tile(points, index, columns).mT, terms)
            return values

        first, *others = backend.map(threads, evaluate, self._bands)
        return sum(others, first)

    def _by_panels(
        self, X: Any, rows: NDArray, threads: Threads, finish: Callable[[Array, Points], Any]
    ) -> list[Any]:
        evaluator, backend = self.evaluator, self.evaluator.backend
        workers = backend.workers(threads, self.count * len(rows) * evaluator.cost)
        # Few or cheap values make wider panels, to outweigh the cost of a task.
        cheapness = (
            20 * backend.costs.tile / (self.count * backend.costs.panel_width * evaluator.cost)
        )
        width = min(
            int(backend.costs.panel_width * min(1, max(1 / 4, cheapness))),
            4 * backend.costs.tile_values // self.targets,
            max(64, 16 * backend.costs.tile_values // evaluator.width),
            max(64, -(-len(rows) // workers)),
        )
        panels = spans(len(rows), width, multiple=min(64, max(1, width)))
        chunks = self._chunks_for(panels[0].stop if panels else 1)

        def evaluate(panel: slice) -> Any:
            values = backend.zeros((self.targets, panel.stop - panel.start))
            points = evaluator.embed(X, rows[panel], threads)
            columns = evaluator.columns(points, slice(0, panel.stop - panel.start))
            for chunk in chunks:
                threads.check()
                to = Destination(values, 0, chunk.terms)
                evaluator.add_tile(self.points, chunk.rows, columns, to)
            return finish(values, points)

        return backend.map(threads, evaluate, panels)

    @cached_property
    def _bands(self) -> list[tuple[Columns, Terms]]:
        """The sources, laid out once for all calls."""
        evaluator = self.evaluator
        shared = max(-(-self.count // _BANDS), int(_BAND_NANOSECONDS / evaluator.cost))
        width = min(shared, evaluator.tile_height(self._few_rows))
        chunks = in_chunks(np.arange(self.count), self.terms, width)
        return [
            (evaluator.columns(self.points, span), evaluator.backend.upload(chunk.terms))
            for span, chunk in zip(spans(self.count, width), chunks, strict=True)
        ]

    def _chunks_for(self, width: int) -> list[Chunk]:
        backend = self.evaluator.backend
        height = min(self.count, self.evaluator.tile_height(1 << (width - 1).bit_length()))
        known, chunks = self._chunks
        if known != height:
            chunks = backend.upload(in_chunks(np.arange(self.count), self.terms, height))
            self._chunks = height, chunks
        return chunks
