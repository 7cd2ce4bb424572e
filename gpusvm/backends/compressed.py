"""Compressed sparse rows as bare arrays, which cost less to make than SciPy's."""

from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from gpusvm.backends.jit import NDArray, compiled, readable
from gpusvm.backends.threads import Threads, spans

_VALUES_A_TASK = 1 << 19


class Compressed(NamedTuple):
    indptr: NDArray
    indices: NDArray
    data: NDArray
    width: int

    @classmethod
    def of(
        cls, X: Any, rows: NDArray, centre: NDArray, scale: float, dtype: str, threads: Threads
    ) -> Self:
        """The non-zeros of (X[rows] − centre) * scale."""
        if sp.issparse(X):
            return cls.of_sparse(X, rows, centre, scale, dtype)
        return cls._of_dense(X, rows, centre, scale, dtype, threads)

    @classmethod
    def of_sparse(cls, X: Any, rows: NDArray, centre: NDArray, scale: float, dtype: str) -> Self:
        """X must be in canonical form."""
        if len(rows) != X.shape[0] or (np.diff(rows) != 1).any():
            X = X[rows]
        if centre.any():
            X = X - sp.csr_array(centre[None])[np.zeros(len(rows), np.intp)]
        indices = X.indices.astype(np.int32 if len(centre) < 1 << 31 else np.int64)
        return cls(X.indptr.astype(np.intp), indices, (X.data * scale).astype(dtype), len(centre))

    @classmethod
    def _of_dense(
        cls, X: NDArray, rows: NDArray, centre: NDArray, scale: float, dtype: str, threads: Threads
    ) -> Self:
        tasks = spans(len(rows), _VALUES_A_TASK // X.shape[1])
        counts = np.zeros(len(rows) + 1, np.intp)
        threads.map(lambda task: _count(counts[1:][task], *readable(X, rows[task]), centre), tasks)
        indptr = counts.cumsum()
        matrix = cls(
            indptr, np.empty(indptr[-1], np.int32), np.empty(indptr[-1], dtype), len(centre)
        )
        threads.map(
            lambda task: _fill(matrix, task.start, *readable(X, rows[task]), centre, scale), tasks
        )
        return matrix

    def as_scipy(self) -> Any:
        shape = len(self.indptr) - 1, self.width
        narrow = np.int32 if len(self.data) < 1 << 31 else np.int64  # or SciPy widens the indices
        return sp.csr_array((self.data, self.indices, self.indptr.astype(narrow)), shape=shape)

    def squared_norms(self) -> NDArray:
        squares = np.append(np.square(self.data, dtype=np.float64), 0)
        norms = np.add.reduceat(squares, self.indptr[:-1]) * (np.diff(self.indptr) > 0)
        return np.asarray(norms, self.data.dtype)


@compiled
def _count(counts: NDArray, X: NDArray, rows: NDArray, centre: NDArray) -> None:
    for i in range(len(rows)):
        row, count = X[rows[i]], 0
        for k in range(len(row)):
            count += row[k] != centre[k]
        counts[i] = count


@compiled
def _fill(
    out: Compressed, first: int, X: NDArray, rows: NDArray, centre: NDArray, scale: float
) -> None:
    for i in range(len(rows)):
        row = X[rows[i]]
        e, stop = np.uintp(out.indptr[first + i]), np.uintp(out.indptr[first + i + 1])
        k = np.uintp(0)
        while e < stop:  # a zero is written too, and then overwritten, which spares a branch
            out.indices[e] = k
            out.data[e] = (row[k] - centre[k]) * scale
            e += np.uintp(row[k] != centre[k])
            k += np.uintp(1)
