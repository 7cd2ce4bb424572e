"""What each route would cost, in nanoseconds of one worker. A wrong estimate costs only time."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from gpusvm.backends.base import Backend, NDArray
from gpusvm.kernels.evaluator import KernelEvaluator
from gpusvm.solver.problem import Layout

USUAL_SUPPORT = 0.15  # of the variables, where nothing is known

_STEPS = 3  # for each support vector
_PASSING = 1.2  # variables that move or join a working set, for each that stays
_NEW_MEMBERS = 192  # of a working set, beside its support vectors
_UPDATES = 5  # that a support vector's row takes part in

# Whole blocks that are computed one by one, joined from parts, or cut from one Gram matrix; or
# else working sets.
type RouteName = Literal["computed", "joined", "cut", "rounds"]


class Route(NamedTuple):
    name: RouteName
    saving: float = 0.0  # nanoseconds that cutting saves on this batch, once the matrix is held


@dataclass(frozen=True)
class Estimates:
    layout: Layout
    rows: int
    evaluator: KernelEvaluator
    home: Backend  # of the blocks
    workers: int

    def computed(self) -> float:
        folds, inner = self.layout.folds, self.home.costs.inner
        if self.layout.sizes.max() > inner.largest_computed * min(2, folds):
            return math.inf
        return (self._entries * (self._value + inner.fresh_value / 2) + self._tiles) / folds

    def joined(self, diagonal: float) -> float:
        """`diagonal` is the entries of the groups' own parts that are not yet held."""
        layout, inner = self.layout, self.home.costs.inner
        problems = layout.problems // layout.folds
        if len(layout.lane_group) != 2 * layout.problems or problems < self.workers + 2:
            return math.inf
        if self.evaluator.kernel.name == "precomputed":  # each part would read its rows again
            return math.inf
        across = (self._entries - float(layout.lengths @ layout.lengths)) / 2
        tiles = self._tiles + layout.problems * self.evaluator.backend.costs.tile
        each = across * self._value + self._entries * inner.joined_value + tiles
        return each / layout.folds + self._symmetric(diagonal)

    def cut(self) -> float:
        """Once the Gram matrix is held. A problem over all the rows reads it in place."""
        copied = self.layout.sizes[self.layout.sizes != self.rows]
        return self.home.costs.inner.cut_value * float(copied @ copied) / self.layout.folds

    def gram(self) -> float:
        return self.evaluator.backend.costs.tile + self._symmetric(self.rows**2)

    def rounds(self, support: float) -> float:
        """Less what they save in steps, which the other estimates leave out.

        `support` is the share of the variables that end as support vectors.
        """
        layout, evaluator, inner = self.layout, self.evaluator, self.home.costs.inner
        costs = evaluator.backend.costs
        members = np.minimum(layout.sizes, support * layout.sizes + _NEW_MEMBERS)
        blocks = _PASSING * float(members @ members) * (self._value + inner.placed_value)
        values = min(_PASSING * support * self._entries / layout.variables_a_row**2, self.rows**2)
        if evaluator.worth_caching:
            reads = _UPDATES * support * self._entries * costs.cached_value
            updates = values * evaluator.cost + self._written(values) + reads
        else:
            updates = _UPDATES / 2 * values * evaluator.cost * evaluator.needs_tiles
        managing = layout.problems * (inner.problem + 8 * evaluator.tile_cost)
        managing += len(layout.row_of) * inner.variable
        managing *= self.workers  # all but one of which wait
        managing += costs.rounds * max(2, self.workers)  # it was measured beside two
        return (
            blocks + self._tiles + updates + managing - self._steps(support, layout.sizes - members)
        )

    def _steps(self, support: float, slots: NDArray) -> float:
        """On so many slots of each problem. Workers that have no problem of their own wait."""
        inner, problems = self.home.costs.inner, self.layout.problems
        steps = _STEPS * max(support, USUAL_SUPPORT)  # the fewer are free, the stiffer, as a rule
        total = steps * inner.pair_step.per_feature * float(self.layout.sizes @ slots)
        return total * max(1, self.workers / problems) / min(inner.together, problems)

    def _symmetric(self, entries: float) -> float:
        return entries * (self._value - self.evaluator.cost / 2) + self._written(entries)

    def _written(self, values: float) -> float:
        inner = self.home.costs.inner
        return values * inner.fresh_value + inner.far_value * max(0, values - inner.near_values)

    @cached_property
    def _entries(self) -> float:
        return float(self.layout.sizes @ self.layout.sizes)

    @cached_property
    def _value(self) -> float:
        """For one entry of a block, brought home."""
        backend = self.evaluator.backend
        return self.evaluator.cost + (0 if self.home is backend else backend.costs.host_value)

    @cached_property
    def _tiles(self) -> float:
        """To start a tile for each problem, and gather its rows."""
        evaluator = self.evaluator
        gathered = 2 * len(self.layout.row_of) * evaluator.width * evaluator.itemsize
        starts = self.layout.problems * evaluator.tile_cost
        return starts + gathered * evaluator.backend.costs.gathered_byte
