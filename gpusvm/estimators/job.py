"""From the arguments of `fit` to a checked training set on its backend."""

import math
import time
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from gpusvm import backends
from gpusvm.backends.base import NDArray
from gpusvm.backends.blas import one_blas_thread
from gpusvm.backends.costs import FIT_SHARE
from gpusvm.backends.threads import Threads
from gpusvm.estimators.inputs import checked_samples, checked_weights, is_dask, sample_count
from gpusvm.estimators.parameters import check_parameters, plain_numbers
from gpusvm.estimators.work import cpu_seconds, wakes_blas
from gpusvm.kernels.formulas import Kernel
from gpusvm.kernels.matrix import Samples
from gpusvm.solver.progress import ProgressBar
from gpusvm.solver.settings import UNLIMITED, Settings
from gpusvm.training.task import Rows
lazy from gpusvm.cluster.array import RemoteArray
lazy from gpusvm.cluster.matrix import RemoteSamples
lazy from gpusvm.cluster.rows import ClusterRows

if TYPE_CHECKING:
    from gpusvm.estimators.base import KernelEstimator

_TINY = 1e-300
_BLIND = 1e-6  # a typical row this near the centre, in kernel widths squared, looks like any other


class Job(NamedTuple):
    X: Any
    rows: Rows
    sample_weight: NDArray
    samples: Samples
    kernel: Kernel
    settings: Settings


@contextmanager
def fitting(estimator: Any) -> Iterator[tuple[Threads, ProgressBar]]:
    """If the fit fails, the estimator is left as it was."""
    check_parameters(estimator)
    before = dict(vars(estimator))
    try:
        with (
            plain_numbers(estimator),
            Threads(estimator.n_jobs) as threads,
            ProgressBar(bool(estimator.verbose), estimator.tol) as progress,
            np.errstate(all="ignore"),
        ):
            yield threads, progress
    except BaseException:
        estimator.__dict__ = before
        raise


@contextmanager
def open_job(
    svm: KernelEstimator, X: Any, y: Any, sample_weight: Any, fits: float = 1
) -> Iterator[Job]:
    """For as much work as so many `fits`."""
    backend = backends.NUMPY
    try:
        with fitting(svm) as (threads, progress), ExitStack() as held:
            settings = _settings(svm, progress)
            X = checked_samples(svm, X, svm.kernel, reset=True, threads=threads)
            count = sample_count(X)
            if svm.kernel == "precomputed" and X.shape[1] != count:
                raise ValueError(
                    "Precomputed matrix must be a square matrix. "
                    f"Input is a {count}x{X.shape[1]} matrix."
                )
            weight = checked_weights(sample_weight, count)
            rows = svm._learn_groups(y, weight)
            kernel = Kernel(svm.kernel, 1.0, int(svm.degree), float(svm.coef0))
            zero_sum = svm._formulation().zero_sum
            held.enter_context(one_blas_thread(wakes_blas(X, count, count, kernel)))
            with settings.stage("prepare"):
                if is_dask(X):
                    settings.row_store = ClusterRows
                    remote = held.enter_context(RemoteArray(X, svm.backend))
                    samples: Samples = RemoteSamples.over(remote, kernel, zero_sum, threads)
                    X = samples.X
                else:
                    seconds = cpu_seconds(X, fits * FIT_SHARE * count * count, kernel, threads)
                    backend = backends.choose_backend(svm.backend, seconds)
                    samples = Samples.of(X, kernel, zero_sum, backend, threads)
            kernel = replace(kernel, gamma=resolved_gamma(svm.gamma, kernel, samples))
            yield Job(X, rows, weight, samples, kernel, settings)
    finally:
        samples = None  # type: ignore[assignment]  # it holds X on the device
        backend.release()


def _settings(svm: KernelEstimator, progress: ProgressBar) -> Settings:
    return Settings(
        method=svm.solver,
        max_steps=UNLIMITED if svm.max_iter == -1 else int(svm.max_iter),
        deadline=time.monotonic() + (svm.max_time or np.inf),
        cache_bytes=None if isinstance(svm.cache_size, str) else svm.cache_size * 2**20,
        shrinking=bool(svm.shrinking),
        seed=svm._seed() if svm.solver != "block" else 0,
        progress=progress,
    )


def resolved_gamma(gamma: str | float, kernel: Kernel, samples: Samples) -> float:
    stats = samples.stats
    if stats is None:
        return 0.0
    if samples.used:  # the columns that were left out are zeros, and count too
        shape, data = (len(stats.norms), samples.used.width), sp.csr_array(samples.X).data
        variance = data @ data / math.prod(shape) - (data.sum() / math.prod(shape)) ** 2
        stats = replace(stats, features=shape[1], variance=variance)
    if gamma != "scale":
        return 1 / stats.features if gamma == "auto" else float(gamma)
    if stats.variance < _TINY and stats.nonzeros and stats.norms.max() < _TINY * stats.features:
        raise ValueError("X's values differ so little that their squares underflow. Scale X.")
    if not _TINY <= stats.variance < np.inf:
        return 1.0
    gamma = kernel.formula.default_gamma(stats.features, stats.variance)
    if kernel.formula.measure != "dot" and len(norms := stats.norms[stats.norms > 0]):
        typical = np.partition(norms, len(norms) // 2)[len(norms) // 2]
        if typical / (stats.features * stats.variance) < _BLIND:
            warnings.warn(
                f"gamma='scale' is {gamma:.3g} here, because of a large offset or a few huge "
                "values in X, so the kernel can hardly tell most rows apart. X needs scaling, for "
                "example with StandardScaler.",
                stacklevel=6,
            )
    return float(gamma)
