"""The few operations that the Array API lacks, each in a form that uses the standard alone.

The NumPy and CuPy backends replace some of them by native forms, which are tested against these.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from gpusvm.backends.compressed import Compressed
from gpusvm.backends.costs import CONSUMER_CARD, gpu_costs
from gpusvm.backends.jit import NDArray as NDArray
from gpusvm.backends.memory import available_host_bytes
from gpusvm.backends.threads import Threads, spans

type Array = Any  # on the backend's device
type Sparse = Any  # compressed sparse rows


class Terms(NamedTuple):
    """A weighted sum of rows for each target: the entries of a sparse matrix, sorted by target."""

    target: Array
    source: Array
    weight: Array


class Destination(NamedTuple):
    """Where some kernel rows go: they are added to sums, and the first few are kept."""

    sums: Array  # sums[target, start : start + width] += weight * rows[source]
    start: int
    terms: Terms
    cache: Array = None  # cache[slots[i]] = rows[i], each of which has a term
    slots: Array = None


class Moments(NamedTuple):
    """What one pass over some rows finds."""

    norms: Array  # of each row about the centre, squared
    nonzeros: Array  # in each row, about the centre
    hashes: Array  # equal for rows that are equal
    squares: Array  # in parts that add up to the sum over all entries, about the median
    columns: Array  # parts × features: likewise the sum of each column


class Votes(NamedTuple):
    """Of pairs of classes. Each has an entry for each row that is predicted."""

    winners: Array  # the first class with the most votes
    closest: Array  # the least |decision|
    largest: Array  # the greatest |sum|


class Backend:
    """An array namespace on one device."""

    name = "standard"
    costs = gpu_costs(CONSUMER_CARD)
    runs_kernels = False  # those of solver/device/
    product_rounding = 1.0  # of a float32 matrix product's inputs, in float32's own roundings

    def __init__(self, xp: Any, device: Any) -> None:
        self.xp = xp
        self.device = device

    def available_bytes(self) -> int:
        return available_host_bytes()

    def is_overcommitted(self) -> bool:
        """Whether memory that was allocated, and has yet to be written, may no longer be there."""
        return False

    def release(self) -> None:
        """Hand unused memory back to the device."""

    def synchronize(self) -> None:
        """Wait for queued work, so that a clock can be read."""

    def map[Item, Result](
        self, threads: Threads, task: Callable[[Item], Result], items: Iterable[Item]
    ) -> list[Result]:
        """Work for a device stays in the caller's thread, which has the device and the stream."""
        return [task(item) for item in items]

    def workers(self, threads: Threads, nanoseconds: float = math.inf) -> int:
        """How many tasks `map` would run at once, for work that takes one of them this long."""
        return 1

    def empty(self, shape: tuple[int, ...], dtype: str) -> Array:
        return self.xp.empty(shape, dtype=getattr(self.xp, dtype), device=self.device)

    def zeros(self, shape: tuple[int, ...], dtype: str = "float64") -> Array:
        return self.xp.zeros(shape, dtype=getattr(self.xp, dtype), device=self.device)

    # Transfers

    def asarray(self, array: Any) -> Array:
        return self.xp.asarray(array, device=self.device)

    def to_host(self, array: Array) -> NDArray:
        return np.from_dlpack(array, device="cpu", copy=True)

    def host_rows(self, X: Array, rows: NDArray) -> tuple[NDArray, NDArray]:
        """An array on the host that holds X[rows], and their places in it."""
        return self.to_host(self.take_rows(X, self.asarray(rows))), np.arange(len(rows))

    def upload[Tree](self, tree: Tree) -> Tree:
        """Move every array in these nested lists and tuples to the device, in one transfer."""
        arrays = list(_leaves(tree))
        return _rebuilt(tree, iter(self._upload(arrays) if arrays else []))

    def download[Tree](self, tree: Tree) -> Tree:
        """Move every array in `tree` to the host, in one transfer."""
        arrays = list(_leaves(tree))
        return _rebuilt(tree, iter(self._download(arrays) if arrays else []))

    def _upload(self, arrays: list[NDArray]) -> list[Array]:
        xp = self.xp
        packed = self.asarray(np.concatenate([a.ravel() for a in arrays], dtype=np.float64))
        return [
            xp.reshape(xp.astype(packed[span], getattr(xp, a.dtype.name)), a.shape)
            for a, span in zip(arrays, _spans(arrays), strict=True)
        ]

    def _download(self, arrays: list[Array]) -> list[NDArray]:
        xp = self.xp
        names = {t: name for name, t in xp.__array_namespace_info__().dtypes().items()}
        flat = [xp.astype(xp.reshape(a, (-1,)), xp.float64) for a in arrays]
        packed = self.to_host(xp.concat(flat))
        return [
            packed[span].astype(names[a.dtype]).reshape(a.shape)
            for a, span in zip(arrays, _spans(arrays), strict=True)
        ]

    # Indexing

    def take_rows(self, array: Array, index: Array | slice) -> Array:
        """array[index], for a slice or for indices of any shape."""
        if isinstance(index, slice):
            return array[index, ...]
        taken = self.xp.take(array, self.xp.reshape(index, (-1,)), axis=0)
        return self.xp.reshape(taken, (*index.shape, *array.shape[1:]))

    def take_swapped(self, array: Array, index: Array) -> Array:
        """take_rows, with the last two columns changing places."""
        taken = self.take_rows(array, index)
        last = taken[..., -1] * 1
        taken[..., -1] = taken[..., -2]
        taken[..., -2] = last
        return taken

    def submatrix(self, matrix: Array, rows: Array, columns: Array, dtype: str) -> Array:
        """matrix[rows[b, :, None], columns[b, None, :]] for each b."""
        return self.xp.astype(
            matrix[rows[:, :, None], columns[:, None, :]], getattr(self.xp, dtype)
        )

    def put_mirrored(self, matrix: Array, top: int, left: int, tile: Array) -> None:
        """Write a tile of a symmetric matrix, and its mirror image."""
        rows, columns = slice(top, top + tile.shape[0]), slice(left, left + tile.shape[1])
        matrix[rows, columns] = tile
        matrix[columns, rows] = tile.mT

    def scatter(self, array: Array, index: Array, values: Array) -> None:
        """array[index] = values. An index that repeats gets any one of its values."""
        xp = self.xp
        if index.shape[0] == 0:
            return
        order = xp.argsort(index)
        places = xp.arange(array.shape[0], device=self.device)
        found = xp.searchsorted(xp.take(index, order), places)
        writer = xp.take(order, found % index.shape[0])
        written = xp.reshape(xp.take(index, writer) == places, (-1,) + (1,) * (array.ndim - 1))
        array[...] = xp.where(written, xp.take(values, writer, axis=0), array)

    def top_k(self, values: Array, k: int) -> Array:
        """Positions of the k largest values along the last axis, in any order."""
        return self.xp.argsort(values, axis=-1)[..., values.shape[-1] - k :]

    def peaks(
        self, values: Array, masks: tuple[Array, Array], lines: Array, span: slice, count: int
    ) -> tuple[Array, Array]:
        """Deal values[line, span] out to `count` buckets, and find the top of each, both ways.

        Returns lines × 2 × count: the largest value where the first mask holds and the largest
        negated value where the second does, or −∞; and their places in the span.
        """
        xp, height = self.xp, lines.shape[0]
        taken, up, down = (self.take_rows(a[:, span], lines) for a in (values, *masks))
        scores = xp.stack([xp.where(up, taken, -xp.inf), xp.where(down, -taken, -xp.inf)], axis=1)
        padding = self.zeros((height, 2, -taken.shape[1] % count)) - xp.inf
        dealt = xp.reshape(xp.concat([scores, padding], axis=-1), (height, 2, -1, count))
        places = xp.argmax(dealt, axis=2) * count + xp.arange(count, device=self.device)
        return xp.max(dealt, axis=2), places

    # Arithmetic

    def moments(self, X: Array, centre: Array, direction: Array, centred: bool) -> Moments:
        """Unless `centred`, norms and non-zeros are about zero. A hash is along `direction`."""
        xp = self.xp
        rows = xp.astype(X, xp.float64)
        shifted = rows if centred else xp.astype(rows, xp.float64)
        shifted -= centre
        norms = xp.vecdot(rows, rows)
        squares = norms if centred else xp.vecdot(shifted, shifted)
        counts, hashes = xp.count_nonzero(rows, axis=1), xp.vecdot(shifted, direction)
        return Moments(norms, counts, hashes, squares, xp.sum(shifted, axis=0, keepdims=True))

    def embed_rows(self, out: Array, X: Array, rows: NDArray, centre: Array, scale: float) -> None:
        """u = (X[rows] − centre) * scale, in float64. Two spare columns get −|u|² / 2 and 1."""
        xp, d = self.xp, X.shape[1]
        values = xp.astype(self.take_rows(X, self.asarray(rows)), xp.float64, copy=False)
        values -= centre
        values *= scale
        out[:, :d] = xp.astype(values, out.dtype, copy=False)
        if out.shape[1] > d:
            out[:, d] = xp.astype(xp.vecdot(values, values) * -0.5, out.dtype)
            out[:, d + 1] = 1.0

    def exp(self, exponents: Array) -> Array:
        """exp of values that are at most zero but for rounding. May reuse its argument."""
        return self.xp.exp(exponents)

    def add_rows(self, out: Array, start: int, rows: Array, terms: Terms) -> None:
        """out[target, start : start + width] += weight * rows[source], for every term.

        The sum is taken in float64, as the error bound assumes.
        """
        xp, width = self.xp, rows.shape[1]
        targets = xp.arange(out.shape[0], device=self.device)[:, None]
        for span in spans(
            terms.target.shape[0], self.costs.tile_values // max(width, out.shape[0])
        ):
            weights = xp.where(targets == terms.target[span], terms.weight[span], 0.0)
            taken = xp.astype(self.take_rows(rows, terms.source[span]), xp.float64)
            out[:, start : start + width] += weights @ taken

    def add_tile(self, tile: Array, to: Destination) -> None:
        self.add_rows(to.sums, to.start, tile, to.terms)
        if to.slots is not None:
            self.scatter(to.cache, to.slots, tile[: to.slots.shape[0], :])

    def add_exponentials(self, exponents: Array, to: Destination) -> None:
        self.add_tile(self.exp(exponents), to)

    def vote(self, sums: Array, intercept: Array, classes: int) -> Votes:
        """Row p of `sums` is for the p-th pair i < j, which votes for i if sum + intercept > 0."""
        xp = self.xp
        decisions = sums + intercept[:, None]
        wins = xp.astype(decisions > 0, xp.int32)
        votes, first = self.zeros((classes, sums.shape[1]), "int32"), 0
        for i in range(classes - 1):
            own = wins[first : first + classes - i - 1, :]
            votes[i, :] += xp.sum(own, axis=0, dtype=xp.int32)
            votes[i + 1 :, :] += 1 - own
            first += classes - i - 1
        closest, largest = xp.min(xp.abs(decisions), axis=0), xp.max(xp.abs(sums), axis=0)
        return Votes(xp.argmax(votes, axis=0), closest, largest)

    def differences(self, rows: Array, columns: Array, power: int) -> Array:
        """Σ_k |rows[i, k] − columns[k, j]| ** power, for power 1 or 2."""
        xp = self.xp
        out = xp.zeros((rows.shape[0], columns.shape[1]), dtype=rows.dtype, device=self.device)
        features = rows.shape[1]
        step = max(1, self.costs.tile_values // max(1, out.size))
        for k in range(0, features, step):
            band = slice(k, min(k + step, features))
            gaps = rows[:, band, None] - columns[None, band, :]
            out += xp.sum(gaps * gaps if power == 2 else xp.abs(gaps), axis=1)
        return out

    # Sparse products are outside the standard: these forms go through SciPy on the host.

    def sparse(self, matrix: Compressed) -> Sparse:
        return matrix.as_scipy()

    def sparse_columns(self, matrix: Sparse, index: Array | slice) -> Any:
        """Some rows of `matrix`, laid out as the right operand of a product."""
        return matrix[index if isinstance(index, slice) else self.to_host(index)].T.tocsr()

    def add_sparse_product(self, out: Array, matrix: Sparse, rows: Array, columns: Any) -> None:
        """out += matrix[rows] @ columns."""
        out += self.asarray((matrix[self.to_host(rows)] @ columns).toarray())


def _spans(arrays: list[Array]) -> Iterator[slice]:
    start = 0
    for array in arrays:
        stop = start + math.prod(array.shape)
        yield slice(start, stop)
        start = stop


def _leaves(tree: Any) -> Iterator[Any]:
    if isinstance(tree, list | tuple):
        for branch in tree:
            yield from _leaves(branch)
    elif hasattr(tree, "__dlpack__"):
        yield tree


def _rebuilt[Tree](tree: Tree, leaves: Iterator[Any]) -> Tree:
    rebuilt: Any = tree
    if isinstance(tree, list | tuple):
        make = getattr(tree, "_make", type(tree))
        rebuilt = make([_rebuilt(branch, leaves) for branch in tree])
    elif hasattr(tree, "__dlpack__"):
        rebuilt = next(leaves)
    return rebuilt  # type: ignore[no-any-return]
