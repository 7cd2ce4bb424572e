"""Each method of the linear engine alone, against dense algebra and the definitions."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose

from gpusvm.backends import NUMPY
from gpusvm.backends.threads import Threads
from gpusvm.solver.linear import hessian, solve
from gpusvm.solver.linear.design import Design
from gpusvm.solver.linear.goals import DualityGap, KktGap
from gpusvm.solver.linear.problem import Problem
from gpusvm.solver.settings import Settings

FORMS = pytest.mark.parametrize("form", [np.asarray, sp.csr_array])


@pytest.fixture(autouse=True)
def _as_in_a_fit():
    with np.errstate(all="ignore"):
        yield


def rows(n, d, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n, d)) * (rng.random((n, d)) < 0.3) / (0.3 * d) ** 0.5


def signs(X, seed):
    rng = np.random.default_rng(seed)
    return np.sign(X @ rng.normal(size=X.shape[1]) + 0.5 * rng.normal(size=len(X)))


@FORMS
def test_a_design_is_its_rows_beside_their_intercepts(form):
    X, rng = rows(40, 7), np.random.default_rng(1)
    design = Design(form(X), NUMPY, Threads(1), 2, np.array([[0], [1]], np.int8))
    full = np.hstack([np.vstack([X, X]), np.eye(2).repeat(40, axis=0)])
    w, beta, some = rng.normal(size=9), rng.normal(size=80), np.array([3, 41, 79])
    assert_allclose(design.times(w), full @ w)
    for coefficients in beta, beta * np.isin(np.arange(80), some), 0 * beta:
        assert_allclose(design.transposed_times(coefficients), coefficients @ full)
    assert_allclose(design.lines(some, beta[some]).dense(), full[some] * beta[some, None])
    assert_allclose(design.gram(some, beta[some] ** 2), full[some].T * beta[some] ** 2 @ full[some])


@FORMS
@pytest.mark.parametrize(
    ("features", "free", "huge", "largest", "close"),
    [
        pytest.param(20, 200, 1, 4096, 1e-10, id="cholesky"),
        pytest.param(20, 200, 1e9, 4096, 1e-4, id="reflections"),
        pytest.param(600, 50, 1, 4096, 1e-10, id="through rows"),
        pytest.param(600, 50, 1e7, 4096, 1e-4, id="through a basis"),
        pytest.param(600, 200, 1, 100, 0.1, id="conjugate gradients"),
    ],
)
def test_the_direction_solves_newtons_system(
    monkeypatch, form, features, free, huge, largest, close
):
    monkeypatch.setattr(hessian, "largest_factored", lambda _: largest)
    X, rng = rows(300, features), np.random.default_rng(1)
    X[0, :3] = huge
    cap = rng.uniform(0.5, 2, 300)
    problem = Problem(Design(form(X), NUMPY, Threads(1), 1), cap, cap, intercept_ridge=0.25)
    follower, residual = hessian.Hessian(problem), rng.normal(size=features + 1)
    for chosen in np.arange(free), np.arange(5, free + 5):  # the huge row leaves
        lines = np.column_stack([X, np.ones(300)])[chosen] * np.sqrt(3 * cap[chosen, None])
        stacked = np.vstack([lines, np.diag(problem.ridge**0.5)])
        wanted = np.append(np.zeros(free), -residual / problem.ridge**0.5)
        expected = np.linalg.lstsq(stacked, wanted, rcond=0)[0]
        error = follower.direction(chosen, 3.0, residual) - expected
        assert np.linalg.norm(error) <= close * np.linalg.norm(expected)


@FORMS
@pytest.mark.parametrize("squared", [False, True])
@pytest.mark.parametrize("count", [1, 3])
def test_both_methods_close_the_duality_gap(monkeypatch, form, squared, count):
    X = rows(1200, 60)
    design, labels = Design(form(X), NUMPY, Threads(1), 1), [signs(X, k) for k in range(count)]
    problems = [Problem(design, y, y / 2, squared, 1.0) for y in labels]
    monkeypatch.setattr(solve, "_newton_passes", lambda _: 1e6)
    for method in "coordinate descent", "newton":
        monkeypatch.setattr(solve, "_suits_coordinates", lambda _, m=method: m != "newton")
        settings = Settings()
        results = solve.solve_together(
            problems, [np.zeros(1200)] * count, DualityGap(1e-6), settings
        )
        assert list(settings.stage_seconds) == [method]
        for result, y in zip(results, labels, strict=True):
            w, alpha, A = result.point.w, result.point.alpha, np.column_stack([X, np.ones(1200)])
            primal = w @ w / 2 + (np.maximum(1 - y * (A @ w), 0) ** (1 + squared)).sum() / 2
            dual = (alpha - squared * alpha**2 / 4).sum() / 2 - np.square(
                y * alpha / 2 @ A
            ).sum() / 2
            assert result.converged
            assert alpha.min() >= 0
            assert squared or alpha.max() <= 1
            assert primal - dual <= 1e-6 * primal


def test_coordinate_descent_keeps_a_fixed_sum(monkeypatch):
    X = rows(1500, 400)
    y = np.where(signs(X, 0) + signs(X, 1) > 0, 1.0, -1.0)
    monkeypatch.setattr(solve, "_newton_passes", lambda _: 1e6)
    problem, settings = Problem(Design(X, NUMPY, Threads(1), 1), y, y), Settings()
    (result,) = solve.solve_together([problem], [0 * y], KktGap(1e-3), settings)
    assert result.converged
    assert "newton" not in settings.stage_seconds
    assert abs(y @ result.point.alpha) < 1e-4


def test_newton_takes_over_where_coordinates_crawl():
    X = rows(1000, 300) * 10.0 ** np.linspace(0, 4, 300)
    y, settings = signs(X, 0) * signs(X, 1), Settings()
    problem = Problem(Design(X, NUMPY, Threads(1), 1), y, y, True, 1.0)
    (result,) = solve.solve_together([problem], [0 * y], DualityGap(1e-6), settings)
    assert result.converged
    assert list(settings.stage_seconds) == ["coordinate descent", "newton"]
    assert result.passes < 100
