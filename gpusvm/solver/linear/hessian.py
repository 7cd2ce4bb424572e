"""Newton's direction for a linear problem: (ridge + σ Σ cap x xᵀ) δ = −residual, over free rows."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.linalg import cho_solve
from scipy.sparse.linalg import LinearOperator, cg

from gpusvm.backends.base import NDArray
from gpusvm.backends.threads import spans
from gpusvm.solver.linear.design import Design
from gpusvm.solver.linear.problem import Problem

type Inverse = Callable[[NDArray], NDArray]

NARROW = 256  # a system of so few unknowns is always factored as it stands
_LOST = 1e-11  # of a sum of squares: a smaller part of it has too few digits left
_DAMPING = 1e-4  # of a free intercept, against the least curvature that a free row gives it
_DIAGONAL_SHARE = 0.01  # as in Hsia, Chiang and Lin, "Preconditioned conjugate gradient …", 2018
_DENSE_VALUES = 1 << 24
_CG_TOL, _CG_STEPS = 1e-2, 1000


def largest_factored(design: Design) -> int:
    """Unknowns. Beyond it, conjugate gradients take over."""
    return 2048 if design.is_sparse else 4096


class Hessian:
    """It follows the free set, which changes little from one step to the next."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.design = problem, problem.design
        self._summed = np.zeros(len(problem.cap), bool)  # the variables in `_gram`
        self._gram: NDArray | None = None
        self._churn = np.zeros(self.design.width)  # the diagonal of all that was ever added to it
        self._last: tuple[NDArray, float, Inverse] | None = None

    def direction(self, free: NDArray, sigma: float, residual: NDArray) -> NDArray:
        last = self._last
        if not (last and last[1] == sigma and np.array_equal(last[0], free)):
            last = self._last = free, sigma, self._inverse(free, sigma)
        return -last[2](residual)

    def _inverse(self, free: NDArray, sigma: float) -> Inverse:
        problem, width, most = self.problem, self.design.width, largest_factored(self.design)
        damping = _DAMPING / (self.design.typical_norm + 1 / (sigma * problem.cap.max()))
        ridge = np.where(problem.ridge > 0, problem.ridge, damping)
        roots = np.sqrt(sigma * problem.cap[free])
        if not len(free):
            return lambda vector: vector / ridge
        if width > most or (width > NARROW and len(free) < width / 2):
            lines = self.design.lines(free, roots)
            if len(free) <= most and (inverse := _through_rows(lines, ridge)):
                return inverse
            if len(free) <= min(most, width / 2, _DENSE_VALUES / width):
                return _through_basis(lines, ridge)
            if width > most:
                return _iterative(lines, ridge)
        matrix = sigma * self._gram_of(free)
        matrix.flat[:: width + 1] += ridge
        factor = _cholesky(matrix)
        if factor is None:
            factor = self._by_reflections(free, roots, ridge)
        return _solver(factor)

    def _gram_of(self, free: NDArray) -> NDArray:
        cap, wanted = self.problem.cap, np.zeros(len(self._summed), bool)
        wanted[free] = True
        joined, left = np.flatnonzero(wanted > self._summed), np.flatnonzero(wanted < self._summed)
        self._summed = wanted
        if self._gram is not None and len(joined) + len(left) < len(free):
            if len(joined):
                added = self.design.gram(joined, cap[joined])
                self._gram += added
                self._churn += added.diagonal()
            if len(left):
                self._gram -= self.design.gram(left, cap[left])
            if (1e-8 * self._churn <= self._gram.diagonal() + 1 / cap.max()).all():
                return self._gram  # or else a huge row has left, and taken the others' digits
        self._gram = self.design.gram(free, cap[free])
        self._churn = self._gram.diagonal().copy()
        return self._gram

    def _by_reflections(self, free: NDArray, roots: NDArray, ridge: NDArray) -> NDArray:
        """Cholesky's factor, from a QR of the rows, which loses only half as many digits."""
        factor = np.diag(np.sqrt(ridge))
        for span in spans(len(free), 8 * max(NARROW, len(ridge))):
            self.design.threads.check()
            lines = self.design.lines(free[span], roots[span]).dense()
            factor = np.linalg.qr(np.vstack([lines, factor]), mode="r")
        return factor


def _solver(factor: NDArray) -> Inverse:
    return partial(cho_solve, (factor, False), check_finite=False)


def _cholesky(matrix: NDArray) -> NDArray | None:
    """The upper factor, unless rounding has swamped it."""
    try:
        factor = np.linalg.cholesky(matrix).T
    except np.linalg.LinAlgError:
        return None
    return factor if (np.square(factor.diagonal()) > _LOST * matrix.diagonal()).all() else None


def _through_rows(lines: Design, ridge: NDArray) -> Inverse | None:
    """Woodbury's identity, with an unknown for each free row. It cancels if the rows are huge."""
    matrix = lines.products(of_rows=True)
    for column in np.flatnonzero(ridge != 1):
        own = lines.times(np.eye(1, len(ridge), column)[0])
        matrix += np.outer((1 / ridge[column] - 1) * own, own)
    matrix.flat[:: len(matrix) + 1] += 1
    if matrix.diagonal().max() > 1 / _LOST or (factor := _cholesky(matrix)) is None:
        return None

    def inverse(vector: NDArray) -> NDArray:
        by_row = _solver(factor)(lines.times(vector / ridge))
        return np.asarray((vector - lines.transposed_times(by_row)) / ridge)

    return inverse


def _through_basis(lines: Design, ridge: NDArray) -> Inverse:
    """In an orthonormal basis of the free rows, where nothing cancels."""
    scale = ridge**-0.5
    basis, rows = np.linalg.qr((lines.dense() * scale).T)
    within = _solver(np.linalg.qr(np.vstack([rows.T, np.eye(len(rows))]), mode="r"))

    def inverse(vector: NDArray) -> NDArray:
        inside = (scale * vector) @ basis
        outside = scale * vector - basis @ inside
        outside -= basis @ (outside @ basis)  # again, for what the first time left by rounding
        return np.asarray(scale * (outside + basis @ within(inside)))

    return inverse


def _iterative(lines: Design, ridge: NDArray) -> Inverse:
    scale = (ridge + _DIAGONAL_SHARE * lines.column_squares()) ** -0.5

    def times(vector: NDArray) -> NDArray:
        lines.threads.check()
        w = scale * vector
        return np.asarray(scale * (ridge * w + lines.transposed_times(lines.times(w))))

    operator = LinearOperator((len(ridge),) * 2, times, dtype=np.float64)
    return lambda vector: scale * cg(operator, scale * vector, rtol=_CG_TOL, maxiter=_CG_STEPS)[0]
