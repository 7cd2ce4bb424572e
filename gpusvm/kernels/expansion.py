"""Weighted sums of kernel values, computed tile by tile and never stored."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from gpusvm.backends.base import Array, Destination, NDArray, Terms
from gpusvm.backends.threads import Threads, spans
from gpusvm.kernels.evaluator import Chunk, Columns, KernelEvaluator, Points, in_chunks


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
        self.count = len(sources)
        self._chunks: tuple[int, list[Chunk]] = 0, []  # with their height

    def at(self, X: Any, rows: NDArray, threads: Threads) -> NDArray:
        """f(X[rows]) on the host."""
        parts = self._by_panels(X, rows, threads, lambda values, _: values)
        parts = self.evaluator.backend.download(parts)
        return np.concatenate([np.empty((self.targets, 0)), *parts], axis=1)

    def map(
        self, X: Any, rows: NDArray, threads: Threads, finish: Callable[[Array, Points], Any]
    ) -> list[Any]:
        """finish(f, points) for one panel of X[rows] after another. f is targets × rows."""
        evaluator, backend = self.evaluator, self.evaluator.backend
        if len(rows) > backend.costs.few_rows * evaluator.cost or evaluator.kernel.is_given:
            return self._by_panels(X, rows, threads, finish)

        # The sources are the wide side of the tile, and are laid out once for all such calls.
        def evaluate(panel: slice) -> Any:
            points, count = evaluator.embed(X, rows[panel], threads), panel.stop - panel.start
            tile = evaluator.tile(points, backend.asarray(np.arange(count)), columns)
            values = backend.zeros((self.targets, count))
            backend.add_rows(values, 0, tile.mT, backend.upload(self.terms))
            return finish(values, points)

        columns, workers = self._columns, self._workers(rows, threads)
        most = 4 * backend.costs.tile_values // max(self.targets, self.count)
        return backend.map(threads, evaluate, spans(len(rows), min(most, -(-len(rows) // workers))))

    def _by_panels(
        self, X: Any, rows: NDArray, threads: Threads, finish: Callable[[Array, Points], Any]
    ) -> list[Any]:
        evaluator, backend = self.evaluator, self.evaluator.backend
        workers = self._workers(rows, threads)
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

    def _workers(self, rows: NDArray, threads: Threads) -> int:
        nanoseconds = self.count * len(rows) * self.evaluator.cost
        return self.evaluator.backend.workers(threads, nanoseconds)

    @cached_property
    def _columns(self) -> Columns:
        return self.evaluator.columns(self.points, slice(0, self.count))

    def _chunks_for(self, width: int) -> list[Chunk]:
        backend = self.evaluator.backend
        height = min(self.count, self.evaluator.tile_height(1 << (width - 1).bit_length()))
        known, chunks = self._chunks
        if known != height:
            chunks = backend.upload(in_chunks(np.arange(self.count), self.terms, height))
            self._chunks = height, chunks
        return chunks
