"""NumPy and SciPy alone, on the host. It needs no Numba, so a new process can predict at once."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import array_api_compat.numpy as xp
import numpy as np
import scipy.sparse as sp

from gpusvm.backends.base import Array, Backend, NDArray, Terms
from gpusvm.backends.costs import CPU, UNAVAILABLE
from gpusvm.backends.threads import Threads

_SPARE_BYTES = 512 << 20


class PlainBackend(Backend):
    name = "numpy"
    costs = replace(CPU, strips=UNAVAILABLE, grid=UNAVAILABLE)

    def __init__(self) -> None:
        super().__init__(xp, "cpu")

    def is_overcommitted(self) -> bool:
        return self.available_bytes() < _SPARE_BYTES

    def map[Item, Result](
        self, threads: Threads, task: Callable[[Item], Result], items: Iterable[Item]
    ) -> list[Result]:
        return threads.map(task, items)

    def workers(self, threads: Threads, nanoseconds: float = math.inf) -> int:
        return threads.worth(nanoseconds)

    def empty(self, shape: tuple[int, ...], dtype: str) -> Array:
        return np.empty(shape, dtype)

    def zeros(self, shape: tuple[int, ...], dtype: str = "float64") -> Array:
        return np.zeros(shape, dtype)

    def asarray(self, array: Any) -> Array:
        return np.asarray(array)

    def to_host(self, array: Array) -> NDArray:
        return np.asarray(array)

    def host_rows(self, X: Array, rows: NDArray) -> tuple[NDArray, NDArray]:
        return X, rows

    def upload[Tree](self, tree: Tree) -> Tree:
        return tree

    def download[Tree](self, tree: Tree) -> Tree:
        return tree

    def take_rows(self, array: Array, index: Array | slice) -> Array:
        # take is the faster, but would first copy a whole array that is not contiguous.
        if isinstance(index, slice) or not array.flags.c_contiguous:
            return array[index]
        return array.take(index, axis=0)

    def scatter(self, array: Array, index: Array, values: Array) -> None:
        array[index] = values

    def top_k(self, values: Array, k: int) -> Array:
        first = values.shape[-1] - k
        return np.argpartition(values, first, axis=-1)[..., first:]

    def add_rows(self, out: Array, start: int, rows: Array, terms: Terms) -> None:
        weights = sp.coo_array((terms.weight, terms[:2]), (len(out), len(rows)))
        out[:, start : start + rows.shape[1]] += weights.tocsr() @ rows
