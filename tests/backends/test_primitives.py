"""Each backend's operations against plain NumPy."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

from gpusvm import backends
from gpusvm.backends.base import Destination, Terms
from gpusvm.backends.compressed import Compressed
from gpusvm.backends.threads import Threads
from gpusvm.model.multiclass import OneVsOne

FLOATS = pytest.mark.parametrize("dtype", ["float32", "float64"])


@pytest.fixture(params=["numpy", "strict", pytest.param("cupy", marks=pytest.mark.gpu)])
def device(request, monkeypatch):
    if request.param == "strict":
        request.getfixturevalue("strict")
    backend = backends.NUMPY if request.param == "numpy" else backends.gpu_backend()
    # So that small inputs take several tiles.
    monkeypatch.setattr(backend, "costs", replace(backend.costs, tile_values=500))
    return backend


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def assert_exact(device, result, expected, dtype):
    """Inputs are small integers, so products are exact in any precision, TF32 included."""
    assert_array_equal(device.to_host(result), expected.astype(dtype), strict=True)


def integers(rng, shape, dtype):
    return rng.integers(-9, 10, shape).astype(dtype)


def test_transfers_keep_structure_types_and_values(device, rng):
    arrays = [
        np.array([True, False, True]),
        np.array([-1, 2**40 + 1]),
        rng.normal(size=(3, 5)).astype(np.float32).T,
        np.empty((2, 0), np.intp),
        np.array([-np.inf, 1e-300]),
        rng.normal(size=(40, 30)),
    ]
    first = device.download(device.upload(arrays[4]))
    sent = device.upload([Terms(*arrays[:3]), 7, (arrays[3:], None)])
    terms, number, (rest, nothing) = device.download(sent)
    device.download(device.upload(np.zeros(2000)))  # must not overwrite what has been returned
    assert (type(terms), number, nothing) == (Terms, 7, None)
    for result, array in zip([first, *terms, *rest], [arrays[4], *arrays], strict=True):
        assert_array_equal(result, array, strict=True)


def test_transfers_of_nothing(device):
    assert device.upload([]) == device.download([]) == []
    assert device.download(device.upload(np.empty((0, 3)))).shape == (0, 3)


@pytest.mark.parametrize("layout", [np.asarray, np.asfortranarray, lambda array: array[:, ::-1]])
def test_large_arrays_arrive_in_any_layout(device, layout):
    array = layout(np.arange(2100 * 1000.0).reshape(2100, 1000))
    assert np.array_equal(device.to_host(device.asarray(array)), array)
    large, small = device.download(device.upload([array, array[:2]]))
    assert np.array_equal(large, array)
    assert np.array_equal(small, array[:2])


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("index", [slice(2, 5), [4, 0, 4], [[1, 2], [6, 1]], []])
def test_take_rows(device, rng, order, index):
    array = np.asarray(rng.normal(size=(7, 3)), order=order)
    index = index if isinstance(index, slice) else np.array(index, np.intp)
    taken = device.take_rows(device.asarray(array), device.upload(index))
    assert_exact(device, taken, array[index], "float64")


@FLOATS
def test_submatrix(device, rng, dtype):
    matrix = rng.normal(size=(9, 7))
    rows, columns = rng.integers(9, size=(3, 4)), rng.integers(7, size=(3, 5))
    expected = np.stack([matrix[np.ix_(*pair)] for pair in zip(rows, columns, strict=True)])
    assert_exact(
        device, device.submatrix(*device.upload((matrix, rows, columns)), dtype), expected, dtype
    )


@FLOATS
@pytest.mark.parametrize("size", [30, 600])
@pytest.mark.parametrize("width", [1, 4, 7])
def test_put_mirrored(device, rng, dtype, size, width):
    expected, tile = np.zeros((size, size), dtype), integers(rng, (5, width), dtype)
    matrix = device.asarray(expected.copy())
    device.put_mirrored(matrix, 2, size - width, device.asarray(tile))
    expected[2:7, size - width :] = tile
    assert_exact(device, matrix, expected + expected.T, dtype)


@pytest.mark.parametrize(("shape", "dtype"), [((9,), "bool"), ((9, 4), "float32")])
@pytest.mark.parametrize("count", [0, 4, 9])
def test_scatter(device, rng, shape, dtype, count):
    array, index = np.zeros(shape, dtype), rng.permutation(9)[:count]
    values = rng.integers(1, 99, (count, *shape[1:])).astype(dtype)
    target = device.asarray(array.copy())
    device.scatter(target, *device.upload((index, values)))
    array[index] = values
    assert_exact(device, target, array, dtype)


@pytest.mark.parametrize("k", [1, 7, 20])
def test_top_k_with_ties_and_infinities(device, rng, k):
    values = integers(rng, (3, 2, 20), "float64")
    values[values < 0] = -np.inf
    places = device.to_host(device.top_k(device.asarray(values), k))
    assert (np.diff(np.sort(places)) > 0).all()
    assert_array_equal(np.sort(np.take_along_axis(values, places, -1)), np.sort(values)[..., -k:])


@FLOATS
@pytest.mark.parametrize("order", "CF")
def test_exp_is_within_two_units_in_the_last_place(device, dtype, order):
    exponents = -np.concatenate([np.linspace(0, 59.9, 100_000), np.geomspace(1e-12, 1, 20_000)])
    exponents = np.asarray(exponents.reshape(300, -1), dtype, order=order)
    result = device.to_host(device.exp(device.asarray(exponents.copy(order))))
    assert result.dtype == dtype
    assert_allclose(result, np.exp(exponents.astype(np.float64)), rtol=2 * np.finfo(dtype).eps)


@FLOATS
def test_exp_at_its_ends(device, dtype):
    exponents = np.array([0, 1e-7, -61, -1e30, -np.inf], dtype)
    result = device.to_host(device.exp(device.asarray(exponents)))
    assert_allclose(result, [1, 1, 0, 0, 0], rtol=3e-7, atol=1e-26)
    assert result[0] == 1
    assert not result[3:].any()


@FLOATS
@pytest.mark.parametrize("count", [0, 1, 23, 150])
def test_add_rows(device, rng, dtype, count):
    out, rows = integers(rng, (3, 50), "float64"), integers(rng, (90, 41), dtype)
    target, source = np.divmod(np.sort(rng.permutation(3 * 90)[:count]), 90)
    terms = Terms(target, source, integers(rng, count, "float64"))
    result = device.asarray(out.copy())
    device.add_rows(result, 5, device.asarray(rows), device.upload(terms))
    np.add.at(out[:, 5:46], target, terms.weight[:, None] * rows[source])
    assert_exact(device, result, out, "float64")


def test_add_rows_sums_float32_rows_in_float64(device):
    rows = np.array([[2.0**30], [1 + 2.0**-23], [-(2.0**30)]], np.float32)
    terms, out = Terms(np.zeros(3, np.intp), np.arange(3), np.ones(3)), device.zeros((1, 1))
    device.add_rows(out, 0, *device.upload((rows, terms)))
    assert abs(device.to_host(out)[0, 0] - 1) < 1e-6


@FLOATS
@pytest.mark.parametrize("power", [1, 2])
def test_differences(device, rng, dtype, power):
    rows, columns = integers(rng, (6, 37), dtype), integers(rng, (37, 11), dtype)
    result = device.to_host(device.differences(*device.upload((rows, columns)), power))
    assert result.dtype == dtype
    assert_allclose(result, (np.abs(rows[:, :, None] - columns) ** power).sum(axis=1), rtol=1e-6)


@pytest.mark.parametrize("count", [1, 7, 64, 200])
def test_peaks(device, rng, count):
    values, masks = rng.normal(size=(4, 150)), rng.random((2, 4, 150)) < 0.5
    lines, span = np.array([3, 0]), slice(20, 141)
    arguments = device.upload((values, tuple(masks), lines))
    tops, places = device.download(device.peaks(*arguments, span, count))
    scores = np.where(masks, [values, -values], -np.inf)[:, lines, span]
    for line, way, bucket in np.ndindex(2, 2, count):
        best = scores[way, line, bucket::count].max(initial=-np.inf)
        assert tops[line, way, bucket] == best
        assert best == -np.inf or scores[way, line, places[line, way, bucket]] == best


def test_submatrix_with_runs_of_columns(device, rng):
    matrix, rows = rng.normal(size=(5, 200)), np.array([[4, 0, 2]])
    columns = np.r_[7, 3, 100:150, 10:20, 199, 160:200, 0:40, 5][None]
    taken = device.submatrix(*device.upload((matrix, rows, columns)), "float32")
    assert_exact(device, taken, matrix[np.ix_(rows[0], columns[0])][None], "float32")


@pytest.mark.parametrize("sparse", [False, True])
def test_compressed_rows(rng, sparse):
    X, rows = integers(rng, (40, 9), "float64") * (rng.random((40, 9)) < 0.4), rng.permutation(40)
    centre = X[0].copy()
    if sparse:
        matrix = Compressed.of_sparse(sp.csr_array(X), rows, centre, 0.5, "float32")
    else:
        matrix = Compressed.of(X, rows, centre, 0.5, "float32", Threads(1))
    expected = (X[rows] - centre) / 2
    assert_array_equal(matrix.as_scipy().toarray(), expected)
    assert len(matrix.data) == np.count_nonzero(expected)
    assert_array_equal(matrix.squared_norms(), np.square(expected).sum(axis=1))


@FLOATS
@pytest.mark.parametrize("density", [0, 0.005, 0.3])
@pytest.mark.parametrize("index", [slice(10, 85), np.arange(89, 19, -1)], ids=["slice", "array"])
def test_add_sparse_product(device, rng, dtype, density, index):
    dense = integers(rng, (90, 200), dtype) * (rng.random((90, 200)) < density)
    dense[3] = 0
    compressed = Compressed.of(dense, np.arange(90), np.zeros(200), 1.0, dtype, Threads(1))
    matrix, rows = device.sparse(compressed), np.array([3, 3, 80, 7, 7, 41, 0])
    before = integers(rng, (len(rows), len(dense[index])), dtype)
    out, columns = (
        device.asarray(before.copy()),
        device.sparse_columns(matrix, device.upload(index)),
    )
    device.add_sparse_product(out, matrix, device.asarray(rows), columns)
    assert_exact(device, out, before + dense[rows] @ dense[index].T, dtype)


@FLOATS
def test_take_swapped(device, rng, dtype):
    array, index = integers(rng, (9, 35), dtype), rng.integers(9, size=(2, 7))
    found = device.take_swapped(*device.upload((array, index)))
    assert_exact(device, found, array[index][..., [*range(33), 34, 33]], dtype)


@pytest.mark.parametrize("centred", [False, True])
@pytest.mark.parametrize("dtype", ["int16", "float32", "float64"])
def test_moments(device, rng, dtype, centred):
    X, (centre, direction) = integers(rng, (37, 1100), dtype).T, integers(rng, (2, 37), float)
    found = device.download(
        device.moments(device.asarray(X), *device.upload((centre, direction)), centred)
    )
    rows = X - centre * centred
    assert_array_equal(found.norms, np.square(rows).sum(axis=1))
    assert_array_equal(found.nonzeros, np.count_nonzero(rows, axis=1))
    assert_array_equal(found.hashes, (X - centre) @ direction)
    assert found.squares.sum() == np.square(X - centre).sum()
    assert_array_equal(found.columns.sum(axis=0), (X - centre).sum(axis=0))


@FLOATS
@pytest.mark.parametrize("spare", [0, 2])
@pytest.mark.parametrize("count", [3, 2000])
def test_embed_rows(device, rng, dtype, spare, count):
    X, centre = integers(rng, (9, 35), "int8"), integers(rng, 35, float)
    rows, out = rng.integers(9, size=count), device.empty((count, 35 + spare), dtype)
    device.embed_rows(out, device.asarray(X), rows, device.asarray(centre), 0.5)
    u = (X[rows] - centre) / 2
    expected = np.column_stack([u, np.square(u).sum(axis=1) / -2, np.ones(count)])
    assert_exact(device, out, expected[:, : 35 + spare], dtype)


@FLOATS
@pytest.mark.parametrize("count", [5, 3000])
def test_add_exponentials_sums_in_float64_and_keeps_rows(device, rng, dtype, count, monkeypatch):
    inner = device.costs.inner._replace(longest_call=100)  # so that a GPU takes several launches
    monkeypatch.setattr(device, "costs", replace(device.costs, inner=inner))
    exponents = -rng.random((5, 70)).astype(dtype)
    terms = Terms(
        np.sort(rng.integers(3, size=count)), np.arange(count) % 5, rng.normal(size=count)
    )
    sums, cache = device.zeros((3, 80)) + 1e6, device.zeros((9, 70), dtype)
    slots = np.array([8, 0, 3, 1, 4])
    to = Destination(sums, 7, device.upload(terms), cache, device.asarray(slots))
    device.add_exponentials(device.asarray(exponents.copy()), to)
    kept, expected = device.to_host(cache)[slots], np.full((3, 80), 1e6)
    assert_allclose(kept, np.exp(exponents), rtol=5 * np.finfo(dtype).eps)
    np.add.at(expected[:, 7:77], terms.target, terms.weight[:, None] * kept[terms.source])
    assert_allclose(device.to_host(sums), expected, rtol=1e-13)


@pytest.mark.parametrize("classes", [2, 3, 8])
def test_vote(device, rng, classes):
    pairs = classes * (classes - 1) // 2
    sums, intercept = integers(rng, (pairs, 301), float), integers(rng, pairs, float)
    found = device.download(device.vote(*device.upload((sums, intercept)), classes))
    decisions = sums.T + intercept  # many of which are zero, and many of whose votes tie
    assert_array_equal(found.winners, OneVsOne(classes).predict(decisions))
    assert_array_equal(found.closest, np.abs(decisions).min(axis=1))
    assert_array_equal(found.largest, np.abs(sums).max(axis=0))
