"""LinearSVC and LinearSVR."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import KW_ONLY, asdict, dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse as sp
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from gpusvm import backends
from gpusvm.backends.base import NDArray
from gpusvm.backends.blas import one_blas_thread
from gpusvm.backends.threads import Threads
from gpusvm.estimators import docstrings as docs
from gpusvm.estimators.attributes import as_returned
from gpusvm.estimators.inputs import (
    NO_WEIGHT,
    checked_samples,
    checked_targets,
    checked_weights,
    class_weights,
    is_dask,
    like,
    on_device,
    to_host,
)
from gpusvm.estimators.job import fitting
from gpusvm.estimators.parameters import (
    LINEAR_RULES,
    Rule,
    ScoredClassifier,
    ScoredRegressor,
    word,
)
from gpusvm.estimators.pickling import Versioned
from gpusvm.estimators.report import LinearReport, check_planes
from gpusvm.estimators.sklearn_state import THEIRS
from gpusvm.estimators.work import cpu_seconds, wakes_blas
from gpusvm.kernels.columns import UsedColumns
from gpusvm.kernels.formulas import Kernel
from gpusvm.model.planes import evaluate_planes
from gpusvm.solver.settings import Settings
from gpusvm.training.linear import Task, one_vs_rest, regression, train_planes

_LINEAR = Kernel("linear")
_VALUES_A_ROW = 1000  # kernel values take about as long as one row of one problem


@dataclass(kw_only=True, eq=False, repr=False)
class LinearModel(Versioned, ABC):
    """docstrings.py describes these."""

    C: float = 1.0
    tol: float = 1e-4
    dual: bool | str = "auto"
    fit_intercept: bool = True
    intercept_scaling: float = 1
    verbose: bool | int = 0
    random_state: Any = None
    max_iter: int = 1000
    backend: str = "auto"
    n_jobs: int | None = None
    max_time: float | None = None

    _rules: ClassVar[dict[str, Rule]]

    @abstractmethod
    def _learn_task(self, y: Any, weight: NDArray) -> Task: ...

    @cached_property
    def coef_(self) -> Any:
        """Of hashed features, which are held in the columns that they use until this is read."""
        check_is_fitted(self)
        columns, normals = self._narrow
        wide = np.zeros((self.n_features_in_, normals.shape[1]))
        wide[columns] = normals
        return self._shaped(wide)

    def _shaped(self, normals: NDArray) -> NDArray:
        return normals.T

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        return state | {"report_": asdict(self.report_)} if "report_" in state else state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "report_" in state:
            self.report_ = LinearReport(**state["report_"])

    def _fit(self, X: Any, y: Any, sample_weight: Any) -> Self:
        started = time.perf_counter()
        with fitting(self) as (threads, progress):
            X = self._checked(X, True, threads)
            weight = checked_weights(sample_weight, X.shape[0])
            for name in "coef_", "_narrow":
                self.__dict__.pop(name, None)
            settings = Settings(
                max_steps=self.max_iter,
                deadline=time.monotonic() + (self.max_time or np.inf),
                seed=self._seed(),
                progress=progress,
            )
            report = self._train(X, y, weight, threads, settings)
            self.report_ = replace(report, seconds=time.perf_counter() - started)
        return self

    def _seed(self) -> int:
        """With None, fits are repeatable, and leave NumPy's global generator alone."""
        state = self.random_state
        return 0 if state is None else int(check_random_state(state).randint(2**31 - 1))

    def _train(
        self, X: Any, y: Any, weight: NDArray, threads: Threads, settings: Settings
    ) -> LinearReport:
        task = self._learn_task(y, weight)
        backend, used, (rows, features) = backends.NUMPY, UsedColumns.of(X), X.shape
        if not sp.issparse(X):
            seconds = cpu_seconds(X, _VALUES_A_ROW * rows * task.problems, _LINEAR, threads)
            backend = backends.choose_backend(self.backend, seconds)
        try:
            with one_blas_thread(wakes_blas(X, rows, features, _LINEAR)):
                planes = train_planes(
                    used.narrow(X) if used else X,
                    task,
                    squared=self.loss.startswith("squared"),
                    intercept_scaling=self.intercept_scaling if self.fit_intercept else None,
                    tol=self.tol,
                    backend=backend,
                    threads=threads,
                    settings=settings,
                )
        finally:
            backend.release()
        check_planes(planes, settings, self.tol)
        if used:
            self._narrow = used.columns, planes.normals
        else:
            self.coef_ = self._shaped(planes.normals)
        self.intercept_ = planes.intercepts if self.fit_intercept else 0.0
        self.n_iter_ = min(int(planes.passes.max()), self.max_iter)
        return LinearReport(
            backend=backend.name,
            solver="gpusvm",
            converged=bool(planes.converged.all()),
            duality_gap=float(planes.duality_gap.sum()),
            objective=float(planes.objective.sum()),
            seconds=0.0,
            stage_seconds=dict(settings.stage_seconds),
        )

    def _checked(self, X: Any, reset: bool, threads: Threads) -> Any:
        return checked_samples(self, to_host(X) if is_dask(X) else X, "linear", reset, threads)

    def _evaluate(self, X: Any, finish: Callable[[NDArray], NDArray]) -> NDArray:
        if "intercept_" not in vars(self):  # the full check outlasts a small prediction
            check_is_fitted(self, "intercept_")
        with Threads(self.n_jobs) as threads, np.errstate(all="ignore"):
            X = self._checked(X, False, threads)
            if "coef_" in vars(self):
                normals = self.coef_.T if self.coef_.ndim == 2 else self.coef_[:, None]
            else:
                columns, normals = self._narrow
                X = UsedColumns(columns, self.n_features_in_).narrow(X)
            # An upload would take longer than the product.
            backend = backends.gpu_backend() if on_device(X) else backends.NUMPY
            with one_blas_thread(wakes_blas(X, X.shape[0], normals.shape[1], _LINEAR)):
                return evaluate_planes(X, normals, self.intercept_, finish, backend, threads)


@docs.public(docs.CLASSES, docs.LINEAR, parameters=docs.LINEAR_PARAMETERS)
@dataclass(eq=False, repr=False)
class LinearSVC(ScoredClassifier, LinearModel):
    """Linear support vector classification, with scikit-learn's parameters and attributes."""

    penalty: str = "l2"
    loss: str = "squared_hinge"
    _: KW_ONLY
    multi_class: str = "ovr"
    class_weight: dict[Any, float] | str | None = None

    _rules: ClassVar[dict[str, Rule]] = LINEAR_RULES | {"loss": word("hinge", "squared_hinge")}

    @docs.returns("self")
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train on X and the labels y."""
        return self._fit(X, y, sample_weight)

    @docs.returns("labels")
    def predict(self, X: Any) -> Any:
        """The class of each row of X."""
        chosen = self._evaluate(X, lambda f: f.argmax(axis=1) if f.shape[1] > 1 else f[:, 0] > 0)
        return like(self.classes_.take(chosen), X)

    @docs.returns("class_scores")
    def decision_function(self, X: Any) -> Any:
        """A score for each class. With two classes, one for the second."""
        return like(self._evaluate(X, lambda f: f if f.shape[1] > 1 else f[:, 0]), X)

    @docs.returns("self")
    def sparsify(self) -> Self:
        """Hold `coef_` as a sparse matrix, which saves memory if most of it is zero."""
        check_is_fitted(self)
        if "coef_" in vars(self):
            self.coef_ = as_returned(sp.csr_array(self.coef_))
        else:
            columns, normals = self._narrow
            self.coef_ = as_returned(UsedColumns(columns, self.n_features_in_).widen(normals.T))
        return self

    @docs.returns("self")
    def densify(self) -> Self:
        """Hold `coef_` as an array again."""
        if sp.issparse(self.coef_):
            self.coef_ = self.coef_.toarray(order="F")
        return self

    def _learn_task(self, y: Any, weight: NDArray) -> Task:
        y = checked_targets(self, y, len(weight), numeric=False)
        self.classes_ = np.unique(y)
        if len(self.classes_) < 2:
            raise ValueError(
                "This solver needs samples of at least 2 classes in the data, but the data "
                f"contains only one class: {self.classes_[0]!r}"
            )
        labels = self.classes_.searchsorted(y)
        totals = np.bincount(labels, weight)
        if self.class_weight == "balanced":  # by weight, where the kernel estimators count rows
            factors = np.divide(totals.mean(), totals, out=np.zeros(len(totals)), where=totals > 0)
        else:
            factors = np.maximum(class_weights(self.class_weight, y, self.classes_), 0)
        if not (factors * totals).any():
            raise ValueError(NO_WEIGHT)
        return one_vs_rest(labels, self.C * weight, factors)

    def _train(
        self, X: Any, y: Any, weight: NDArray, threads: Threads, settings: Settings
    ) -> LinearReport:
        if self.penalty == "l2" and self.multi_class == "ovr":
            return super()._train(X, y, weight, threads, settings)
        y = checked_targets(self, y, len(weight), numeric=False)
        if len(absent := np.setdiff1d(y, y[weight > 0])):  # LIBLINEAR would shift the labels
            raise ValueError(
                f"Class {absent.tolist()[0]!r} has no sample of positive weight, which the L1 "
                "penalty and Crammer-Singer need. Leave its rows out."
            )
        peer = THEIRS["LinearSVC"]()
        peer.set_params(**{name: getattr(self, name) for name in peer.get_params()})
        peer.fit(to_host(X), y, weight)
        self.classes_, self.coef_, self.intercept_ = peer.classes_, peer.coef_, peer.intercept_
        self.n_iter_ = peer.n_iter_
        return LinearReport(
            "numpy", "scikit-learn", peer.n_iter_ < self.max_iter, np.nan, np.nan, 0
        )


@docs.public(docs.LINEAR, parameters=docs.LINEAR_PARAMETERS)
@dataclass(kw_only=True, eq=False, repr=False)
class LinearSVR(ScoredRegressor, LinearModel):
    """Linear support vector regression, with scikit-learn's parameters and attributes."""

    epsilon: float = 0.0
    loss: str = "epsilon_insensitive"

    _rules: ClassVar[dict[str, Rule]] = LINEAR_RULES | {
        "loss": word("epsilon_insensitive", "squared_epsilon_insensitive")
    }

    @docs.returns("self")
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train on X and the targets y."""
        return self._fit(X, y, sample_weight)

    @docs.returns("predictions")
    def predict(self, X: Any) -> Any:
        """The fitted function at each row of X."""
        return like(self._evaluate(X, lambda values: values[:, 0]), X)

    def _learn_task(self, y: Any, weight: NDArray) -> Task:
        y = checked_targets(self, y, len(weight), numeric=True)
        return regression(y, self.C * weight, self.epsilon)

    def _shaped(self, normals: NDArray) -> NDArray:
        return normals[:, 0]
