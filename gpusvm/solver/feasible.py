"""A feasible start, near to a guess."""

import numpy as np

from gpusvm.backends.base import NDArray
from gpusvm.backends.jit import compiled
from gpusvm.solver.problem import Layout


def feasible(
    guess: NDArray, lower: NDArray, upper: NDArray, layout: Layout, totals: NDArray
) -> NDArray:
    """`guess` within its bounds, with as few variables changed as will put the sums right."""
    if not (guess.any() or totals.any()):
        return guess
    # A value that was at its bound before both were rescaled is at it still.
    beta = np.where(guess > upper * (1 - 1e-12), upper, guess)
    beta = np.where(beta < lower * (1 - 1e-12), lower, beta)
    missing = totals.ravel() - layout.sum_totals(beta)
    mass = np.abs(totals.ravel()) + layout.sum_totals(np.abs(beta))
    make_up(beta, lower, upper, layout.constraint_of, missing, 1e-14 * mass)
    return beta


@compiled
def make_up(
    beta: NDArray,
    lower: NDArray,
    upper: NDArray,
    constraint: NDArray,
    missing: NDArray,
    negligible: NDArray,
) -> None:
    """First shrink free variables towards zero, then any others, and only then grow some."""
    for stage in range(3):
        settled = True
        for c in range(len(missing)):
            settled &= abs(missing[c]) <= negligible[c]
        if settled:
            return
        for v in range(len(beta)):
            c, old = constraint[v], beta[v]
            if abs(missing[c]) <= negligible[c] or (stage == 0 and not lower[v] < old < upper[v]):
                continue
            low, high = (lower[v], upper[v]) if stage == 2 else (min(old, 0.0), max(old, 0.0))
            beta[v] = min(max(old + missing[c], low), high)
            missing[c] -= beta[v] - old
