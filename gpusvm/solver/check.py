"""The guarantee: a solution from fast arithmetic has a true KKT gap within 1.5 × tol.

Every gradient has a probabilistic error bound (kernels/error_bound.py). Where the bounds could hide
a violation, those gradients are recomputed by a more exact evaluator. If the descent must then
resume, its steps are short, and add little error.
"""

from enum import Enum

import numpy as np

from gpusvm.backends.base import NDArray, Terms
from gpusvm.backends.jit import compiled
from gpusvm.kernels.error_bound import (
    ErrorBound,
    bound_at,
    confirming_sample,
    inflation,
    typical_bound,
)
from gpusvm.kernels.evaluator import KernelEvaluator
from gpusvm.kernels.gaussian_bound import gaussian_bound
from gpusvm.kernels.matrix import KernelMatrix, distinct
from gpusvm.kernels.products import DenseEvaluator
from gpusvm.solver.gradient import effect_of
from gpusvm.solver.kkt import Violation
from gpusvm.solver.settings import Settings
from gpusvm.solver.state import Moves, State

ALLOWANCE = 1.5  # a converged problem's true gap is within this many tolerances

_COARSE = 64  # an inflation of the bound beyond what bad luck explains
_MANY_FEATURES = 50  # with fewer, many kernel values are near 1, and there is no closer bound
_CLOSER_SHARE = 0.25  # of the cost of exact values, at most, is spent on a bound that may not help


class Next(Enum):
    STOP = "every problem is solved, or has met a limit"
    RESUME = "some gradients were recomputed, and show violations"
    RAISE_PRECISION = "these kernel values cannot reach the tolerance"


def is_certain(gap: NDArray, worst_gap: NDArray, tol: NDArray | float) -> NDArray:
    return np.asarray((gap <= tol) & (worst_gap <= ALLOWANCE * tol))


class Check:
    def __init__(
        self, matrix: KernelMatrix, evaluators: list[KernelEvaluator], settings: Settings
    ) -> None:
        """The descent uses the first of `evaluators`. The second, if any, is more exact."""
        self.matrix, self.settings = matrix, settings
        self.evaluator, self.reference = evaluators[0], evaluators[:2][-1]
        self.inflation = None if self.evaluator.needs_confirming else 1.0  # until it is sampled
        if self.inflation is None and matrix.backend.product_rounding > 1:
            self.inflation = matrix.backend.product_rounding
        self.typical_bound = typical_bound(self.evaluator, matrix.row_stats)
        self.largest_error = 0.0  # that any one descent has added

    @property
    def is_coarse(self) -> bool:
        """Whether the device rounds far more than the bound allows, as it does under TF32."""
        return (self.inflation or 1.0) > _COARSE

    def run(self, state: State) -> tuple[Next, Violation]:
        tol, problem_of = state.tol, state.layout.problem_of
        added = self._add_error(state)
        found = state.violation()
        unsure = self._unsure(state, found)
        if not (unsure.any() or self.is_coarse):
            return Next.STOP, found
        if (_is_swamped(state, added) & unsure).any():
            return Next.RAISE_PRECISION, found

        # First the gradients that could be beyond the allowance, which are often few.
        products = state.batch.linear - state.gradient
        floor = state.resolution + self._bound(self.reference, state, state.beta**2, products)
        beyond = state.error - state.slack(found.middle) > ALLOWANCE / 2 * tol[problem_of]
        for_objective = (state.beta != 0) & self.is_coarse
        found = self._recompute(state, (unsure[problem_of] & beyond) | for_objective, floor)
        unsure = self._unsure(state, found)
        if not unsure.any():
            return Next.STOP, found

        # Then all that the next descent could bring that far.
        near = state.slack(found.middle) < 2 * state.error + np.maximum(found.gap, tol)[problem_of]
        found = self._recompute(state, unsure[problem_of] & near, floor)
        unsure = self._unsure(state, found)
        if not unsure.any():
            return Next.STOP, found
        state.mark_checked()
        hopeless = (found.gap <= np.maximum(tol, found.gap_error)) & (2 * found.gap_error > tol)
        if self.reference is self.evaluator:  # nothing is more exact, but a smaller gap may do
            room = ALLOWANCE * tol - found.gap_error
            mendable = unsure & (room > tol / 4)
            state.goal[mendable] = np.minimum(state.goal, room)[mendable]
            hopeless &= ~mendable
        return Next.RAISE_PRECISION if hopeless[unsure].all() else Next.RESUME, found

    def _unsure(self, state: State, found: Violation) -> NDArray:
        certain = is_certain(found.gap, found.worst_gap, state.tol)
        return np.asarray(~(certain | self.settings.stopped(state.steps)))

    def _add_error(self, state: State) -> NDArray:
        """Add a bound for all moves since the last check, and return it."""
        change = state.beta - state.checked_beta
        # Rounding that is the same each time follows the net change; other rounding, every move.
        squares = np.maximum(change * change, state.squared_moves)
        values = state.gradient - state.checked_gradient
        added = self._bound(self.evaluator, state, squares, values)
        self._tighten(added, state, squares, values)
        if self.inflation is None and change.any():
            self.inflation = self._sampled_inflation(state, state.error + added)
        added *= self.inflation or 1.0
        state.error += added
        self.largest_error = max(self.largest_error, float(added.max(initial=0)))
        return added

    def _tighten(self, bound: NDArray, state: State, squares: NDArray, values: NDArray) -> None:
        """For large problems with a Gaussian kernel, whose bounds would use up the allowance."""
        evaluator, layout = self.evaluator, state.layout
        if not (isinstance(evaluator, DenseEvaluator) and evaluator.kernel.gaussian):
            return
        if self.is_coarse or self.settings.row_store or evaluator.width < _MANY_FEATURES:
            return
        support = layout.total(squares != 0)
        exact = support * support * evaluator.backend.costs.float64  # in float32 products of rows
        large = evaluator.width * (support + layout.sizes) < _CLOSER_SHARE * exact
        if not large.any():
            return
        loose = 2 * layout.total(bound) > (ALLOWANCE - 1) * state.tol * layout.sizes
        for problem in np.flatnonzero(large & loose):
            own = layout.variables_of(np.array([problem]))
            moved = own[squares[own] != 0]
            sources, rows = layout.row_of[moved], layout.row_of[own]
            closer = gaussian_bound(
                self.matrix, evaluator, sources, squares[moved], rows, values[own]
            )
            bound[own] = np.fmin(bound[own], closer)

    def _sampled_inflation(self, state: State, bound: NDArray) -> float:
        row_of = state.layout.row_of
        support, _ = distinct(row_of[state.beta != 0], len(self.matrix))
        sampled = np.zeros(len(self.matrix), bool)
        sampled[support[confirming_sample(self.matrix.row_stats.norms[support])]] = True
        sample = np.flatnonzero(sampled[row_of])
        return inflation(np.abs(self._exact(state, sample) - state.gradient[sample]), bound[sample])

    def _bound(
        self, evaluator: KernelEvaluator, state: State, squares: NDArray, values: NDArray
    ) -> NDArray:
        """For each variable, on `values`: a product with coefficients that have these squares."""
        layout, stats = state.layout, self.matrix.row_stats
        moved = np.flatnonzero(squares != 0)
        rows, place = distinct(layout.row_of[moved], len(self.matrix))
        terms = Terms(layout.problem_of[moved], place, squares[moved])  # not sorted

        def total(by_row: NDArray) -> NDArray:
            sums = np.zeros((layout.problems, by_row.shape[1]))
            _add_terms(sums, by_row, terms)
            return sums

        bound = np.stack(ErrorBound.of(evaluator, stats.take(rows), total), axis=1)
        by_row = evaluator.relative_error(stats.norms), stats.magnitudes
        out, lanes = np.empty(len(values)), (layout.offsets, layout.lane_problem, layout.row_of)
        _fill_bounds(out, evaluator.kernel.fades, bound, *by_row, values, *lanes)
        return out

    def _recompute(self, state: State, wanted: NDArray, floor: NDArray) -> Violation:
        """`floor` is the error that is left, so only gradients well above it can gain."""
        variables = np.flatnonzero(wanted & ~(state.error <= 1.25 * floor))
        state.gradient[variables] = self._exact(state, variables)
        state.error[variables] = floor[variables]
        return state.violation()

    def _exact(self, state: State, variables: NDArray) -> NDArray:
        support = np.flatnonzero(state.beta != 0)
        from_zero = Moves(support, state.beta[support])
        effect = effect_of(from_zero, variables, state.layout, self.matrix, self.reference)
        return np.asarray(state.batch.linear[variables] - effect)


def _is_swamped(state: State, error: NDArray) -> NDArray:
    """Refining cannot converge where the support vectors' errors are as large as the gradient."""
    total, support = state.layout.total, state.beta != 0
    scale = np.maximum(np.abs(state.batch.linear).max(), 1e3 * state.tol)
    return np.asarray(~(total(np.where(support, error, 0)) <= scale * total(support)))


@compiled
def _add_terms(sums: NDArray, by_row: NDArray, terms: Terms) -> None:
    for t, weight in enumerate(terms.weight):
        for column in range(sums.shape[1]):
            sums[terms.target[t], column] += weight * by_row[terms.source[t], column]


@compiled
def _fill_bounds(
    out: NDArray,
    fades: bool,
    bound: NDArray,
    error: NDArray,
    magnitude: NDArray,
    values: NDArray,
    offsets: NDArray,
    lane_problem: NDArray,
    row_of: NDArray,
) -> None:
    for lane, problem in enumerate(lane_problem):
        plain, weighted, growth = bound[problem, 0], bound[problem, 1], bound[problem, 2]
        for v in range(offsets[lane], offsets[lane + 1]):
            row = row_of[v]
            out[v] = bound_at(fades, plain, weighted, growth, error[row], magnitude[row], values[v])
