"""The choice of a route, the pilot that informs it, and the blocks that are joined from parts."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import rbf_kernel

from gpusvm import SVC
from gpusvm.backends import NUMPY
from gpusvm.backends.threads import Threads
from gpusvm.kernels.formulas import Kernel
from gpusvm.kernels.matrix import KernelMatrix, Samples
from gpusvm.solver import grams, solve
from gpusvm.solver.joined import JoinedBlocks
from gpusvm.solver.problem import Layout
from tests.estimators.support import assert_optimal


def clouds(n, d, distance):
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=n)
    return rng.normal(size=(n, d)) + distance * y[:, None] / d**0.5, y


def test_joined_blocks_are_right_and_compute_each_value_once(monkeypatch):
    edges = np.array([0, 900, 901, 901, 1000])  # of several tiles, of one row, and of none
    pairs = np.array([[0, 1], [0, 2], [0, 3], [1, 3]])
    order = pairs.ravel().argsort(kind="stable")
    layout = Layout(edges, pairs.ravel()[order], order // 2, 0 * order, len(pairs), sums=1)
    X, kernel = clouds(1000, 5, 1)[0], Kernel("rbf", 0.1)
    matrix = Samples.of(X, kernel, True, NUMPY, Threads(1)).matrix(kernel, np.arange(1000), "auto")
    evaluator = matrix.evaluators[0]
    joined = JoinedBlocks(matrix, evaluator)
    joined.prepare(layout)

    tile, tiles = evaluator.tile, []
    monkeypatch.setattr(evaluator, "tile", lambda *a: tiles.append(tile(*a)) or tiles[-1])
    joined.prepare(layout)
    blocks = joined.blocks(np.arange(len(pairs)), 999)
    assert sum(tile.size for tile in tiles) == 900 + 900 * 99 + 99
    for problem, block in enumerate(blocks):
        rows = layout.row_of[layout.variables_of(np.array([problem]))]
        expected = np.pad(rbf_kernel(X[rows], gamma=0.1), (0, 999 - len(rows)))
        assert_allclose(block, expected, atol=1e-5)


@pytest.mark.parametrize(("distance", "route"), [(0.5, "cut"), (7, "rounds")])
def test_a_pilot_finds_the_share_of_support_vectors_and_so_the_route(distance, route, monkeypatch):
    X, y = clouds(9000, 150, distance)  # more than a working set can hold
    shares, routes, pilot, prepare = [], [], solve.support_share, grams.Grams.prepare
    monkeypatch.setattr(grams, "_LONG_FIT", 5)
    monkeypatch.setattr(solve, "support_share", lambda *a: shares.append(pilot(*a)) or shares[-1])
    monkeypatch.setattr(
        grams.Grams,
        "prepare",
        lambda *a: routes.append((len(a[0].matrix), a[2].name)) or prepare(*a),
    )
    model = SVC(C=10, backend="numpy", cache_size=1000, n_jobs=2).fit(X, y)
    assert shares == [pytest.approx(len(model.support_) / len(X), abs=0.1)]
    assert (len(X), route) in routes
    assert_optimal(model, X, y)


@pytest.mark.parametrize("limit", [{"max_iter": 10}, {"max_time": 0.01}])
def test_a_fit_that_a_limit_will_stop_makes_no_large_gram_matrix(limit, monkeypatch):
    monkeypatch.setattr(grams, "_LONG_FIT", 5)
    monkeypatch.setattr(KernelMatrix, "whole", lambda *_: pytest.fail("it made one"))
    with pytest.warns(ConvergenceWarning):
        SVC(C=10, backend="numpy", cache_size=1000, n_jobs=2, **limit).fit(*clouds(9000, 150, 0.5))


@pytest.mark.parametrize("failing", ["compute_gram", "blocks"])
def test_rounds_take_over_when_memory_runs_short(failing, monkeypatch):
    calls, real = [], getattr(grams.Grams, failing)

    def run_short(*arguments):
        calls.append(1)
        if len(calls) == (2 if failing == "blocks" else 1):  # after one problem is solved
            raise MemoryError
        return real(*arguments)

    X, y = clouds(1800, 100, 1)[0], np.arange(1800) % 3
    monkeypatch.setattr(grams.Grams, "route", lambda *_: grams.Route("cut"))
    monkeypatch.setattr(grams.Grams, failing, run_short)
    assert_optimal(SVC(backend="numpy", n_jobs=1).fit(X, y), X, y)
    assert len(calls) == (2 if failing == "blocks" else 1)
