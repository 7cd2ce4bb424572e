"""Gram blocks of pairs of classes, joined from parts so that no kernel value is computed twice.

    K(a, a)  K(a, b)
    K(b, a)  K(b, b)

The diagonal parts serve every pair that has their class, and are kept. The others serve only this
pair, so the whole Gram matrix is never held.
"""

from functools import partial
from itertools import accumulate

import numpy as np

from gpusvm.backends.base import Array, NDArray
from gpusvm.kernels.evaluator import KernelEvaluator
from gpusvm.kernels.matrix import KernelMatrix
from gpusvm.solver.problem import Layout


class JoinedBlocks:
    def __init__(self, matrix: KernelMatrix, evaluator: KernelEvaluator) -> None:
        self.matrix, self.evaluator = matrix, evaluator
        self._diagonal: dict[slice, Array] = {}  # by its rows

    @property
    def held_entries(self) -> int:
        return sum(part.size for part in self._diagonal.values())

    def missing_entries(self, layout: Layout) -> int:
        return sum((rows.stop - rows.start) ** 2 for rows in self._missing(layout))

    def clear(self) -> None:
        self._diagonal.clear()

    def prepare(self, layout: Layout) -> None:
        """For the batch whose blocks are asked for next."""
        self.layout, matrix, missing = layout, self.matrix, self._missing(layout)
        matrix.points(self.evaluator)
        parts = matrix.backend.map(matrix.threads, partial(matrix.whole, self.evaluator), missing)
        self._diagonal.update(zip(missing, parts, strict=True))

    def blocks(self, problems: NDArray, size: int) -> Array:
        """Each is padded with zeros to `size`."""
        layout = self.layout
        blocks = self.matrix.backend.empty((len(problems), size, size), self.evaluator.dtype)
        for line, problem in enumerate(problems):
            block = blocks[line, ...]
            lanes = _rows_of(layout, layout.lane_group[layout.lane_problem == problem])
            edges = [0, *accumulate(rows.stop - rows.start for rows in lanes)]
            for b, rows in enumerate(lanes):
                block[edges[b] : edges[b + 1], edges[b] : edges[b + 1]] = self._diagonal[rows]
                for a in range(b):
                    self.matrix.fill(block, (edges[a], edges[b]), self.evaluator, lanes[a], rows)
            if edges[-1] < size:
                block[edges[-1] :, :] = block[:, edges[-1] :] = 0
        return blocks

    def _missing(self, layout: Layout) -> list[slice]:
        wanted = _rows_of(layout, np.unique(layout.lane_group))
        return [rows for rows in wanted if rows not in self._diagonal]


def _rows_of(layout: Layout, groups: NDArray) -> list[slice]:
    """Of those that have any."""
    edges = layout.edges.tolist()
    return [slice(edges[g], edges[g + 1]) for g in groups.tolist() if edges[g] < edges[g + 1]]
