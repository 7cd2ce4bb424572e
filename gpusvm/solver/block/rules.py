"""The rules of a pair step. Numba compiles them for the host, and cupyx.jit for a GPU.

The step is Platt's ("Sequential minimal optimization", 1998), and the choice of its pair is that of
Fan, Chen and Lin ("Working set selection using second order information", 2005): the highest
gradient that can rise, and then the partner whose step would gain most.

Raise β_i and lower β_j by t. Along that line the objective is a parabola, with the slope g_i − g_j
and the curvature K_ii + K_jj − 2 K_ij. Its minimum is at t = slope / curvature.
"""

from typing import Any

import numpy as np

from gpusvm.backends.jit import inlined
from gpusvm.solver.kkt import BETA, LOWER, UPPER, Box

FLAT = 1e-30  # stands in for a curvature that is zero or negative

_ROUNDING = 1e-14  # that many steps leave in a variable, relative to its size
_AIM = 0.5  # of the target, which leaves room for rounding and for variables outside the block
_OVERSHOOT = 1.35  # 5% to 40% fewer steps on the benchmarks; at 1.7, easy problems take more
_STIFF_OVERSHOOT = 1.65  # a quarter fewer again, on problems that have shown themselves stiff
_STIFF_STEPS = 8  # for each slot
_FEW_SLOTS = 256


@inlined
def relaxation(slots: int, steps: int) -> float:
    """Steps go this many times as far as the minimum, as in successive over-relaxation.

    Any factor below two lowers the objective. Small blocks are better off with exact steps.
    `steps` have been taken so far.
    """
    if slots <= _FEW_SLOTS:
        return 1.0
    return _STIFF_OVERSHOOT if steps > _STIFF_STEPS * slots else _OVERSHOOT


@inlined
def least_curvature(diagonal: Any, spacing: Any) -> Any:
    """Any less is only rounding. `spacing` is that of the block's floats near one."""
    return 2 * spacing * abs(diagonal) + FLAT


@inlined
def curvature_of(k_ii: Any, k_jj: Any, k_ij: Any, least: Any) -> Any:
    curvature = k_ii + k_jj - (k_ij + k_ij)  # Numba would take 2 * k_ij to float64
    return curvature if curvature > least else least


@inlined
def pair_gain(slope: Any, curvature: Any) -> Any:
    """Twice the fall of the objective, if no bound were in the way."""
    return slope * slope / curvature


@inlined
def pair_step(box: Box, i: int, j: int, wanted: float) -> float:
    """Raise β_i and lower β_j by `wanted`, or as far as their bounds allow. Returns how far."""
    beta, lower, upper = box[BETA], box[LOWER], box[UPPER]
    room_i, room_j = upper[i] - beta[i], beta[j] - lower[j]
    step = min(wanted, room_i, room_j)
    # A variable that missed its bound by rounding would count as free, and set the intercept.
    reach = step + _ROUNDING * (abs(beta[i]) + abs(beta[j]) + step)
    beta[i] = upper[i] if room_i <= reach else beta[i] + step
    beta[j] = lower[j] if room_j <= reach else beta[j] - step
    return float(step)


@inlined
def is_unfinished(gap: float, target: float, steps_left: int) -> bool:
    """An infinite gap means an overflow, which no step can mend."""
    return target < gap and gap < np.inf and steps_left > 0


@inlined
def aim_of(gap: float, target: float, reduction: float) -> float:
    """The gap at which the steps on a block stop."""
    return max(_AIM * target, reduction * gap)
