"""Every route through the solver, and every way of being short of memory, ends at the optimum."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp

from gpusvm import SVC, backends
from gpusvm.solver import grams, shrinking
from gpusvm.solver.host import local_rows
from gpusvm.solver.solve import Descent, solve
from tests.estimators.support import NAMES, assert_optimal, assert_same_bits, blobs, make, task
from tests.solver.support import classification, optimum

LARGE = pytest.mark.parametrize("path", ["large"], indirect=True)


@pytest.fixture
def thinned(monkeypatch):
    """Lets small inputs be shrunk, and lists how many rows each shrinking kept."""
    kept, on_active_set = [], Descent._on_active_set

    def noted(self, state, active):
        kept.append(len(active))
        return on_active_set(self, state, active)

    monkeypatch.setattr(Descent, "_on_active_set", noted)
    monkeypatch.setattr(shrinking, "FEWEST_ROWS", 500)
    monkeypatch.setattr(shrinking, "_COSTLY_ROUND", 0)
    return kept


@pytest.fixture
def computed(monkeypatch):
    """Makes every kernel worth caching, and counts the values that updates compute."""
    tally, select = Counter(), local_rows.LocalRows.select

    def counted(self, requests):
        before, selections = self.computed, select(self, requests)
        tally["values"] += self.computed - before
        return selections

    monkeypatch.setattr(backends.NUMPY, "costs", replace(backends.NUMPY.costs, worth_caching=0.1))
    monkeypatch.setattr(local_rows.LocalRows, "select", counted)
    return tally


def test_the_solver_alone_on_plain_arrays(path):
    _, gram, batch = classification()
    solution = solve(gram, batch, tol=1e-8)
    assert solution.converged.all()
    np.testing.assert_allclose(solution.beta, optimum(gram, batch), atol=1e-5)


@LARGE
@pytest.mark.parametrize("name", NAMES)
def test_a_start_from_a_sample(name, backend, path, thinned, monkeypatch):
    monkeypatch.setattr(shrinking, "HUGE_ROWS", 500)
    X, y = task(name, n=1500)
    options = {"nu": 0.1} if name in ("OneClassSVM", "NuSVR") else {}
    assert_optimal(make(name, backend=backend, **options).fit(X, y), X, y)
    assert thinned


@LARGE
@pytest.mark.parametrize("allowed", [True, False])
def test_shrinking_when_rounds_recompute_the_same_rows(path, thinned, allowed):
    X, y = blobs(4000, gap=3)
    assert_optimal(SVC(C=10, shrinking=allowed).fit(X, y), X, y)
    assert bool(thinned) == allowed
    assert max(thinned, default=0) < 0.6 * len(X)


@LARGE
@pytest.mark.parametrize("classes", [2, 4])
def test_a_smaller_cache_computes_more_and_finds_the_same(path, computed, classes):
    X, y = blobs(2000, d=10, classes=classes)
    values = []
    for megabytes in 100, 1, 0.001:
        assert_optimal(SVC(C=10, cache_size=megabytes).fit(X, y), X, y)
        values.append(computed.pop("values"))
    assert values[0] < values[1] < values[2]


@LARGE
def test_a_cache_that_cannot_be_had_shrinks(path, computed, monkeypatch):
    X, y = blobs(2000, d=10)
    refused, empty = [], backends.NUMPY.empty

    def scarce(shape, dtype):
        if np.prod(shape) > 100_000:
            refused.append(shape)
            raise MemoryError
        return empty(shape, dtype)

    monkeypatch.setattr(backends.NUMPY, "empty", scarce)
    assert_optimal(SVC(C=10).fit(X, y), X, y)
    assert refused


@LARGE
def test_the_cache_stops_growing_when_others_take_the_memory(path, computed, monkeypatch):
    X, y = blobs(2000, d=10)
    SVC(C=10, cache_size=100).fit(X, y)
    with_room = computed.pop("values")
    monkeypatch.setattr(local_rows, "_MEMORY_CHECK", 1000)
    monkeypatch.setattr(backends.NUMPY, "available_bytes", lambda: 0)
    assert_optimal(SVC(C=10, cache_size=100).fit(X, y), X, y)
    assert computed["values"] > with_room


@pytest.mark.parametrize("route", ["computed", "joined", "cut", "rounds"])
@pytest.mark.parametrize("kind", [np.asarray, sp.csr_array])
def test_each_route_with_folds(route, kind, backend, monkeypatch):
    X, y = task("SVC", n=300)
    expected = SVC(probability=True, random_state=0, tol=1e-5).fit(X, y)
    monkeypatch.setattr(grams.Grams, "route", lambda *_, **__: grams.Route(route))
    model = SVC(**expected.get_params() | {"backend": backend}).fit(kind(X), y)
    assert_optimal(model, X, y)
    np.testing.assert_allclose(model.predict_proba(X), expected.predict_proba(X), atol=1e-3)


def test_a_memory_map_of_bytes(tmp_path):
    X, y = blobs(3000, d=40, classes=3)
    images = (X * 40).clip(0, 255).astype(np.uint8)
    np.save(tmp_path / "X.npy", images)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    assert_same_bits(*(SVC(cache_size=50).fit(rows, y) for rows in (mapped, images)))


def test_no_result_depends_on_memory_that_was_never_written(monkeypatch):
    rng = np.random.default_rng(0)
    y = np.arange(5).repeat([2500, 2400, 3, 5, 400])
    X = rng.normal(size=(len(y), 30)) + rng.normal(size=(5, 30))[y] * 0.3
    options, empty = {"C": 100, "gamma": 0.1, "n_jobs": 1, "cache_size": 20}, np.empty
    expected = SVC(**options).fit(X, y)

    def spoilt(*arguments, **keywords):
        array = empty(*arguments, **keywords)
        if array.dtype.kind == "f":
            array.fill(np.nan)
        return array

    monkeypatch.setattr(np, "empty", spoilt)
    assert_same_bits(SVC(**options).fit(X, y), expected)
