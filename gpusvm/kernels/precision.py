"""The ways to evaluate a kernel on some data, from the fastest to the most exact."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp

from gpusvm.backends import NUMPY
from gpusvm.backends.base import Backend, NDArray
from gpusvm.backends.costs import UNAVAILABLE, Costs
from gpusvm.kernels.differences import DirectEvaluator, SparseDirectEvaluator
from gpusvm.kernels.evaluator import KernelEvaluator
from gpusvm.kernels.formulas import Kernel
from gpusvm.kernels.given import CallableEvaluator, PrecomputedEvaluator
from gpusvm.kernels.products import DenseEvaluator, LinearEvaluator, ProductEvaluator
from gpusvm.kernels.sparse import SparseEvaluator
from gpusvm.kernels.stats import DataStats
from gpusvm.kernels.strips.evaluator import GridEvaluator, StripEvaluator
from gpusvm.kernels.strips.grid import Grid

_USEFUL_ERROR = 1e-4  # an evaluator that may be worse than this is not worth starting in
_EXACT_ERROR = 1e-12  # small jobs have time for an evaluator as good as this
_FLOAT32_RANGE = 1e12  # of kernel values, leaving room for their squares and sums
_SMALL_WORK = 3e7  # multiply-adds in a whole Gram matrix
_LEAST_SAVING = 3e6  # nanoseconds, for which loops of their own are worth compiling
_DENSE_VALUES = 1 << 20  # sparse data this small is always made dense
_DENSE_GROWTH = 32  # and larger data if that is no more than this many values a non-zero


def is_small(rows: int, features: int) -> bool:
    return rows * rows * (features + 30) <= _SMALL_WORK and rows * features <= _DENSE_VALUES


def magnitudes_of(kernel: Kernel, norms: NDArray) -> NDArray:
    """For each row, a magnitude s with |K(x, z)| about s(x) s(z) or less."""
    if kernel.fades:
        return np.ones(len(norms))
    lengths = norms * (kernel.scale * kernel.scale)
    if kernel.formula.measure == "dot":
        extremes = np.stack([lengths, -lengths])
    else:
        extremes = np.stack([np.zeros_like(lengths), -np.minimum(lengths, 1e300)])
    return np.asarray(np.sqrt(np.abs(kernel.profile(NUMPY, extremes)).max(axis=0)))


def evaluators_for(
    kernel: Kernel,
    X: Any,
    stats: DataStats | None,
    magnitudes: NDArray,
    precision: str,
    backend: Backend,
    many_rows: bool = False,
    find_grid: Callable[[], Grid | None] = lambda: None,
) -> list[KernelEvaluator]:
    """Work starts in the first. Each is checked against the next, and gives way to it.

    A float32 one that follows those on a grid is only for new rows that are off it, so
    `Samples.matrix` leaves it out.
    With `many_rows` to predict, data of any size repays the quickest product.
    """
    if stats is None:
        given = CallableEvaluator if callable(kernel.name) else PrecomputedEvaluator
        dtypes = ["float32", "float64"] if precision == "float32" else ["float64"]
        return [given(kernel, backend, dtype) for dtype in dtypes]

    n, d = X.shape
    small = is_small(n, d)
    largest = float(magnitudes.max(initial=1e-6)) ** 2
    in_range = 1 / _FLOAT32_RANGE < largest < _FLOAT32_RANGE
    fast = precision == "float32" or (precision == "auto" and in_range and not small)
    dtypes = ["float32", "float64"] if fast else ["float64"]
    too_wide = sp.issparse(X) and n * d > max(_DENSE_VALUES, _DENSE_GROWTH * X.nnz)

    formula, values = kernel.formula, np.inf if many_rows else 0 if small else n * n
    evaluators: list[KernelEvaluator] = []
    if formula.measure != "l1" and not formula.frequency:
        product = _quickest_product(kernel, stats, values, too_wide, backend.costs)
        evaluators = [product(kernel, backend, dtype, stats) for dtype in dtypes]
        if fast and kernel.name in ("rbf", "poly") and (grid := find_grid()):
            served = dtypes if grid.serves_float64 else dtypes[:1]
            evaluators[:0] = [
                GridEvaluator(kernel, backend, dtype, stats, grid) for dtype in served
            ]
        dtypes = ["float64"]
    if formula.measure != "dot" and too_wide:
        evaluators.append(SparseDirectEvaluator(kernel, backend, "float64", stats))
    elif formula.measure != "dot":
        evaluators += [DirectEvaluator(kernel, backend, dtype, stats) for dtype in dtypes]
    if precision == "float32":
        return evaluators
    acceptable = _EXACT_ERROR if small else _USEFUL_ERROR
    largest_norm = stats.norms.max(initial=0)
    useful = [e for e in evaluators[:-1] if e.relative_error(largest_norm) <= acceptable]
    return [*useful, evaluators[-1]]


def _quickest_product(
    kernel: Kernel, stats: DataStats, values: float, too_wide: bool, costs: Costs
) -> type[ProductEvaluator]:
    if kernel.name == "linear" and not too_wide:
        return LinearEvaluator
    options: dict[type[ProductEvaluator], float] = {}
    if not too_wide:
        options[DenseEvaluator] = costs.dense.at(stats.features)
    if not stats.is_very_sparse and costs.strips != UNAVAILABLE:
        options[StripEvaluator] = costs.strips.at(stats.nonzeros)
    elif stats.is_very_sparse or too_wide:
        options[SparseEvaluator] = costs.sparse.at(stats.nonzeros)
    quickest = min(options, key=options.__getitem__)
    if not too_wide and not values * (options[DenseEvaluator] - options[quickest]) > _LEAST_SAVING:
        return DenseEvaluator
    return quickest
