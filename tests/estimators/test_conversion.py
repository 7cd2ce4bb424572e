"""to_sklearn and from_sklearn."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import svm
from sklearn.base import clone
from sklearn.ensemble import BaggingClassifier
from sklearn.exceptions import NotFittedError
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import gpusvm
from gpusvm import SVC, SVCCV, from_sklearn, to_sklearn
from gpusvm.estimators import conversion
from gpusvm.estimators.scaling import RangeScaler
from tests.estimators.support import NAMES, blobs, dense, task, values
from tests.estimators.test_linear_kernel import with_sentinels

pytestmark = pytest.mark.filterwarnings("error", "ignore:The `probability` parameter:FutureWarning")
DIRECTIONS = pytest.mark.parametrize(
    ("source", "target", "convert"),
    [(gpusvm, svm, to_sklearn), (svm, gpusvm, from_sklearn)],
    ids=["to", "from"],
)


def assert_agree(model, other, X):
    assert_allclose(values(other, X), values(model, X), atol=1e-6)
    if hasattr(model, "classes_"):
        assert_array_equal(other.predict(X), model.predict(X), strict=True)


@DIRECTIONS
@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly", "sigmoid", "precomputed", rbf_kernel])
@pytest.mark.parametrize(("form", "classes"), [(np.asarray, 2), (np.asarray, 4), (sp.csr_array, 3)])
def test_kernel_models_agree(source, target, convert, name, kernel, form, classes):
    X, y = task(name, classes=classes, seed=1)
    X = rbf_kernel(X) if kernel == "precomputed" else form(X)
    model = getattr(source, name)(kernel=kernel, gamma=0.005, coef0=0.3).fit(X, y)
    twin = convert(model)
    assert type(twin) is getattr(target, name)
    assert_agree(model, pickle.loads(pickle.dumps(twin)), X)
    for attribute in "dual_coef_", "intercept_", "n_support_", "n_iter_":
        assert_array_equal(dense(getattr(twin, attribute)), dense(getattr(model, attribute)))
    assert np.isclose(values(clone(twin).fit(X, y), X), values(model, X), atol=0.1).mean() > 0.95


@DIRECTIONS
@pytest.mark.parametrize("name", ["LinearSVC", "LinearSVR"])
def test_linear_models_agree(source, target, convert, name):
    X, y = blobs(classes=3)
    model = getattr(source, name)(C=0.01, intercept_scaling=2, max_iter=10**5).fit(X, y)
    twin = convert(model)
    assert type(twin) is getattr(target, name)
    assert (twin.C, twin.intercept_scaling) == (0.01, 2)
    assert_agree(model, twin, X)
    assert not np.shares_memory(twin.coef_, model.coef_)


@DIRECTIONS
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_probabilities_agree(source, target, convert, classes, form):
    X, y = blobs(classes=classes)
    model = source.SVC(probability=True, random_state=0).fit(form(X), y)
    assert_allclose(convert(model).predict_proba(X), model.predict_proba(X), atol=5e-3)


@DIRECTIONS
def test_a_search_over_a_pipeline_gives_its_best_one(source, target, convert):
    X, y = blobs(classes=3)
    frame, y = pd.DataFrame(X, columns=list("abcd")), np.array(["x", "y", "z"])[y]
    pipeline = make_pipeline(StandardScaler().set_output(transform="pandas"), source.SVC())
    search = GridSearchCV(pipeline, {"svc__C": [0.01, 3]}, cv=2).fit(frame, y)
    twin = convert(search)
    assert (type(twin[-1]), twin[-1].C) == (target.SVC, 3)
    assert type(search.best_estimator_[-1]) is source.SVC
    assert_agree(search, twin, frame)


def test_the_result_unpickles_without_gpusvm(tmp_path):
    X, y = blobs()
    X[:, 3] = 7  # which RangeScaler maps to zero
    model = make_pipeline(RangeScaler(), SVCCV(Cs=[1, 2], gammas=[0.5], cv=2)).fit(X, y)
    (tmp_path / "model").write_bytes(pickle.dumps((to_sklearn(model), X + 1, values(model, X + 1))))
    script = """
import pickle, sys
sys.modules["gpusvm"] = None
model, X, expected = pickle.load(open("model", "rb"))
assert abs(model.decision_function(X) - expected).max() < 1e-9
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


@pytest.mark.parametrize("classes", [2, 3])
def test_a_plane_that_the_coefficients_cannot_express_survives(classes):
    X, y = with_sentinels(classes=classes)
    model = SVC(kernel="linear").fit(X, y)
    assert_agree(model, to_sklearn(model), X)


class Own(SVC):
    pass


@pytest.mark.parametrize(
    ("model", "named"),
    [
        (SVC(kernel="laplacian"), "kernel='laplacian'"),
        (SVC(multiclass="tree"), "multiclass='tree'"),
        (SVC(probability=True, class_weight={0: 0}), "a class has no weight"),
        (SVCCV(Cs=[1], gammas=[1], refit=False), "refit=False"),
        (BaggingClassifier(SVC(), 2), "SVC inside BaggingClassifier"),
        (Own(), "Own is a subclass"),
    ],
)
def test_what_cannot_be_expressed_is_refused_by_name(model, named):
    with pytest.raises(ValueError, match=named):
        to_sklearn(model.fit(*blobs(classes=3)))


def test_other_mistakes_are_named():
    with pytest.raises(NotFittedError):
        to_sklearn(SVC())
    with pytest.raises(TypeError, match="none of scikit-learn's"):
        from_sklearn(SVC().fit(*blobs()))


def test_state_that_scikit_learn_reads_otherwise_is_noticed(monkeypatch):
    def write_wrongly(theirs, ours, write=conversion.write_state):
        write(theirs, ours)
        theirs._gamma *= 2

    monkeypatch.setattr(conversion, "write_state", write_wrongly)
    with pytest.raises(ValueError, match="decision_function differ"):
        to_sklearn(SVC().fit(*blobs()))
