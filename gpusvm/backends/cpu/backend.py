"""NumPy and compiled loops, on the host."""

import platform
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from gpusvm.backends import jit
from gpusvm.backends.base import Array, Moments, NDArray, Sparse, Terms
from gpusvm.backends.compressed import Compressed
from gpusvm.backends.costs import CPU, UNAVAILABLE, WIDE_CPU, Costs
from gpusvm.backends.cpu.plain import PlainBackend
lazy from gpusvm.backends.cpu import loops
lazy from gpusvm.backends.cpu.simd import STRIP

_FEW_VALUES = 1 << 16  # do not repay compiling a loop that NumPy can stand in for


class NumPyBackend(PlainBackend):
    @cached_property
    def costs(self) -> Costs:  # type: ignore[override]
        if not jit.ENABLED:  # Python has no vector code
            return PlainBackend.costs
        if platform.machine().lower() not in ("x86_64", "amd64"):  # only x86 has a product of pairs
            return replace(CPU, grid=UNAVAILABLE)
        return WIDE_CPU if jit.has_feature("avx512bw") else CPU

    def submatrix(self, matrix: Array, rows: Array, columns: Array, dtype: str) -> Array:
        out = np.empty((*rows.shape, columns.shape[1]), dtype)
        loops.submatrix(
            out, jit.read_only(matrix), np.ascontiguousarray(rows), np.ascontiguousarray(columns)
        )
        return out

    def put_mirrored(self, matrix: Array, top: int, left: int, tile: Array) -> None:
        if matrix.size < 8 * _FEW_VALUES:
            super().put_mirrored(matrix, top, left, tile)
            return
        matrix[top : top + len(tile), left : left + tile.shape[1]] = tile
        loops.put_transposed(matrix, left, top, np.ascontiguousarray(tile))

    def peaks(
        self, values: Array, masks: tuple[Array, Array], lines: Array, span: slice, count: int
    ) -> tuple[Array, Array]:
        tops = np.empty((len(lines), 2, count))
        places = np.empty(tops.shape, np.intp)
        loops.peaks(tops, places, values, masks, lines, span.start, span.stop)
        return tops, places

    def moments(self, X: Array, centre: Array, direction: Array, centred: bool) -> Moments:
        if X.size < _FEW_VALUES:
            return super().moments(X, centre, direction, centred)
        norms, nonzeros, hashes, squares = np.empty((4, len(X)))
        found = Moments(norms, nonzeros, hashes, squares, np.zeros((1, len(centre))))
        loops.moments(found, jit.readable(X, np.arange(len(X)))[0], centre, direction, centred)
        return found

    def embed_rows(self, out: Array, X: Array, rows: NDArray, centre: Array, scale: float) -> None:
        if out.size < _FEW_VALUES:
            super().embed_rows(out, X, rows, centre, scale)
        else:
            loops.embed_rows(out, *jit.readable(X, rows), jit.read_only(centre), float(scale))

    def exp(self, exponents: Array) -> Array:
        if not (jit.ENABLED and exponents.size >= STRIP and exponents.flags.c_contiguous):
            return np.exp(exponents, out=exponents)
        loops.exponentiate(exponents.reshape(-1))
        return exponents

    def add_rows(self, out: Array, start: int, rows: Array, terms: Terms) -> None:
        loops.add_rows(out, start, np.ascontiguousarray(rows), terms)

    def differences(self, rows: Array, columns: Array, power: int) -> Array:
        out = np.zeros((len(rows), columns.shape[1]), rows.dtype)
        rows, columns = np.ascontiguousarray(rows), np.ascontiguousarray(columns)
        loops.add_differences(out, rows, columns, power == 2)
        return out

    def add_sparse_product(self, out: Array, matrix: Sparse, rows: Array, columns: Any) -> None:
        loops.add_sparse_product(out, _compressed(matrix), rows, _compressed(columns))


def _compressed(matrix: Sparse) -> Compressed:
    return Compressed(matrix.indptr, matrix.indices, matrix.data, matrix.shape[1])
