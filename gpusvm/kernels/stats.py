"""One pass over the data, for all that the choice of gamma and of precision depends on."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from gpusvm.backends.base import Backend, Moments, NDArray, Sparse
from gpusvm.backends.compressed import Compressed
from gpusvm.backends.threads import Threads, spans

_SAMPLE_ROWS = 63
_FEW_FEATURES = 32
_STRIP_GROWTH = 64  # strips of more values a non-zero than this are mostly empty
_DIRECTION = np.sin(np.arange(1.0, 1025) ** 2)  # along which distinct rows seldom coincide


class RowStats(NamedTuple):
    """What the rounding of a row's kernel values depends on."""

    norms: NDArray  # about the centre, squared
    nonzeros: NDArray  # about the centre
    copies: NDArray  # of the row, which all round alike
    magnitudes: NDArray  # |K[i, j]| is about magnitudes[i] * magnitudes[j] or less

    def take(self, rows: NDArray) -> RowStats:
        return RowStats(*(array[rows] for array in self))


@dataclass(frozen=True)
class DataStats:
    centre: NDArray
    norms: NDArray  # of each row about the centre, squared
    row_nonzeros: NDArray  # about the centre
    copies: NDArray  # of each row
    variance: float  # of all entries
    nonzeros: float  # in a typical row, about the centre
    features: int

    @property
    def is_very_sparse(self) -> bool:
        return self.features > _STRIP_GROWTH * (self.nonzeros + 2)


def data_stats(X: Any, centred: bool, backend: Backend, threads: Threads) -> DataStats:
    """`centred` allows a shift of the origin, which keeps rounding errors small.

    The shift is to the median, which one stray value cannot move, and which is zero in a column
    of mostly zeros, so that sparse data stays sparse.
    """
    if sp.issparse(X):
        median = sparse_median(X)
        shifted = _shifted(X, median)
        placed = shifted if centred or not median.any() else _shifted(X, 0 * median)
        norms = placed.squared_norms()
        columns = np.bincount(shifted.indices, shifted.data, len(median))
        folded = X.data, X.indices % len(_DIRECTION), X.indptr
        hashes = sp.csr_array(folded, shape=(len(norms), len(_DIRECTION))) @ _DIRECTION
        moments = Moments(
            norms, np.diff(placed.indptr), hashes, shifted.squared_norms(), columns[None]
        )
    else:
        sample = backend.take_rows(X, backend.asarray(sample_rows(X.shape[0])))
        median = dense_median(backend.to_host(sample))
        moments = dense_pass(X, median, centred, backend, threads)
    return summarise(median, centred, moments)


def summarise(median: NDArray, centred: bool, moments: Moments) -> DataStats:
    n, d = len(moments.norms), len(median)
    squares, columns = moments.squares.sum(), moments.columns.sum(axis=0)
    offsets = median - (median.sum() + columns.sum() / n) / d
    variance = (squares + 2 * (offsets @ columns) + n * (offsets @ offsets)) / (n * d)
    centre = median if centred else np.zeros(d)
    nonzeros = float(moments.nonzeros.sum() / n)
    return DataStats(
        centre,
        moments.norms,
        moments.nonzeros,
        _copies(moments.hashes),
        float(variance),
        nonzeros,
        d,
    )


def _copies(hashes: NDArray) -> NDArray:
    hashes = hashes.astype(np.float32)  # rows that differ by less round alike too
    order = hashes.argsort()
    ordered = hashes[order]
    ends = np.concatenate([[True], ordered[1:] != ordered[:-1], [True]]).nonzero()[0]
    counts, copies = ends[1:] - ends[:-1], np.empty(len(hashes))
    copies[order] = counts.repeat(counts)
    return copies


def sample_rows(count: int) -> NDArray:
    return np.arange(0, count, -(-count // _SAMPLE_ROWS))


def dense_median(sample: NDArray) -> NDArray:
    ordered = np.sort(sample, axis=0)
    median = ordered[len(sample) // 2].astype(np.float64)
    if sample.shape[1] > _FEW_FEATURES:  # a background, as in images, is as central and sparser
        at_least = (sample == ordered[0]).sum(axis=0)
        at_median = (sample == median).sum(axis=0)
        median = np.where(at_least > np.maximum(at_median, len(sample) / 10), ordered[0], median)
    return np.asarray(median)


def shift_sparse(X: Sparse, centre: NDArray) -> Sparse:
    return _shifted(X, centre).as_scipy() if centre.any() else X


def dense_pass(
    X: Any, median: NDArray, centred: bool, backend: Backend, threads: Threads
) -> Moments:
    vectors = backend.upload((median, _DIRECTION.take(np.arange(len(median)), mode="wrap")))
    chunks = spans(X.shape[0], backend.costs.tile_values // (4 * X.shape[1]))
    parts = backend.map(
        threads, lambda span: backend.moments(X[span, :], *vectors, centred), chunks
    )
    norms, nonzeros, hashes, squares, columns = zip(*backend.download(parts), strict=True)
    total = np.concatenate(squares).sum(keepdims=True)
    columns_total = sum(part.sum(axis=0, keepdims=True) for part in columns)
    by_row = [np.concatenate(part) for part in (norms, nonzeros, hashes)]
    return Moments._make([*by_row, total, columns_total])


def sparse_median(X: Sparse) -> NDArray:
    sample = X[sample_rows(X.shape[0])]
    full = np.flatnonzero(2 * np.bincount(sample.indices) >= sample.shape[0])
    median = np.zeros(X.shape[1])
    median[full] = np.sort(sample[:, full].toarray(), axis=0)[sample.shape[0] // 2]
    return median


def _shifted(X: Sparse, centre: NDArray) -> Compressed:
    return Compressed.of_sparse(X, np.arange(X.shape[0]), centre, 1.0, "float64")
