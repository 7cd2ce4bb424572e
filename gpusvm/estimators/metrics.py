"""A search's `scoring`: one metric or several."""

import inspect
import warnings
from contextlib import nullcontext
from typing import Any

import numpy as np
from sklearn.metrics import check_scoring, get_scorer

from gpusvm.backends.base import NDArray
from gpusvm.estimators.filters import one_at_a_time
from gpusvm.estimators.inputs import to_host

SINGLE = "score"  # the name of an only metric, in cv_results_


class Metrics:
    def __init__(self, estimator: Any, scoring: Any, sample_weight: Any) -> None:
        self.is_several = isinstance(scoring, list | tuple | set | dict)
        check_scoring(estimator, scoring)
        if not isinstance(scoring, dict):
            scoring = {name: name for name in scoring} if self.is_several else {SINGLE: scoring}
        self.given = scoring
        self.scorers = {name: check_scoring(estimator, own) for name, own in scoring.items()}
        self.weight = None if sample_weight is None else np.asarray(to_host(sample_weight))
        self.weighted = {
            name
            for name, own in scoring.items()
            if self.weight is not None and _takes_weights(estimator, own)
        }

    def check_refit(self, refit: Any) -> None:
        """Before any training. A function may return several metrics, which only a call shows."""
        if self.is_several and refit and not callable(refit):
            metric_of(refit, list(self.scorers))

    def __call__(self, model: Any, X: Any, y: NDArray, rows: NDArray | slice) -> dict[str, float]:
        """X is only those `rows`."""
        scores: dict[str, Any] = {}
        for name, scorer in self.scorers.items():
            options = {}
            if self.weight is not None and name in self.weighted:
                options["sample_weight"] = np.broadcast_to(self.weight, len(y))[rows]
            # Only scikit-learn's own scorers are known to need a turn.
            with one_at_a_time() if isinstance(self.given[name], str) else nullcontext():
                found = scorer(model, X, y[rows], **options)
            scores |= found if isinstance(found, dict) else {name: found}
        return {name: float(score) for name, score in scores.items()}


def metric_of(refit: Any, names: list[str]) -> str:
    """The one that chooses the best cell."""
    if names == [SINGLE]:
        return SINGLE
    if refit not in names and (callable(refit) or not refit):
        raise ValueError(f"This needs one metric: set refit to one of {names}.")
    if refit not in names:
        raise ValueError(
            f"With several metrics, refit must be one of {names}, a function or False. "
            f"Got {refit!r}."
        )
    return str(refit)


def _takes_weights(estimator: Any, scoring: Any) -> bool:
    """As in GridSearchCV, a metric gets the weights if it has a parameter of their name."""
    metric = estimator.score if scoring is None else get_scorer(scoring)
    if isinstance(metric, type(get_scorer("accuracy"))):  # make_scorer's, around one function
        metric = next(filter(callable, vars(metric).values()))
    if "sample_weight" in inspect.signature(metric).parameters:
        return True
    warnings.warn(
        f"scoring={scoring!r} does not support sample_weight, so every row counts alike in the "
        "scores.",
        stacklevel=5,
    )
    return False
