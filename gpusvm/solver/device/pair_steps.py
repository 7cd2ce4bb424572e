"""Sequential minimal optimisation on a Gram block: a GPU's loops around block/rules.py."""

from typing import Annotated, Any

import numpy as np
from cupyx import jit

from gpusvm.backends.base import Array
from gpusvm.backends.cuda.collectives import block, block_argmax, block_max, thread, threads
from gpusvm.backends.cuda.launch import Kernel, real
from gpusvm.solver.block.rules import (
    aim_of,
    curvature_of,
    is_unfinished,
    least_curvature,
    pair_gain,
    pair_step,
    relaxation,
)
from gpusvm.solver.device.report import AIM, BUDGET, GAIN, GAP, LINE, STEPS, TARGET
from gpusvm.solver.device.state import GRADIENT, SIDE, Lines, Members, Table
from gpusvm.solver.kkt import can_fall, can_rise

# K between two slots of a line is grams[line, places[line, s], places[line, t]]. If either array
# has fewer lines than the stack, they repeat.
Grams = Annotated[Array, "real", "blocks height width"]
Places = Annotated[Array, "int64", "tables places"]

_RISES, _FALLS = 1, 2  # bits of a slot's `ways`, which are shifted by two for the second sum


@Kernel
def pair_steps(
    report: Lines,
    table: Table,
    members: Members,
    grams: Grams,
    places: Places,
    work: Annotated[Array, "real", "live two size"],
    all_ways: Annotated[Array, "int32", "live size"],
    sums: int,
    reduction: float,
    spacing: float,
) -> None:
    """A block for each live line. A thread has every threads()-th slot, and thread 0 steps."""
    line = np.int64(report[block(), LINE])
    own, gram, place = members[line], grams[line % len(grams)], places[line % len(places)]
    g, diagonal, ways = work[block()][0], work[block()][1], all_ways[block()]
    size, budget = np.int32(len(g)), np.int64(report[line, BUDGET])

    highest_0, gap_0 = _extremes(table, own, size, 0)
    highest_1, gap_1 = _extremes(table, own, size, 1)
    gap = max(gap_0, gap_1)
    aim = aim_of(gap, report[line, TARGET], reduction)
    if thread() == 0:
        report[line, GAP], report[line, AIM] = gap, aim
    if not is_unfinished(gap, report[line, TARGET], budget):
        return

    # As on the host, the gradient is held from the highest of its sum, and in units of the gap.
    for t in range(thread(), size, threads()):
        ways[t], g[t] = 0, 0
        if own[t] >= 0:
            highest = highest_0 if table[SIDE, own[t]] == 0 else highest_1
            if highest > -np.inf:
                ways[t] = _ways(table, own[t])
                g[t] = (table[GRADIENT, own[t]] - highest) / gap
                diagonal[t] = gram[place[t], place[t]]

    last_move = jit.shared_memory(real, 1)
    violated = jit.shared_memory(np.int32, 1)  # the last pass that found a slope above the aim
    if thread() == 0:
        violated[0] = -1
    target, moved, gain = real(aim / gap), real(0), float(0)
    row_i, row_j = np.int64(0), np.int64(0)
    passes, steps, settled, side = 0, 0, 0, 0
    while steps < budget and settled < sums:
        passes += 1
        side = np.int32(sums) - 1 - side

        # Apply the last step, and find the highest gradient that can rise.
        high, i = real(-np.inf), -1
        for t in range(thread(), size, threads()):
            if moved != 0 and ways[t] != 0:
                g[t] -= moved * (gram[row_i, place[t]] - gram[row_j, place[t]])
            if ways[t] & (_RISES << 2 * side) and g[t] > high:
                high, i = g[t], t
        high, i = block_argmax(high, i, 0)
        moved = 0

        # Its partner is the one whose step would gain most.
        best, j, flat = real(-1), -1, real(0)
        if i >= 0:
            row_i, flat = place[i], least_curvature(diagonal[i], real(spacing))
            for t in range(thread(), size, threads()):
                if ways[t] & (_FALLS << 2 * side) and g[t] < high:
                    curvature = curvature_of(diagonal[i], diagonal[t], gram[row_i, place[t]], flat)
                    if pair_gain(high - g[t], curvature) > best:
                        best, j = pair_gain(high - g[t], curvature), t
                    if high - g[t] > target:
                        violated[0] = passes
        best, j = block_argmax(best, j, 1)
        if violated[0] != passes or j < 0:
            settled += 1
            continue

        row_j = place[j]
        if thread() == 0:
            slope = (high - g[j]) * gap
            curvature = curvature_of(diagonal[i], diagonal[j], gram[row_i, row_j], flat)
            wanted = relaxation(size, steps) * slope / curvature
            step = pair_step(table, own[i], own[j], wanted)
            ways[i], ways[j] = _ways(table, own[i]), _ways(table, own[j])
            last_move[0] = step / gap
            gain += step * (slope - curvature * step / 2)
        jit.syncthreads()
        moved, settled = last_move[0], 0
        steps += 1
    if thread() == 0:
        report[line, STEPS], report[line, GAIN] = steps, gain


def _ways(table: Any, v: Any) -> Any:
    ways = (_RISES if can_rise(table, v) else 0) | (_FALLS if can_fall(table, v) else 0)
    return ways if table[SIDE, v] == 0 else ways << 2


def _extremes(table: Any, own: Any, size: Any, side: Any) -> tuple[Any, Any]:
    """Of one sum: the highest gradient that can rise, and the gap. See kkt.scan."""
    highest, minus_lowest = float(-np.inf), float(-np.inf)
    for t in range(thread(), size, threads()):
        if own[t] >= 0 and table[SIDE, own[t]] == side:
            g = table[GRADIENT, own[t]]
            if g != g:  # after an overflow, which must not pass for an optimum
                highest, minus_lowest = np.inf, np.inf
            if can_rise(table, own[t]) and g > highest:
                highest = g
            if can_fall(table, own[t]) and -g > minus_lowest:
                minus_lowest = -g
    highest, minus_lowest = block_max(highest), block_max(minus_lowest)
    gap = highest + minus_lowest
    return highest, gap if gap > 0 else float(0)
