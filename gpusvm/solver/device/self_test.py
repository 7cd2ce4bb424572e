"""Before the kernels are trusted on a card, they must agree with the host on a tiny problem."""

import warnings

import numpy as np

from gpusvm.backends import NUMPY, BackendFallbackWarning
from gpusvm.backends.base import Backend, NDArray
from gpusvm.backends.threads import Threads
from gpusvm.kernels.formulas import Kernel
from gpusvm.kernels.matrix import Samples
from gpusvm.kernels.stats import data_stats
from gpusvm.solver.device.engine import DeviceEngine
from gpusvm.solver.engine import Engine
from gpusvm.solver.host.engine import HostEngine
from gpusvm.solver.problem import Batch, Layout
from gpusvm.solver.rounds import run_rounds
from gpusvm.solver.routes import Route
from gpusvm.solver.settings import Settings
from gpusvm.solver.state import State
from gpusvm.solver.stopping import StoppingRule
from gpusvm.solver.whole import solve_whole

_ROWS = 150  # enough for several warps, and for a working set to be renewed
_TOL = 1e-3
_MOST_STEPS = 20 * _ROWS  # a broken kernel must not run for long
_AGREEMENT = 0.05  # of the gradients, which are about 3 at the start. TF32 is well within it

_faults: dict[tuple[str, str], str | None] = {}  # by device and precision


def kernels_work(backend: Backend, dtype: str) -> bool:
    """Tested once in a process. If they fail, it warns."""
    key = str(backend.device), dtype
    if key not in _faults:
        _faults[key] = _fault(backend, dtype)
    if fault := _faults[key]:
        warnings.warn(
            f"The solver's steps run on the host, since its GPU kernels failed a test: {fault}. "
            "The result is as exact, but slower.",
            BackendFallbackWarning,
            stacklevel=2,
        )
    return not fault


def _fault(backend: Backend, dtype: str) -> str | None:
    whole, rounds = Route("computed"), Route("rounds")
    expected = _gradient(HostEngine, NUMPY, dtype, whole)
    for route in whole, rounds:
        try:
            found = _gradient(DeviceEngine, backend, dtype, route)
        except MemoryError:
            raise  # which says nothing about the kernels
        except Exception as error:  # the compiler and the driver each raise their own
            return f"{type(error).__name__}: {str(error).strip()}"
        if not (difference := np.abs(found - expected).max()) < _AGREEMENT:
            return f"a gradient differs from the host's by {difference:.2g}"
    return None


def _gradient(make: type[Engine], backend: Backend, dtype: str, route: Route) -> NDArray:
    """At the optimum of a problem with two sums, which is the same whatever the way there."""
    X = np.random.default_rng(0).normal(size=(_ROWS, 3))
    sides, edges = np.arange(2), np.array([0, _ROWS // 2, _ROWS])
    layout = Layout(edges, sides, 0 * sides, sides, problems=1, sums=2)
    sign = layout.spread(1.0 - 2 * sides)
    batch = Batch(layout, X[:, 0].copy(), np.minimum(sign, 0), np.maximum(sign, 0), sign / 4)

    kernel, settings = Kernel("rbf", 0.5), Settings(max_steps=_MOST_STEPS, cache_bytes=1 << 18)
    stats = data_stats(X, True, NUMPY, Threads(1))
    samples = Samples(backend.asarray(X), stats, backend, Threads(1))
    matrix = samples.matrix(kernel, np.arange(_ROWS), dtype)
    evaluator = matrix.evaluators[0]
    engine = make(matrix, evaluator, settings)
    state = State(batch, np.array([_TOL]), matrix.row_stats.magnitudes)
    rule = StoppingRule(state, settings, evaluator.epsilon)
    if route.name == "rounds":
        run_rounds(engine, rule, may_shrink=False)
    else:
        solve_whole(engine, route, rule)
    return state.gradient
