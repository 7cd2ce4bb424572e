"""LIBLINEAR's problems: a plane for each class against the rest, or one for a regression."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from gpusvm.backends import NUMPY
from gpusvm.backends.base import Backend, NDArray
from gpusvm.backends.threads import Threads, spans
from gpusvm.solver.linear.design import Design
from gpusvm.solver.linear.goals import DualityGap
from gpusvm.solver.linear.problem import Problem
from gpusvm.solver.linear.solve import most_together, solve_together
from gpusvm.solver.settings import Settings

_LARGEST = 1e150  # of |x|², so that its square is finite


class Task(NamedTuple):
    problems: int
    copies: int  # variables on each row
    pose: Callable[[int], tuple[NDArray, NDArray]]  # a problem's linear term and signed bounds


def one_vs_rest(labels: NDArray, cap: NDArray, class_weight: NDArray) -> Task:
    """With more than two classes, a class's weight counts only in its own problem."""
    binary = len(class_weight) == 2

    def pose(problem: int) -> tuple[NDArray, NDArray]:
        own = labels == problem + binary
        bound = np.where(own, class_weight[problem + binary], -class_weight[0] if binary else -1.0)
        return np.where(own, 1.0, -1.0), bound * cap

    return Task(1 if binary else len(class_weight), 1, pose)


def regression(y: NDArray, cap: NDArray, epsilon: float) -> Task:
    return Task(1, 2, lambda _: (np.append(y - epsilon, y + epsilon), np.append(cap, -cap)))


@dataclass(frozen=True)
class Planes:
    """Each array has an entry, or a column, for each problem."""

    normals: NDArray
    intercepts: NDArray
    objective: NDArray
    duality_gap: NDArray
    converged: NDArray
    passes: NDArray


def train_planes(
    X: Any,
    task: Task,
    squared: bool,
    intercept_scaling: float | None,
    tol: float,
    backend: Backend,
    threads: Threads,
    settings: Settings,
) -> Planes:
    """The intercept is the weight of a constant feature, as large as `intercept_scaling`."""
    if not sp.issparse(X):
        X = backend.xp.asarray(backend.asarray(X), dtype=backend.xp.float64)
        X = np.ascontiguousarray(X) if backend is NUMPY else X
    count, side = task.problems, np.zeros((task.copies, 1), np.int8)
    design = Design(X, backend, threads, int(intercept_scaling is not None), side)
    if not design.longest**2 < _LARGEST:
        raise ValueError("The values of X are too large: their products overflow. Scale X.")
    planes = Planes(
        normals=np.empty((design.features, count)),
        intercepts=np.empty(count),
        objective=np.empty(count),
        duality_gap=np.empty(count),
        converged=np.empty(count, bool),
        passes=np.empty(count, int),
    )
    ridge = (intercept_scaling or 1.0) ** -2.0

    def solve(span: slice) -> None:
        numbers = range(count)[span]
        problems = [Problem(design, *task.pose(k), squared, ridge) for k in numbers]
        starts = [np.zeros(task.copies * design.rows)] * len(problems)
        results = solve_together(problems, starts, DualityGap(tol), settings)
        for k, result in zip(numbers, results, strict=True):
            point = result.point
            planes.normals[:, k], intercept = np.split(point.w, [design.features])
            planes.intercepts[k], planes.objective[k] = intercept.sum(), point.objective
            planes.duality_gap[k] = max(0, point.slope_gap + point.residual_gap)
            planes.converged[k], planes.passes[k] = result.converged, result.passes
        settings.progress.advance(len(problems))

    settings.progress.expect(count)
    workers = backend.workers(threads, 10 * count * design.rows * design.nonzeros)
    tasks = workers * -(-count // (workers * most_together(design)))
    backend.map(threads if workers > 1 else Threads(1), solve, spans(count, -(-count // tasks)))
    return planes
