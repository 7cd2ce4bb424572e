"""Newton's method on w, which does not depend on the scales of the columns.

The squared hinge has the slope α = max(2m, 0). Its objective is piecewise quadratic, and Newton's
steps end at the optimum (Keerthi and DeCoste, "A modified finite Newton method for fast solution of
large scale linear SVMs", 2005).

The hinge is given the slope α = clip(a + σm, 0, 1), which makes it piecewise quadratic too. Once
that is minimised, the centre a moves to α, and σ grows. This is the augmented Lagrangian method,
and it ends at the hinge's own optimum (Yan and Li, "An efficient augmented Lagrangian method for
support vector machine", 2020). Only free variables have curvature, and they become few.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
lazy from scipy.optimize import brentq

from gpusvm.backends.base import NDArray
from gpusvm.solver.linear.design import Design
from gpusvm.solver.linear.goals import Goal
from gpusvm.solver.linear.hessian import Hessian
from gpusvm.solver.linear.problem import Point, Problem

_GROWTH = 4.0  # of σ
_ACCURACY = 0.1  # Newton's decrement, over the size of α's move, at which the centre follows α
_REDUCTION = 1e-4  # of that decrement, at which the steps on an active set end in any case
_ACTIVE_STEPS = 30
_TOO_MANY = 0.4  # of the variables: so large an active set is not worth copying
_FEW_VALUES = 1 << 16  # nor is one from so small a matrix
_STIFFEST = 100.0  # σ * cap * |x|², at the start
_FLAT = 0.01  # of the first slope along a line


@dataclass
class _Smoothed:
    """The piecewise quadratic objective, over some variables with the others held still.

    Every step updates the residual by its own small terms. So the residual can fall far below the
    rounding of Xᵀβ, as in iterative refinement.
    """

    problem: Problem
    design: Design
    variables: NDArray
    bound: NDArray
    sigma: float
    centre: NDArray
    unclipped: NDArray  # a + σm
    residual: NDArray

    @property
    def alpha(self) -> NDArray:
        return self.unclipped.clip(0, self.problem.top)

    @property
    def free(self) -> NDArray:
        return self.variables[(self.unclipped > 0) & (self.unclipped <= self.problem.top)]

    def decrement(self, direction: NDArray) -> float:
        return -float(self.residual @ direction)

    def is_near_minimum(self, direction: NDArray) -> bool:
        moved = np.abs(self.bound) @ np.square(self.alpha - self.centre)
        return bool(self.decrement(direction) <= _ACCURACY * moved / self.sigma)

    def restricted(self, active: NDArray) -> _Smoothed:
        own = {name: getattr(self, name)[active] for name in ("bound", "centre", "unclipped")}
        return replace(self, design=self.design.restricted(active), variables=active, **own)

    def advance(self, direction: NDArray) -> tuple[float, NDArray]:
        """To the minimum along it. Returns how far that is, and X @ direction."""
        values, ridge = self.design.times(direction), self.problem.ridge
        rate, pull = -self.sigma * np.sign(self.bound) * values, self.bound * values
        low, high = -self.unclipped, self.problem.top - self.unclipped
        now = np.clip(0, low, high)
        first, curvature = -self.decrement(direction), float(direction @ (ridge * direction))

        def change(length: float) -> NDArray:
            return np.asarray(np.minimum(np.maximum(length * rate, low), high) - now)

        length = _line_minimum(lambda t: first + t * curvature - float(pull @ change(t)), first)
        moves = self.design.transposed_times(self.bound * change(length))
        self.residual = self.residual + length * ridge * direction - moves
        self.unclipped = self.unclipped + length * rate
        return length, values


def _line_minimum(slope: Callable[[float], float], first: float) -> float:
    """Of a convex function, nearly. It errs on the short side, where the function must be lower."""
    if not first < 0:
        return 0.0

    def beyond(length: float) -> float:
        found = slope(length)
        return 0.0 if _FLAT * first <= found <= 0 else found

    start, length = 0.0, 1.0
    while (last := beyond(length)) < 0 and length < 1e30:
        start, length = length, 4 * length
    if last <= 0 or (last < -_FLAT * first and last + slope(length / 2) < 0):
        return length
    if not last < np.inf:
        return 0.0
    return float(brentq(beyond, start, length, xtol=1e-300, maxiter=300, disp=False))


class Newton:
    def __init__(self, start: Point, goal: Goal) -> None:
        self.problem, self.goal, self.hessian = start.problem, goal, Hessian(start.problem)
        violations = start.violations[start.violations > 0]
        self.reach = np.full(1, np.median(violations) if len(violations) else 1.0)
        # A stiff problem starts as a gentler one, whose free set is easier to find.
        stiffness = self.problem.cap.max() * self.problem.design.typical_norm / _STIFFEST
        self.sigma = 2.0 if self.problem.squared else 1 / max(self.reach[0], stiffness)
        self._usual_sigma = 1 / self.reach[0]
        self.gain = 0.0  # of the last pass, roughly

    def passes(self, point: Point) -> Iterator[Point]:
        """The point after each pass over X, without end."""
        problem, smoothed = self.problem, self._centred_at(point)
        point = replace(point, alpha=smoothed.alpha, residual=smoothed.residual)
        while True:
            smoothed.residual = point.real_residual
            direction, catches_up = self._direction(smoothed), False
            moves_on = not problem.squared and self.goal.excess(point).slopes > 1
            if moves_on and smoothed.is_near_minimum(direction):
                self.sigma *= _GROWTH
                catches_up = self.sigma < self._usual_sigma
                smoothed = self._centred_at(point)
                direction = self._direction(smoothed)
            if (active := self._active_set(smoothed)) is not None:
                direction = self._minimise(smoothed.restricted(active), direction, moves_on)
            decrement = smoothed.decrement(direction)
            length, values = smoothed.advance(direction)
            self.gain = np.inf if catches_up else length * decrement / 2
            w, gradient = point.w + length * direction, point.gradient - length * values
            point = Point(problem, w, smoothed.alpha, gradient, smoothed.residual)
            moved = np.abs(values)
            self.reach = np.maximum(moved, 2 * np.median(moved[:: 1 + len(moved) // 1024]))
            yield point

    def _centred_at(self, point: Point) -> _Smoothed:
        problem, design = self.problem, self.problem.design
        centre = point.alpha * (not problem.squared)
        unclipped = centre + self.sigma * point.margin
        change = unclipped.clip(0, problem.top) - point.alpha
        residual = point.residual - design.transposed_times(problem.bound * change)
        every = np.arange(len(centre))
        return _Smoothed(
            problem, design, every, problem.bound, self.sigma, centre, unclipped, residual
        )

    def _direction(self, smoothed: _Smoothed) -> NDArray:
        return self.hessian.direction(smoothed.free, self.sigma, smoothed.residual)

    def _active_set(self, smoothed: _Smoothed) -> NDArray | None:
        """The variables that a move like the last could set free, if they are few."""
        design, unclipped = smoothed.design, smoothed.unclipped
        if design.rows * design.nonzeros < _FEW_VALUES:
            return None
        distance = np.maximum(-unclipped, unclipped - self.problem.top) / self.sigma
        active = np.flatnonzero((distance <= self.reach) & (smoothed.bound != 0))
        return active if 0 < len(active) < _TOO_MANY * len(unclipped) else None

    def _minimise(self, part: _Smoothed, direction: NDArray, roughly: bool) -> NDArray:
        """The whole move of several steps, of which `direction` is the first."""
        total, first = np.zeros(len(direction)), part.decrement(direction)
        for _ in range(_ACTIVE_STEPS):
            part.design.threads.check()
            total += part.advance(direction)[0] * direction
            direction = self._direction(part)
            is_reduced = part.decrement(direction) <= _REDUCTION * first
            if is_reduced or (roughly and part.is_near_minimum(direction)):
                break
        return total
