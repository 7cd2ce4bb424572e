"""From a training set to a machine."""

from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from gpusvm.backends.base import NDArray, Sparse, Terms
from gpusvm.kernels.matrix import KernelMatrix, Samples
from gpusvm.model.machine import LazyMachine, support_vectors
from gpusvm.model.multiclass import Splits
from gpusvm.model.planes import origin_shift
from gpusvm.solver.problem import ranges
from gpusvm.solver.solve import Solver
from gpusvm.training.duals import Duals, carried, solve_duals
from gpusvm.training.formulations import Formulation, Variables
from gpusvm.training.probability import fit_sigmoids, held_out_decisions, stratified_folds
from gpusvm.training.task import Rows, Wave, waves


class WarmStart(NamedTuple):
    beta: Sparse  # problems × rows of X
    C: float

    def guess(self, wave: Wave, rows: Rows, variables: Variables, C: float) -> NDArray:
        layout = variables.layout
        beta = self.beta[wave.problems[layout.problem_of], rows.order[layout.row_of]]
        return carried(np.where(beta * variables.sign > 0, beta, 0), self.C, variables, C)


class Calibration(NamedTuple):
    """What probabilities need: a seed for the folds, and each row's weight without its class's."""

    seed: int
    weight: NDArray


class Outcome:
    """What is known of each of a task's problems, filled in wave by wave."""

    def __init__(self, count: int) -> None:
        self.count = count
        self.intercept, self.scale = np.zeros((2, count))
        self.gap, self.gap_error, self.objective = np.zeros((3, count))
        self.converged, self.has_margin = np.zeros((2, count), bool)
        self.steps, self._lengths = np.zeros((2, count), np.intp)
        self._parts: list[tuple[NDArray, NDArray, NDArray]] = []  # problems, rows, weights
        self.planes: dict[int, Sparse] = {}  # as in Solution
        self.sigmoids: NDArray | None = None
        self.calibrated = True  # unless a limit stopped the folds that the sigmoids need

    def record(self, problems: NDArray, duals: Duals, terms: Terms, first: int = 0) -> None:
        """`problems` are those of `duals` from `first` on, and `terms` is duals.terms."""
        own = slice(first, first + len(problems))
        for name in ("intercept", "scale", "converged", "has_margin"):
            getattr(self, name)[problems] = getattr(duals, name)[own]
        for name in ("gap", "gap_error", "objective", "steps"):
            getattr(self, name)[problems] = getattr(duals.solution, name)[own]
        for problem, plane in duals.solution.planes.items():
            if own.start <= problem < own.stop:
                self.planes[int(problems[problem - first])] = plane / duals.scale[problem]
        ends = terms.target.searchsorted(np.arange(own.start, own.stop + 1))
        span = slice(ends[0], ends[-1])
        self._lengths[problems] = ends[1:] - ends[:-1]
        self._parts.append((problems, terms.source[span], terms.weight[span]))

    @cached_property
    def terms(self) -> Terms:
        """Each decision function's weights on the sorted rows, once every wave is recorded."""
        lengths = self._lengths
        if len(self._parts) == 1:
            _, source, weight = self._parts.pop()
        else:
            source, weight = np.empty(lengths.sum(), np.intp), np.empty(lengths.sum())
            starts = lengths.cumsum() - lengths
        while self._parts:
            problems, rows, weights = self._parts.pop()
            places = ranges(starts[problems], lengths[problems])
            source[places], weight[places] = rows, weights
        return Terms(np.arange(self.count).repeat(lengths), source, weight)

    def machine(
        self, X: Any, samples: Samples, matrix: KernelMatrix, rows: Rows, **options: Any
    ) -> LazyMachine:
        """It still refers to X. Most cells of a search never need their vectors."""
        target, source, weight = self.terms
        used = np.zeros(len(matrix), bool)
        used[source] = True
        support = rows.order[used]
        parts = weight, (used.cumsum() - 1)[source], target.searchsorted(np.arange(self.count + 1))
        weights = sp.csr_array(parts, shape=(self.count, len(support)))
        vectors = partial(support_vectors, X, support, matrix.kernel, matrix.backend)
        intercept, planes = self.intercept + rows.offset, self.plane_table(samples.X)
        if matrix.kernel.name == "linear" and samples.stats and samples.stats.centre.any():
            own = support_vectors(samples.X, support, matrix.kernel, matrix.backend)
            intercept -= origin_shift(weights, own, samples.stats.centre, planes)
        if planes is not None and samples.used:
            planes = samples.used.widen(planes)
        return LazyMachine(
            matrix.kernel, vectors, support, weights, intercept, planes=planes, **options
        )

    def plane_table(self, X: Any) -> Sparse | None:
        """Problems × features, with an empty row for each problem that has no plane of its own."""
        if not self.planes:
            return None
        empty = sp.csr_array((1, X.shape[1]))
        return sp.vstack([self.planes.get(problem, empty) for problem in range(self.count)], "csr")

    def warm_start(self, rows: Rows, total_rows: int, C: float) -> WarmStart:
        target, source, weight = self.terms
        entries = weight * self.scale[target], (target, rows.order[source])
        return WarmStart(sp.csr_array(entries, shape=(self.count, total_rows)), C)


def train(
    solver: Solver,
    formulation: Formulation,
    rows: Rows,
    splits: Splits,
    tol: float,
    warm: WarmStart | None = None,
    calibration: Calibration | None = None,
) -> Outcome:
    outcome = Outcome(int(splits.problem[-1]) + 1)
    progress = solver.settings.progress
    progress.expect(outcome.count)
    all_waves = waves(splits, rows.edges, solver.settings.wave_variables(solver.matrix))
    formulation.check(splits, rows.group_weights(rows.weight))
    if calibration:
        fold = stratified_folds(rows, calibration.seed)
        outcome.sigmoids = np.empty((2, outcome.count))
    for wave in all_waves:
        variables = wave.variables(rows, rows.weight[None], formulation.sums)
        guess = warm and warm.guess(wave, rows, variables, formulation.C)
        duals = solve_duals(solver, formulation, variables, tol, guess)
        outcome.record(wave.problems, duals, duals.terms)
        progress.advance(len(wave.problems))
        if calibration and outcome.sigmoids is not None:
            layout = variables.layout
            scores, solved = held_out_decisions(solver, formulation, rows, wave, duals, fold, tol)
            outcome.calibrated &= solved
            weight = calibration.weight[rows.order]
            samples = scores, variables.sign > 0, (weight / weight.mean())[layout.row_of]
            in_order = (values[layout.by_problem] for values in samples)
            outcome.sigmoids[:, wave.problems] = fit_sigmoids(*in_order, sizes=layout.sizes)
    return outcome
