"""Gram blocks of pairs of classes, joined from parts so that no kernel value is computed twice.

    K(a, a)  K(a, b)
    K(b, a)  K(b, b)

The diagonal parts serve every pair that has their class, and are kept. The others serve only this
pair, so the whole Gram matrix is never held.
"""

import numpy as np

from gpusvm.backends.base import Array, NDArray
from gpusvm.kernels.evaluator import KernelEvaluator
from gpusvm.kernels.matrix import KernelMatrix
from gpusvm.solver.problem import Layout


class JoinedBlocks:
    def __init__(self, matrix: KernelMatrix, evaluator: KernelEvaluator) -> None:
        self.matrix, self.evaluator = matrix, evaluator
        self._diagonal: dict[tuple[int, int], Array] = {}  # by its first row, and its end

    def entries(self, layout: Layout, held: bool) -> int:
        """In the diagonal parts that a batch lacks, and with `held` in those that are kept."""
        parts = [*self._missing(layout), *(self._diagonal if held else ())]
        return sum((end - first) ** 2 for first, end in parts)

    def _missing(self, layout: Layout) -> list[tuple[int, int]]:
        ends = _ends(layout, np.unique(layout.lane_group))
        return [rows for rows in ends if rows not in self._diagonal]

    def prepare(self, layout: Layout) -> None:
        matrix, missing = self.matrix, self._missing(layout)
        matrix.points(self.evaluator)
        parts = matrix.backend.map(
            matrix.threads, lambda rows: matrix.whole(self.evaluator, slice(*rows)), missing
        )
        self._diagonal.update(zip(missing, parts, strict=True))

    def blocks(self, layout: Layout, problems: NDArray, size: int) -> Array:
        """Each is padded with zeros to `size`."""
        blocks = self.matrix.backend.empty((len(problems), size, size), self.evaluator.dtype)
        for line, problem in enumerate(problems):
            block, end = blocks[line, ...], 0
            placed: list[tuple[slice, int]] = []
            for ends in _ends(layout, layout.lane_group[layout.lane_problem == problem]):
                rows, first, end = slice(*ends), end, end + ends[1] - ends[0]
                block[first:end, first:end] = self._diagonal[ends]
                for others, top in placed:
                    self.matrix.fill(block, (top, first), self.evaluator, others, rows)
                placed.append((rows, first))
            block[end:, :] = block[:, end:] = 0
        return blocks


def _ends(layout: Layout, groups: NDArray) -> list[tuple[int, int]]:
    """Of those that have rows."""
    pairs = zip(layout.edges[groups].tolist(), layout.edges[groups + 1].tolist(), strict=True)
    return [(first, end) for first, end in pairs if first < end]
