"""Force each evaluator, route and cache policy in turn, and set the default against the best."""

import argparse
import signal
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from benchmarks import datasets
from benchmarks.contenders import CONTENDERS
from benchmarks.results import Results, default_path
from benchmarks.trials import timed
from benchmarks.workloads import Fit, select
from gpusvm.backends import NUMPY
from gpusvm.backends.costs import UNAVAILABLE, Rate
from gpusvm.kernels.evaluator import KernelEvaluator
from gpusvm.solver.grams import Grams
from gpusvm.solver.routes import Route

ROWS = (
    "usps mnist-10k mnist fashion-tops embeddings embeddings-2 table-3k-50 table-6k-100 letter "
    "letter-imbalanced ijcnn1 cod-rna covtype-20k w8a a9a gaussians-200 svr-cal_housing "
    "svr-cpusmall probabilities"
)
ROUTES = "computed", "joined", "cut", "rounds"
PATIENCE = 1.5  # times the best so far, at which a choice has lost
REPEATS = 3
WARM_UP_ROWS = 2500


class LostError(Exception):
    """A choice is too slow, or does not apply."""


def _with_costs(**rates: Rate) -> AbstractContextManager[Any]:
    return mock.patch.object(NUMPY, "costs", replace(NUMPY.costs, **rates))


def _with_route(name: Any) -> AbstractContextManager[Any]:
    def route(grams: Grams, layout: Any, *_: object) -> Route:
        largest = layout.sizes.max()
        values = len(grams.matrix) ** 2 if name == "cut" else largest**2
        too_large = largest > NUMPY.costs.inner.largest_block or not grams.affords(values)
        if name != "rounds" and too_large:
            raise LostError
        return Route(name)

    return mock.patch.object(Grams, "route", route)


CHOICES: dict[str, Callable[[], AbstractContextManager[Any]]] = {
    "default": nullcontext,
    "dense": lambda: _with_costs(strips=UNAVAILABLE, grid=UNAVAILABLE),
    "strip": lambda: _with_costs(dense=Rate(1e3, 0), grid=UNAVAILABLE),
    "grid": lambda: mock.patch("gpusvm.kernels.strips.grid._EXACT_WORTH", 1e3),
    **{name: lambda name=name: _with_route(name) for name in ROUTES},
    "cache": lambda: mock.patch.object(KernelEvaluator, "worth_caching", True),
    "no cache": lambda: mock.patch.object(KernelEvaluator, "worth_caching", False),
}


@contextmanager
def _recorded(used: set[str], rows: int) -> Iterator[None]:
    """Collects the names of the choices that a fit makes for all its rows."""
    prepare = Grams.prepare

    def record(grams: Grams, layout: Any, route: Route) -> None:
        if len(grams.matrix) == rows:  # not a pilot's sample, nor an active set
            evaluator = grams.evaluator
            used.update([type(evaluator).__name__.removesuffix("Evaluator").lower(), route.name])
            if route.name == "rounds":
                used.add("cache" if evaluator.worth_caching else "no cache")
        prepare(grams, layout, route)

    with mock.patch.object(Grams, "prepare", record):
        yield


def _seconds(fit: Callable[[], object], limit: float) -> float:
    def stop(*_: object) -> None:
        raise LostError

    signal.signal(signal.SIGALRM, stop)
    with suppress(LostError):
        signal.setitimer(signal.ITIMER_REAL, limit)
        try:
            return timed(fit)
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
    return np.inf


def compare(workload: Fit, data: datasets.Data) -> dict[str, Any]:
    """The default's choices, and the best time of each other. None is for one that lost."""
    model, few = CONTENDERS["gpusvm"].build(workload, None), data.train_on(slice(WARM_UP_ROWS))
    for choice in CHOICES.values():
        with choice(), suppress(LostError, ValueError):  # the first rows may have one class
            model.fit(few.X, few.y)
    default: set[str] = set()
    with _recorded(default, len(data.y)):
        best = timed(lambda: model.fit(data.X, data.y))
    times = {name: np.inf for name in CHOICES if name not in default}
    for repeat in range(REPEATS):
        for name in [name for name in times if not repeat or times[name] < np.inf]:
            used: set[str] = set()
            with CHOICES[name](), _recorded(used, len(data.y)):
                limit = 0 if name == "default" else PATIENCE * best
                times[name] = min(times[name], _seconds(lambda: model.fit(data.X, data.y), limit))
            best = min(best, times[name])
            if name != "default" and name not in used:
                del times[name]
    seconds = {name: time if time < np.inf else None for name, time in times.items()}
    return {"default": sorted(default), "seconds": seconds}


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.choices", description=__doc__)
    parser.add_argument("names", nargs="*", default=ROWS.split(), help="rows of single fits")
    parser.add_argument("--data", type=Path, help="the data folder (default: fetch from OpenML)")
    parser.add_argument("--results", type=Path, default=default_path("numpy"))
    options = parser.parse_args(arguments)
    try:
        workloads = [row for row in select(options.names) if isinstance(row, Fit)]
        results = Results(options.results, "numpy")
    except ValueError as error:
        parser.error(str(error))
    for row in workloads:
        try:
            found = compare(row, datasets.load(row.data, row.rows, row.steps, options.data))
        except datasets.UnavailableError as reason:
            print(f"{row.name:20} skipped: {reason}", flush=True)
            continue
        results.content.setdefault("choices", {})[row.name] = found
        results.save()
        times = (f"{name} {time:.3f}" for name, time in found["seconds"].items() if time)
        print(f"{row.name:20} [{', '.join(found['default'])}] {', '.join(times)}", flush=True)


if __name__ == "__main__":
    main()
