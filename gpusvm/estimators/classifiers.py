"""SVC and NuSVC."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_random_state
from sklearn.utils.metaestimators import available_if

from gpusvm.backends.base import NDArray
from gpusvm.backends.memory import available_host_bytes
from gpusvm.estimators import docstrings as docs
from gpusvm.estimators.base import KernelEstimator
from gpusvm.estimators.inputs import NO_WEIGHT, checked_targets, class_weights, like
from gpusvm.estimators.job import Job
from gpusvm.estimators.lazy import lazy_on_dask
from gpusvm.estimators.parameters import ClassifierOptions, has_probabilities
from gpusvm.kernels.matrix import KernelMatrix
from gpusvm.model.coefficient_table import to_table
from gpusvm.model.machine import Machine
from gpusvm.model.multiclass import OneVsOne, OneVsRest, Splits, Strategy
from gpusvm.model.predictor import Ballot, Finish
from gpusvm.training.fit import Calibration, Outcome
from gpusvm.training.formulations import CClassification, Formulation, NuClassification
from gpusvm.training.task import Rows
from gpusvm.training.tree import grow_tree

_BYTES_A_COEFFICIENT = 16
_BYTES_A_PAIR = 400


@dataclass(kw_only=True, eq=False, repr=False)
class Classifier(ClassifierOptions, KernelEstimator):
    _one_class_left: ClassVar[str] = "Invalid input"

    @docs.returns("self")
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train on X and the labels y."""
        return self._fit(X, y, sample_weight)

    @lazy_on_dask
    @docs.returns("labels")
    def predict(self, X: Any) -> Any:
        """The class of each row of X."""
        self._fitted()
        if self.break_ties and self.decision_function_shape == "ovo":
            raise ValueError("break_ties must be False when decision_function_shape is 'ovo'")
        by_votes = isinstance(self._strategy, OneVsOne) and not self._break_ties
        count = len(self.classes_)
        choose: Finish = Ballot(count, self._choose) if by_votes and count > 2 else self._choose
        return like(self.classes_[self._evaluate(X, choose, signs=by_votes)], X)

    @lazy_on_dask
    @docs.returns("scores")
    def decision_function(self, X: Any) -> Any:
        """A score for each class, or for each pair. With two classes, one for the second."""
        return like(self._evaluate(X, self._scores), X)

    @available_if(has_probabilities)  # type: ignore[untyped-decorator]
    @lazy_on_dask
    @docs.returns("probabilities")
    def predict_proba(self, X: Any) -> Any:
        """The probability of each class in `classes_`, for each row of X."""
        return like(self._probabilities(X), X)

    @available_if(has_probabilities)  # type: ignore[untyped-decorator]
    @lazy_on_dask
    @docs.returns("probabilities")
    def predict_log_proba(self, X: Any) -> Any:
        """The logarithm of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return like(np.log(self._probabilities(X)), X)

    def _choose(self, decisions: NDArray) -> NDArray:
        if self._break_ties and len(self.classes_) > 2:
            return np.asarray(self._strategy.scores(decisions).argmax(axis=1))
        return self._strategy.predict(decisions)

    def _scores(self, decisions: NDArray) -> NDArray:
        if len(self.classes_) == 2:
            return -decisions[:, 0]
        if self.decision_function_shape == "ovo" and isinstance(self._strategy, OneVsOne):
            return decisions
        return self._strategy.scores(decisions)

    def _probabilities(self, X: Any) -> NDArray:
        self._fitted()
        if self._sigmoids is None:
            raise NotFittedError(
                "predict_proba is not available when fitted with probability=False"
            )
        slope, offset = self._sigmoids
        chances = self._evaluate(X, lambda f: self._strategy.probabilities(f * slope + offset))
        chances *= self._present
        return np.asarray(chances / chances.sum(axis=1, keepdims=True))

    def _learn_groups(self, y: Any, weight: NDArray) -> Rows:
        y = checked_targets(self, y, len(weight), numeric=False)
        self.classes_ = np.unique(y)
        labels = self.classes_.searchsorted(y)
        count = len(self.classes_)
        if count < 2:
            raise ValueError(f"The number of classes has to be greater than one; got {count} class")
        _check_size(count, len(y))
        if self.multiclass != "ovo" and self.decision_function_shape == "ovo":
            raise ValueError(
                f"multiclass={self.multiclass!r} has no pairs for decision_function_shape='ovo'."
            )
        self.class_weight_ = class_weights(self.class_weight, y, self.classes_)
        rows = Rows.of(weight * self.class_weight_[labels], labels, count, None)
        self._present = rows.edges[1:] > rows.edges[:-1]
        if not self._present.any():
            raise ValueError(NO_WEIGHT)
        if self._present.sum() == 1:
            raise ValueError(
                f"{self._one_class_left} - all samples with positive weights belong to the same "
                "class."
            )
        return rows

    def _learn_splits(self, rows: Rows, matrix: KernelMatrix) -> Splits:
        count = len(self.classes_)
        self._strategy: Strategy = OneVsOne(count)
        if count > 2 and self.multiclass == "ovr":
            self._strategy = OneVsRest(count)
        elif count > 2 and self.multiclass == "tree":
            self._strategy = grow_tree(matrix, rows.edges)
        return self._strategy.splits

    def _seed(self) -> int:
        return int(check_random_state(self.random_state).randint(2**31 - 1))

    def _calibration(self, job: Job) -> Calibration | None:
        wanted = self.probability and self.probability != "deprecated"
        return Calibration(self._seed(), job.sample_weight) if wanted else None

    def _adopt(self, job: Job, matrix: KernelMatrix, outcome: Outcome) -> None:
        super()._adopt(job, matrix, outcome)
        used = np.zeros(len(job.rows.order), bool)
        used[outcome.terms.source] = True
        self._support_counts = job.rows.group_weights(used).astype(np.int32)
        if isinstance(self._strategy, OneVsRest):  # −1 would beat classes that are merely unlikely
            self._machine.intercept[~self._present] = np.finfo(np.float32).min
        self._sigmoids = outcome.sigmoids
        self._break_ties = bool(self.break_ties)
        self.n_iter_ = outcome.steps

    @property
    def _sign(self) -> int:
        return -1 if len(self.classes_) == 2 else 1

    @property
    def n_support_(self) -> NDArray:
        self._fitted()
        return self._support_counts

    @property
    def probA_(self) -> NDArray:
        self._fitted()
        return np.empty(0) if self._sigmoids is None else -self._sigmoids[0]

    @property
    def probB_(self) -> NDArray:
        self._fitted()
        return np.empty(0) if self._sigmoids is None else -self._sigmoids[1]

    def _dual_coefficients(self, machine: Machine) -> NDArray:
        if not isinstance(self._strategy, OneVsOne):
            return super()._dual_coefficients(machine)
        return to_table(machine.weights, self._support_counts)


@docs.public(docs.CLASSES, docs.SVM, docs.CLASSIFIER)
@dataclass(kw_only=True, eq=False, repr=False)
class SVC(Classifier):
    """Support vector classification, with scikit-learn's parameters and attributes."""

    C: float = 1.0

    def _formulation(self) -> Formulation:
        return CClassification(C=self.C)


@docs.public(docs.CLASSES, docs.SVM, docs.CLASSIFIER)
@dataclass(kw_only=True, eq=False, repr=False)
class NuSVC(Classifier):
    """Support vector classification, with the fraction `nu` of margin errors in place of `C`."""

    nu: float = 0.5

    _one_class_left: ClassVar[str] = "specified nu is infeasible"

    def _formulation(self) -> Formulation:
        return NuClassification(nu=self.nu)


def _check_size(classes: int, rows: int) -> None:
    needed = _BYTES_A_COEFFICIENT * (classes - 1) * rows + _BYTES_A_PAIR * classes**2 // 2
    if needed > 1 << 28 and needed > (available := available_host_bytes()):
        raise ValueError(
            f"{classes:,} classes on {rows:,} rows need about {needed / 2**30:,.1f} GiB of memory, "
            f"and {available / 2**30:,.1f} GiB is free. If y is a quantity, use SVR."
        )
