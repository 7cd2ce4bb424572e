"""The columns in use, of sparse data that has fewer non-zeros than columns, as hashed text has."""

from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from gpusvm.backends.base import NDArray, Sparse

_FEW_COLUMNS = 1 << 14


class UsedColumns(NamedTuple):
    """Dot products with the data need no other columns."""

    columns: NDArray  # sorted
    width: int

    @classmethod
    def of(cls, X: Any) -> Self | None:
        """None, unless they are worth taking out."""
        if not (sp.issparse(X) and X.shape[1] > max(X.nnz, _FEW_COLUMNS) and X.nnz):
            return None
        ordered = np.sort(X.indices)  # several times quicker than np.unique
        return cls(ordered[np.diff(ordered, prepend=-1) > 0], X.shape[1])

    def narrow(self, X: Any) -> Any:
        """X[:, columns], in a time that does not depend on the width."""
        if not sp.issparse(X):
            return X[:, self.columns]
        places = self.columns.searchsorted(X.indices).astype(X.indices.dtype)
        kept = self.columns.take(places, mode="clip") == X.indices
        indptr = np.append(0, kept.cumsum())[X.indptr].astype(X.indptr.dtype)
        return sp.csr_array((X.data[kept], places[kept], indptr), (X.shape[0], len(self.columns)))

    def widen(self, narrow: Any) -> Sparse:
        rows = sp.csr_array(narrow)
        parts = rows.data, self.columns[rows.indices], rows.indptr
        return sp.csr_array(parts, (rows.shape[0], self.width))
