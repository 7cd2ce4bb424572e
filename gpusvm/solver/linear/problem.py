"""One linear problem, and a point on the way to its optimum."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from gpusvm.backends.base import NDArray
from gpusvm.solver.linear.design import Design

_SUM_ROUNDING = 1e-14


@dataclass(frozen=True, eq=False)
class Problem:
    design: Design
    linear: NDArray  # p
    bound: NDArray  # c, which is zero for a variable that is left out
    squared: bool = False
    intercept_ridge: float = 0.0
    sums: NDArray | float = 0.0  # the intercepts' entries in `totals`

    @cached_property
    def sign(self) -> NDArray:
        return np.asarray(np.sign(self.bound))

    @cached_property
    def cap(self) -> NDArray:
        return np.asarray(np.abs(self.bound))

    @property
    def top(self) -> float:
        """Of α."""
        return np.inf if self.squared else 1.0

    @cached_property
    def ridge(self) -> NDArray:
        return self._by_column(1.0, self.intercept_ridge)

    @cached_property
    def totals(self) -> NDArray:
        return self._by_column(0.0, self.sums)

    def _by_column(self, of_features: float, of_intercepts: NDArray | float) -> NDArray:
        values = np.full(self.design.width, of_features)
        values[self.design.features :] = of_intercepts
        return values


def loss(margin: Any, squared: bool) -> Any:
    short = np.maximum(margin, 0.0)
    return short * short if squared else short


def conjugate(alpha: Any, margin: Any, squared: bool) -> Any:
    """A variable's share of the duality gap is cap * (loss + this), by Fenchel's inequality."""
    return alpha * (0.25 * alpha - margin) if squared else -alpha * margin


@dataclass(frozen=True, eq=False)
class Point:
    problem: Problem
    w: NDArray
    alpha: NDArray
    gradient: NDArray
    residual: NDArray

    @classmethod
    def at(cls, problem: Problem, w: NDArray, alpha: NDArray, values: Any = None) -> Self:
        """From the definitions. `values` is Xw, if that is known."""
        design = problem.design
        gradient = problem.linear - (design.times(w) if values is None else values)
        pull = design.transposed_times(problem.bound * alpha)
        return cls(problem, w, alpha, gradient, problem.ridge * w + problem.totals - pull)

    @classmethod
    def of_dual(cls, problem: Problem, alpha: NDArray) -> Self:
        if not alpha.any():
            return cls(problem, np.zeros(len(problem.ridge)), alpha, problem.linear, problem.totals)
        pull = problem.design.transposed_times(problem.bound * alpha)
        return cls.at(problem, pull * (problem.ridge > 0), alpha)

    def at_origin(self) -> Point:
        """The same α, with w at zero."""
        residual = self.residual - self.problem.ridge * self.w
        return Point(self.problem, np.zeros(len(self.w)), self.alpha, self.problem.linear, residual)

    @cached_property
    def margin(self) -> NDArray:
        return np.asarray(self.problem.sign * self.gradient)

    @cached_property
    def _loss(self) -> NDArray:
        return np.asarray(loss(self.margin, self.problem.squared))

    @cached_property
    def objective(self) -> float:
        problem, w = self.problem, self.w
        return float(w @ (problem.ridge * w / 2 + problem.totals) + problem.cap @ self._loss)

    @cached_property
    def slope_gap(self) -> float:
        """The variables' part of the duality gap."""
        shares = self._loss + conjugate(self.alpha, self.margin, self.problem.squared)
        return float(self.problem.cap @ shares)

    @property
    def residual_gap(self) -> float:
        """The rest of it, where every column has a ridge."""
        return float(self.residual @ (self.residual / self.problem.ridge)) / 2

    @cached_property
    def violations(self) -> NDArray:
        """For the hinge: how far each margin is on the wrong side for its α."""
        margin, alpha = self.margin, self.alpha
        return np.asarray(np.maximum(margin * (alpha < 1), -margin * (alpha > 0)))

    @cached_property
    def real_residual(self) -> NDArray:
        """Without the mere rounding of a fixed sum, which may have no free variable to mend it."""
        rounding = _SUM_ROUNDING * (self.problem.cap @ self.alpha) * (self.problem.ridge == 0)
        return np.where(np.abs(self.residual) <= rounding, 0, self.residual)

    @cached_property
    def room(self) -> NDArray:
        """For the hinge: how far each β is from its nearer bound."""
        return np.asarray(self.problem.cap * np.minimum(self.alpha, 1 - self.alpha))
