"""A machine on one backend. Each row is predicted by the fastest evaluator that is exact enough."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from gpusvm.backends import PLAIN
from gpusvm.backends.base import Array, Backend, NDArray, Terms
from gpusvm.backends.threads import Threads
from gpusvm.kernels.error_bound import ErrorBound, confirming_sample, inflation
from gpusvm.kernels.evaluator import KernelEvaluator, Points
from gpusvm.kernels.expansion import Expansion
from gpusvm.kernels.matrix import Samples
from gpusvm.kernels.precision import evaluators_for, magnitudes_of
from gpusvm.model.planes import finite, origin_shift

if TYPE_CHECKING:
    from gpusvm.model.machine import Machine

Finish = Callable[[NDArray], NDArray]  # from rows × outputs to something for each row


@dataclass(frozen=True)
class Ballot:
    """A Finish that gives the class with the most votes of its pairs, as Backend.vote does."""

    classes: int
    finish: Finish

    def __call__(self, decisions: NDArray) -> NDArray:
        return self.finish(decisions)


class Predictor:
    def __init__(
        self, machine: Machine, backend: Backend, threads: Threads, many_rows: bool
    ) -> None:
        kernel, weights = machine.kernel, machine.weights
        self.backend = backend
        self.intercept, self.vectors = machine.intercept, machine.vectors
        self.rows = machine.support if self.vectors is None else np.arange(len(machine.support))
        self.tolerance = np.inf if machine.precision == "float32" else machine.tolerance
        target = np.arange(weights.shape[0]).repeat(np.diff(weights.indptr))
        # Copies, since the read-only arrays of a memory map would need loops of their own.
        self.terms = Terms(target, weights.indices.astype(np.intp), weights.data.copy())
        self.expansions: dict[KernelEvaluator, Expansion] = {}
        self.bounds: dict[KernelEvaluator, ErrorBound] = {}  # for all but the most exact
        self._typical_bounds: dict[KernelEvaluator, float] = {}
        self._worst_bounds: dict[tuple[KernelEvaluator, int], tuple[float, float]] = {}
        if kernel.is_given:
            self.evaluators = evaluators_for(kernel, None, None, np.ones(1), "float64", backend)
            return

        samples = Samples.of(machine.vectors, kernel, machine.balanced, backend, threads)
        assert samples.stats is not None
        self.row_stats = samples.row_stats(kernel, self.rows)
        # Without compiled loops, confirming float32 would take longer than it saves.
        precision = "float64" if backend is PLAIN else machine.precision
        self.evaluators = samples.evaluators(kernel, self.row_stats, precision, many_rows)
        self.vectors, self.weights = samples.X, weights
        if kernel.name == "linear" and (centre := samples.stats.centre).any():
            self.intercept = machine.intercept + origin_shift(weights, machine.vectors, centre)

    def evaluate(
        self, X: Any, count: int, finish: Finish, threads: Threads, signs: bool
    ) -> NDArray:
        waiting, out = np.arange(count), None
        for evaluator in self.evaluators:
            rows, accepted = waiting, evaluator.accepts(X, waiting, threads)
            if accepted is not None:
                rows, others = waiting[accepted], waiting[~accepted]
            if not (len(rows) and self._serves(evaluator, signs, threads)):
                continue
            conclude = partial(self._conclude, evaluator, finish, signs)
            parts = self._expansion(evaluator, threads).map(X, rows, threads, conclude)
            results, unsure = (
                parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
            )
            if len(rows) == count:
                out = results
            else:
                out = np.empty((count, *results.shape[1:]), results.dtype) if out is None else out
                out[rows] = results
            waiting = rows[unsure] if accepted is None else np.concatenate([rows[unsure], others])
            if not len(waiting):
                break
        assert out is not None
        return out

    def _serves(self, evaluator: KernelEvaluator, signs: bool, threads: Threads) -> bool:
        """Not if values are wanted, and even a typical row would be beyond the tolerance."""
        if evaluator is self.evaluators[-1]:
            return True
        if evaluator not in self._typical_bounds:
            self._find_bounds(evaluator, threads)
        return signs or self._typical_bounds[evaluator] <= self.tolerance

    def _find_bounds(self, evaluator: KernelEvaluator, threads: Threads) -> None:
        bound = ErrorBound.of(evaluator, self.row_stats, self.weights.power(2).dot)
        if evaluator.needs_confirming and self.tolerance < np.inf:
            bound = self._confirmed(evaluator, bound, threads)
        self.bounds[evaluator] = bound
        typical = np.median(self.row_stats.norms, keepdims=True)
        self._typical_bounds[evaluator] = _bound(bound, evaluator, typical, 0).max()

    def _conclude(
        self, evaluator: KernelEvaluator, finish: Finish, signs: bool, sums: Array, points: Points
    ) -> tuple[NDArray, NDArray]:
        """finish(f) at some points, and which of them need a more exact evaluator."""
        backend = self.backend
        norms = evaluator.norms(points) if evaluator in self.bounds else None
        if not (isinstance(finish, Ballot) and backend.costs.host_value):
            return self._settle(evaluator, finish, signs, *backend.download((sums, norms)))

        # Votes are counted where the sums are, and only close calls cross the bus.
        counted = backend.vote(sums, self._device_intercept, finish.classes)
        votes, norms = backend.download((counted, norms))
        worst = (
            0 if norms is None else self._worst_bound(evaluator, norms.max(), votes.largest.max())
        )
        is_clear = np.isfinite(votes.largest) & (worst < np.maximum(votes.closest, self.tolerance))
        unsure = np.zeros(len(is_clear), bool)
        if len(rows := np.flatnonzero(~is_clear)):
            sums = backend.to_host(backend.xp.take(sums, backend.asarray(rows), axis=1))
            own = None if norms is None else norms[rows]
            votes.winners[rows], unsure[rows] = self._settle(evaluator, finish, signs, sums, own)
        return votes.winners, unsure

    @cached_property
    def _device_intercept(self) -> Array:
        return self.backend.asarray(self.intercept)

    def _settle(
        self,
        evaluator: KernelEvaluator,
        finish: Finish,
        signs: bool,
        sums: NDArray,
        norms: NDArray | None,
    ) -> tuple[NDArray, NDArray]:
        """As `_conclude`, on the host. The most exact evaluator needs no norms."""
        unsure = np.zeros(sums.shape[1], bool)
        if norms is None:
            return finish(finite(sums.T + self.intercept)), unsure
        worst = self._worst_bound(evaluator, norms.max(), max(sums.max(), -sums.min()))
        values = sums.T
        values += self.intercept
        if not worst < self.tolerance:
            allowed = np.abs(values) if signs else np.zeros((len(values), 1))
            rows = np.flatnonzero(~(worst < allowed.min(axis=1)))
            if len(rows):
                sums = values[rows] - self.intercept
                bound = _bound(self.bounds[evaluator], evaluator, norms[rows], sums)
                unsure[rows] = ~(bound < np.maximum(allowed[rows], self.tolerance)).all(axis=1)
                values[unsure] = 0
        return finish(values), unsure

    def _worst_bound(self, evaluator: KernelEvaluator, norm: float, largest_sum: float) -> float:
        """For all outputs and all rows up to this norm. Most rows need no bound of their own."""
        if not norm < 1e300:
            return np.inf
        power = math.frexp(norm)[1]
        if (evaluator, power) not in self._worst_bounds:
            norms, sums = np.full(2, 2.0**power), np.array([[0], [1]])
            ends = _bound(self.bounds[evaluator], evaluator, norms, sums)
            self._worst_bounds[evaluator, power] = ends[0].max(), (ends[1] - ends[0]).max()
        fixed, slope = self._worst_bounds[evaluator, power]
        return fixed + slope * largest_sum

    def _confirmed(self, first: KernelEvaluator, bound: ErrorBound, threads: Threads) -> ErrorBound:
        """After a test against the next evaluator, on some support vectors."""
        second, norms = self.evaluators[self.evaluators.index(first) + 1], self.row_stats.norms
        most = max(2, self.backend.costs.tile_values // len(self.intercept))
        rows = confirming_sample(norms)[:most]
        found = self._expansion(first, threads).at(self.vectors, rows, threads).T
        exact = self._new_expansion(second, threads).at(self.vectors, rows, threads).T
        factor = inflation(np.abs(found - exact), _bound(bound, first, norms[rows], found))
        return ErrorBound(*(factor * part for part in bound))

    def _expansion(self, evaluator: KernelEvaluator, threads: Threads) -> Expansion:
        if evaluator not in self.expansions:
            self.expansions[evaluator] = self._new_expansion(evaluator, threads)
        return self.expansions[evaluator]

    def _new_expansion(self, evaluator: KernelEvaluator, threads: Threads) -> Expansion:
        outputs = len(self.intercept)
        return Expansion(evaluator, self.vectors, self.rows, self.terms, outputs, threads)


def _bound(bound: ErrorBound, evaluator: KernelEvaluator, norms: NDArray, sums: Any) -> NDArray:
    """Rows × outputs."""
    magnitudes = magnitudes_of(evaluator.kernel, norms)
    return bound.at(evaluator, norms[:, None], magnitudes[:, None], sums)
