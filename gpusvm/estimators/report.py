"""What a fit tells its user: the report, and why it fell short if it did."""

import os
import warnings
from dataclasses import dataclass, field

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from gpusvm.solver.settings import Settings
from gpusvm.training.fit import Outcome
from gpusvm.training.formulations import Formulation
from gpusvm.training.linear import Planes


@dataclass(frozen=True)
class Report:
    """How a fit went: an estimator's `report_`.

    Attributes
    ----------
    backend : str
        The one that ran, which is "numpy" after a fallback.
    precision : str
        Of the kernel values at the end of training.
    converged : bool
        If so, the exact KKT gap is within 1.5 * tol.
    kkt_gap : float
        The largest among the fit's problems.
    dual_objective : float
        The minimum that was reached, summed over the problems.
    seconds : float
        The time of the fit.
    stage_seconds : dict
        The time of each stage of the solver. The stages may change between releases.
    """

    backend: str
    precision: str
    converged: bool
    kkt_gap: float
    dual_objective: float
    seconds: float
    stage_seconds: dict[str, float] = field(default_factory=dict, repr=False)


@dataclass(frozen=True)
class LinearReport:
    """How a fit went: the `report_` of LinearSVC or LinearSVR.

    Attributes
    ----------
    backend : str
        The one that ran, which is "numpy" after a fallback, and for sparse input.
    solver : str
        "gpusvm", or "scikit-learn" for the L1 penalty and for Crammer-Singer.
    converged : bool
        If so, each problem's duality gap is within `tol` of its objective.
    duality_gap : float
        The most that `objective` can be above the minimum. NaN from scikit-learn.
    objective : float
        The primal objective, summed over the problems. NaN from scikit-learn.
    seconds : float
        The time of the fit.
    stage_seconds : dict
        The time of each stage of the solver, summed over threads.
    """

    backend: str
    solver: str
    converged: bool
    duality_gap: float
    objective: float
    seconds: float
    stage_seconds: dict[str, float] = field(default_factory=dict, repr=False)


def check_planes(planes: Planes, settings: Settings, tol: float) -> None:
    if not np.isfinite(planes.objective).all():
        raise ValueError("The objective overflows. Scale X and y, or lower C.")
    if planes.converged.all():
        return
    gap = f"a duality gap of {(planes.duality_gap / planes.objective).max():.3g} of the objective"
    if (planes.passes >= settings.max_steps)[~planes.converged].any():
        message = (
            f"The solver failed to converge: max_iter={settings.max_steps} left {gap}. Increase "
            "the number of iterations."
        )
    elif settings.out_of_time:
        message = f"Solver stopped at max_time with {gap}. Allow it more time."
    else:
        message = (
            f"Rounding leaves {gap}, so tol={tol:g} is beyond the precision of this problem. "
            "Raise tol, or scale X."
        )
    warnings.warn(message, ConvergenceWarning, skip_file_prefixes=(os.path.dirname(__file__),))


def check_convergence(
    outcome: Outcome, formulation: Formulation, settings: Settings, tol: float
) -> None:
    """Warn of a model that is usable but not optimal, and refuse one that means nothing."""
    if outcome.converged.all() and outcome.calibrated:
        return
    gap = float(outcome.gap.max())
    if outcome.converged.all():
        message = (
            "max_iter or max_time stopped the folds that probabilities need. They rest on the "
            "training rows' own scores instead, so they may be too confident."
        )
    elif (outcome.steps >= settings.max_steps)[~outcome.converged].any():
        message = (
            f"Solver terminated early (max_iter={settings.max_steps}).  Consider pre-processing "
            "your data with StandardScaler or MinMaxScaler."
        )
    elif settings.out_of_time:
        message = f"Solver stopped at max_time with a KKT gap of {gap:.3g}. Allow it more time."
    elif not outcome.has_margin.all():
        pairs = f" for {(~outcome.has_margin).sum()} of {outcome.count} problems" * (
            outcome.count > 1
        )
        message = (
            f"The margin is zero at nu={formulation.nu:g}{pairs}: the classes overlap by more than "
            "nu allows, so there is no boundary to find. Raise nu, or use SVC."
        )
        if not outcome.has_margin.any():
            raise ValueError(message)
    elif np.isinf(formulation.C) and not (outcome.gap + outcome.gap_error).max() < 0.1:
        raise ValueError(
            "With C=inf the problem is unbounded: no function of this kernel fits every sample. "
            "Use a finite C."
        )
    elif settings.method != "block":
        message = (
            f"solver={settings.method!r} gave up at a KKT gap of {gap:.3g}: pair steps crawl on "
            "this problem. Use solver='block', or scale X."
        )
    else:
        worst = (outcome.gap + outcome.gap_error).max()
        message = (
            f"Rounding leaves the KKT gap as large as {worst:.3g}, "
            f"so tol={tol:g} is beyond the precision of this problem. Raise tol, or scale X."
        )
    warnings.warn(message, ConvergenceWarning, stacklevel=4)
