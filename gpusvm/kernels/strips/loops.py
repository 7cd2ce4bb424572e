"""The compiled product of compressed rows with strips, in floats or in pairs of int16."""

from typing import Any, NamedTuple

import numpy as np
from numpy import uintp

from gpusvm.backends.base import Destination, NDArray, Terms
from gpusvm.backends.compressed import Compressed
from gpusvm.backends.cpu.simd import (
    HALF,
    STRIP,
    add_multiple,
    exp,
    load,
    load_half,
    plus,
    spread,
    spread_half,
    store,
    times,
    twice,
)
from gpusvm.backends.jit import CACHE_LINE, allocating, compiled, inlined

_BAND_BYTES = 24 << 10  # the part of a strip that stays in the nearest cache
_FEW_STRIPS = 2  # do not repay cutting rows into bands


class Operand(NamedTuple):
    """The value for rows u and v is factor * (2 u·v + their offsets), or its exp if `gaussian`."""

    matrix: Compressed
    offsets: NDArray
    factor: NDArray  # one number, of the values' type
    gaussian: bool


class Strips(NamedTuple):
    """Some rows, as the right operand."""

    values: NDArray  # strips × features × STRIP
    offsets: NDArray  # padded likewise
    width: int


class _Runs(NamedTuple):
    """The left rows, cut at the edges of bands of features, and listed band by band.

    Every row has a run in the first band. In the others, empty runs are left out.
    """

    places: NDArray  # of each run's row, in a tile
    ends: NDArray  # of each run, among the entries
    features: NDArray  # of each entry, as a place in a strip
    values: NDArray  # of each entry, doubled
    offsets: NDArray  # of each row


@allocating
def strips_of(operand: Operand, rows: NDArray) -> Strips:
    matrix, count = operand.matrix, -(-len(rows) // STRIP)
    values = _aligned(count * matrix.width, matrix.data).reshape(count, matrix.width, STRIP)
    strips = Strips(values, _aligned(count, matrix.data), len(rows))
    _transpose(strips, operand, rows)
    return strips


@allocating
def strip_product(operand: Operand, rows: NDArray, strips: Strips, to: Destination) -> None:
    runs = _runs_of(operand, rows, len(strips.values) > _FEW_STRIPS)
    values = _aligned(len(rows), operand.factor)
    memory = values.view(strips.values.dtype)
    tile = memory[len(memory) - len(values) :]  # wider values overwrite only what has been read
    _by_strips(operand, runs, strips, to, tile, values, np.empty(STRIP))


@allocating
def strip_tile(out: NDArray, operand: Operand, rows: NDArray, strips: Strips) -> None:
    """Every row is kept in `out`, and none is summed."""
    slots = np.arange(len(out))
    no_terms = Terms(slots[:0], slots[:0], np.empty(0))
    strip_product(operand, rows, strips, Destination(np.empty((0, 0)), 0, no_terms, out, slots))


@allocating
def strip_blocks(out: NDArray, operand: Operand, rows: NDArray, columns: NDArray) -> None:
    for b in range(len(out)):
        strip_tile(out[b], operand, rows[b], strips_of(operand, columns[b]))


@compiled
def _transpose(strips: Strips, operand: Operand, rows: NDArray) -> None:
    matrix, zeros = operand.matrix, spread(strips.values.dtype.type(0))
    for j in range(len(rows)):
        strip, column = strips.values[j // STRIP], uintp(j % STRIP)
        if column == 0:
            store(strips.offsets, j, zeros)
            for k in range(matrix.width):
                store(strip, k * STRIP, zeros)
        strips.offsets[j] = operand.offsets[rows[j]]
        for e in range(uintp(matrix.indptr[rows[j]]), uintp(matrix.indptr[rows[j] + 1])):
            strip[uintp(matrix.indices[e]), column] = matrix.data[e]


@allocating
def _runs_of(operand: Operand, rows: NDArray, in_bands: bool) -> _Runs:
    indptr, indices, data, features = operand.matrix
    cursors, offsets, entries = np.empty(len(rows), uintp), np.empty(len(rows), data.dtype), 0
    for i, row in enumerate(rows):
        cursors[i], offsets[i] = indptr[row], operand.offsets[row]
        entries += indptr[row + 1] - indptr[row]
    bands = -(-features * STRIP * data.itemsize // _BAND_BYTES) if in_bands else 1
    band, most = -(-features // bands), min(bands * len(rows), len(rows) + entries)
    places, ends = np.empty(most, uintp), np.empty(most, uintp)
    taken, values = np.empty(entries, np.uint32), np.empty(entries, data.dtype)
    runs, end = 0, uintp(0)
    for edge in range(band, features + band, band):
        for i, row in enumerate(rows):
            start, stop = cursors[i], uintp(indptr[row + 1])
            cut = start if edge < features else stop
            while cut < stop and indices[cut] < edge:
                cut += uintp(1)
            for e in range(cut - start):
                taken[end + e], values[end + e] = indices[start + e] * STRIP, twice(data[start + e])
            if cut > start or edge == band:
                end += cut - start
                places[runs], ends[runs], cursors[i] = i * STRIP, end, cut
                runs += 1
    return _Runs(places[:runs], ends[:runs], taken, values, offsets)


@compiled
def _by_strips(
    operand: Operand,
    runs: _Runs,
    strips: Strips,
    to: Destination,
    tile: NDArray,
    values: NDArray,
    total: NDArray,
) -> None:
    """`tile` and `values` are the same memory, for one strip of each row's result."""
    factor = operand.factor[0]
    for s in range(len(strips.values)):
        first = s * STRIP
        width = min(STRIP, strips.width - first)
        _multiply(tile, runs, strips.values[s], strips.offsets[first:])
        for place in range(0, len(tile), HALF):
            measure = times(load_half(tile, place), factor)
            store(values, place, exp(measure) if operand.gaussian else measure)
        for i in range(len(to.slots)):
            _copy(to.cache[to.slots[i]], first, values, i * STRIP, width)
        for half in range(0, width, HALF):
            _add_terms(to, first + half, min(HALF, width - half), values[half:], total)


@inlined
def _multiply(tile: NDArray, runs: _Runs, strip: NDArray, offsets: NDArray) -> None:
    start = uintp(0)
    for run, place in enumerate(runs.places):
        is_first = run < len(runs.offsets)
        total: Any = plus(load(offsets, 0), runs.offsets[run]) if is_first else load(tile, place)
        for e in range(start, runs.ends[run]):
            total = add_multiple(total, runs.values[e], load(strip, runs.features[e]))
        store(tile, place, total)
        start = runs.ends[run]


@inlined
def _add_terms(to: Destination, first: int, width: int, values: NDArray, total: NDArray) -> None:
    """Half of a strip, since the sums are in float64."""
    target, source, weight = to.terms
    running = spread_half(0.0)
    for t in range(len(target)):
        running = add_multiple(running, weight[t], load_half(values, source[t] * STRIP))
        if t + 1 == len(target) or target[t + 1] != target[t]:
            store(total, 0, running)
            running = spread_half(0.0)
            sums = to.sums[target[t], to.start + first :]
            for j in range(width):
                sums[j] += total[j]


@inlined
def _copy(out: NDArray, place: int, values: NDArray, first: int, count: int) -> None:
    if count == STRIP:
        store(out, place, load(values, first))
    else:
        for j in range(count):
            out[place + j] = values[first + j]


@allocating
def _aligned(strips: int, like: NDArray) -> NDArray:
    """Room for strips that start on a cache line, so that no load straddles two."""
    raw = np.empty((strips + 1) * STRIP, like.dtype)
    start = -np.intp(raw.ctypes.data) % CACHE_LINE // raw.itemsize
    return raw[start : start + strips * STRIP]
