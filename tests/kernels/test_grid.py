"""Data on a grid is multiplied in whole numbers, and anything off it is not."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from gpusvm import SVC, SVR
from gpusvm.backends import NUMPY
from gpusvm.backends.base import Destination, Terms
from gpusvm.backends.costs import UNAVAILABLE
from gpusvm.backends.threads import Threads
from gpusvm.kernels.error_bound import ErrorBound
from gpusvm.kernels.formulas import Kernel
from gpusvm.kernels.matrix import Samples
from gpusvm.kernels.strips.evaluator import GridEvaluator
from tests.estimators.support import assert_optimal

pytestmark = [
    pytest.mark.filterwarnings("error"),
    pytest.mark.skipif(NUMPY.costs.grid == UNAVAILABLE, reason="needs compiled loops on x86"),
]
ROWS = 1500
FORMS = {
    "bytes": lambda q: q.astype(np.uint8),
    "scaled": lambda q: q / 255,
    "float32": lambda q: q.astype(np.float32) / 255,
    "shifted": lambda q: (q / 255 - 0.13) / 0.31,
    "signed": lambda q: (q - 128.0) * (q > 0),
    "sparse": lambda q: sp.csr_array(q / 255),
    "fortran": lambda q: np.asfortranarray(q / 255),
}


@pytest.fixture(autouse=True)
def _at_any_size(monkeypatch):
    monkeypatch.setattr("gpusvm.kernels.strips.grid._GRID_WORK", 0)


def pixels(rows=ROWS, features=231, seed=0):
    """An odd number of features, in several bands."""
    rng = np.random.default_rng(seed)
    lit = (rng.random((rows, features)) < 0.2).repeat(3, axis=1)[:, :features]
    return rng.integers(256, size=lit.shape) * lit


def exact(X):
    return (X.toarray() if sp.issparse(X) else X).astype(float)


def matrix_of(X, name="rbf", precision="auto"):
    kernel = Kernel(name, 1 / (X.shape[1] * exact(X).var()), 3, 1.0)
    samples = Samples.of(X, kernel, True, NUMPY, Threads(1))
    return samples.matrix(kernel, np.arange(X.shape[0]), precision)


def gram_of(kernel, A, B):
    if kernel.name == "poly":
        return (kernel.gamma * exact(A) @ exact(B).T + kernel.coef0) ** kernel.degree
    return np.exp(-kernel.gamma * cdist(exact(A), exact(B), "sqeuclidean"))


@pytest.mark.parametrize(
    ("form", "name"), [*((form, "rbf") for form in FORMS), ("scaled", "poly"), ("float32", "poly")]
)
def test_values_are_within_a_few_roundings_and_sums_within_their_bound(form, name):
    X = FORMS[form](pixels())
    matrix, every = matrix_of(X, name), np.arange(ROWS)
    gram, weights = gram_of(matrix.kernel, X, X), np.random.default_rng(1).normal(size=ROWS)
    on_grid = [e for e in matrix.evaluators if isinstance(e, GridEvaluator)]
    assert [e.dtype for e in on_grid] == ["float32", "float64"][: 1 if form == "float32" else 2]
    for evaluator in on_grid:
        close = 1e-6 if evaluator.dtype == "float32" else 1e-13
        assert_allclose(matrix.whole(evaluator), gram, rtol=close)
        found = matrix.product(evaluator, Terms(0 * every, every, weights), 1, every)[0]
        stats = matrix.row_stats
        bound = ErrorBound.of(evaluator, stats, np.square(weights)[None].dot)
        assert (
            abs(found - gram @ weights) < bound.at(evaluator, stats.norms, stats.magnitudes, found)
        ).all()


@pytest.mark.parametrize("level", [0, 1])
def test_blocks_sums_and_kept_rows(level):
    X = pixels() / 255
    matrix, rng = matrix_of(X), np.random.default_rng(0)
    evaluator = matrix.evaluators[level]
    points, gram = matrix.points(evaluator), gram_of(matrix.kernel, X[:300], X[:300])
    left, right = rng.integers(300, size=(2, 50)), rng.integers(300, size=(2, 70))
    assert_allclose(
        evaluator.tiles(points, left, right), gram[left[..., None], right[:, None]], 1e-6
    )
    terms = Terms(np.array([0, 0, 1]), np.array([6, 1, 2]), np.array([2.0, 1, 3]))
    to = Destination(
        np.ones((2, 300)), 9, terms, np.zeros((2, 275), evaluator.dtype), np.array([1])
    )
    evaluator.add_tile(points, left[0], evaluator.columns(points, slice(10, 285)), to)
    tile, sums = gram[left[0], 10:285], np.ones((2, 300))
    np.add.at(sums[:, 9:284], terms.target, terms.weight[:, None] * tile[terms.source])
    assert_allclose(to.sums, sums, 1e-6)
    assert_allclose(to.cache, [0 * tile[0], tile[0]], 1e-6)


@pytest.mark.parametrize("sign", [1, -1])
def test_the_farthest_rows_do_not_overflow(sign):
    X = pixels(features=64).astype(float)
    X[1], X[2], X[3] = 2896, -2896, 0  # squared norms just within 2²⁹
    X[3, 5:7] = sign * (2**14 - 1)
    matrix = matrix_of(X, "poly")
    assert isinstance(matrix.evaluators[1], GridEvaluator)
    gram = gram_of(matrix.kernel, X, X)
    assert_allclose(matrix.whole(matrix.evaluators[1]), gram, 1e-12, 1e-12)
    X[4:, :] *= X[4:] > 150  # mostly zeros, which are then the centre
    matrix = matrix_of(X)
    assert isinstance(matrix.evaluators[1], GridEvaluator)
    gram = gram_of(matrix.kernel, X, X)
    assert_allclose(matrix.whole(matrix.evaluators[1]), gram, 1e-12, 1e-200)


@pytest.mark.parametrize("stray", [0.5, 1 + 1e-6, 2**14, [9000] * 8])
def test_one_row_that_the_sample_misses_rules_the_grid_out(stray):
    X = pixels().astype(float)
    assert isinstance(matrix_of(X).evaluators[0], GridEvaluator)
    X[1, : np.size(stray)] = stray
    assert not any(isinstance(e, GridEvaluator) for e in matrix_of(X).evaluators)


def test_float64_is_taken_at_its_word():
    evaluators = matrix_of(pixels() / 255, precision="float64").evaluators
    assert not any(isinstance(e, GridEvaluator) for e in evaluators)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("tol", [1e-3, 1e-9])
def test_fits_are_optimal(form, tol):
    q = pixels()
    X, y = FORMS[form](q), np.sin(q[:, :9].sum(axis=1) / 200)
    assert_optimal(SVR(C=100, tol=tol).fit(X, y), X, y)


@pytest.mark.parametrize("share", [0, 0.3, 1])
@pytest.mark.parametrize("rows", [3, 200])
@pytest.mark.parametrize("name", ["rbf", "poly"])
def test_new_rows_may_be_on_the_grid_or_off_it(name, rows, share):
    q = pixels()
    model = SVC(kernel=name, C=10).fit(q / 255, q[:, 0] > q[:, 9])
    new, off = pixels(rows, seed=1) / 255, slice(round(share * rows))
    new[off] += np.random.default_rng(0).uniform(0, 1 / 255, new[off].shape)
    kernel = Kernel(name, model.gamma_)
    values = gram_of(kernel, new, model.support_vectors_) @ model.dual_coef_[0] + model.intercept_
    assert_allclose(model.decision_function(new), values, rtol=0, atol=1e-4)
    assert_array_equal(model.predict(new), values > 0)


@pytest.mark.parametrize("precision", ["auto", "float32"])
@pytest.mark.parametrize("columns", [slice(1), slice(None)], ids=["one", "all"])
@pytest.mark.parametrize("offset", [0.5, 1000, 1e5, 1e12])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_an_offset_does_not_put_new_rows_on_the_grid(dtype, offset, columns, precision):
    X = pixels() / 255
    y = X.sum(axis=1) - X.sum(axis=1).mean()
    X[:, 0] = 0
    X[:, columns] += offset
    X = X.astype(dtype)
    model = SVR(gamma=1 / X.shape[1], precision=precision).fit(X, y)
    for shift in 1e-7, 1e-5, 1e-3:
        new = X[:100].astype(float) + shift
        kernel = gram_of(Kernel("rbf", model.gamma_), new, model.support_vectors_)
        values = kernel @ model.dual_coef_[0] + model.intercept_
        assert_allclose(model.predict(new), values, rtol=0, atol=1e-4)
