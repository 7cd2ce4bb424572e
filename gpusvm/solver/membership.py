"""How large a working set is, and who leaves it. The host and a GPU share these rules.

A member keeps its slot until the slot is wanted, so a round computes only the new members' rows.
A set grows to hold all the free variables of its problem, as far as memory allows.
"""

import math
from typing import Any

from gpusvm.backends.base import NDArray
from gpusvm.backends.costs import InnerCosts
from gpusvm.backends.jit import inlined
from gpusvm.kernels.evaluator import KernelEvaluator
from gpusvm.solver.problem import Layout

SMALLEST_BLOCK, LARGEST_BLOCK = 128, 1 << 13

_BLOCK_SHARE = 0.4  # of the memory budget, at most, for the Gram blocks
_MULTIPLE = 64  # new members come in multiples of this, which suits every product
_MOST_NEW = 1024
_GROWTH = 3  # new members, for each of the last round's that moved
_FIRST_SHARE = 1 / 32  # of the variables, in the first round: a sample that gives a rough model
_REDUCTION, _LATE_REDUCTION = 0.2, 0.01  # of a block's gap in a round; late, few are left to join

# A member's priority falls by one each round: from _FREE while it is free, and from _BOUNDED once
# it has come to a bound. An unused slot has none.
_FREE, _BOUNDED = 32, 16
NEW = _FREE + 1  # until its first inner solve


def capacity_for(layout: Layout, itemsize: int, budget: float) -> tuple[int, float]:
    """The most slots that a set may have, and the bytes of the budget that the blocks then take."""
    entry_bytes = itemsize * layout.problems
    affordable = int((_BLOCK_SHARE * budget / entry_bytes) ** 0.5)
    capacity = min(affordable, LARGEST_BLOCK, int(layout.sizes.max()) + _MULTIPLE)
    return max(SMALLEST_BLOCK, capacity), capacity**2 * entry_bytes


class Growth:
    """The size of some problems' working sets, which is the same for them all."""

    def __init__(
        self,
        problems: NDArray,
        layout: Layout,
        evaluator: KernelEvaluator,
        inner: InnerCosts,
        capacity: int,
        free_at_start: float,
    ) -> None:
        self.capacity, self.ways = capacity, 2 * layout.sums
        variables, costs = int(layout.sizes[problems].max()), evaluator.backend.costs
        # New members may cost about as much as the update that every round must make.
        update = variables * (costs.cached_value if evaluator.worth_caching else evaluator.cost)
        shared = evaluator.full_speed_rows / layout.problems**0.5  # others' rows fill tiles too
        affordable = max(update / (evaluator.cost + inner.placed_value), shared)
        self.most = min(_MOST_NEW, capacity // 2, _MULTIPLE * max(1, int(affordable / _MULTIPLE)))
        self.wanted = max(_FIRST_SHARE * variables, free_at_start)  # new members, next round
        self.free = 0  # the most free members that any of the sets has
        self.size = self.arriving = 0  # slots, and those of them that are for new members

    def advance(self) -> None:
        """To the sizes of the next round."""
        wanted = _MULTIPLE * max(1, math.ceil(self.wanted / _MULTIPLE))
        self.arriving = min(self.most, wanted) // self.ways * self.ways
        self.size = max(self.size, min(self.capacity, self.free + self.arriving))

    @property
    def reduction(self) -> float:
        return _REDUCTION if self.wanted > _MULTIPLE else _LATE_REDUCTION

    def record(self, free: int, useful: int) -> None:
        """The most members of one set that are free, and that are new and have moved."""
        self.free, self.wanted = free, _GROWTH * useful


@inlined
def next_priority(priority: int, is_free: bool, has_moved: bool) -> int:
    if is_free:
        return max(priority - 1, _BOUNDED + 1) if priority > _BOUNDED else _FREE
    return _BOUNDED if has_moved or priority > _BOUNDED else max(priority - 1, 1)


@inlined
def eviction_cut(tally: Any, wanted: int) -> tuple[int, int]:
    """From the count at each priority: the one below which all leave, and how many leave at it."""
    cut = 0
    while tally[cut] < wanted:
        wanted -= tally[cut]
        cut += 1
    return cut, wanted
