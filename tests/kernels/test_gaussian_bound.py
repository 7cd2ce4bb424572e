"""The closer bound for the Gaussian kernel is a bound, and is close where it is meant to be."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from gpusvm import SVC
from gpusvm.backends import choose_backend
from gpusvm.backends.base import Terms
from gpusvm.backends.threads import Threads
from gpusvm.kernels.formulas import Kernel
from gpusvm.kernels.gaussian_bound import gaussian_bound, squared_sums
from gpusvm.kernels.matrix import Samples
from gpusvm.kernels.products import DenseEvaluator
from gpusvm.solver.check import Check
from tests.estimators.support import assert_optimal


def sphere(rows=900, features=100):
    X = np.random.default_rng(0).normal(size=(rows, features))
    return X / np.linalg.norm(X, axis=1, keepdims=True)


DATA = {
    "sphere": sphere,
    "clusters": lambda: sphere()[np.arange(900) % 3] + 0.01 * sphere(),
    "copies": lambda: sphere()[np.arange(900) % 40],
    "line": lambda: np.linspace(-2, 2, 900)[:, None] * sphere(1),
    "far rows": lambda: sphere() * np.where(np.arange(900) % 100, 1, 9)[:, None],
}


def matrix_of(X, gamma, backend):
    kernel, device = Kernel("rbf", gamma), choose_backend(backend, np.inf)
    samples = Samples.of(X, kernel, True, device, Threads(1))
    evaluator = DenseEvaluator(kernel, device, "float32", samples.stats)
    return samples.matrix(kernel, np.arange(len(X)), "auto"), evaluator


@pytest.mark.parametrize("gamma", [0.01, 1, 4])
@pytest.mark.parametrize("name", DATA)
def test_it_bounds_the_squares_and_the_rounding(name, gamma, backend):
    X = DATA[name]()
    matrix, evaluator = matrix_of(X, gamma, backend)
    sources, rows = np.arange(0, 900, 2), np.arange(900)
    beta = np.random.default_rng(1).normal(size=len(sources))
    gram = np.exp(-gamma * cdist(X, X[sources], "sqeuclidean"))
    rounding = matrix.backend.product_rounding
    sums = squared_sums(matrix, evaluator, sources, beta**2, rows)
    assert (sums >= (1 - 1e-6 * rounding) * (gram**2 @ beta**2)).all()
    if (name, gamma) == ("sphere", 1):
        assert sums.max() < beta @ beta / 10
    found = matrix.product(evaluator, Terms(0 * sources, sources, beta), 1, rows)[0]
    bound = gaussian_bound(matrix, evaluator, sources, beta**2, rows, found)
    assert (abs(found - gram @ beta) <= rounding * bound).all()


def test_it_spares_the_check_its_exact_values(monkeypatch):
    X = sphere(3000, 200)
    y, recomputed, exact = np.arange(len(X)) % 2, [], Check._exact

    def counted(check, state, variables):
        recomputed.append(len(variables))
        return exact(check, state, variables)

    monkeypatch.setattr(Check, "_exact", counted)
    assert_optimal(SVC(C=10, tol=3e-4, backend="numpy").fit(X, y), X, y)
    assert sum(recomputed) < 100
    monkeypatch.setattr(Check, "_tighten", lambda *_: None)
    SVC(C=10, tol=3e-4, backend="numpy").fit(X, y)
    assert sum(recomputed) > 1000
