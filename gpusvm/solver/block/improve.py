"""Improve some blocks of variables: by pair steps, and by Newton steps where those crawl."""

from typing import NamedTuple

import numpy as np

from gpusvm.backends import NUMPY
from gpusvm.backends.base import NDArray
from gpusvm.backends.jit import compiled
from gpusvm.backends.threads import Threads, spans
from gpusvm.solver.block.effort import Effort
from gpusvm.solver.block.newton import gain
from gpusvm.solver.block.pair_steps import Work, load_block, pair_steps
from gpusvm.solver.block.rules import aim_of, relaxation
from gpusvm.solver.gradient import follow_block
from gpusvm.solver.kkt import Box, Extremes, scan
from gpusvm.solver.state import StateArrays
from gpusvm.solver.stopping import History, Limits, StoppingRule, record_gap


class Blocks(NamedTuple):
    """A line for each of several problems, with a slot for each of some of its variables."""

    problems: NDArray
    members: NDArray  # −1 in an unused slot
    gradient: NDArray
    gram: NDArray  # may have spare rows and columns. If there are fewer than lines, they repeat


class _Steps(NamedTuple):
    reduction: float  # of the gap, that is asked of every line
    budget: NDArray  # for each line
    aim: NDArray  # filled in: the gap that it was to reach
    crawled: NDArray  # filled in: its steps, if they used the whole budget


def improve(blocks: Blocks, reduction: float, rule: StoppingRule, threads: Threads) -> None:
    """Cut each block's gap by `reduction`, or to its target. Updates β, but not the gradient.

    A block includes its problem's worst violators, so its gap is the gap of the problem.
    """
    state, (count, size) = rule.state, blocks.members.shape
    effort = Effort(blocks.problems, size, reduction, rule, NUMPY.costs.inner)
    steps = _Steps(effort.reduction, effort.budget, np.empty(count), np.zeros(count, np.intp))
    limits, sums = rule.limits(), state.layout.sums

    def step(lines: slice) -> None:
        scratch = Work.empty(size, sums, blocks.gram.dtype), Extremes.empty(sums)
        stopping = rule.history, limits
        _step_lines(blocks, lines.start, lines.stop, state.arrays, steps, stopping, scratch)

    threads.map(step, spans(count, -(-count // threads.worth(100 * count * size))))
    due = effort.due(steps.crawled)
    threads.map(lambda line: _try_newton(blocks, line, steps, effort, threads), due)


@compiled
def _step_lines(
    blocks: Blocks,
    start: int,
    stop: int,
    arrays: StateArrays,
    steps: _Steps,
    stopping: tuple[History, Limits],
    scratch: tuple[Work, Extremes],
) -> None:
    history, limits = stopping
    work, found = scratch
    for line in range(start, stop):
        problem, members = blocks.problems[line], blocks.members[line]
        gram, gradient = blocks.gram[line % len(blocks.gram)], blocks.gradient[line]
        if not history.live[problem]:
            continue
        gap = scan(found, problem * len(found.highest), arrays.box, members, gradient, gradient[:0])
        record_gap(history, limits, problem, gap, arrays.steps[problem])
        if not history.live[problem]:
            continue
        steps.aim[line] = aim_of(gap, limits.target_gap[problem], steps.reduction)
        allowed = limits.max_steps - arrays.steps[problem]
        budget = min(steps.budget[line], allowed)
        load_block(work, gram, members, gradient, arrays.box, found.highest, gap)
        overshoot = relaxation(len(members), arrays.steps[problem])
        taken = pair_steps(work, gram, members, arrays.box, gap, steps.aim[line], budget, overshoot)
        arrays.steps[problem] += taken
        steps.crawled[line] = taken if taken == budget < allowed else 0


def _try_newton(blocks: Blocks, line: int, steps: _Steps, effort: Effort, threads: Threads) -> None:
    state, members = effort.rule.state, blocks.members[line]
    gram, used = blocks.gram[line % len(blocks.gram)], members >= 0
    beta = state.beta[members]
    change = np.where(used, beta - state.applied[members], 0)
    gradient = blocks.gradient[line].copy()
    follow_block(gradient, gram, change)
    box = Box(
        beta,
        np.where(used, state.batch.lower[members], beta),
        np.where(used, state.batch.upper[members], beta),
        state.layout.constraint_of[members] % state.layout.sums,
    )
    gain_a_step = gain(change, blocks.gradient[line], gradient) / steps.crawled[line]
    effort.try_newton(line, (gram, gradient, box), steps.aim[line], gain_a_step, threads)
    state.beta[members[used]] = beta[used]
