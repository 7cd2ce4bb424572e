"""The driver: coordinate descent for as long as it promises to be the quicker, and then Newton."""

import math
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from gpusvm.backends.base import NDArray
from gpusvm.backends.jit import ENABLED, LINE
from gpusvm.solver.linear.design import Design
from gpusvm.solver.linear.goals import Goal
from gpusvm.solver.linear.hessian import NARROW, largest_factored
from gpusvm.solver.linear.newton import Newton
from gpusvm.solver.linear.problem import Point, Problem
from gpusvm.solver.settings import Settings
lazy from gpusvm.solver.linear.coordinate import CoordinateDescent

_FEW_ROWS, _SMALL_WORK = 50, 1 << 18  # rows and non-zeros that do not repay a compiled loop
_GENTLE = 2  # cap * |x|², up to which coordinate descent is sure to be quick
_SWEEP_ROWS = 500  # take as long to visit as a sweep takes to start
_WAKING = 8  # passes, after which the rows that were set aside are looked at again
_REFINEMENTS = 5
_MOST_PASSES = 10_000
_PATIENCE = 20  # passes in which neither the objective nor the excess improves
_SMALL_MOVE = 0.1  # of the gradients: its rounding is less than that of Xw itself


@dataclass
class Result:
    point: Point
    converged: bool
    passes: int


def solve_together(
    problems: list[Problem], starts: list[NDArray], goal: Goal, settings: Settings
) -> list[Result]:
    """Problems over one design, each from a feasible α."""
    if _suits_coordinates(problems):
        with settings.stage("coordinate descent"):
            results = _by_coordinates(problems, starts, goal, settings)
    else:
        points = map(Point.of_dual, problems, starts, strict=True)
        results = [Result(point, converged=False, passes=0) for point in points]
    for result in results:
        if not (result.converged or (result.passes and settings.stopped(result.passes))):
            with settings.stage("newton"):
                _by_newton(result, goal, settings)
    return results


def most_together(design: Design) -> int:
    """Problems in one sweep. Sparse rows have them in one vector, which Python cannot run."""
    return (LINE if ENABLED else 1) if design.is_sparse else 2 * LINE


def _suits_coordinates(problems: list[Problem]) -> bool:
    """Even where it cannot finish, a few passes spare Newton a large Hessian of every row."""
    design = problems[0].design
    if not design.on_host or design.rows <= _FEW_ROWS:
        return False
    if design.width > NARROW:
        return True
    is_gentle = problems[0].cap.mean() * design.norms.mean() <= _GENTLE
    return bool(len(problems) > 1 and is_gentle and design.rows * design.nonzeros > _SMALL_WORK)


def _newton_passes(problem: Problem) -> float:
    """Newton's likely time, in passes of coordinate descent. The rates are nanoseconds."""
    design = problem.design
    if design.width > largest_factored(design):
        return 300.0 if problem.squared else 5000.0
    steps, nonzeros = 10 if problem.squared else 50, design.nonzeros
    sweep = design.rows * (20 + nonzeros * (1.5 if design.is_sparse else 0.3))
    step = design.rows * (20 + 0.2 * nonzeros) + design.width**3 / 60 + 3e5
    return (steps * step + 0.01 * design.rows * design.width**2) / sweep


def _by_coordinates(
    problems: list[Problem], starts: list[NDArray], goal: Goal, settings: Settings
) -> list[Result]:
    descent, count = CoordinateDescent(problems, starts, goal, settings.seed), len(problems)
    forecast = _Forecast(count, budget=_newton_passes(problems[0]))
    live, results = np.ones(count, bool), {}
    aim = np.full(count, 0.5)  # a sweep only estimates the excess
    woken_at, sweeps = np.zeros(count), 0
    while live.any():
        excess, sweeps = descent.sweep() / aim, sweeps + 1
        work = descent.passes + sweeps * _SWEEP_ROWS / descent.design.rows
        ends = forecast.is_hopeless(work, excess) | settings.stopped(descent.passes)
        wakes = live & (work > woken_at + _WAKING)
        if len(chosen := np.flatnonzero(live & (ends | (excess <= 1)))):
            for k, point in zip(chosen.tolist(), descent.points(chosen), strict=True):
                passes = min(math.ceil(descent.passes[k]), settings.max_steps)
                results[k] = Result(point, goal.excess(point).is_met, max(1, passes))
                wakes[k] = live[k] = not (ends[k] or results[k].converged)
            aim[chosen] /= 2
            forecast.forget(chosen)
            descent.retire(chosen)
        if wakes.any():
            woken_at[wakes] = work[wakes]
            descent.wake(wakes)
    return [results[k] for k in range(count)]


class _Forecast:
    """Each time that a problem's work has doubled, its progress is projected to the goal."""

    def __init__(self, count: int, budget: float) -> None:
        self.budget, self.work, self.excess = budget, np.zeros(count), np.full(count, np.inf)

    def is_hopeless(self, work: NDArray, excess: NDArray) -> NDArray:
        due = work >= 2 * self.work
        rate = np.log(self.excess / excess) / (work - self.work)
        too_slow = due & (work > max(2, self.budget / 20)) & ~(np.log(excess) < rate * self.budget)
        self.work[due], self.excess[due] = work[due], excess[due]
        return np.asarray(too_slow | (work > 2 * self.budget))

    def forget(self, chosen: NDArray) -> None:
        self.excess[chosen] = np.inf


def _by_newton(result: Result, goal: Goal, settings: Settings) -> None:
    """Updates `result`. Newton's running values are checked against the definitions at the end."""
    point, problem = result.point, result.point.problem
    if not point.objective < (origin := point.at_origin()).objective:
        result.point = point = origin
    newton = Newton(point, goal)
    for refinement in range(_REFINEMENTS):
        start, point = point, _descend(newton, point, result, settings)
        if not goal.excess(point).is_met:
            return
        fresh = Point.at(problem, point.w, point.alpha)
        if refinement and _is_close(start, point):  # so the fresh residual is only its own rounding
            fresh = replace(fresh, residual=point.residual)
        if goal.excess(fresh).is_met:
            result.point, result.converged = fresh, True
        if result.converged or settings.stopped(result.passes):
            return
        point = fresh


def _descend(newton: Newton, start: Point, result: Result, settings: Settings) -> Point:
    """Until the goal, a limit or a standstill. `result` keeps the point of least objective."""
    least, idle = np.inf, 0
    for point in islice(newton.passes(start), _MOST_PASSES):
        result.passes += 1
        excess = newton.goal.excess(point)
        improves = max(excess) < least / 2 or newton.gain > 1e-14 * abs(point.objective)
        idle = 0 if improves else idle + 1
        least = min(least, max(excess))
        if point.objective <= result.point.objective or result.passes == 1:
            result.point = point
        if excess.is_met or idle > _PATIENCE or settings.stopped(result.passes):
            break
        point.problem.design.threads.check()
    return point


def _is_close(start: Point, end: Point) -> bool:
    size = np.abs(end.gradient)
    scale = size + np.median(size) + np.median(np.abs(end.problem.linear))
    return bool((np.abs(end.gradient - start.gradient) <= _SMALL_MOVE * scale).all())
