"""The kernel solver's batches, solved through w where that is quicker or more exact."""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from gpusvm.backends import NUMPY
from gpusvm.backends.base import NDArray, Sparse
from gpusvm.backends.compressed import Compressed
from gpusvm.kernels.columns import UsedColumns
from gpusvm.kernels.error_bound import DEVIATIONS
from gpusvm.kernels.products import LinearEvaluator, ProductEvaluator
from gpusvm.solver.check import is_certain
from gpusvm.solver.feasible import make_up
from gpusvm.solver.kkt import Box, violation
from gpusvm.solver.linear.design import Design
from gpusvm.solver.linear.goals import KktGap
from gpusvm.solver.linear.problem import Point, Problem
from gpusvm.solver.linear.solve import solve_together
from gpusvm.solver.problem import Batch
from gpusvm.solver.solve import Solution, Solver

_EPSILON = float(np.finfo(np.float64).eps) / 2
_MANY_ROWS = 2000  # in a problem, beyond which kernel values cost more than passes over X
_ROWS_A_FEATURE = 25  # where X is dense, and Newton's steps may be needed
_STIFF = 1e5  # cap * |x|², at which pair steps crawl
_FEW_FEATURES = 128
_NEGLIGIBLE = 1e-12  # of the largest β: a variable so near to its bound is put there


class _Answer(NamedTuple):
    beta: NDArray
    gradient: NDArray
    threshold: NDArray
    gap: float
    gap_error: float
    passes: int
    plane: Sparse | None


class LinearSolver(Solver):
    """For the linear kernel. Small problems stay with pair steps, unless those fail."""

    used_weights = False

    def solve(self, batch: Batch, tol: NDArray, steps: NDArray | None = None) -> Solution:
        layout = batch.layout
        if not np.isfinite(batch.upper - batch.lower).all():  # only the dual shows an unbounded one
            return super().solve(batch, tol, steps)
        if self._is_quicker(batch):
            solution = _unsolved(batch, steps)
        else:
            solution = super().solve(batch, tol, steps)
            if not self.may_escalate or self.settings.stopped(solution.steps).any():
                return solution
        problems = np.flatnonzero(~solution.converged & (layout.sizes > 0))
        return self._mend(solution, batch, tol, problems) if len(problems) else solution

    @property
    def precision(self) -> str:
        return "float64" if self.used_weights else super().precision

    @property
    def left_the_backend(self) -> bool:
        return self.used_weights and self._design.is_sparse

    def _is_quicker(self, batch: Batch) -> bool:
        sizes, stats = batch.layout.sizes, self.matrix.row_stats
        rows = sizes @ sizes / sizes.sum() / batch.layout.variables_a_row
        features = self.matrix.X.shape[1]
        if rows > max(_MANY_ROWS, 0 if sp.issparse(self.matrix.X) else _ROWS_A_FEATURE * features):
            return True
        stiffness = (batch.upper - batch.lower).max() * stats.norms.max()
        return bool(features <= min(_FEW_FEATURES, rows / 2) and stiffness > _STIFF)

    def _mend(self, solution: Solution, batch: Batch, tol: NDArray, problems: NDArray) -> Solution:
        layout, design = batch.layout, self._design
        self.used_weights, self.check.largest_error = True, np.inf  # nothing vouches for float32

        def solve(problem: int) -> None:
            own, spent = layout.variables_of(np.array([problem])), solution.steps[problem]
            answer = self._solve_one(batch, own, tol[problem], spent)
            solution.beta[own], solution.gradient[own] = answer.beta, answer.gradient
            solution.threshold[problem] = answer.threshold
            solution.gap[problem], solution.gap_error[problem] = answer.gap, answer.gap_error
            solution.steps[problem] += answer.passes
            if answer.plane is not None:
                solution.planes[problem] = answer.plane

        largest_first = problems[np.argsort(-layout.sizes[problems], kind="stable")]
        design.backend.map(design.threads, solve, largest_first.tolist())
        return replace(
            solution,
            converged=is_certain(solution.gap, solution.gap + solution.gap_error, tol),
            objective=batch.objective(solution.beta, solution.gradient),
        )

    def values_at(self, planes: list[Sparse], rows: NDArray) -> NDArray:
        """Planes × rows of X itself."""
        return self._design_of(rows).times(sp.vstack(planes).toarray().T).T

    @cached_property
    def _design(self) -> Design:
        return self._design_of(self.matrix.order)

    def _design_of(self, rows: NDArray) -> Design:
        """In float64, about the centre that the kernel values have."""
        matrix, evaluator = self.matrix, self.matrix.evaluators[-1]
        assert isinstance(evaluator, ProductEvaluator)
        if sp.issparse(matrix.X):
            compressed = Compressed.of_sparse(matrix.X, rows, evaluator.centre, 1.0, "float64")
            return Design(compressed.as_scipy(), NUMPY, matrix.threads)
        dense = LinearEvaluator(matrix.kernel, matrix.backend, "float64", evaluator.stats)
        return Design(dense.embed(matrix.X, rows, matrix.threads), matrix.backend, matrix.threads)

    def _solve_one(self, batch: Batch, own: NDArray, tol: float, spent: int) -> _Answer:
        layout, design = batch.layout, self._design
        sides = (layout.constraint_of[own] % layout.sums).astype(np.int8)
        sides = sides.reshape(round(layout.variables_a_row), -1)
        if sides.shape[1] < design.rows:
            design = design.take(layout.row_of[own[: sides.shape[1]]])
        used = UsedColumns.of(design.X)
        X = used.narrow(design.X) if used else design.X
        design = replace(design, X=X, intercepts=layout.sums, side=sides)
        bound, start = (batch.lower[own] + batch.upper[own]), batch.start[own]
        problem = Problem(design, batch.linear[own], bound, sums=design.sums(start))
        alpha = np.divide(start, bound, out=np.zeros(len(own)), where=bound != 0)
        rising, falling = (design.sums(1.0 * (way * bound > 0)) for way in (1, -1))
        if not (start.any() or (rising * falling).any()):  # a class is absent, so nothing can move
            return _answer(Point.of_dual(problem, alpha), True, tol)
        settings = replace(self.settings, max_steps=self.settings.max_steps - spent)
        (result,) = solve_together([problem], [alpha], KktGap(tol), settings)
        answer = _answer(result.point, result.converged, tol)._replace(passes=result.passes)
        return (
            answer._replace(plane=used.widen(answer.plane))
            if used and answer.plane is not None
            else answer
        )


def _unsolved(batch: Batch, steps: NDArray | None) -> Solution:
    count = batch.layout.problems
    return Solution(
        beta=batch.start.copy(),
        gradient=batch.linear.copy(),
        threshold=np.zeros((count, batch.layout.sums)),
        gap=np.zeros(count),
        gap_error=np.zeros(count),
        converged=np.zeros(count, bool),
        steps=np.zeros(count, np.intp) if steps is None else steps.copy(),
        objective=np.zeros(count),
    )


def _answer(point: Point, converged: bool, tol: float) -> _Answer:
    """In terms of β, if that is as good as w within `tol`. Otherwise w goes with it."""
    problem, design = point.problem, point.problem.design
    normal, intercepts = np.split(point.w, [design.features])
    sides, lengths = (
        design.sides.ravel().astype(np.intp),
        np.resize(design.norms**0.5, len(problem.cap)),
    )
    beta = _with_exact_sums(point) if converged else _feasible(point)
    box = Box(beta, np.minimum(problem.bound, 0), np.maximum(problem.bound, 0), sides)
    gradient = point.gradient + intercepts[sides]

    # Xᵀβ can be this far from w, and its terms round.
    apart = np.linalg.norm(normal - design.transposed_times(beta)[: design.features])
    rounding = DEVIATIONS * _EPSILON * (np.abs(beta) @ lengths)
    own_error = (
        DEVIATIONS
        * _EPSILON
        * (np.abs(problem.linear) + np.abs(gradient) + np.abs(intercepts).max())
    )
    found = violation(box, gradient, own_error + (apart + rounding) * lengths, 1, design.intercepts)
    if is_certain(found.gap, found.worst_gap, tol)[0]:
        return _Answer(
            beta, gradient, found.threshold[0], found.gap[0], found.gap_error[0], 0, None
        )
    if converged:
        beta = _nearer_to(normal, beta, problem)
        box = box._replace(beta=problem.bound * point.alpha)
        found = violation(box, gradient, own_error, 1, design.intercepts)
    plane = sp.csr_array(normal[None])
    return _Answer(beta, gradient, intercepts, found.gap[0], found.gap_error[0], 0, plane)


def _with_exact_sums(point: Point) -> NDArray:
    """Free variables make up what each sum lacks, in proportion to their room."""
    problem, design = point.problem, point.problem.design
    size = problem.cap * point.alpha
    settled = point.room <= _NEGLIGIBLE * size.max()
    beta = problem.bound * np.where(settled, point.alpha.round(), point.alpha)
    room = np.where(settled, 0, point.room)
    share = (problem.sums - design.sums(beta)) / (design.sums(room) + 1e-300)
    return np.asarray(beta + room * share.clip(-0.5, 0.5)[design.sides.ravel()])


def _nearer_to(normal: NDArray, beta: NDArray, problem: Problem) -> NDArray:
    """With a huge C, making up the sums moves Xᵀβ off w. The free variables may bring it back."""
    design, room = problem.design, np.minimum(np.abs(beta), problem.cap - np.abs(beta))
    free = np.flatnonzero(room > 0)
    if design.features > _FEW_FEATURES or len(free) < design.width:
        return beta

    def lacking(beta: NDArray) -> NDArray:
        return np.asarray(np.append(normal, problem.sums) - design.transposed_times(beta))

    gram = design.gram(free, room[free])
    change = room * design.times(np.linalg.lstsq(gram, lacking(beta))[0])
    is_nearer = np.abs(lacking(beta + change)).max() < np.abs(lacking(beta)).max()
    return beta + change if is_nearer and (np.abs(change) <= room / 2).all() else beta


def _feasible(point: Point) -> NDArray:
    problem = point.problem
    lower, upper = np.minimum(problem.bound, 0), np.maximum(problem.bound, 0)
    sides = problem.design.sides.ravel().astype(np.intp)
    beta = problem.bound * point.alpha
    missing = problem.sums - problem.design.sums(beta)
    make_up(beta, lower, upper, sides, missing, np.zeros(len(missing)))
    return np.asarray(beta)
