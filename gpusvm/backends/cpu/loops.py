"""Compiled loops behind the NumPy backend's operations."""

import numpy as np
from numpy import uintp

from gpusvm.backends.base import Moments, NDArray, Terms
from gpusvm.backends.compressed import Compressed
from gpusvm.backends.cpu.simd import HALF, exp, load_half, store
from gpusvm.backends.jit import compiled, reordering

_LONG_RUN = 32


@compiled
def exponentiate(values: NDArray) -> None:
    """In place, on a strip or more of values that are at most zero. Several times NumPy's speed."""
    last = exp(load_half(values, len(values) - HALF))  # may overlap the one before
    for place in range(0, len(values) - HALF, HALF):
        store(values, place, exp(load_half(values, place)))
    store(values, len(values) - HALF, last)


@reordering
def moments(out: Moments, X: NDArray, centre: NDArray, direction: NDArray, centred: bool) -> None:
    columns = out.columns[0]
    for i in range(len(X)):
        row = X[i]
        norm = square = along = count = 0.0
        for k in range(len(row)):
            shifted = row[k] - centre[k]
            value = shifted if centred else np.float64(row[k])
            norm += value * value
            count += 1.0 if value != 0 else 0.0
            square += shifted * shifted
            along += shifted * direction[k]
            columns[k] += shifted
        out.norms[i], out.nonzeros[i], out.hashes[i], out.squares[i] = norm, count, along, square


@reordering
def embed_rows(out: NDArray, X: NDArray, rows: NDArray, centre: NDArray, scale: float) -> None:
    for i in range(len(rows)):
        row, own, norm = X[rows[i]], out[i], 0.0
        for k in range(len(row)):
            own[k] = value = (row[k] - centre[k]) * scale
            norm += value * value
        if len(own) > len(row):
            own[len(row)], own[len(row) + 1] = -0.5 * norm, 1.0


@compiled
def add_rows(out: NDArray, start: int, rows: NDArray, terms: Terms) -> None:
    target, source, weight = terms
    width = rows.shape[1]
    if width == 1:  # one row's prediction
        own = 0.0
        for t in range(len(target)):
            own += weight[t] * rows[uintp(source[t]), 0]
            if t + 1 == len(target) or target[t + 1] != target[t]:
                out[target[t], start] += own
                own = 0.0
        return
    t = 0
    while t < len(target):
        total = out[target[t], start : start + width]
        # Four rows a pass, so that the total is loaded and stored less often.
        if t + 3 < len(target) and target[t + 3] == target[t]:
            a, b = rows[source[t]], rows[source[t + 1]]
            c, d = rows[source[t + 2]], rows[source[t + 3]]
            wa, wb, wc, wd = weight[t], weight[t + 1], weight[t + 2], weight[t + 3]
            for j in range(width):
                total[j] += wa * a[j] + wb * b[j] + wc * c[j] + wd * d[j]
            t += 4
        else:
            a, wa = rows[source[t]], weight[t]
            for j in range(width):
                total[j] += wa * a[j]
            t += 1


@compiled
def add_sparse_product(out: NDArray, left: Compressed, rows: NDArray, right: Compressed) -> None:
    for i in range(len(rows)):
        total = out[i]
        for e in range(left.indptr[rows[i]], left.indptr[rows[i] + 1]):
            feature, value = left.indices[e], left.data[e]
            for f in range(uintp(right.indptr[feature]), uintp(right.indptr[feature + 1])):
                total[uintp(right.indices[f])] += value * right.data[f]


@compiled
def add_differences(out: NDArray, rows: NDArray, columns: NDArray, squared: bool) -> None:
    band = 16  # features whose columns stay in the nearest cache
    for first in range(0, rows.shape[1], band):
        for i in range(len(rows)):
            total = out[i]
            for k in range(first, min(first + band, rows.shape[1])):
                x, feature = rows[i, k], columns[k]
                for j in range(len(total)):
                    gap = abs(x - feature[j])
                    total[j] += gap * gap if squared else gap


@compiled
def peaks(
    tops: NDArray,
    places: NDArray,
    values: NDArray,
    masks: tuple[NDArray, NDArray],
    lines: NDArray,
    start: int,
    stop: int,
) -> None:
    count = tops.shape[2]
    for i in range(len(lines)):
        for way in range(2):
            top, place, sign = tops[i, way], places[i, way], 1.0 - 2 * way
            for j in range(count):
                top[j], place[j] = -np.inf, j
            for first in range(start, stop, count):
                dealt, allowed = values[lines[i], first:stop], masks[way][lines[i], first:stop]
                for j in range(min(count, len(dealt))):
                    score = sign * dealt[j]
                    better = allowed[j] & (score > top[j])
                    top[j] = score if better else top[j]
                    place[j] = first - start + j if better else place[j]


@compiled
def put_transposed(out: NDArray, top: int, left: int, tile: NDArray) -> None:
    """Four columns a pass. Where they do not divide the tile, the last is written again."""
    height, last = len(tile), tile.shape[1] - 1
    for j in range(0, last + 1, 4):
        k, m, n = min(j + 1, last), min(j + 2, last), min(j + 3, last)
        a, b, c, d = out[top + j], out[top + k], out[top + m], out[top + n]
        for i in range(uintp(height)):
            row, place = tile[i], uintp(left) + i
            a[place], b[place] = row[uintp(j)], row[uintp(k)]
            c[place], d[place] = row[uintp(m)], row[uintp(n)]


@compiled
def submatrix(out: NDArray, matrix: NDArray, rows: NDArray, columns: NDArray) -> None:
    for b in range(len(rows)):
        wanted, first = columns[b], 0
        while first < len(wanted):  # long runs of consecutive columns, and the stretches between
            last, consecutive = first + 1, _run_at(wanted, first) >= _LONG_RUN
            if consecutive:
                last = first + _run_at(wanted, first)
            while not consecutive and last < len(wanted) and _run_at(wanted, last) < _LONG_RUN:
                last += 1
            for i in range(rows.shape[1]):
                row, taken, part = matrix[rows[b, i]], out[b, i, first:last], wanted[first:last]
                if consecutive:
                    run = row[part[0] :]
                    for j in range(len(taken)):
                        taken[j] = run[j]
                else:
                    for j in range(len(taken)):
                        taken[j] = row[uintp(part[j])]  # unsigned: no test for a negative
            first = last


@compiled
def _run_at(index: NDArray, first: int) -> int:
    length = 1
    while first + length < len(index) and index[first + length] == index[first] + length:
        length += 1
    return length
