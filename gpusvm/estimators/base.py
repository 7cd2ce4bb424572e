"""The fit that the five estimators share."""

import time
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Self

from gpusvm.backends.base import NDArray
from gpusvm.estimators.job import Job, open_job
from gpusvm.estimators.parameters import Options
from gpusvm.estimators.prediction import Prediction
from gpusvm.estimators.records import EXTRAS
from gpusvm.estimators.report import Report, check_convergence
from gpusvm.kernels.matrix import KernelMatrix
from gpusvm.model.multiclass import Splits
from gpusvm.solver.linear.batches import LinearSolver
from gpusvm.solver.solve import Solver
from gpusvm.training.fit import Calibration, Outcome, WarmStart, train
from gpusvm.training.formulations import Formulation
from gpusvm.training.task import Rows


@dataclass(kw_only=True, eq=False, repr=False)
class KernelEstimator(Options, Prediction, ABC):
    gamma: str | float = "scale"
    warm_start: bool = False

    @abstractmethod
    def _formulation(self) -> Formulation: ...

    @abstractmethod
    def _learn_groups(self, y: Any, weight: NDArray) -> Rows:
        """Check the targets, and sort the rows into groups."""

    @abstractmethod
    def _learn_splits(self, rows: Rows, matrix: KernelMatrix) -> Splits: ...

    def _calibration(self, job: Job) -> Calibration | None:
        return None

    def _seed(self) -> int:
        return 0

    def __getstate__(self) -> dict[str, Any]:
        from gpusvm.estimators.fitted_state import to_state  # which builds on this module

        return to_state(self, super().__getstate__())

    def __setstate__(self, state: dict[str, Any]) -> None:
        from gpusvm.estimators.fitted_state import restore_state

        super().__setstate__(state)
        restore_state(self)

    def _fit(self, X: Any, y: Any, sample_weight: Any) -> Self:
        started = time.perf_counter()
        with open_job(self, X, y, sample_weight) as job:
            formulation = self._formulation()
            matrix = job.samples.matrix(job.kernel, job.rows.order, self.precision)
            solver = self._solver(job, matrix)
            splits = self._learn_splits(job.rows, matrix)
            warm = self._warm_start_for(job, splits)
            calibration = self._calibration(job)
            outcome = train(solver, formulation, job.rows, splits, self.tol, warm, calibration)
            check_convergence(outcome, formulation, job.settings, self.tol)
            self._adopt(job, matrix, outcome)
            self._machine = self._machine.settled()  # the caller may change X
            self._warm = None
            if self.warm_start:
                self._warm = outcome.warm_start(job.rows, len(job.sample_weight), formulation.C)
            self.report_ = Report(
                backend="numpy" if solver.left_the_backend else job.samples.backend_name,
                precision=solver.precision,
                converged=bool(outcome.converged.all()),
                kkt_gap=float(outcome.gap.max()),
                dual_objective=float(outcome.objective.sum()),
                seconds=time.perf_counter() - started,
                stage_seconds=dict(job.settings.stage_seconds),
            )
            del solver, matrix, job  # so that the backend can release their memory
        return self

    def _solver(self, job: Job, matrix: KernelMatrix) -> Solver:
        through_w = (self.kernel, self.solver) == ("linear", "block") and not job.settings.row_store
        kind = LinearSolver if through_w else Solver
        return kind(matrix, job.settings, may_escalate=self.precision != "float32")

    def _warm_start_for(self, job: Job, splits: Splits) -> WarmStart | None:
        """Any start leads to the optimum, but one from other data is slower than none."""
        warm: WarmStart | None = getattr(self, "_warm", None) if self.warm_start else None
        if warm is None or warm.beta.shape != (splits.problem[-1] + 1, len(job.sample_weight)):
            return None
        return warm if self._machine.came_from(job.X, job.samples.backend) else None

    def _adopt(self, job: Job, matrix: KernelMatrix, outcome: Outcome) -> None:
        self._machine = outcome.machine(
            job.X, job.samples, matrix, job.rows, balanced=self._formulation().zero_sum,
            precision=self.precision, tolerance=min(self.tol, 1e-3),
        )  # fmt: skip
        self.shape_fit_ = getattr(job.X, "shape", (len(job.sample_weight),))
        self.fit_status_ = int(not outcome.converged.all())
        self.n_iter_: Any = int(outcome.steps[0])
        for name in "label_order", *EXTRAS:  # of a file that the last model came from
            self.__dict__.pop(f"{name}_", None)
