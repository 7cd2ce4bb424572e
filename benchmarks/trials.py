"""What is measured for one contender on one workload.

A trial is a generator, run in a process of its own by `isolation.run`. It fills in `result`, and
yields the name of each stage as it enters it, so that a slow stage can be stopped.
"""

import resource
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from time import perf_counter
from typing import Any

import joblib
import numpy as np
from scipy import sparse
from sklearn.metrics import accuracy_score, r2_score

from benchmarks.contenders import CONTENDERS
from benchmarks.kkt import kkt_gap
from benchmarks.workloads import SEARCH_CS, SEARCH_GAMMAS, Fit, scale_gamma

Result = dict[str, Any]

READERS = {
    "gpusvm": ("gpusvm.io", "read_dataset"),
    "sklearn": ("sklearn.datasets", "load_svmlight_file"),
    "pandas": ("pandas", "read_csv"),
    "pyarrow": ("benchmarks.trials", "read_by_arrow"),
}
SMALL_BATCHES = {"row_seconds": 1, "hundred_seconds": 100}
WARM_UP_ROWS = 1000  # of each of up to three classes


def timed(call: Callable[[], object]) -> float:
    """A call in which Numba compiled is made again."""
    events = sys.modules.get("numba.core.event")
    with events.install_recorder("numba:compile") if events else nullcontext() as compiled:
        start = perf_counter()
        call()
        seconds = perf_counter() - start
    return timed(call) if compiled and compiled.buffer else seconds


def best_time(call: Callable[[], object], first: float, allowance: float) -> float:
    """Repeat a call that took `first` seconds until the allowance is spent, and keep the best."""
    times = [first]
    while sum(times) < allowance and len(times) < 50:
        times.append(timed(call))
    return min(times)


def read_by_arrow(path: Path) -> Any:
    """To one array, which is what a model needs."""
    return np.column_stack(import_module("pyarrow.csv").read_csv(path).columns)


def read_trial(result: Result, contender: str, path: Path) -> Iterator[str]:
    module, function = READERS[contender]
    read = getattr(import_module(module), function)
    yield "run"
    first = timed(lambda: read(path))
    result["peak_mb"] = _peak_megabytes()
    yield "repeat"
    result["seconds"] = best_time(lambda: read(path), min(first, timed(lambda: read(path))), 0.5)


def fit_trial(result: Result, name: str, workload: Fit, folder: Path) -> Iterator[str]:
    contender = CONTENDERS[name]
    if contender.module != "gpusvm":
        warnings.simplefilter("ignore")
        # Threads rather than processes, so that stopping this process stops the whole search.
        joblib.parallel_config(backend="threading")
    if contender.module == "sklearnex.svm":
        result["version"] = version("scikit-learn-intelex")
    X, y = joblib.load(folder / "train")
    grid = search_grid(workload, X)
    _warm_up(
        contender.build(workload, grid and {k: v[:1] for k, v in grid.items()}), workload, X, y
    )

    model = contender.build(workload, grid)
    yield "run"
    seconds = timed(lambda: model.fit(X, y))
    if contender.module == "gpusvm":
        check_backend(model, contender.params["backend"])
    result["seconds"] = seconds
    result["peak_mb"] = _peak_megabytes()
    yield "repeat"
    result["seconds"] = best_time(lambda: model.fit(X, y), result["seconds"], 1.0)
    if contender.module == "gpusvm":
        result["stage_seconds"] = dict(_report(model).stage_seconds)
        result["precision"] = _report(model).precision
    if grid:
        result["cell_scores"] = model.cv_results_["mean_test_score"].tolist()
        model = model.best_estimator_

    yield "predict"
    _predict(result, model, workload, *joblib.load(folder / "test"))
    yield "check"
    if name == "cuml":
        result["support_vectors"] = len(model.support_)
        return
    result |= check_model(model, workload, X, y)
    is_plain = not (grid or sparse.issparse(X) or model.kernel == "precomputed")
    if is_plain and "gap_over_tol" in result:
        result["floor_flops"] = floor_flops(model, X, y)


def search_grid(workload: Fit, X: Any) -> dict[str, list[float]] | None:
    if not workload.estimator.endswith("CV"):
        return None
    return {"C": list(SEARCH_CS), "gamma": [scale_gamma(X) * g for g in SEARCH_GAMMAS]}


def check_backend(model: Any, backend: str) -> None:
    if _report(model).backend != backend:
        raise RuntimeError(f"the fit fell back to {_report(model).backend}")


def check_model(model: Any, workload: Fit, X: Any, y: Any) -> Result:
    found: Result = {"support_vectors": len(model.support_)}
    if workload.params.get("multiclass", "ovo") == "ovo":
        found["gap_over_tol"] = kkt_gap(model, X, y) / model.tol
    return found


def score(workload: Fit, y: Any, predicted: Any) -> Result:
    if workload.estimator == "OneClassSVM":
        return {}
    metric = accuracy_score if "SVC" in workload.estimator else r2_score
    return {"score": float(metric(y, predicted))}


def floor_flops(model: Any, X: Any, y: Any) -> int:
    """The products for the final support vectors' kernel rows, summed over pairs of classes."""
    rows, features = X.shape
    if not hasattr(model, "classes_"):
        return int(2 * features * rows * len(model.support_))
    _, label, sizes = np.unique(y, return_inverse=True, return_counts=True)
    place, vector = np.nonzero(model.dual_coef_)
    own = label[model.support_[vector]]
    rival = place + (place >= own)
    return int(2 * features * (sizes[own] + sizes[rival]).sum())


def _report(model: Any) -> Any:
    return (model if hasattr(model, "report_") else model.best_estimator_).report_


def _warm_up(model: Any, workload: Fit, X: Any, y: Any) -> None:
    if "SVC" in workload.estimator:
        rows = np.concatenate([np.flatnonzero(y == c)[:WARM_UP_ROWS] for c in np.unique(y)[:3]])
    else:
        rows = np.arange(min(len(y), 2 * WARM_UP_ROWS))
    sample = X[np.ix_(rows, rows)] if workload.params.get("kernel") == "precomputed" else X[rows]
    model.fit(sample, y[rows]).predict(sample[:100])


def _predict(result: Result, model: Any, workload: Fit, X: Any, y: Any) -> None:
    predict = model.predict_proba if workload.params.get("probability") else model.predict
    outputs = []
    result["predict_seconds"] = best_time(
        lambda: predict(X), timed(lambda: outputs.append(predict(X))), 0.3
    )
    for field, rows in SMALL_BATCHES.items():
        call = partial(predict, X[:rows])
        result[field] = best_time(call, timed(call), 0.1)
    predicted = outputs[0] if outputs[0].ndim == 1 else model.classes_[outputs[0].argmax(axis=1)]
    result |= score(workload, y, predicted)


def _peak_megabytes() -> float:
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    # On Linux, ru_maxrss starts from the peak of the parent process.
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 2**10
