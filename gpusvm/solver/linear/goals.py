"""When a linear problem counts as solved."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpusvm.backends.base import NDArray
from gpusvm.solver.linear.problem import Point

_RESIDUAL_SHARE = 0.1  # of a tolerance. Newton's last step leaves next to nothing
_MARGIN_ROUNDING = 2e-15  # which the hinge passes on whole, however small the objective is
_SIDE_SHARE = 0.4  # of the KKT gap, for the violations on each side of the threshold


class Excess(NamedTuple):
    """What is left of the two conditions of the optimum, as multiples of what a goal allows."""

    slopes: float
    residual: float

    @property
    def is_met(self) -> bool:
        return self.slopes <= 1 and self.residual <= 1


@dataclass(frozen=True)
class DualityGap:
    """The goal of LinearSVC and LinearSVR: a duality gap within `tol` of the objective."""

    tol: float

    def excess(self, point: Point) -> Excess:
        problem = point.problem
        rounding = _MARGIN_ROUNDING * (problem.cap @ np.abs(problem.linear * (point.alpha > 0)))
        allowed = self.tol * point.objective + rounding * (not problem.squared) + 1e-300
        return Excess(
            point.slope_gap / ((1 - _RESIDUAL_SHARE) * allowed),
            point.residual_gap / (_RESIDUAL_SHARE * allowed),
        )

    def estimate(self, violation: NDArray, relative_gap: NDArray) -> NDArray:
        """Of `slopes`, from what a sweep has seen."""
        return relative_gap / ((1 - _RESIDUAL_SHARE) * self.tol)


@dataclass(frozen=True)
class KktGap:
    """The kernel estimators' goal. Xᵀβ must give nearly the gradient that w does."""

    tol: float

    def excess(self, point: Point) -> Excess:
        design = point.problem.design
        normal, missing = np.split(np.abs(point.real_residual), [design.features])
        drift = design.longest * (np.linalg.norm(normal) + missing.sum() * design.longest)
        # Free variables must have room to put each sum right, or others would leave their bounds.
        room = design.sums(point.room) / 100 + 1e-300
        residual = max(drift / (_RESIDUAL_SHARE * self.tol), (missing / room).max())
        return Excess(point.violations.max() / (_SIDE_SHARE * self.tol), residual)

    def estimate(self, violation: NDArray, relative_gap: NDArray) -> NDArray:
        return violation / (_SIDE_SHARE * self.tol)


type Goal = DualityGap | KktGap
