"""How the variables of a batch of problems lie over the rows."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from gpusvm.backends.base import NDArray, Terms


@dataclass(frozen=True, eq=False)
class Layout:
    """Rows are sorted into groups. A lane is one variable for each row of one group.

    A pair of classes has a lane on each, and regression has two lanes on its only group. Lanes
    are sorted by group, so the variables of a group form a matrix: lanes × rows.
    """

    edges: NDArray  # group i is the rows from edges[i] up to edges[i + 1]
    lane_group: NDArray
    lane_problem: NDArray
    lane_side: NDArray  # which of its problem's sums it is in
    problems: int
    sums: int
    folds: int = 1  # the problems are so many runs of problems over the same rows

    @cached_property
    def lengths(self) -> NDArray:
        return np.asarray((self.edges[1:] - self.edges[:-1])[self.lane_group])

    @cached_property
    def offsets(self) -> NDArray:
        """Where each lane's variables start, and the last one's end."""
        return np.concatenate([[0], self.lengths.cumsum()])

    @cached_property
    def row_of(self) -> NDArray:
        """Of each variable."""
        return ranges(self.edges[self.lane_group], self.lengths)

    @cached_property
    def constraint_of(self) -> NDArray:
        """Of each variable: problem * sums + side."""
        return self.spread(self.lane_problem * self.sums + self.lane_side)

    @cached_property
    def problem_of(self) -> NDArray:
        """Of each variable: its problem."""
        return self.constraint_of if self.sums == 1 else self.spread(self.lane_problem)

    @cached_property
    def sizes(self) -> NDArray:
        """The number of variables in each problem."""
        return np.bincount(self.lane_problem, self.lengths, self.problems).astype(np.intp)

    @cached_property
    def by_problem(self) -> NDArray:
        """The variables, problem after problem."""
        lanes = self.lane_problem.argsort(kind="stable")
        return ranges(self.offsets[lanes], self.lengths[lanes])

    @cached_property
    def variables_a_row(self) -> float:
        """Within one problem."""
        return len(self.lane_group) / len(
            set((self.lane_group * self.problems + self.lane_problem).tolist())
        )

    @cached_property
    def rows_in_use(self) -> NDArray:
        groups = np.unique(self.lane_group)
        return ranges(self.edges[groups], np.diff(self.edges)[groups])

    @cached_property
    def _starts(self) -> NDArray:
        return np.asarray(self.sizes.cumsum() - self.sizes)

    def variables_of(self, problems: NDArray) -> NDArray:
        """Problem after problem."""
        return np.asarray(self.by_problem[ranges(self._starts[problems], self.sizes[problems])])

    def spread(self, of_lanes: NDArray) -> NDArray:
        return of_lanes.repeat(self.lengths)

    def total(self, values: NDArray) -> NDArray:
        """The sum over each problem's variables."""
        return np.bincount(self.lane_problem, self._lane_totals(values), self.problems)

    def sum_totals(self, values: NDArray) -> NDArray:
        """Likewise over each sum's."""
        constraint = self.lane_problem * self.sums + self.lane_side
        return np.bincount(constraint, self._lane_totals(values), self.problems * self.sums)

    def _lane_totals(self, values: NDArray) -> NDArray:
        totals, present = np.zeros(len(self.lengths)), self.lengths > 0
        totals[present] = np.add.reduceat(values, self.offsets[:-1][present], dtype=np.float64)
        return totals

    def terms(self, variables: NDArray, weights: NDArray) -> Terms:
        """Weights on rows, for each problem. Two variables on one row make one term."""
        if self.variables_a_row == 1:
            order = self.problem_of[variables].argsort(kind="stable")
            return Terms(
                self.problem_of[variables[order]], self.row_of[variables[order]], weights[order]
            )
        rows = int(self.edges[-1])
        keys, place = np.unique(
            self.problem_of[variables] * rows + self.row_of[variables], return_inverse=True
        )
        summed = np.bincount(place, weights, len(keys)).astype(np.float64, copy=False)
        problem, row = np.divmod(keys[summed != 0], rows)
        return Terms(problem, row, summed[summed != 0])

    def restricted(self, rows: NDArray) -> Self:
        """The same lanes over some sorted rows, which are numbered afresh."""
        return replace(self, edges=np.searchsorted(rows, self.edges))


@dataclass(frozen=True, eq=False)
class Batch:
    layout: Layout
    linear: NDArray  # p
    lower: NDArray
    upper: NDArray
    start: NDArray  # feasible: it fixes the sums

    @classmethod
    def single(cls, linear: NDArray, lower: NDArray, upper: NDArray, start: NDArray) -> Self:
        """One problem with one sum, and a variable for each row."""
        lane = np.zeros(1, np.intp)
        layout = Layout(np.array([0, len(linear)]), lane, lane, lane, problems=1, sums=1)
        linear, lower, upper, start = np.array([linear, lower, upper, start], np.float64)
        return cls(layout, linear, lower, upper, start)

    def objective(self, beta: NDArray, gradient: NDArray) -> NDArray:
        return -0.5 * self.layout.total(beta * (self.linear + gradient))


def ranges(starts: NDArray, lengths: NDArray) -> NDArray:
    """range(start, start + length) for each start and length, joined."""
    shifts = (starts - lengths.cumsum() + lengths).repeat(lengths)
    return np.asarray(shifts + np.arange(len(shifts)))


def padded(values: NDArray, lengths: NDArray, fill: int) -> NDArray:
    """Consecutive runs of `values` as the rows of a table."""
    table = np.full((len(lengths), max(1, lengths.max())), fill)
    table[np.arange(table.shape[1]) < lengths[:, None]] = values
    return table
