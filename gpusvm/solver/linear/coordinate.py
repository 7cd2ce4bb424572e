"""Coordinate descent on the dual, for several problems in each sweep over the rows.

Hsieh, Chang, Lin, Keerthi and Sundararajan, "A dual coordinate descent method for large-scale
linear SVM", 2008. Nothing is quicker where cap * |x|² is small, as for text and embeddings. A fixed
sum is kept by the method of multipliers: its intercept has a ridge about its own last value.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import uintp

from gpusvm.backends.base import NDArray
from gpusvm.backends.cpu.simd import add_multiple, load_line, spread_line, store
from gpusvm.backends.jit import CACHE_LINE, LINE, compiled, inlined, prefetch, read_only, reordering
from gpusvm.backends.threads import spans
from gpusvm.solver.linear.goals import Goal
from gpusvm.solver.linear.problem import Point, Problem, conjugate, loss

_ALPHA, _LINEAR, _BOUND = range(3)  # of a variable
# Of a problem: what a sweep has seen, and then what outlasts it.
_VIOLATION, _GAP, _VISITS, _DUAL, _CUT = range(5)
_MOST_FETCHED = 64  # values of a row, after which the processor follows by itself
_AHEAD = 8  # rows, whose memory is asked for early
_VALUES_A_CALL = 1 << 26  # so that Ctrl-C is answered
_MULTIPLIER_STEP = 0.03  # of a typical squared norm

_loss, _conjugate = inlined(loss), inlined(conjugate)


class _State(NamedTuple):
    table: NDArray  # rows × problems × copies × fields, so that a row's are together
    awake: NDArray  # rows × problems: those that shrinking has not set aside
    w: NDArray  # problems × features
    steps: NDArray  # of each problem, on one row
    intercepts: NDArray  # problems × sides
    seen: NDArray  # problems × fields
    norms: NDArray
    sides: NDArray
    constant: float  # the intercept's entry in each row, squared
    squared: bool


class CoordinateDescent:
    """The problems share their design, their loss and their ridge."""

    def __init__(
        self, problems: list[Problem], starts: list[NDArray], goal: Goal, seed: int
    ) -> None:
        first = problems[0]
        self.problems, self.goal, self.design = problems, goal, first.design
        design, count = first.design, len(problems)
        X, index = design.X, np.int32 if design.features < 1 << 31 else np.int64
        self._rows: tuple[Any, ...] = (
            (
                read_only(X.data),
                read_only(X.indices.astype(index, copy=False)),
                X.indptr.astype(np.intp),
            )
            if design.is_sparse
            else (read_only(X.ravel()), None, None)
        )
        self.random = np.random.default_rng(seed)
        self.keeps_sums = not first.ridge.all()
        constant = 0.0
        if self.keeps_sums:
            constant = _MULTIPLIER_STEP * (design.typical_norm or design.longest**2 or 1)
        elif design.intercepts:
            constant = 1 / first.intercept_ridge
        table = np.empty((design.rows, count, len(design.side), 3))
        self.lines, self.w = None, np.zeros((count, design.features))
        w = self.w
        if design.is_sparse and count > 1:
            self.lines = _aligned_zeros(design.features * LINE)
            self.w = self.lines.reshape(-1, LINE).T[:count]
        seen = np.zeros((count, _CUT + 1))
        seen[:, _CUT] = np.inf
        self.drift = np.zeros((count, max(1, design.intercepts)))  # of each sum, times `constant`
        for k, (problem, alpha) in enumerate(zip(problems, starts, strict=True)):
            for field, values in enumerate((alpha, problem.linear, problem.bound)):
                table[:, k, :, field] = values.reshape(design.sides.shape).T
            if alpha.any():
                self.w[k] = design.transposed_times(problem.bound * alpha)[: design.features]
        awake, intercepts = np.zeros((design.rows, count), bool), np.zeros(self.drift.shape)
        self.state = _State(
            table,
            awake,
            w,
            np.zeros(max(LINE, count)),
            intercepts,
            seen,
            design.norms,
            design.sides,
            constant,
            first.squared,
        )
        self.passes = np.zeros(count)  # of each problem: its visits to rows, over their number
        self.wake(np.arange(count))

    def wake(self, chosen: NDArray) -> None:
        """All the rows of some problems."""
        self.state.awake[:, chosen] = True
        self._order = np.arange(self.design.rows)

    def retire(self, chosen: NDArray) -> None:
        self.state.awake[:, chosen] = False

    def sweep(self) -> NDArray:
        """Over the rows that are awake. Returns an estimate of each problem's excess."""
        state, design, order = self.state, self.design, self._order
        data, indices, indptr = self._rows
        self.random.shuffle(order)
        before, kept = state.intercepts.copy(), [order[:0]]
        state.seen[:, :_DUAL] = 0
        height = _VALUES_A_CALL / (len(self.problems) * (design.nonzeros + 20))
        for span in spans(len(order), int(height)):
            design.threads.check()
            kept.append(
                order[span][: _sweep(order[span], data, indices, indptr, self.lines, state)]
            )
        self._order = np.concatenate(kept)
        violation, gap, visits, dual, cut = state.seen.T
        self.passes += visits / design.rows
        cut[:] = violation
        if self.keeps_sums:
            self.drift += state.intercepts - before
            state.intercepts[...] += self.drift
            violation = np.maximum(violation, 4 * np.abs(self.drift).sum(axis=1) / _MULTIPLIER_STEP)
        return self.goal.estimate(violation, gap / (dual + 1e-300))

    def points(self, chosen: NDArray) -> list[Point]:
        design, state = self.design, self.state
        w = np.hstack([self.w, state.intercepts[:, : design.intercepts]])[chosen]
        values = design.times(w.T)
        return [
            Point.at(self.problems[k], w[i], state.table[:, k, :, _ALPHA].T.flatten(), values[:, i])
            for i, k in enumerate(chosen)
        ]


def _aligned_zeros(count: int) -> NDArray:
    raw = np.zeros(count + LINE)
    return raw[-raw.ctypes.data % CACHE_LINE // raw.itemsize :][:count]


@compiled
def _sweep(
    order: NDArray, data: NDArray, indices: Any, indptr: Any, lines: Any, state: _State
) -> int:
    """Rows that are still awake move to the front of `order`. Returns their number."""
    table, awake, w, steps = state.table, state.awake, state.w, state.steps
    fields = table.reshape(-1)
    kept, last = 0, len(order) - 1
    for place in range(len(order)):
        row, soon = order[place], order[min(place + _AHEAD, last)]
        _fetch(fields, soon * table[0].size, table[0].size)
        prefetch(awake[soon])
        prefetch(state.norms[soon:])
        prefetch(state.sides[0, soon:])
        if indices is None:
            start, stop = row * w.shape[1], (row + 1) * w.shape[1]
            _fetch(data, soon * w.shape[1], w.shape[1])
        else:
            start, stop = indptr[row], indptr[row + 1]
            prefetch(indptr[order[min(place + 2 * _AHEAD, last)] :])
            _fetch(data, indptr[soon], indptr[soon + 1] - indptr[soon])
            _fetch(indices, indptr[soon], indptr[soon + 1] - indptr[soon])
        if lines is not None:  # one vector holds a feature's weights in all the problems
            total: Any = spread_line(0.0)
            for j in range(uintp(start), uintp(stop)):
                total = add_multiple(total, data[j], load_line(lines, indices[j] * LINE))
            store(steps, 0, total)
        stays = moves = False
        for k in range(table.shape[1]):
            if not awake[row, k]:
                steps[k] = 0
                continue
            value = steps[k] if lines is not None else _dot(w[k], data, indices, start, stop)
            steps[k] = _step(state, row, k, value)
            stays |= awake[row, k]
            moves |= steps[k] != 0
            if lines is None and steps[k] != 0:
                _add(w[k], steps[k], data, indices, start, stop)
        if lines is not None and moves:
            total = load_line(steps, 0)
            for j in range(uintp(start), uintp(stop)):
                at = indices[j] * LINE
                store(lines, at, add_multiple(load_line(lines, at), data[j], total))
        order[kept] = row
        kept += stays
    return kept


@reordering
def _dot(w: NDArray, data: NDArray, indices: Any, start: int, stop: int) -> float:
    x, value = data[start:stop], 0.0
    for j in range(len(x)):
        value += x[j] * (w[j] if indices is None else w[uintp(indices[uintp(start + j)])])
    return value


@inlined
def _add(w: NDArray, step: float, data: NDArray, indices: Any, start: int, stop: int) -> None:
    x = data[start:stop]
    for j in range(len(x)):
        if indices is None:
            w[j] += step * x[j]
        else:
            w[uintp(indices[uintp(start + j)])] += step * x[j]


@inlined
def _fetch(array: NDArray, start: int, count: int) -> None:
    for place in range(start, start + min(count + 7, _MOST_FETCHED), 8):
        prefetch(array[place:])


@inlined
def _step(state: _State, row: int, k: int, value: float) -> float:
    """Minimise over each variable of problem k on a row, where x·w is `value`. Returns Σ Δβ."""
    seen, norm, total, stays = state.seen[k], state.norms[row], 0.0, False
    own_curvature, top = (0.5, np.inf) if state.squared else (0.0, 1.0)
    seen[_VISITS] += 1
    for copy in range(state.table.shape[2]):
        own, side = state.table[row, k, copy], state.sides[copy, row]
        alpha, bound, cap = own[_ALPHA], own[_BOUND], abs(own[_BOUND])
        gradient = own[_LINEAR] - value - total * norm - state.intercepts[k, side]
        margin = gradient if bound > 0 else -gradient
        slope = margin - own_curvature * alpha
        if cap == 0 or (alpha == 0 and slope <= 0) or (alpha == top and slope >= 0):
            stays |= cap > 0 and abs(slope) < seen[_CUT]
            continue
        stays = True
        seen[_VIOLATION] = max(seen[_VIOLATION], abs(slope))
        share = _loss(margin, state.squared) + _conjugate(alpha, margin, state.squared)
        seen[_GAP] += cap * share
        curvature = cap * (norm + state.constant) + own_curvature
        own[_ALPHA] = min(max(alpha + slope / curvature, 0.0), top)
        change = own[_ALPHA] - alpha
        seen[_DUAL] += cap * change * (slope - curvature * change / 2)
        state.intercepts[k, side] += state.constant * bound * change
        total += bound * change
    state.awake[row, k] = stays
    return total
