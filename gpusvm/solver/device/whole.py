"""Whole blocks on the device. Where the Gram matrix is held, the steps read it in place."""

from typing import Annotated

import cupy
import numpy as np

from gpusvm.backends.base import Array, NDArray
from gpusvm.backends.cuda.collectives import grid_thread
from gpusvm.backends.cuda.launch import Kernel, grid_for
from gpusvm.solver.device import pair_steps
from gpusvm.solver.device.inner_solve import InnerSolve, Stack
from gpusvm.solver.device.report import Report
from gpusvm.solver.device.state import GRADIENT, DeviceLayout, DeviceState, Members, Table
from gpusvm.solver.engine import WholeBlocks
from gpusvm.solver.grams import Grams
from gpusvm.solver.routes import Route
from gpusvm.solver.stopping import StoppingRule

_VALUES_A_SLOT = 10  # in a stack's tables, counted as float32


class DeviceWhole(WholeBlocks):
    def __init__(self, grams: Grams, rule: StoppingRule, layout: DeviceLayout) -> None:
        self.grams, self.rule, self.layout = grams, rule, layout
        self.point = DeviceState(rule.state, grams.home)
        self.is_warm = not np.array_equal(rule.state.beta, rule.state.applied)

    def stack_lines(self, route: Route) -> int:
        layout, costs = self.rule.state.layout, self.grams.home.costs
        size = max(1, int(layout.sizes.max()))
        values = size * (_VALUES_A_SLOT * layout.folds + size * (route.name == "computed"))
        # A launch that follows the moves may read every entry.
        prompt = costs.inner.longest_call / (costs.cached_value * size * size * layout.folds)
        lines = int(min(costs.stack_values // values, prompt))
        while lines > 1 and not self.grams.affords(lines * values):
            lines //= 2
        return lines

    def load(self, problems: NDArray, originals: NDArray, route: Route) -> Stack:
        backend, size = self.point.backend, max(1, self.rule.state.layout.sizes[problems].max())
        members, rows = cupy.empty((2, len(problems), size), np.int64)
        listed = backend.asarray(problems.astype(np.int64))
        _list_members(*grid_for(members.size), members, rows, listed, *self.layout[:3])
        if route.name == "cut":
            grams, places = self.grams.compute_gram()[None], rows
        else:
            grams = self.grams.blocks(route, originals, rows[: len(originals)])
            places = backend.asarray(np.arange(size, dtype=np.int64)[None])
        stack = Stack(problems, members, grams, places, int(size))
        if self.is_warm:
            report = Report(len(problems), 0, backend)
            report.send()
            self._follow(stack, report)
            self.point.count_moves(problems, report)
        return stack

    def improve(self, stack: Stack, reduction: float) -> None:
        inner = InnerSolve(stack, reduction, self.rule, self.point, groups=0)
        inner.launch()
        self._follow(stack, inner.report)
        if len(due := inner.record_steps()):
            inner.try_newton(due, self.grams.matrix.threads)
            self._follow(stack, inner.report)
        inner.end()

    def read_gradient(self) -> NDArray:
        return self.point.read()

    def _follow(self, stack: Stack, report: Report) -> None:
        _, members, grams, places, size = stack
        change = self.point.take_moves(report, members, size)
        _follow(*grid_for(change.size), self.point.table, change, members, grams, places)
        report.receive()


@Kernel
def _list_members(
    members: Members,
    rows: Members,
    problems: Annotated[Array, "int64", "lines"],
    row_of: Annotated[Array, "int64", "variables"],
    by_problem: Annotated[Array, "int64", "variables"],
    starts: Annotated[Array, "int64", "edges"],
) -> None:
    """A thread for each slot."""
    line, slot = grid_thread() // members.shape[1], grid_thread() % members.shape[1]
    if line < len(members):
        members[line, slot], rows[line, slot] = -1, 0
        k = starts[problems[line]] + slot
        if k < starts[problems[line] + 1]:
            members[line, slot], rows[line, slot] = by_problem[k], row_of[by_problem[k]]


@Kernel
def _follow(
    table: Table,
    change: Annotated[Array, "float64", "lines capacity"],
    members: Members,
    grams: pair_steps.Grams,
    places: pair_steps.Places,
) -> None:
    """A thread for each slot: gradient −= K change, summed in float64."""
    size = change.shape[1]
    line, slot = grid_thread() // size, grid_thread() % size
    if line < len(members) and members[line, slot] >= 0:
        gram, place = grams[line % len(grams)], places[line % len(places)]
        total = float(0)
        for other in range(size):
            if change[line, other] != 0:
                total += change[line, other] * gram[place[other], place[slot]]
        table[GRADIENT, members[line, slot]] -= total
