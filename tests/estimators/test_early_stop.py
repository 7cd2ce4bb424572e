"""What max_iter and max_time leave."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import make_classification
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import scale

from gpusvm import SVC, SVCCV, NuSVC
from gpusvm.estimators import job, validation
from gpusvm.solver import best, settings
from gpusvm.solver.solve import Solver
from gpusvm.training.probability import held_out_decisions
from tests.estimators.support import blobs


def noisy_classes(rows):
    X, y = make_classification(rows, 30, n_informative=20, flip_y=0.03, random_state=0)
    return scale(X), y


@pytest.fixture
def ticking(monkeypatch):
    """A clock that gains a second whenever it is read, so that max_time is repeatable."""
    clock = SimpleNamespace(monotonic=itertools.count().__next__, perf_counter=lambda: 0.0)
    for module in job, best, settings, validation:
        monkeypatch.setattr(module, "time", clock)


def assert_never_much_worse(scores):
    assert (np.maximum.accumulate(scores) - scores).max() <= 0.02
    assert scores[-1] > 0.76  # the optimum scores 0.788


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(("rows", "doublings"), [(1500, 9), (12_000, 6)])
def test_more_steps_never_give_a_much_worse_model(rows, doublings):
    X, y = noisy_classes(rows)
    limits = rows // 8 * 2 ** np.arange(doublings)
    assert_never_much_worse(
        [SVC(kernel="linear", C=10, max_iter=int(n)).fit(X, y).score(X, y) for n in limits]
    )


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(("kernel", "ticks"), [("poly", range(4, 64, 6)), ("linear", range(1, 11))])
def test_nor_does_more_time(ticking, kernel, ticks):
    """The same problem, by pair steps and through w."""
    X, y = noisy_classes(12_000)
    models = [SVC(kernel=kernel, degree=1, gamma=1, C=10, max_time=n, n_jobs=1) for n in ticks]
    assert_never_much_worse([model.fit(X, y).score(X, y) for model in models])
    assert not models[3].report_.converged


def test_a_search_ranks_only_the_cells_that_it_finished(ticking):
    X, y = blobs(300, gap=1)
    grid = {"Cs": [0.1, 1, 10], "gammas": [0.01, 0.1, 1], "cv": 3, "n_jobs": 1}
    full = SVCCV(**grid).fit(X, y).cv_results_["mean_test_score"]
    finished = set()
    for seconds in 1, 10, 20, 30, 40:
        with pytest.warns(ConvergenceWarning, match="max_time"):
            search = SVCCV(**grid, max_time=seconds).fit(X, y)
        scores = search.cv_results_["mean_test_score"]
        done = ~np.isnan(scores)
        assert_allclose(scores[done], full[done])
        if done.any():
            assert search.best_score_ == scores[done].max()
        else:
            assert search.best_params_ == {"C": 1, "gamma": 0.1}
        finished.add(done.sum())
    assert 0 in finished
    assert max(finished) > 0


@pytest.mark.parametrize("seconds", [8, 16, 30])
def test_probabilities_stay_as_good_as_the_decisions(ticking, seconds):
    X, y = blobs(12_000, gap=2)
    with pytest.warns(ConvergenceWarning, match="max_time"):
        model = SVC(probability=True, max_time=seconds, n_jobs=1).fit(X, y)
    assert (model.predict_proba(X).argmax(axis=1) == y).mean() > model.score(X, y) - 0.02


def test_folds_that_time_cut_short_are_reported(ticking, monkeypatch):
    def late(solver, *arguments):
        solver.settings.deadline = 0
        return held_out_decisions(solver, *arguments)

    monkeypatch.setattr("gpusvm.training.fit.held_out_decisions", late)
    with pytest.warns(ConvergenceWarning, match="folds that probabilities need"):
        assert SVC(probability=True, max_time=1e6).fit(*blobs()).report_.converged


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_search_scores_only_probabilities_that_it_finished(ticking):
    X, y = blobs(300, gap=1)
    grid = {"Cs": [0.1, 10], "gammas": [0.1], "cv": 2, "n_jobs": 1, "refit": False}
    grid |= {"scoring": "neg_log_loss", "probability": True, "random_state": 0}
    full = SVCCV(**grid).fit(X, y).cv_results_["mean_test_score"]
    finished = set()
    for seconds in range(10, 150, 7):
        scores = SVCCV(**grid, max_time=seconds).fit(X, y).cv_results_["mean_test_score"]
        assert_allclose(scores[~np.isnan(scores)], full[~np.isnan(scores)])
        finished.add(np.count_nonzero(~np.isnan(scores)))
    assert finished == {0, 1, 2}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("steps", [300, 3000])
def test_the_best_point_keeps_its_own_gradient(steps, monkeypatch):
    X, y = blobs(1500, 2, classes=5, gap=1)
    solved, solve = [], Solver.solve
    monkeypatch.setattr(
        Solver, "solve", lambda *a: solved.append((*a[:2], solve(*a))) or solved[-1][2]
    )
    NuSVC(nu=0.6, gamma=0.5, max_iter=steps).fit(X, y)
    for solver, batch, solution in solved:
        rows, layout = X[solver.matrix.order], batch.layout
        for problem in range(layout.problems):
            own = layout.problem_of == problem
            exact = -rbf_kernel(rows[layout.row_of[own]], gamma=0.5) @ solution.beta[own]
            assert_allclose(solution.gradient[own], exact, atol=1e-3)
