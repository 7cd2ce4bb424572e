"""A closer error bound for the Gaussian kernel, at the cost of a features × features matrix.

With many features, most kernel values are far below the 1 that error_bound.py allows for. Their
rounding is within c_j K_ij max(e_i, e_j), so what is wanted is a bound on a sum Σ_j w_j K_ij².

In scaled rows u, K_ij² = a_i a_j exp(2s), where a = exp(−|u|²) and s = u_i·u_j. The function
φ(x) = (eˣ − 1 − x) / x² rises, and s ≤ m = |u_i| max |u_j|, so exp(2s) ≤ 1 + 2s + 4 φ(2m) s².
The sum of that over j needs only the first and second moments of the u_j.
"""

import numpy as np

from gpusvm.backends.base import Array, NDArray
from gpusvm.backends.threads import spans
from gpusvm.kernels.error_bound import DEVIATIONS, copies_of
from gpusvm.kernels.matrix import KernelMatrix
from gpusvm.kernels.products import DenseEvaluator

_FARTHEST = 16  # 2m, beyond which the bound gains nothing and its terms may underflow


def gaussian_bound(
    matrix: KernelMatrix,
    evaluator: DenseEvaluator,
    sources: NDArray,
    squares: NDArray,
    rows: NDArray,
    values: NDArray,
) -> NDArray:
    """On f at `rows`, where it has these values, from its squared coefficients on `sources`."""
    vectors, norms = matrix.row_stats.take(sources), matrix.row_stats.norms[rows]
    growth = evaluator.error_growth(vectors.nonzeros)
    error = evaluator.relative_error(np.maximum(norms, vectors.norms.max()))
    w = squares * np.square(growth) * copies_of(evaluator, vectors)
    independent = np.sqrt(squared_sums(matrix, evaluator, sources, w, rows))
    return np.asarray(DEVIATIONS * error * (independent + growth.max() * abs(values)))


def squared_sums(
    matrix: KernelMatrix, evaluator: DenseEvaluator, sources: NDArray, w: NDArray, rows: NDArray
) -> NDArray:
    """At least Σ_j w_j K_ij² for each of `rows`, with j over `sources`."""
    backend, xp, d = matrix.backend, matrix.backend.xp, evaluator.width
    points, lengths = matrix.points(evaluator), np.sqrt(matrix.row_stats.norms) * evaluator.scale
    a, height = np.exp(-np.square(lengths)), max(d, backend.costs.tile_values // d)
    roots = np.sqrt(w * a[sources] / w.sum()).astype(evaluator.dtype)

    def moments_of(part: NDArray) -> Array:
        total = backend.zeros((d + 2, d + 2))
        for span in spans(len(part), height):
            index, factors = backend.upload((sources[part[span]], roots[part[span], None]))
            weighted = backend.take_rows(points, index) * factors
            total += xp.astype(weighted.mT @ weighted, xp.float64)
        return total

    def sums_at(span: slice) -> Array:
        u = backend.take_rows(points, backend.asarray(rows[span]))[:, :d]
        return xp.stack([u @ moments[:d, -1], xp.vecdot(u @ moments[:d, :d], u)])

    parts = np.array_split(np.arange(len(sources)), backend.workers(matrix.threads))
    moments = xp.astype(sum(backend.map(matrix.threads, moments_of, parts)), points.dtype)
    sums = backend.map(matrix.threads, sums_at, spans(len(rows), height))
    first, second = np.concatenate(backend.download(sums), axis=1)
    x = np.clip(2 * lengths[rows] * lengths[sources].max(), 1, _FARTHEST)
    series = np.square(roots).sum() + 2 * first + 4 * (np.expm1(x) - x) / (x * x) * second
    return np.asarray(w.sum() * np.where(x < _FARTHEST, np.minimum(1, a[rows] * series), 1))
