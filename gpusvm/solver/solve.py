"""The driver. `Solver` sees to precision and the check, and `Descent` to route and shrinking."""

from dataclasses import dataclass, field, replace

import numpy as np

from gpusvm.backends import NUMPY
from gpusvm.backends.base import NDArray, Sparse
from gpusvm.backends.threads import Threads
from gpusvm.kernels.evaluator import KernelEvaluator
from gpusvm.kernels.formulas import Kernel
from gpusvm.kernels.matrix import KernelMatrix, Samples
from gpusvm.solver import shrinking
from gpusvm.solver.best import BestPoint, primal_thresholds
from gpusvm.solver.check import Check, Next, is_certain
from gpusvm.solver.engine import Engine
from gpusvm.solver.gradient import effect_of
from gpusvm.solver.host.engine import HostEngine
from gpusvm.solver.host.rows import RowsLostError
from gpusvm.solver.kkt import Violation
from gpusvm.solver.pilot import support_share
from gpusvm.solver.problem import Batch
from gpusvm.solver.rounds import run_rounds
from gpusvm.solver.routes import USUAL_SUPPORT, Route
from gpusvm.solver.settings import Settings
from gpusvm.solver.state import Moves, State
from gpusvm.solver.stopping import StoppingRule
from gpusvm.solver.textbook import solve_textbook
from gpusvm.solver.whole import solve_whole
lazy from gpusvm.solver.device.engine import DeviceEngine
lazy from gpusvm.solver.device.self_test import kernels_work

_MOST_DESCENTS = 6  # at one precision
_FEWEST_STEPS = 8  # at which a fit that max_iter stopped is looked at again


@dataclass(frozen=True)
class Solution:
    beta: NDArray
    gradient: NDArray
    threshold: NDArray  # problems × sums
    gap: NDArray
    gap_error: NDArray  # how far rounding may have moved the gap
    converged: NDArray
    steps: NDArray
    objective: NDArray
    # For a linear kernel: the w of each problem whose β cannot express it, as a row.
    planes: dict[int, Sparse] = field(default_factory=dict)


def solve(gram: NDArray, batch: Batch, tol: float = 1e-3) -> Solution:
    """The solver alone, on a Gram matrix in host memory."""
    with Threads(None) as threads, np.errstate(all="ignore"):
        samples = Samples(gram, None, NUMPY, threads)
        matrix = samples.matrix(Kernel("precomputed"), np.arange(len(gram)), "auto")
        return Solver(matrix, Settings()).solve(batch, np.full(batch.layout.problems, tol))


class Solver:
    """Solves one batch after another over the same rows, sharing kernel values among them."""

    def __init__(self, matrix: KernelMatrix, settings: Settings, may_escalate: bool = True) -> None:
        self.matrix, self.settings, self.may_escalate = matrix, settings, may_escalate
        self._use(matrix.evaluators)

    def _use(self, evaluators: list[KernelEvaluator]) -> None:
        self.evaluators, self.evaluator = evaluators, evaluators[0]
        self.descent = Descent(self.matrix, self.evaluator, self.settings)
        self.check = Check(self.matrix, evaluators, self.settings)

    @property
    def precision(self) -> str:
        return self.evaluator.dtype

    @property
    def left_the_backend(self) -> bool:
        """Whether the host has done its products instead."""
        return False

    @property
    def together(self) -> int:
        """How many problems take their steps in the time of one."""
        return self.descent.engine.home.costs.inner.together

    def solve(self, batch: Batch, tol: NDArray, steps: NDArray | None = None) -> Solution:
        """`steps` have been spent on this batch already, if it is being solved again."""
        state = State(batch, tol, self.matrix.row_stats.magnitudes)
        if steps is not None:
            state.steps += steps
        descents = 0
        while True:
            state.typical_bound = self.check.typical_bound
            try:
                self.descent.run(state)
            except RowsLostError:  # β is safe on the host, so only the gradient is rebuilt
                self._use(self.evaluators)
                state.forget_gradient()
                continue
            descents += 1
            may_resume = descents < _MOST_DESCENTS
            drift = state.drift()
            if may_resume and len(drift.variables):
                state.beta[drift.variables] += drift.change
                continue
            with self.settings.stage("check"):
                step, found = self.check.run(state)
            if step is Next.RESUME and may_resume:
                continue
            if step is Next.STOP or len(self.evaluators) == 1 or not self.may_escalate:
                break
            self._use(self.evaluators[1:])
            state.forget_gradient()
            descents = 0

        cut_short = (found.gap > tol) & (state.steps >= self.settings.max_steps)
        if cut_short.any() and steps is None:
            self._look_back(state, np.flatnonzero(cut_short))
            found = state.violation()
        return self._solution(state, found)

    def _look_back(self, state: State, problems: NDArray) -> None:
        """No gradient is known inside a round, so earlier points are reached again, and compared.

        In rising order, so that twice the steps start from the model that half of them gave.
        """
        best = BestPoint(state, self.settings)
        for halvings in reversed(range(1, (self.settings.max_steps // _FEWEST_STEPS).bit_length())):
            if self.settings.out_of_time:
                break
            earlier = State(state.batch, state.tol, self.matrix.row_stats.magnitudes)
            settings = replace(self.settings, max_steps=self.settings.max_steps >> halvings)
            Descent(self.matrix, self.evaluator, settings).run(earlier)
            best.consider(problems, earlier.beta, earlier.gradient)
        best.restore(problems)

    def _solution(self, state: State, found: Violation) -> Solution:
        stopped = np.flatnonzero(self.settings.stopped(state.steps) & (found.gap > state.tol))
        if len(stopped):
            found.threshold[stopped] = primal_thresholds(state, stopped, found.threshold[stopped])
        return Solution(
            beta=state.beta,
            gradient=state.gradient,
            threshold=found.threshold,
            gap=found.gap,
            gap_error=found.gap_error,
            converged=is_certain(found.gap, found.worst_gap, state.tol),
            steps=state.steps,
            objective=state.batch.objective(state.beta, state.gradient),
        )


class Descent:
    """Brings batches to their tolerance with one evaluator. Kernel values outlast each batch."""

    def __init__(self, matrix: KernelMatrix, evaluator: KernelEvaluator, settings: Settings):
        self.matrix, self.evaluator, self.settings = matrix, evaluator, settings
        self.engine = _engine_for(matrix, evaluator, settings)
        self._support: float | None = None  # the pilot's share, which serves later batches too

    def run(self, state: State) -> None:
        """Afterwards, state.gradient belongs to state.beta on every row."""
        rule = StoppingRule(state, self.settings, self.evaluator.epsilon)
        if self.settings.method != "block":
            self._catch_up(state, state.take_moves())
            solve_textbook(self.engine.grams, rule, self.matrix.threads)
        elif not self._by_whole_blocks(state, rule):
            self._by_rounds(state, rule)
        rule.restore_best()

    def _by_whole_blocks(self, state: State, rule: StoppingRule) -> bool:
        """False if rounds are the quicker, or if memory ran short."""
        grams, route = self.engine.grams, self._route(state)
        if route.name == "rounds":
            grams.prepare(state.layout, route)
            return False
        self.engine.release()
        try:
            grams.prepare(state.layout, route)
            solve_whole(self.engine, route, rule)
        except MemoryError:
            grams.give_up()
            return False
        return True

    def _route(self, state: State) -> Route:
        is_warm, is_active_set = state.beta.any(), not len(state.batch.linear)
        # Of a warm start, only the free variables count: the bounded seldom move again.
        free = float(state.free_counts().sum() / len(state.beta)) if is_warm else 0.0
        guess = free or self._support or USUAL_SUPPORT

        def pilot() -> float:
            if self._support or is_warm or is_active_set:  # it needs zeros, and the linear term
                return guess
            with self.settings.stage("prepare"):
                self._support = support_share(state, self.matrix, self.settings, self._descend)
            return self._support

        return self.engine.grams.route(state.layout, bool(state.steps.any()), guess, pilot)

    def _descend(self, matrix: KernelMatrix, settings: Settings, state: State) -> None:
        Descent(matrix, self.evaluator, settings).run(state)

    def _by_rounds(self, state: State, rule: StoppingRule) -> None:
        """On all rows while that pays, and then on one active set after another."""
        rows = len(state.layout.rows_in_use)
        may_shrink = self.settings.shrinking and rows > shrinking.FEWEST_ROWS
        from_sample = may_shrink and rows > shrinking.HUGE_ROWS
        if from_sample or self.settings.row_store:  # a start may be more than a round can carry
            self._catch_up(state, state.take_moves())
        finished = not from_sample and self._on_all_rows(rule, may_shrink)
        while not finished:
            found = state.violation()
            unfinished = rule.unfinished(found.gap)
            if not unfinished.any():
                break
            rule.offer_best(np.flatnonzero(unfinished), lambda: state.gradient)
            active = shrinking.active_set(state, found, unfinished)
            if len(active) > shrinking.TOO_MANY * rows:
                finished = self._on_all_rows(rule, may_shrink=True)
                continue
            moves = self._on_active_set(state, active)
            if not len(moves.variables):
                finished = self._on_all_rows(rule, may_shrink=False)

    def _on_all_rows(self, rule: StoppingRule, may_shrink: bool) -> bool:
        """False if the rounds paused, so that rows can be left out."""
        rule.restart()
        return run_rounds(self.engine, rule, may_shrink)

    def _on_active_set(self, state: State, active: NDArray) -> Moves:
        """Solve with all other rows held still, then update their gradient."""
        self.engine.release()
        self.matrix.release()
        inside = np.isin(state.layout.row_of, active, kind="table")
        part, before = state.restricted(active, inside), state.applied.copy()
        self._descend(self.matrix.subset(active), self.settings, part)
        state.absorb(part, inside)
        moved = np.flatnonzero(state.beta != before)
        moves = Moves(moved, (state.beta - before)[moved])
        self._catch_up(state, moves, np.flatnonzero(~inside))
        return moves

    def _catch_up(self, state: State, moves: Moves, at: NDArray | None = None) -> None:
        at = np.arange(len(state.beta)) if at is None else at
        with self.settings.stage("catch up"):
            state.gradient[at] -= effect_of(moves, at, state.layout, self.matrix, self.evaluator)


def _engine_for(matrix: KernelMatrix, evaluator: KernelEvaluator, settings: Settings) -> Engine:
    in_blocks = settings.method == "block" and not settings.row_store
    if matrix.backend.runs_kernels and in_blocks and kernels_work(matrix.backend, evaluator.dtype):
        return DeviceEngine(matrix, evaluator, settings)
    return HostEngine(matrix, evaluator, settings)
