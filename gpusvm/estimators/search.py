"""SVCCV and SVRCV: C and gamma chosen by cross-validation."""

from abc import ABC
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.exceptions import NotFittedError
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from gpusvm import backends
from gpusvm.backends.base import NDArray
from gpusvm.backends.blas import one_blas_thread
from gpusvm.estimators import docstrings as docs
from gpusvm.estimators.base import KernelEstimator
from gpusvm.estimators.classifiers import SVC
from gpusvm.estimators.inputs import to_host
from gpusvm.estimators.job import Job
from gpusvm.estimators.metrics import Metrics, metric_of
from gpusvm.estimators.parameters import (
    ClassifierOptions,
    Options,
    RegressorOptions,
    check_parameters,
    has_probabilities,
)
from gpusvm.estimators.regressors import SVR
from gpusvm.estimators.search_results import best_cell, results_of, set_best
from gpusvm.estimators.validation import Cell, Grid, Validation

_DEFAULT_CS = np.array([0.1, 1, 10, 100, 1000])  # for regression, times the spread of y
_DEFAULT_GAMMAS = 4.0 ** np.arange(-2, 3)  # times gamma="scale"
_GAMMA_WORDS = ("scale", "auto")
_OWN = ("Cs", "gammas", "cv", "scoring", "refit", "return_train_score", "epsilons")


@dataclass(kw_only=True, eq=False, repr=False)
class Search(Options, ABC):
    Cs: Any = None
    gammas: Any = None
    cv: Any = None
    scoring: Any = None
    refit: bool | str | Callable[[dict[str, Any]], int] = True
    return_train_score: bool = False

    _searched: ClassVar[type[KernelEstimator]]

    @docs.returns("self")
    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Score every C and gamma on the folds of `cv`. With `refit`, train the best on all X."""
        return self._fit(X, y, sample_weight, groups, None)

    def _fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        groups: Any,
        for_fold: Callable[[NDArray], Any] | None,
    ) -> Self:
        """`for_fold` gives X afresh, from what a fold's training rows alone have taught."""
        check_parameters(self)
        Cs, gammas = _numbers("Cs", self.Cs), _gammas(self.gammas)
        epsilons = _numbers("epsilons", getattr(self, "epsilons", None))
        if hasattr(X, "columns"):  # a Dask frame cannot be split by position
            X = to_host(X)
        estimator = self._searched(**{k: v for k, v in self.get_params().items() if k not in _OWN})
        metrics = Metrics(estimator, self.scoring, sample_weight)
        metrics.check_refit(self.refit)

        def score_cell(model: Any, X_test: Any, test: NDArray) -> dict[str, float]:
            with one_blas_thread(False):  # the scorer may be the user's
                return metrics(model, X_test, validation.y, test)

        def grid(job: Job) -> Grid:
            own = gammas or (job.kernel.gamma * _DEFAULT_GAMMAS).tolist()
            if job.kernel.is_given or job.kernel.name == "linear":  # these have no gamma
                own = own[:1] if gammas else [job.kernel.gamma]
            own_Cs = Cs or _DEFAULT_CS * (job.rows.y.std() or 1)
            return Grid(np.array(own_Cs), epsilons or [getattr(self, "epsilon", 0)], own)

        size = len(Cs or _DEFAULT_CS) * len(gammas or _DEFAULT_GAMMAS) * len(epsilons or [0])
        validation = Validation(
            estimator=estimator, X=X, y=y, sample_weight=sample_weight, cv=self.cv, groups=groups,
            evaluate=score_cell, grid_size=size, on_training_rows=self.return_train_score,
        )  # fmt: skip
        cells = validation.run_apart(grid, for_fold) if for_fold else validation.run(grid)
        results = results_of(
            cells, validation.grid, len(validation.folds), bool(epsilons), list(metrics.scorers)
        )
        best = best_cell(results, self.refit, validation)
        learnt = vars(validation.template)
        if self.refit:
            if self.backend == "cupy" and not backends.gpu_status()[0]:
                estimator.backend = "numpy"  # the search has warned of it
            estimator.set_params(**results["params"][best]).fit(X, y, sample_weight)
            estimator.backend = self.backend

        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        for name in {"classes_", "n_features_in_", "feature_names_in_"} & learnt.keys():
            setattr(self, name, learnt[name])
        self.cv_results_ = results
        self.n_splits_ = len(validation.folds)
        set_best(self, best)
        if self.refit:
            self.best_estimator_: Any = estimator
        return self

    @docs.returns("predictions")
    def predict(self, X: Any) -> Any:
        """The prediction of `best_estimator_`."""
        return self._best().predict(X)

    @docs.returns("score")
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The score of `best_estimator_`, by `scoring`."""
        best, y = self._best(), np.asarray(to_host(y))
        scores = Metrics(best, self.scoring, sample_weight)(best, to_host(X), y, slice(None))
        return scores[metric_of(self.refit, list(scores))]

    @property
    def n_iter_(self) -> Any:
        return self._best().n_iter_

    def _best(self) -> Any:
        check_is_fitted(self)
        if not hasattr(self, "best_estimator_"):
            raise NotFittedError(
                f"This {type(self).__name__} was fitted with refit=False, so it has no model."
            )
        return self.best_estimator_


@docs.public(docs.SEARCH, docs.CLASSES)
@dataclass(kw_only=True, eq=False, repr=False)
class SVCCV(Search, ClassifierOptions):
    """SVC with C and gamma chosen from `Cs` and `gammas` by cross-validation."""

    _searched = SVC

    @docs.returns("scores")
    def decision_function(self, X: Any) -> Any:
        """The scores of `best_estimator_`."""
        return self._best().decision_function(X)

    @available_if(has_probabilities)  # type: ignore[untyped-decorator]
    @docs.returns("probabilities")
    def predict_proba(self, X: Any) -> Any:
        """The probabilities of `best_estimator_`."""
        return self._best().predict_proba(X)

    @available_if(has_probabilities)  # type: ignore[untyped-decorator]
    @docs.returns("probabilities")
    def predict_log_proba(self, X: Any) -> Any:
        """The logarithm of `predict_proba`."""
        return self._best().predict_log_proba(X)


@docs.public(docs.SEARCH)
@dataclass(kw_only=True, eq=False, repr=False)
class SVRCV(Search, RegressorOptions):
    """SVR with C and gamma chosen from `Cs` and `gammas` by cross-validation."""

    epsilon: float = 0.1
    epsilons: Any = None

    _searched = SVR


def held_out_predictions(estimator: KernelEstimator, X: Any, y: Any, cv: Any) -> NDArray:
    """Each row's prediction by the fold that held it out, of which there is one at most."""
    validation = Validation(
        estimator=estimator, X=X, y=y, cv=cv, needs_two_classes=False,
        evaluate=lambda model, X, _: model.predict(X),
    )  # fmt: skip
    C = np.array([estimator._formulation().C])
    cells = validation.run(
        lambda job: Grid(C, [estimator._formulation().epsilon], [job.kernel.gamma])
    )
    predictions = [cells[Cell(0, 0, 0, f)].value for f in range(len(validation.folds))]
    for value in predictions:
        if isinstance(value, Exception):
            raise value
    order = np.concatenate([fold.held_out for fold in validation.folds])
    return np.concatenate(predictions)[order.argsort()]


def _numbers(name: str, values: Any) -> list[float] | None:
    if values is None:
        return None
    axis, may_be_zero = np.asarray(to_host(values)), name == "epsilons"
    if (
        axis.ndim != 1
        or axis.dtype.kind not in "iuf"
        or not ((axis > 0) | ((axis == 0) & may_be_zero)).all()
    ):
        kind = "numbers, zero or more" if may_be_zero else "positive numbers"
        words = ', "scale" and "auto"' * (name == "gammas")
        raise ValueError(f"{name} must be a list of {kind}{words}, or None. Got {values!r}.")
    if not len(axis):
        raise ValueError(f"{name} is empty: the grid needs at least one value.")
    return list(axis.astype(np.float64).tolist())


def _gammas(values: Any) -> list[Any] | None:
    if not isinstance(values, list | tuple | np.ndarray) or not np.ndim(values):
        return _numbers("gammas", values)
    others = [value for value in values if not (isinstance(value, str) and value in _GAMMA_WORDS)]
    numbers = iter(_numbers("gammas", others) or () if others or not len(values) else ())
    return [str(value) if isinstance(value, str) else next(numbers) for value in values]
