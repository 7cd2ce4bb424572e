import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from sklearn import svm
from sklearn.datasets import load_diabetes, load_digits
from sklearn.exceptions import FitFailedWarning, NotFittedError
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    ShuffleSplit,
    StratifiedKFold,
    cross_val_predict,
)
from sklearn.utils.estimator_checks import parametrize_with_checks

import gpusvm
from benchmarks.kkt import kkt_gap
from gpusvm import SVC, SVCCV, SVRCV
from gpusvm.estimators.search import held_out_predictions
from gpusvm.kernels.stored import StoredMeasures
from tests.estimators.support import blobs, wave

X, y = load_digits(return_X_y=True)
X, y = X[:600] / 16, y[:600] % 4
CS, GAMMAS = [10, 0.3, 3], [0.03, 0.3]
WEIGHT = np.random.default_rng(0).uniform(0.5, 2, len(y))


def assert_like_grid_search(search, peer, X, y, **fit):
    grid = {"C": search.Cs, "gamma": search.gammas}
    expected = GridSearchCV(peer, grid, cv=search.cv, scoring=search.scoring).fit(X, y, **fit)
    search.fit(X, y, **fit)
    assert list(search.cv_results_) == list(expected.cv_results_)
    assert search.cv_results_["params"] == expected.cv_results_["params"]
    scores = [found.cv_results_["mean_test_score"] for found in (search, expected)]
    np.testing.assert_allclose(*scores, atol=0.002)
    assert search.best_score_ == scores[0].max()
    assert search.score(X, y) == pytest.approx(expected.score(X, y), abs=0.01)
    assert search.best_estimator_.get_params().items() >= search.best_params_.items()


def test_classification(backend, path):
    """Two models within tol may label a row differently, but only if it is within tol of a tie."""
    folds, seen = list(StratifiedKFold(3).split(X, y)), {}

    def scorer(model, X_test, y_test):
        fold = next(f for f, (_, test) in enumerate(folds) if np.array_equal(X[test], X_test))
        outputs = model.decision_function(X_test), model.predict(X_test)
        seen[model.C, model.gamma, fold] = model, *outputs
        return model.score(X_test, y_test)

    options = {"decision_function_shape": "ovo", "backend": backend}
    search = SVCCV(Cs=CS, gammas=GAMMAS, cv=folds, scoring=scorer, **options).fit(X, y)
    results, allowance = search.cv_results_, 1.5 * search.tol
    assert len(seen) == 18
    for (C, gamma, fold), (model, decisions, labels) in seen.items():
        train, test = folds[fold]
        assert kkt_gap(model, X, y, np.isin(np.arange(len(y)), train) * 1.0) <= allowance
        optimum = svm.SVC(C=C, gamma=gamma, tol=1e-9, decision_function_shape="ovo")
        exact = optimum.fit(X[train], y[train]).decision_function(X[test])
        np.testing.assert_allclose(decisions, exact, rtol=0, atol=allowance)
        changed = labels != optimum.predict(X[test])
        assert (np.abs(exact[changed]).min(axis=1) <= allowance).all()
        cell = results["params"].index({"C": C, "gamma": gamma})
        assert results[f"split{fold}_test_score"][cell] == np.mean(labels == y[test])
    assert search.best_score_ == results["mean_test_score"].max()
    refitted = svm.SVC(**search.best_params_).fit(X, y)
    assert search.best_estimator_.score(X, y) == pytest.approx(refitted.score(X, y), abs=0.01)


def test_regression(backend, path):
    X, y = load_diabetes(return_X_y=True)
    search = SVRCV(Cs=[10, 300], gammas=[1, 20], epsilon=5, backend=backend)
    assert_like_grid_search(search, svm.SVR(epsilon=5), X, y)


@pytest.mark.parametrize("kernel", ["rbf", "poly", "laplacian"])
def test_stored_measures_change_no_score(backend, path, kernel, monkeypatch):
    options = {"Cs": [1], "gammas": [0.05, 0.2], "cv": 2, "kernel": kernel, "backend": backend}
    scores = []
    for pays in True, False:
        monkeypatch.setattr(StoredMeasures, "pays", lambda *_, pays=pays: pays)
        scores.append(SVCCV(**options).fit(X, y, WEIGHT > 0.6).cv_results_["mean_test_score"])
    np.testing.assert_allclose(*scores, atol=0.002)


def test_weights_groups_and_a_scorer():
    search = SVCCV(
        Cs=CS, gammas=GAMMAS, cv=GroupKFold(3), scoring="roc_auc", class_weight="balanced"
    )
    fit = {"sample_weight": WEIGHT, "groups": np.arange(len(y)) // 50}
    assert_like_grid_search(search, svm.SVC(class_weight="balanced"), X, y == 0, **fit)


@pytest.mark.parametrize("form", [sp.csr_array, lambda X: pd.DataFrame(X).add_prefix("pixel")])
def test_other_inputs_with_overlapping_folds_and_a_tiny_cache(form):
    cv = ShuffleSplit(3, train_size=0.4, test_size=0.5, random_state=0)
    search = SVCCV(Cs=CS, gammas=GAMMAS, cv=cv, cache_size=0.5)
    assert_like_grid_search(search, svm.SVC(), form(X), np.array(list("abcd"))[y])


def test_precomputed():
    search = SVCCV(Cs=CS, gammas=[1], kernel="precomputed")
    assert_like_grid_search(search, svm.SVC(kernel="precomputed"), X @ X.T, y)


@pytest.mark.parametrize("multiclass", ["ovr", "tree"])
def test_other_strategies(multiclass):
    search = SVCCV(Cs=[3], gammas=GAMMAS, cv=3, multiclass=multiclass)
    assert_like_grid_search(search, SVC(multiclass=multiclass), X, y)


def test_a_scorer_of_probabilities():
    options = {"probability": True, "random_state": 0}
    search = SVCCV(Cs=[3], gammas=GAMMAS, cv=3, scoring="neg_log_loss", **options)
    assert_like_grid_search(search, SVC(**options), X, y)


def test_the_default_grid_is_centred_on_scale():
    search = SVCCV(cv=2, refit=False).fit(X, y)
    assert np.median(search.cv_results_["param_gamma"].data) == pytest.approx(1 / (64 * X.var()))
    with pytest.raises(NotFittedError, match="refit=False"):
        search.predict(X)


@pytest.mark.parametrize("name", ["SVC", "NuSVC", "SVR", "NuSVR"])
def test_held_out_predictions(name):
    cv = KFold(4, shuffle=True, random_state=0)
    expected = cross_val_predict(getattr(svm, name)(gamma=0.1, tol=1e-6), X, y, cv=cv)
    found = held_out_predictions(getattr(gpusvm, name)(gamma=0.1, tol=1e-6), X, y, cv)
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_a_cell_that_fails_loses_no_other():
    search = SVCCV(Cs=[1], gammas=[0.02, 1e30], kernel="poly", degree=9, coef0=1, cv=2)
    with pytest.warns(FitFailedWarning, match="gamma=1e\\+30.*overflow"):
        search.fit(X, y)
    assert search.best_score_ > 0.8
    assert np.isnan(search.cv_results_["mean_test_score"][1])
    assert list(search.cv_results_["rank_test_score"]) == [1, 2]


@pytest.mark.parametrize(
    ("options", "words"),
    [({"Cs": []}, "Cs is empty"), ({"gammas": [-1]}, "positive"), ({"Cs": 5}, "list")],
)
def test_a_bad_grid(options, words):
    with pytest.raises(ValueError, match=words):
        SVCCV(**options).fit(X, y)


@pytest.mark.filterwarnings("ignore:The least populated")
def test_a_class_too_small_for_the_folds():
    with pytest.raises(ValueError, match=r"class True.*too small"):
        SVCCV().fit(X, np.arange(len(y)) == 0)


@parametrize_with_checks(
    [SVCCV(Cs=[1, 10], gammas=[0.1], cv=2), SVRCV(Cs=[1, 10], gammas=[0.1], cv=2)]
)
def test_scikit_learn_contract(estimator, check):
    check(estimator)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_a_scorer_gets_the_held_out_rows_of_a_frame_by_position(frame):
    rows = frame({"a": X[:40, 20], "b": X[:40, 30], "position": np.arange(40.0)})
    if frame is pd.DataFrame:
        rows.index = rows.index[::-1]
    seen = []

    def scoring(model, X_test, y_test):
        seen.append((type(X_test), list(X_test["position"])))
        return model.score(X_test, y_test)

    SVCCV(Cs=[1], gammas=[1], cv=KFold(2), scoring=scoring).fit(rows, y[:40])
    assert seen == [(frame, list(range(20))), (frame, list(range(20, 40)))]


def assert_same_results(search, grid, X, y):
    options = ("scoring", "refit", "return_train_score", "cv")
    single = search._searched(tol=search.tol)
    plain = GridSearchCV(single, grid, **{name: getattr(search, name) for name in options})
    found, expected = search.fit(X, y).cv_results_, plain.fit(X, y).cv_results_
    assert found.keys() == expected.keys()
    assert found["params"] == expected["params"]
    for key in found:
        if "_test_" in key or "_train_" in key:
            assert_allclose(found[key], expected[key], atol=1e-5, err_msg=key)
    for name in "best_index_", "best_params_", "best_score_", "best_estimator_":
        assert hasattr(search, name) == hasattr(plain, name), name
    assert getattr(search, "best_params_", None) == getattr(plain, "best_params_", None)
    if search.refit:
        assert_allclose(search.score(X, y), plain.score(X, y), atol=1e-5)


def two_metrics(model, X, y):
    errors = np.abs(model.predict(X) - y)
    return {"mean": -errors.mean(), "worst": -errors.max()}


@pytest.mark.parametrize(
    "options",
    [
        {"return_train_score": True},
        {"scoring": ["r2", "neg_max_error"], "refit": "neg_max_error", "return_train_score": True},
        {"scoring": {"a": "r2", "b": "neg_max_error"}, "refit": False},
        {"scoring": two_metrics, "refit": "worst"},
        {"refit": lambda results: int(results["mean_test_score"].argmin())},
    ],
)
def test_it_takes_what_people_give_grid_search(options, tmp_path):
    X, y = wave(120)
    X[:40] *= 3  # so that each fold has a scale of its own
    grid = {"C": [1, 10], "epsilon": [0, 0.3], "gamma": ["scale", 2.0, "auto"]}
    axes = {"Cs": grid["C"], "epsilons": grid["epsilon"], "gammas": grid["gamma"]}
    search = SVRCV(**axes, cv=3, tol=1e-8, **options)
    assert_same_results(search, grid, X, y)
    with warnings.catch_warnings(action="ignore"):  # functions are not stored
        gpusvm.save(search, tmp_path / "search")
    loaded = gpusvm.load(tmp_path / "search")
    assert loaded.cv_results_["params"] == search.cv_results_["params"]
    assert getattr(loaded, "best_params_", None) == getattr(search, "best_params_", None)


def test_several_metrics_need_one_to_refit_by():
    with pytest.raises(ValueError, match=r"refit must be one of \['accuracy', 'f1'\]"):
        SVCCV(scoring=["accuracy", "f1"]).fit(*blobs())
