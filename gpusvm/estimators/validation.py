"""Cross-validation of an estimator over a grid, with the work shared among its cells."""

import copy
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.model_selection import check_cv

from gpusvm.backends.base import NDArray
from gpusvm.backends.threads import spans
from gpusvm.estimators.base import KernelEstimator
from gpusvm.estimators.classifiers import Classifier
from gpusvm.estimators.filters import one_at_a_time
from gpusvm.estimators.inputs import exact_labels, is_dask, on_device, to_host
from gpusvm.estimators.job import Job, open_job, resolved_gamma
from gpusvm.estimators.prediction import KnownDecisions
from gpusvm.estimators.report import check_convergence
from gpusvm.kernels.given import take_samples
from gpusvm.kernels.matrix import KernelMatrix, Samples
from gpusvm.kernels.stored import StoredMeasures
from gpusvm.solver.solve import Solver
from gpusvm.training.fit import Outcome
from gpusvm.training.folds import decisions_at, fold_batches, train_path

_KNOWN_VALUES = 1 << 22  # decisions that are computed for several Cs at once, and held


class OutOfTimeError(Exception):
    """A cell has no score, since it would have had less training than others."""


class Fold(NamedTuple):
    train: NDArray
    held_out: NDArray


class Cell(NamedTuple):
    """One fold at one C, epsilon and gamma, each given by its position."""

    C: int
    epsilon: int
    gamma: int
    fold: int


class Grid(NamedTuple):
    Cs: NDArray
    epsilons: list[float]
    gammas: list[float | str]  # as in GridSearchCV, "scale" is that of each fold's own rows

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.Cs), len(self.epsilons), len(self.gammas)


class CellResult(NamedTuple):
    value: Any  # what `evaluate` returned, or the error that made the cell fail
    fit_seconds: float  # an even share of the work that was done together
    score_seconds: float
    on_training_rows: Any = None  # the value there, if that was asked for


class Trained(NamedTuple):
    cell: Cell
    outcome: Outcome
    fit_seconds: float


@dataclass(kw_only=True)
class Validation:
    """Calls evaluate(fitted estimator, X[held out], held out) for every cell."""

    estimator: KernelEstimator
    X: Any
    y: Any
    sample_weight: Any = None
    cv: Any
    groups: Any = None
    evaluate: Callable[[Any, Any, NDArray], Any]
    grid_size: int = 1  # cells for each fold
    on_training_rows: bool = False  # too
    needs_two_classes: bool = True  # or else a fold that is left with one predicts that one

    def run(self, grid: Callable[[Job], Grid]) -> dict[Cell, CellResult]:
        """The grid may depend on the data."""
        if is_dask(self.X):
            raise ValueError("Cross-validated search is not available on Dask arrays.")
        self.results: dict[Cell, CellResult] = {}
        self.template = clone(self.estimator)
        fits = max(1, self.grid_size / 2)  # folds and cells share most of their work
        with open_job(self.template, self.X, self.y, self.sample_weight, fits) as job:
            self._lay_out(job, grid)
            stored = self._store_measures(job) if len(self.gammas) > 1 else None
            for g in middle_first(self.gammas):  # in case time runs out
                try:
                    self._run_gamma(job, g, stored)
                    missing: Exception = OutOfTimeError("max_time ran out before it was trained")
                except ValueError as error:
                    missing = error.with_traceback(None)
                for c, e, f in np.ndindex(len(self.Cs), len(self.grid.epsilons), len(self.folds)):
                    self.results.setdefault(Cell(c, e, g, f), CellResult(missing, 0, 0))
            del job, stored  # they hold memory on the device
        return self.results

    def run_apart(
        self, grid: Callable[[Job], Grid], for_fold: Callable[[NDArray], Any]
    ) -> dict[Cell, CellResult]:
        """Each fold on an X of its own, but over the grid that this X gives."""
        self.template = clone(self.estimator)
        with open_job(self.template, self.X, self.y, self.sample_weight) as job:
            self._lay_out(job, grid)
            deadline = job.settings.deadline
        results: dict[Cell, CellResult] = {}
        for f, fold in enumerate(self.folds):
            estimator = clone(self.estimator)
            if estimator.max_time:  # an even share of what is left
                estimator.max_time = max(
                    1e-9, (deadline - time.monotonic()) / (len(self.folds) - f)
                )
            alone = replace(self, estimator=estimator, X=for_fold(fold.train), cv=[fold])
            results |= {c._replace(fold=f): r for c, r in alone.run(lambda _: self.grid).items()}
        return results

    def _lay_out(self, job: Job, grid: Callable[[Job], Grid]) -> None:
        self.grid = grid(job)
        self.Cs = self.grid.Cs
        self.gammas = np.array(
            [resolved_gamma(g, job.kernel, job.samples) for g in self.grid.gammas]
        )
        if self.y is not None:
            self.y = np.asarray(exact_labels(to_host(self.y))).ravel()
        with one_at_a_time():
            self.folds = self._split(job)
        for fold in self.folds:
            self._check_fold(job, fold.train)

    @property
    def _compares_cells(self) -> bool:
        """If so, each must be trained in full or not at all."""
        return math.prod(self.grid.shape) > 1

    def _split(self, job: Job) -> list[Fold]:
        splitter = check_cv(self.cv, self.y, classifier=is_classifier(self.template))
        index = np.arange(len(job.sample_weight))
        X = index if on_device(job.X) else self._indexable(job)
        splits = splitter.split(X, self.y, to_host(self.groups))
        folds = [Fold(index[train], index[held_out]) for train, held_out in splits]
        if not folds or not all(len(train) and len(test) for train, test in folds):
            raise ValueError(
                "cv must give at least one fold, each with rows to train and to test on."
            )
        return folds

    def _check_fold(self, job: Job, train: NDArray) -> None:
        if self.needs_two_classes and isinstance(self.template, Classifier):
            present = job.rows.group_weights(self._fold_weights(job, train)) > 0
            if present.sum() < 2:
                raise ValueError(
                    f"A fold has no training rows of class {self.template.classes_[~present][0]}, "
                    "which leaves it one class: that class is too small for these folds."
                )

    def _fold_weights(self, job: Job, train: NDArray) -> NDArray:
        rows = job.rows
        template = self.template
        weight: NDArray = (
            rows.weight * np.bincount(train, minlength=len(job.sample_weight))[rows.order]
        )
        if isinstance(template, Classifier) and template.class_weight == "balanced":
            labels, counts = np.unique(self.y[train], return_counts=True)  # the fold's own rows
            own = np.zeros(len(template.classes_))
            own[template.classes_.searchsorted(labels)] = len(train) / (len(labels) * counts)
            weight = weight * (own / template.class_weight_)[rows.group]
        return np.asarray(weight)

    def _store_measures(self, job: Job) -> StoredMeasures | None:
        unused = np.setdiff1d(np.arange(len(job.sample_weight)), job.rows.order)
        order = np.concatenate([job.rows.order, unused])
        matrix = job.samples.matrix(job.kernel, order, self.template.precision)
        budget = job.settings.budget(matrix).device / 2
        if not StoredMeasures.pays(matrix, budget):
            return None
        job.settings.reserve(matrix, budget)
        return StoredMeasures(matrix)

    def _run_gamma(self, job: Job, g: int, stored: StoredMeasures | None) -> None:
        folds = np.arange(len(self.folds))
        if self.grid.gammas[g] != "scale" or job.kernel.is_given or job.kernel.name == "linear":
            self._run_folds(job, g, float(self.gammas[g]), folds, stored)
            return
        for f, fold in enumerate(self.folds):
            own = job.X[fold.train], job.kernel, True, job.samples.backend, job.samples.threads
            gamma = resolved_gamma("scale", job.kernel, Samples.of(*own))
            self._run_folds(job, g, gamma, folds[f : f + 1], stored)

    def _run_folds(
        self, job: Job, g: int, gamma: float, folds: NDArray, stored: StoredMeasures | None
    ) -> None:
        template = self.template
        if self._compares_cells and job.settings.out_of_time:
            return
        matrix = job.samples.matrix(
            replace(job.kernel, gamma=gamma), job.rows.order, template.precision
        )
        solver = template._solver(job, stored.serving(matrix) if stored else matrix)
        if getattr(template, "multiclass", "") == "tree":  # each fold grows a tree of its own
            batches = spans(len(folds), 1)
        else:
            splits = template._learn_splits(job.rows, matrix)
            batches = fold_batches(solver, job.rows, splits, len(folds))
        for e, batch in product(range(len(self.grid.epsilons)), batches):
            self._run_path(job, solver, e, g, folds[batch].tolist())

    def _run_path(self, job: Job, solver: Solver, e: int, g: int, folds: list[int]) -> None:
        started = time.perf_counter()
        template = self.template
        weights = np.array([self._fold_weights(job, self.folds[f].train) for f in folds])
        trained = np.flatnonzero(weights.any(axis=0))
        seen = replace(job.rows, edges=trained.searchsorted(job.rows.edges))
        splits = template._learn_splits(seen, solver.matrix.subset(trained))
        if not self.results:
            cells = len(self.folds) * math.prod(self.grid.shape)
            job.settings.progress.expect((int(splits.problem[-1]) + 1) * cells)
        formulation = replace(template._formulation(), epsilon=self.grid.epsilons[e])
        for outcomes in train_path(
            solver, formulation, job.rows, splits, weights, self.Cs, template.tol
        ):
            share = (time.perf_counter() - started) / (len(outcomes) * len(folds))
            late = self._compares_cells and job.settings.out_of_time
            for f in folds:
                path = [Trained(Cell(c, e, g, f), own.pop(0), share) for c, own in outcomes.items()]
                path = [each for each in path if not late or each.outcome.converged.all()]
                self._evaluate_fold(job, solver, self.folds[f], path)
            if late:
                return
            started = time.perf_counter()

    def _evaluate_fold(self, job: Job, solver: Solver, fold: Fold, path: list[Trained]) -> None:
        outcomes, parts = [trained.outcome for trained in path], []
        for rows in (fold.held_out, fold.train)[: 1 + self.on_training_rows]:
            X = (
                to_host(job.X[rows])
                if on_device(job.X)
                else take_samples(self._indexable(job), rows)
            )
            is_few = 0 < len(rows) * sum(outcome.count for outcome in outcomes) <= _KNOWN_VALUES
            parts.append(
                (rows, X, decisions_at(solver, job.rows, outcomes, rows) if is_few else [])
            )
        for place, (cell, outcome, fit_seconds) in enumerate(path):
            started, values = time.perf_counter(), []
            formulation = replace(self.template._formulation(), C=self.Cs[cell.C])
            try:
                check_convergence(outcome, formulation, job.settings, self.template.tol)
                model = self._fitted(job, solver.matrix, outcome, cell)
                for rows, X, known in parts:
                    model._known = KnownDecisions(X, known[place]) if known else None
                    values.append(self.evaluate(model, X, rows))
            except Exception as error:  # a user's scorer may raise anything
                values = [error]
            seconds = time.perf_counter() - started
            self.results[cell] = CellResult(values[0], fit_seconds, seconds, *values[1:])

    def _indexable(self, job: Job) -> Any:
        """A frame stays one, since the estimator has learnt its column names."""
        return self.X if hasattr(self.X, "columns") else job.X

    def _fitted(self, job: Job, matrix: KernelMatrix, outcome: Outcome, cell: Cell) -> Any:
        model: Any = copy.copy(self.template)
        model.gamma = matrix.kernel.gamma
        if hasattr(model, "C"):
            model.C = float(self.Cs[cell.C])
        if hasattr(model, "epsilon"):
            model.epsilon = self.grid.epsilons[cell.epsilon]
        model._adopt(job, matrix, outcome)

        def probabilities(X: Any) -> Any:
            """These need folds within the fold, so they are trained only if a scorer asks."""
            weight = np.zeros(len(job.sample_weight))
            weight[job.rows.order] = self._fold_weights(job, self.folds[cell.fold].train)
            inner = clone(model).set_params(class_weight=None, verbose=False)
            if self._compares_cells:
                inner.max_time = job.settings.deadline - time.monotonic()
            if not (self._compares_cells and inner.max_time <= 0):
                inner.fit(self.X, self.y, weight)
            if self._compares_cells and job.settings.out_of_time:
                raise OutOfTimeError
            return inner._probabilities(X)

        if getattr(model, "probability", False) is True:
            model._probabilities = probabilities
        return model


def middle_first(axis: NDArray) -> list[int]:
    """The positions of its values, from the median outwards. Of two, the lower comes first."""
    distance = abs(np.arange(len(axis)) - (len(axis) - 1) / 2)
    return list(axis.argsort()[distance.argsort(kind="stable")].tolist())
