"""LinearSVC and LinearSVR."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import svm
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError

import gpusvm
from benchmarks.linear import objective
from benchmarks.linear_peer import stacked
from gpusvm import LinearSVC, LinearSVR
from gpusvm.io import write_libsvm_model
from tests.estimators.support import assert_untouched_by, blobs, dense, task, values

pytestmark = pytest.mark.filterwarnings("error")
LOSSES = ["hinge", "squared_hinge", "epsilon_insensitive", "squared_epsilon_insensitive"]
each_loss = pytest.mark.parametrize("loss", LOSSES)


def with_loss(loss, library=gpusvm, **params):
    return getattr(library, "LinearSVC" if "hinge" in loss else "LinearSVR")(loss=loss, **params)


def data_for(loss, **sizes):
    return task("SVC" if "hinge" in loss else "SVR", **sizes)


def objective_of(model, X, y):
    return objective(stacked(model.coef_, model.intercept_), X, y, model.loss)


def hashed(rows=300, classes=3, width=2**24):
    rng, y = np.random.default_rng(0), np.arange(rows) % classes
    columns = rng.integers(width, size=900)[rng.integers(500, size=(rows, 20)) + 200 * y[:, None]]
    places = np.arange(rows).repeat(20), columns.ravel()
    return sp.csr_array((np.full(rows * 20, 0.2), places), (rows, width)), y


@each_loss
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("options", [{}, {"fit_intercept": False}, {"intercept_scaling": 3}])
def test_the_optimum_is_liblinears(backend, loss, form, options):
    X, y = data_for(loss)
    weight = np.random.default_rng(0).integers(4, size=len(y)) / 2
    own = {"class_weight": {0: 3, 2: 0.5}} if "hinge" in loss else {"epsilon": 0.2}
    options = options | own | {"C": 0.7, "tol": 1e-10}
    model = with_loss(loss, backend=backend, **options).fit(form(X), y, weight)
    peer = with_loss(loss, svm, max_iter=10**7, random_state=0, **options).fit(X, y, weight)
    assert model.report_.converged
    assert (model.report_.backend == "numpy") == (backend == "numpy" or form is sp.csr_array)
    for name in "coef_", "intercept_":
        assert np.shape(getattr(model, name)) == np.shape(getattr(peer, name))
        assert_allclose(getattr(model, name), getattr(peer, name), atol=1e-4)
    assert_allclose(values(model, form(X)), values(peer, X), atol=1e-3)


@pytest.mark.parametrize("classes", [2, 3])
def test_balanced_classes_count_the_sample_weights(classes):
    X, y = blobs(classes=classes, gap=1)
    weight = 1 + 4.0 * (y == 0) * np.random.default_rng(0).random(len(y))
    ours, theirs = (
        kind(class_weight="balanced", tol=1e-10).fit(X, y, weight)
        for kind in (LinearSVC, svm.LinearSVC)
    )
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-5)


@each_loss
@pytest.mark.parametrize(("rows", "features"), [(3000, 30), (600, 300)])
def test_the_reported_gap_bounds_the_objective(backend, loss, rows, features):
    X, y = data_for(loss, n=rows, d=features)
    X /= 10
    model, exact = (with_loss(loss, backend=backend, tol=t).fit(X, y) for t in (1e-2, 1e-9))
    report = model.report_
    assert_allclose(report.objective, objective_of(model, X, y))
    assert report.objective - objective_of(exact, X, y) <= report.duality_gap + 1e-9
    assert report.duality_gap <= 1e-2 * report.objective


@each_loss
@pytest.mark.parametrize("fault", ["scales", "timestamps", "sentinels", "sentinel rows"])
def test_unscaled_columns_converge(loss, fault):
    X, y = data_for(loss, n=800, d=6)
    clean, odd = with_loss(loss).fit(X[:, :4], y), np.arange(800) % 97 == 0
    if fault == "scales":
        X[:, 4:] *= [1e7, 1e-4]
    elif fault == "timestamps":
        X[:, 4:] += 1.7e9
    else:
        X[odd, 4 : 5 + (fault == "sentinel rows")] = 999999999
    model = with_loss(loss).fit(X, y)
    assert model.report_.converged
    # Ignoring those two columns is one of the models that it could have chosen.
    assert objective_of(model, X, y) <= (1 + 1e-4) * objective_of(clean, X[:, :4], y)


def test_wide_sparse_rows_with_a_raw_column_converge():
    X, y = hashed(rows=2500, classes=2, width=5000)
    rng = np.random.default_rng(1)
    X = X + sp.random_array(X.shape, density=2e-3, rng=rng)
    income = rng.lognormal(10 + y, 1)[:, None]
    model = LinearSVC().fit(sp.hstack([X, income]), y)
    assert model.report_.converged
    assert "newton" in model.report_.stage_seconds
    assert model.report_.objective < LinearSVC().fit(X, y).report_.objective * (1 + 1e-4)


@pytest.mark.parametrize("classes", [2, 11])
def test_hashed_columns_cost_nothing_until_coef_is_read(classes, tmp_path):
    X, _ = hashed()
    y = np.arange(300) % classes
    used = np.unique(X.indices)
    narrow = LinearSVC().fit(X[:, used], y)
    tracemalloc.start()
    model = LinearSVC().fit(X, y)
    found = model.decision_function(X)
    gpusvm.save(model, tmp_path / "model")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**24
    assert_allclose(found, narrow.decision_function(X[:, used]))
    assert_array_equal(gpusvm.load(tmp_path / "model").decision_function(X), found)
    assert model.sparsify().coef_.shape == (len(narrow.coef_), 2**24)
    assert_allclose(model.coef_[:, used].toarray(), narrow.coef_)


def test_the_coef_of_hashed_columns_can_be_read_and_changed():
    X, y = hashed(width=2**16)
    model = LinearSVR().fit(X, y)
    assert_allclose(model.predict(X), X @ model.coef_ + model.intercept_)
    model.coef_[:] = 0
    assert_allclose(model.predict(X), model.intercept_[0])
    assert model.fit(X, y).score(X, y) > 0.5


@pytest.mark.parametrize(
    "model",
    [
        LinearSVC(),
        LinearSVC("l1"),
        LinearSVC(fit_intercept=False),
        LinearSVC(multi_class="crammer_singer", random_state=0, max_iter=10**5),
        LinearSVR(),
    ],
    ids=repr,
)
def test_a_stored_model_is_the_same(model, tmp_path):
    X, y = blobs(classes=3)
    frame, y = pd.DataFrame(X, columns=list("abcd")), y if model.loss[0] == "e" else y.astype(str)
    model = clone(model).fit(frame, y)
    gpusvm.save(model, tmp_path / "model")
    pickled = pickle.dumps(model)
    assert b"gpusvm.estimators" not in pickled
    for twin in gpusvm.load(tmp_path / "model"), pickle.loads(pickled):
        assert repr((twin, twin.report_)) == repr((model, model.report_))
        assert vars(twin).keys() == vars(model).keys()
        assert_array_equal(twin.intercept_, model.intercept_, strict=True)
        assert_array_equal(values(twin, frame), values(model, frame), strict=True)
        assert_array_equal(twin.predict(frame), model.predict(frame), strict=True)
    with pytest.raises(ValueError, match="no support vectors"):
        write_libsvm_model(model, tmp_path / "libsvm")


@pytest.mark.parametrize("options", [{"penalty": "l1"}, {"multi_class": "crammer_singer"}])
def test_the_report_says_what_scikit_learn_solved(options):
    X, y = blobs(classes=3)
    options = options | {"random_state": 0, "max_iter": 10**5}
    model = LinearSVC(**options).fit(X, y)
    assert model.report_.solver == "scikit-learn"
    assert_array_equal(model.coef_, svm.LinearSVC(**options).fit(X, y).coef_)
    assert LinearSVC().fit(X, y).report_.solver == "gpusvm"


@pytest.mark.parametrize("limit", [{"max_iter": 1}, {"max_time": 1e-9}])
@pytest.mark.parametrize("features", [5, 300])
def test_a_limit_gives_a_usable_model_and_a_warning(limit, features):
    X, y = blobs(n=2000, d=features)
    with pytest.warns(ConvergenceWarning, match=next(iter(limit))) as caught:
        model = LinearSVC(**limit).fit(X, y)
    assert caught[0].filename == __file__
    assert not model.report_.converged
    assert model.n_iter_ == 1
    assert model.score(X, y) > 0.7


@pytest.mark.parametrize("form", [np.asfortranarray, np.float32, np.int16, sp.coo_matrix, list])
def test_any_form_of_x_gives_the_same_model(form):
    X, y = blobs(d=300, classes=3)
    X = X.round()
    given = form(X)
    model = LinearSVC(tol=1e-9)
    assert_untouched_by(lambda: model.fit(given, y), dense(given), y)
    assert_allclose(model.coef_, clone(model).fit(X, y).coef_, atol=1e-4)


def test_a_failed_fit_keeps_the_last_model():
    X, y = blobs()
    model = LinearSVC()
    with pytest.raises(NotFittedError):
        model.predict(X)
    assert not hasattr(model, "coef_")
    before = model.fit(X, y).decision_function(X)
    with pytest.raises(ValueError, match="too large"):
        model.fit(X[:, :2] * 1e160, y + 5)
    assert_array_equal(model.decision_function(X), before)
    assert_array_equal(model.classes_, [0, 1])


def test_gpu_arrays_give_gpu_arrays(cupy):
    X, y = blobs(classes=3)
    model = LinearSVC().fit(cupy.asarray(X, "float32"), cupy.asarray(y))
    assert model.report_.backend == "cupy"
    assert_array_equal(model.predict(cupy.asarray(X)).get(), LinearSVC().fit(X, y).predict(X))


def test_a_class_of_no_weight_never_shifts_the_labels():
    X, y = blobs(classes=3, gap=5)
    weight = 1.0 * (y > 0)
    assert LinearSVC().fit(X, y, weight).score(X, y, weight) > 0.95
    with pytest.raises(ValueError, match="Class 0 has no sample of positive weight"):
        LinearSVC("l1").fit(X, y, weight)
    with pytest.raises(ValueError, match="lost a class"):
        gpusvm.from_sklearn(svm.LinearSVC().fit(X, y, weight))
