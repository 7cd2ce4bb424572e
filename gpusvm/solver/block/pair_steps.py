"""Sequential minimal optimisation on a Gram block: the host's loops around rules.py."""

from typing import Any, NamedTuple, Self

import numpy as np

from gpusvm.backends.base import NDArray
from gpusvm.backends.jit import bits_of, inlined
from gpusvm.solver.block.rules import (
    curvature_of,
    least_curvature,
    pair_gain,
    pair_step,
)
from gpusvm.solver.kkt import Box, can_fall, can_rise

_LEAST_MASK = (1 << 13) - 1  # of a rank's bits: values that differ by rounding alone should tie
_BARRED = 1e30  # taken away to leave a variable out of a maximum without a branch


class Work(NamedTuple):
    """A block's own values for each slot, in the precision of its Gram block."""

    gradient: NDArray  # from the highest of its sum, and in units of the gap
    diagonal: NDArray
    rise_bar: NDArray  # sums × slots: zero, or _BARRED
    fall_bar: NDArray

    @classmethod
    def empty(cls, size: int, sums: int, dtype: Any) -> Self:
        table = np.empty((2 + 2 * sums, size), dtype)
        return cls(table[0], table[1], table[2 : 2 + sums], table[2 + sums :])


@inlined
def load_block(
    work: Work,
    gram: NDArray,
    members: NDArray,
    gradient: NDArray,
    box: Box,
    highest: NDArray,
    gap: float,
) -> None:
    """`highest` is for each of the problem's one or two sums."""
    for t, v in enumerate(members):
        own = box.constraint_of[v] & (len(highest) - 1)
        for side in range(len(highest)):
            inside = (v >= 0) & (side == own)
            work.rise_bar[side, t] = 0.0 if inside & can_rise(box, v) else _BARRED
            work.fall_bar[side, t] = 0.0 if inside & can_fall(box, v) else _BARRED
        movable = (v >= 0) & (box.lower[v] < box.upper[v]) & (highest[own] > -np.inf)
        work.gradient[t] = (gradient[t] - highest[own]) / gap if movable else 0.0
        work.diagonal[t] = gram[t, t]


@inlined
def pair_steps(
    work: Work,
    gram: NDArray,
    members: NDArray,
    box: Box,
    gap: float,
    aim: float,
    budget: int,
    overshoot: float,
) -> int:
    """After `load_block`: step until the gap is at `aim`, within the budget. Returns the steps."""
    g, diagonal, sums = work.gradient, work.diagonal, len(work.rise_bar)
    real = g.dtype.type
    target = bits_of(real(aim / gap))
    mask = _LEAST_MASK
    while mask + 1 < len(g):
        mask += mask + 1
    row_i = row_j = gram[0]
    moved = last_high = real(0)
    steps = settled = side = 0
    while steps < budget and settled < sums:
        side = sums - 1 - side
        rise_bar, fall_bar = work.rise_bar[side], work.fall_bar[side]

        # Apply the last step, and find the highest gradient that can rise.
        best = nothing = _rank(real(-np.inf), 0, mask)
        for t in range(len(g)):
            updated = g[t] - moved * (row_i[t] - row_j[t])
            g[t] = updated
            rank = _rank(updated - last_high - rise_bar[t], t, mask)
            best = rank if rank > best else best
        moved = real(0)
        i = best & mask
        high = g[i] - rise_bar[i]
        row_i, own = gram[i], diagonal[i]

        # Its partner is the one whose step would gain most.
        best = steepest = nothing
        flat = real(least_curvature(own, np.finfo(g.dtype).eps))
        for t in range(len(g)):
            slope = high - g[t] - fall_bar[t]
            slope = slope if slope > real(0) else real(0)
            gain = pair_gain(slope, curvature_of(own, diagonal[t], row_i[t], flat))
            rank = _with_slot(bits_of(gain), t, mask)  # neither is negative
            best = rank if rank > best else best
            rank = bits_of(slope)
            steepest = rank if rank > steepest else steepest
        j = best & mask
        if steepest <= target or high - g[j] - fall_bar[j] <= 0:
            settled += 1
            continue

        row_j = gram[j]
        curvature = curvature_of(own, diagonal[j], row_i[j], flat)
        wanted = overshoot * (high - g[j]) * gap / curvature
        moved = real(pair_step(box, members[i], members[j], wanted) / gap)
        rise_bar[i] = 0.0 if can_rise(box, members[i]) else _BARRED
        fall_bar[j] = 0.0 if can_fall(box, members[j]) else _BARRED
        fall_bar[i] = rise_bar[j] = 0.0
        last_high = high
        settled = 0
        steps += 1
    return steps


@inlined
def _rank(value: Any, slot: int, mask: int) -> Any:
    """An integer that sorts as `value` does, with `slot` in the low bits of `mask`.

    An argmax is then a plain integer maximum, which the compiler vectorises.
    """
    bits = bits_of(value)
    word = type(bits)
    ordered = word(bits ^ np.iinfo(word).max) if bits < 0 else bits  # negatives sort backwards
    return _with_slot(ordered, slot, mask)


@inlined
def _with_slot(bits: Any, slot: int, mask: int) -> Any:
    word = type(bits)
    return word(word(bits & word(~mask)) | word(slot))
