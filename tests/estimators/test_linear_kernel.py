"""kernel="linear", where it is solved through w."""

import pickle
import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV

import gpusvm
from gpusvm import SVC, SVCCV, SVR
from gpusvm.io import read_libsvm_model, write_libsvm_model
from gpusvm.solver.linear.batches import LinearSolver
from tests.estimators.support import NAMES, assert_optimal, blobs, dense, make, task, values
from tests.estimators.test_linear import hashed

pytestmark = pytest.mark.filterwarnings("error")


def with_sentinels(rows=5000, classes=2):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, 8))
    scores = X @ rng.normal(size=8) + 1.2 * rng.normal(size=rows)
    X[rng.random(rows) < 0.01, 0] = 999999999
    return X, np.sign(scores) if classes == 2 else np.digitize(scores, [-1, 1])


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("features", [5, 300])
def test_it_keeps_the_guarantee_and_agrees_with_pair_steps(
    monkeypatch, backend, name, form, features
):
    X, y = task(name, n=240, d=features)
    X, weight = form((X + 1) / features**0.5), np.arange(240) % 4 / 2
    by_pairs = make(name, kernel="linear", tol=1e-6).fit(X, y, weight)
    monkeypatch.setattr(LinearSolver, "_is_quicker", lambda *_: True)
    model = make(name, kernel="linear", tol=1e-6, backend=backend).fit(X, y, weight)
    assert "whole blocks" not in model.report_.stage_seconds
    assert_optimal(model, X, y, weight)
    assert_allclose(dense(model.coef_), dense(by_pairs.coef_), atol=1e-3, rtol=1e-3)
    assert_allclose(model.report_.dual_objective, by_pairs.report_.dual_objective, rtol=1e-5)


def test_many_rows_go_through_w_with_probabilities_and_warm_starts():
    X, y = blobs(n=6000, gap=1)
    model = SVC(kernel="linear", probability=True, warm_start=True, random_state=0).fit(X, y)
    assert list(model.report_.stage_seconds) == ["prepare", "newton"]
    assert_allclose(model.predict_proba(X)[:, 1], 1 / (1 + np.exp(0.5 - X[:, 0])), atol=0.06)
    assert_optimal(model.set_params(C=3).fit(X, y), X, y)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_a_sentinel_column_reaches_the_optimum(backend, form):
    X, y = with_sentinels()
    model = SVC(kernel="linear", backend=backend).fit(form(X), y)
    w, decisions = dense(model.coef_)[0], model.decision_function(form(X))
    assert model.report_.converged
    assert_allclose(w @ w / 2 + np.maximum(0, 1 - y * decisions).sum(), 2099.4, atol=0.05)
    assert_allclose(decisions, X @ w + model.intercept_, atol=1e-9)


def test_raw_columns_converge_in_regression():
    rng = np.random.default_rng(0)
    unit = rng.lognormal(size=(1500, 6))
    y, scales = unit @ np.arange(1.0, 7) + rng.normal(size=1500), 10.0 ** np.arange(2, 8)
    model = SVR(kernel="linear").fit(unit * scales, y)
    assert model.report_.converged
    assert_allclose(model.coef_[0] * scales, np.arange(1, 7), atol=0.06)


@pytest.mark.parametrize("classes", [2, 3])
def test_every_store_keeps_a_plane_that_the_coefficients_cannot_express(classes, tmp_path):
    X, y = with_sentinels(classes=classes)
    model = SVC(kernel="linear").fit(X, y)
    assert model._machine.planes is not None
    gpusvm.save(model, tmp_path / "own")
    write_libsvm_model(model, tmp_path / "libsvm", label_order=model.classes_[::-1])
    twins = gpusvm.load(tmp_path / "own"), read_libsvm_model(tmp_path / "libsvm")
    for twin in *twins, pickle.loads(pickle.dumps(model)):
        assert_allclose(values(twin, X), values(model, X), atol=1e-9)


def test_a_search_scores_such_planes():
    X, y = with_sentinels()
    search = SVCCV(kernel="linear", Cs=[0.001, 1], cv=3).fit(X, y)
    plain = GridSearchCV(SVC(kernel="linear"), {"C": [0.001, 1]}, cv=3).fit(X, y)
    found, expected = (each.cv_results_["mean_test_score"] for each in (search, plain))
    assert_allclose(found, expected, atol=0.005)
    assert search.best_score_ > 0.78


def test_an_early_stop_gives_the_plane_that_was_reached():
    X, y = blobs(n=6000)
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        model = SVC(kernel="linear", max_iter=2).fit(X + 100, y)
    assert_array_equal(model.n_iter_, [2])
    assert model.score(X + 100, y) > 0.88
    assert abs(model.dual_coef_.sum()) < 1e-9


@pytest.mark.parametrize("rows", [300, 4500])
def test_hashed_columns_cost_nothing(rows):
    X, y = hashed(rows)
    used = np.unique(X.indices)
    narrow = SVC(kernel="linear").fit(X[:, used], y)
    SVC(kernel="linear").fit(X, y).predict(X[:5])  # compiling takes memory too
    tracemalloc.start()
    model = SVC(kernel="linear", gamma="auto").fit(X, y)
    found, coef = model.decision_function(X[:5]), model.coef_
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**25
    assert model.gamma_ == 2**-24
    assert model.support_vectors_.shape[1] == coef.shape[1] == 2**24
    assert_allclose(coef[:, used].toarray(), dense(narrow.coef_), atol=1e-2)
    assert_allclose(found, narrow.decision_function(X[:5][:, used]), atol=1e-2)


def test_many_classes_of_few_wide_rows_need_no_plane_for_each_pair():
    X, y = np.random.default_rng(0).normal(size=(300, 5000)), np.arange(300) // 3
    tracemalloc.start()
    predicted = SVC(kernel="linear").fit(X, y).predict(X[:4])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_array_equal(predicted, y[:4])
    assert peak < 4950 * 5000 * 8 / 2


@pytest.mark.parametrize("name", ["SVC", "NuSVC"])
def test_a_pair_with_an_absent_class_takes_no_pass(monkeypatch, name):
    X, y = blobs(classes=3)
    by_pairs = make(name, kernel="linear", class_weight={1: 0}).fit(X, y)
    monkeypatch.setattr(LinearSolver, "_is_quicker", lambda *_: True)
    model = make(name, kernel="linear", class_weight={1: 0}).fit(X, y)
    assert_array_equal(model.n_iter_[::2], [0, 0])
    assert_array_equal(model.intercept_[::2], by_pairs.intercept_[::2])
