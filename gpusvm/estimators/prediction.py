"""From the caller's samples to the decision values of a fitted estimator."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from gpusvm import backends
from gpusvm.backends.base import NDArray
from gpusvm.backends.blas import one_blas_thread
from gpusvm.backends.threads import Threads
from gpusvm.estimators.attributes import Attributes
from gpusvm.estimators.inputs import checked_samples, like, sample_count
from gpusvm.estimators.work import cpu_seconds, wakes_blas
from gpusvm.model.machine import Finish

# A job this small runs in the caller's thread. It leaves BLAS its own, which start sooner.
_FEW_ROWS, _BRIEF_SECONDS = 64, 5e-4


class KnownDecisions(NamedTuple):
    """A search computes them for several cells at once, before its scorer asks."""

    X: Any
    values: NDArray


class Prediction(Attributes):
    backend: str
    n_jobs: int | None
    _known: KnownDecisions | None = None

    def _evaluate(self, X: Any, finish: Finish, signs: bool = False) -> NDArray:
        """finish(decision values). With `signs`, only their signs need to be right."""
        machine = self._fitted()
        kernel = machine.kernel
        if self._known and self._known.X is X:
            return finish(self._known.values)
        with Threads(self.n_jobs) as threads, np.errstate(all="ignore"):
            X = checked_samples(self, X, kernel.name, reset=False, threads=threads)
            if sp.issparse(X) and not (kernel.is_given or sp.issparse(machine.vectors)):
                name = type(self).__name__
                raise ValueError(f"cannot use sparse input in {name!r} trained on dense data")
            count = sample_count(X)
            columns = machine.intercept if kernel.name == "linear" else machine.support
            seconds = cpu_seconds(X, count * len(columns), kernel, threads)
            backend = backends.for_prediction(self.backend, seconds)
            if count <= _FEW_ROWS and seconds * threads.count < _BRIEF_SECONDS:
                return machine.evaluate(X, count, finish, backend, Threads(1), signs)
            with one_blas_thread(wakes_blas(X, count, len(columns), kernel)):
                return machine.evaluate(X, count, finish, backend, threads, signs)

    def _values(self, X: Any) -> Any:
        """Of the only decision function."""
        return like(self._evaluate(X, lambda values: values[:, 0]), X)
