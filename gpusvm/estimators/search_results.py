"""A search's `cv_results_`, in GridSearchCV's layout, and its best cell."""

import warnings
from itertools import product
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning, FitFailedWarning
lazy from scipy.stats import rankdata

from gpusvm.estimators.metrics import SINGLE, metric_of
from gpusvm.estimators.validation import (
    Cell,
    CellResult,
    Grid,
    OutOfTimeError,
    Validation,
    middle_first,
)


def results_of(
    cells: dict[Cell, CellResult], grid: Grid, folds: int, with_epsilon: bool, names: list[str]
) -> dict[str, Any]:
    """A cell that failed or was not finished scores NaN, and ranks last."""
    params = [
        {"C": float(C)} | ({"epsilon": epsilon} if with_epsilon else {}) | {"gamma": gamma}
        for C, epsilon, gamma in product(*grid)
    ]
    ordered = [cells[cell] for cell in sorted(cells)]
    results: dict[str, Any] = {}
    for name in "fit", "score":
        seconds = np.reshape([getattr(cell, f"{name}_seconds") for cell in ordered], (-1, folds))
        results |= {f"mean_{name}_time": seconds.mean(1), f"std_{name}_time": seconds.std(1)}
    for name in params[0]:
        column = [cell[name] for cell in params]
        results[f"param_{name}"] = np.ma.array(
            column, object if str in map(type, column) else float
        )
    results["params"] = params
    parts = {"test": [cell.value for cell in ordered]}
    if any(cell.on_training_rows for cell in ordered):
        parts["train"] = [cell.on_training_rows for cell in ordered]
    names = list(next((value for value in parts["test"] if isinstance(value, dict)), names))
    for name, (part, values) in product(names, parts.items()):
        listed = [value[name] if isinstance(value, dict) else np.nan for value in values]
        scores = np.reshape(listed, (-1, folds))
        results |= {f"split{f}_{part}_{name}": scores[:, f] for f in range(folds)}
        results |= {f"mean_{part}_{name}": scores.mean(1), f"std_{part}_{name}": scores.std(1)}
        if part == "test":
            order = -np.nan_to_num(scores.mean(1), nan=-np.inf)
            results[f"rank_test_{name}"] = rankdata(order, method="min").astype(np.int32)
    has_score = any(not np.isnan(results[f"mean_test_{name}"]).all() for name in names)
    _explain(parts["test"], params, folds, has_score)
    return results


def _explain(values: list[Any], params: list[dict[str, Any]], folds: int, has_score: bool) -> None:
    late, failures = set(), {}
    for place, value in enumerate(values):
        if isinstance(value, OutOfTimeError):
            late.add(place // folds)
        elif isinstance(value, Exception):
            own = params[place // folds].items()
            failures[", ".join(f"{k}={v if isinstance(v, str) else f'{v:g}'}" for k, v in own)] = (
                value
            )
    reasons = "".join(f"\n{cell}: {error}" for cell, error in failures.items())
    if late:
        warnings.warn(
            f"The search stopped at max_time with {len(late)} of {len(params)} cells unfinished. "
            "They score NaN. If all do, the middle of the grid is taken. Allow it more time.",
            ConvergenceWarning,
            stacklevel=5,
        )
    elif not has_score:
        raise ValueError(f"No cell of the grid has a score.{reasons}")
    if failures:
        warnings.warn(f"Some cells failed, and score NaN.{reasons}", FitFailedWarning, stacklevel=5)


def best_cell(results: dict[str, Any], refit: Any, validation: Validation) -> int | None:
    """None, if there are several metrics and nothing to choose between them."""
    if callable(refit):
        chosen = refit(results)
        if not (isinstance(chosen, int | np.integer) and 0 <= chosen < len(results["params"])):
            raise ValueError(f"refit must return a position in cv_results_. Got {chosen!r}.")
        return int(chosen)
    if not refit and metrics_in(results) != [SINGLE]:
        return None
    name = metric_of(refit, metrics_in(results))
    best = int(results[f"rank_test_{name}"].argmin())
    if np.isnan(results[f"mean_test_{name}"][best]):  # max_time left no cell with a score
        axes = validation.Cs, np.array(validation.grid.epsilons), validation.gammas
        middle = [middle_first(axis)[0] for axis in axes]
        return int(np.ravel_multi_index(middle, validation.grid.shape))
    return best


def metrics_in(results: dict[str, Any]) -> list[str]:
    return [key.removeprefix("rank_test_") for key in results if key.startswith("rank_test_")]


def set_best(search: Any, best: int | None) -> None:
    """The attributes that follow from the best cell, as far as GridSearchCV would have them."""
    if best is None:
        return
    results, names = search.cv_results_, metrics_in(search.cv_results_)
    search.best_index_, search.best_params_ = best, results["params"][best]
    if not callable(search.refit) and (names == [SINGLE] or search.refit in names):
        search.best_score_ = float(results[f"mean_test_{metric_of(search.refit, names)}"][best])
