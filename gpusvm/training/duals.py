"""Pose a formulation over some variables, solve it, and read off the decision functions."""

from dataclasses import dataclass, replace

import numpy as np

from gpusvm.backends.base import NDArray, Terms
from gpusvm.solver.check import is_certain
from gpusvm.solver.feasible import feasible
from gpusvm.solver.problem import Batch
from gpusvm.solver.solve import Solution, Solver
from gpusvm.training.formulations import Formulation, Variables

_TIGHTENINGS = 6
_ZERO_MARGIN = 2e-9  # of the gap at the start: a margin that has not shown by then is taken as zero


@dataclass(frozen=True)
class Duals:
    variables: Variables
    batch: Batch
    solution: Solution
    intercept: NDArray
    scale: NDArray
    has_margin: NDArray  # whether the scale can be told from zero
    converged: NDArray

    @property
    def terms(self) -> Terms:
        """Each decision function's weights on rows."""
        layout, beta = self.batch.layout, self.solution.beta
        support = np.flatnonzero(beta != 0)  # far quicker on booleans
        return layout.terms(support, beta[support] / self.scale[layout.problem_of[support]])

    @property
    def decisions(self) -> NDArray:
        """At each variable's row, whether or not it had weight: the gradient holds them already."""
        problem = self.batch.layout.problem_of
        products = self.batch.linear - self.solution.gradient
        return np.asarray(products / self.scale[problem] + self.intercept[problem])


def solve_duals(
    solver: Solver,
    formulation: Formulation,
    variables: Variables,
    tol: float,
    guess: NDArray | None,
) -> Duals:
    layout, sign = variables.layout, variables.sign
    cap = np.where(variables.weight > 0, formulation.C * variables.weight, 0)
    lower, upper = np.where(sign < 0, -cap, 0), np.where(sign > 0, cap, 0)
    guess = np.zeros(len(sign)) if guess is None else guess
    start = feasible(guess, lower, upper, layout, formulation.totals(variables))
    batch = Batch(layout, formulation.linear(variables), lower, upper, start)
    magnitude = float(solver.matrix.row_stats.magnitudes.max())

    tol = formulation.usable_tol(tol, variables)
    asked, start_gap = np.full(layout.problems, tol), np.ones(layout.problems)
    solution = solver.solve(batch, asked)
    # The nu forms measure tol in a unit that only a solution shows, so they may need a finer one.
    for attempt in range(_TIGHTENINGS + 1):
        wanted = tol * formulation.unit(solution.threshold, variables, magnitude)
        converged = is_certain(solution.gap, solution.gap + solution.gap_error, wanted)
        intercept, scale = formulation.decode(solution.threshold, variables)
        has_margin = (scale == 1) | (scale > solution.gap + 2 * solution.gap_error)
        done = converged | ~solution.converged
        if not done.all():
            start_gap = np.where(solution.steps == 0, asked, start_gap)
            done |= ~has_margin & (asked <= _ZERO_MARGIN * start_gap)
        if attempt == _TIGHTENINGS or done.all():
            break
        asked = np.where(done, asked, np.clip(wanted / 2, asked / 1e3, asked))
        solution = solver.solve(replace(batch, start=solution.beta), asked, solution.steps)

    scale = np.where(scale > 0, scale, 1.0)
    return Duals(
        variables, batch, solution, intercept / scale, scale, has_margin, converged & has_margin
    )


def carried(beta: NDArray, old_C: float, variables: Variables, new_C: float) -> NDArray:
    """A solution as a guess for another C: it scales with C where most of it is at its bounds.

    DeCoste and Wagstaff, "Alpha seeding for support vector machines", 2000.
    """
    if not (old_C < np.inf and new_C < np.inf):
        return beta
    total = variables.layout.total
    bounded = (np.abs(beta) >= 0.999 * old_C * variables.weight) & (beta != 0)
    follows = total(bounded) > 0.5 * total(beta != 0)
    return np.asarray(beta * np.where(follows, new_C / old_C, 1.0)[variables.layout.problem_of])
