import json
import pickle
import struct
import tracemalloc
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import sklearn.svm
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import KFold
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import Normalizer

from gpusvm import SVC, SVCCV, SVR, SVRCV, NuSVC, NuSVR, OneClassSVM, load, save
from gpusvm.estimators.scaling import RangeScaler
from gpusvm.io.model_file import is_model_file
from gpusvm.kernels.formulas import FORMULAS
from tests.io.models import outputs, samples

X, y = samples()
GRAM = rbf_kernel(X)
FIXTURES = Path(__file__).parent / "version_1"
GRID = {"Cs": [1, 10], "gammas": np.array([0.5]), "cv": 2}
ESTIMATORS = [
    SVC(probability=True, class_weight={0: 2.0, np.int64(1): np.float32(0.5)}, break_ties=True),
    SVC(multiclass="ovr", probability=True),
    SVC(multiclass="tree", probability=True),
    NuSVC(decision_function_shape="ovo", max_time=np.inf),
    SVR(C=np.float64(3)),
    SVR(epsilon=100),  # has no support vectors
    NuSVR(precision="float32"),
    OneClassSVM(),
    SVCCV(probability=True, **GRID),
    SVRCV(**GRID),
]


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("models") / "model.gpusvm"


@pytest.fixture(scope="module")
def content(file):
    save(SVC(probability=True, random_state=0).fit(sp.csr_array(X), y), file)
    return file.read_bytes()


def reloaded(model, file):
    save(model, file)
    return load(file)


def assert_same(found, expected):
    assert type(found) is type(expected)
    assert_equal(found.get_params(), expected.get_params())
    for name in {*dir(found), *dir(expected)}:
        if name.endswith("_") and not name.startswith("_") and hasattr(expected, name):
            ours, theirs = getattr(found, name), getattr(expected, name)
            if name == "best_estimator_":
                assert_same(ours, theirs)
            elif sp.issparse(theirs):
                assert_array_equal(ours.toarray(), theirs.toarray(), strict=True)
            elif isinstance(theirs, np.ndarray):
                assert_array_equal(ours, theirs, strict=True)
            else:
                assert_equal(ours, theirs)


@pytest.mark.parametrize("form", ["dense", "fortran", "sparse", "precomputed"])
@pytest.mark.parametrize("estimator", ESTIMATORS, ids=lambda e: type(e).__name__)
def test_every_estimator(estimator, form, file):
    rows = {"fortran": np.asfortranarray(X), "sparse": sp.csr_array(X), "precomputed": GRAM}
    rows = rows.get(form, X)
    kernel = form if form == "precomputed" else "rbf"
    model = clone(estimator).set_params(kernel=kernel).fit(rows, y)
    found = reloaded(model, file)
    assert_equal(outputs(found, rows), outputs(model, rows))
    assert_same(found, model)


@settings(max_examples=40)
@given(
    st.sampled_from([SVC, NuSVR, OneClassSVM]),
    st.sampled_from(list(FORMULAS)),
    st.sampled_from([np.array, sp.csr_array, np.float32]),
    st.floats(0.01, 1),
    st.integers(2, 5),
    st.integers(0, 99),
)
def test_any_kernel_round_trips(file, kind, kernel, form, gamma, classes, seed):
    rows, labels = samples(classes, 30, seed)
    model = kind(kernel=kernel, gamma=gamma, degree=2, coef0=0.1).fit(form(rows), labels)
    found = reloaded(model, file)
    assert_equal(outputs(found, form(X)), outputs(model, form(X)))
    assert_same(found, model)


def test_a_model_from_any_backend_and_route(backend, path, file):
    model = SVC(backend=backend).fit(X, y)
    assert_equal(outputs(reloaded(model, file), X), outputs(model, X))


@pytest.mark.parametrize(
    "labels",
    [
        np.array(["", 'a "b"\n', "é😀"]),
        np.array(["1", "NaN", "type"], object),
        np.array([False, True]),
        np.array([-1, 5], np.int8),
        np.array([0, 2**64 - 1], np.uint64),
        np.array([-2, 7], np.float32),
        np.array(["2020-01-01", "2021-01-01"], "M8[D]"),
    ],
    ids=lambda labels: str(labels.dtype),
)
def test_labels_keep_their_type(labels, file):
    model = SVC().fit(X, labels[y % len(labels)])
    found = reloaded(model, file)
    assert_array_equal(found.classes_, labels, strict=True)
    assert_array_equal(found.predict(X), model.predict(X), strict=True)


def test_a_class_with_no_weight(file):
    model = SVC(probability=True, multiclass="ovr").fit(X, y, sample_weight=y != 1)
    assert_equal(outputs(reloaded(model, file), X), outputs(model, X))


@pytest.mark.parametrize("estimator", [SVC(), SVRCV(**GRID)])
def test_scaling_and_feature_names(estimator, file):
    frame = pd.DataFrame(X * 100, columns=["a", "b c", "é", "type"])
    model = Pipeline([("scale", RangeScaler(0, 2)), ("svm", estimator)]).fit(frame, y)
    model["scale"].label_column_ = "kind", 0  # as the command line notes it
    found = reloaded(model, file)
    assert_equal(outputs(found, frame), outputs(model, frame))
    assert_same(found["scale"], model["scale"])
    assert_same(found["svm"], model["svm"])
    for named in found, reloaded(clone(estimator).fit(frame, y), file):
        with pytest.raises(ValueError, match="feature names should match"):
            named.predict(frame.iloc[:, ::-1])


def test_a_search_with_no_refit(file):
    model = SVCCV(refit=False, **GRID).fit(X, y)
    assert_same(reloaded(model, file), model)


def test_a_loaded_model_trains_again(file):
    found = reloaded(SVR(warm_start=True).fit(X, y), file)
    assert_array_equal(found.fit(X, -y).predict(X), SVR().fit(X, -y).predict(X))


def test_objects_among_the_parameters_are_dropped_with_a_warning(file):
    model = SVCCV(**GRID | {"cv": KFold(2)}, random_state=np.random.RandomState(0)).fit(X, y)
    with pytest.warns(UserWarning, match="cv and random_state will load as None"):
        found = reloaded(model, file)
    assert found.cv is found.best_estimator_.random_state is None
    assert_equal(outputs(found, X), outputs(model, X))


def test_what_cannot_be_saved_leaves_the_old_file(content, file):
    def my_kernel(a, b):
        return a @ b.T

    file.write_bytes(content)
    for model, error, words in [
        (SVC(kernel=my_kernel).fit(X, y), ValueError, "'my_kernel' cannot be saved"),
        (SVC(kernel=my_kernel).fit(X, y).set_params(kernel="rbf"), ValueError, "'my_kernel'"),
        (SVC(), NotFittedError, "not fitted"),
        (sklearn.svm.SVC().fit(X, y), TypeError, "Got sklearn.svm"),
        (
            make_pipeline(Normalizer(), SVC()).fit(X, y),
            TypeError,
            "not one with Normalizer",
        ),
    ]:
        with pytest.raises(error, match=words):
            save(model, file)
        assert file.read_bytes() == content


@pytest.mark.parametrize("name", ["scaled_search", "sparse_tree", "precomputed_svr", "libsvm"])
def test_version_1_still_opens(name):
    expected = json.loads((FIXTURES / "expected.json").read_text())[name]
    found = outputs(load(FIXTURES / f"{name}.gpusvm"), np.array(expected.pop("X")))
    assert found.keys() == expected.keys()
    for method, values in found.items():
        if values.dtype.kind == "f":
            assert_allclose(values, expected[method], rtol=0, atol=1e-10)
        else:
            assert values.tolist() == expected[method]


@given(st.data())
def test_any_truncation_is_named(content, saved, data):
    length = data.draw(st.integers(0, 40) | st.integers(0, len(content) - 1))
    with pytest.raises(ValueError, match=r"data\.txt: the file is truncated"):
        load(saved(content[:length]))


@settings(max_examples=300)
@given(st.data(), st.integers(1, 255))
def test_any_changed_byte_is_caught(content, saved, data, bits):
    damaged = bytearray(content)
    damaged[data.draw(st.integers(0, 40) | st.integers(0, len(content) - 1))] ^= bits
    with pytest.raises(ValueError, match=r"damaged|truncated|limit|version|not a gpusvm model"):
        load(saved(damaged))


def test_a_newer_file(content, saved):
    with pytest.raises(ValueError, match=r"version 3.*upgrade gpusvm"):
        load(saved(content[:8] + struct.pack("<Q", 3) + content[16:]))


def test_other_files(content, saved):
    assert is_model_file(saved(content))
    for other in pickle.dumps(SVC()), b"svm_type c_svc\n":
        assert not is_model_file(saved(other))
        with pytest.raises(ValueError, match="not a gpusvm model file"):
            load(saved(other))


@pytest.mark.parametrize(
    ("sizes", "words"),
    [((2**26 + 1, 0), "limit"), ((0, 2**36 + 1), "limit"), ((2**26, 2**30), "truncated")],
)
def test_declared_sizes_are_not_allocated(content, saved, sizes, words):
    path = saved(content[:16] + struct.pack("<QQ", *sizes) + content[32:])
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=words):
            load(path)
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()


def rewritten(content, field, value):
    """With one field of the description changed, and the checksum made right."""
    length, array_bytes = struct.unpack_from("<QQ", content, 16)
    node = description = json.loads(content[32 : 32 + length])
    *parents, name = field.split(".")
    for parent in parents:
        node = node[parent]
    node[name] = value
    text = json.dumps(description).encode()
    body = content[:16] + struct.pack("<QQ", len(text), array_bytes) + text
    body += content[32 + length : -4]
    return body + struct.pack("<I", zlib.crc32(body))


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("type", "unknown"),
        ("estimator", "LinearSVC"),
        ("estimator", "SVR"),
        ("kernel", "cosine"),
        ("gamma", -1),
        ("n_features", 3),
        ("intercepts.shape", [2**40]),
        ("intercepts.shape", [5]),
        ("intercepts.offset", 2**40),
        ("intercepts.dtype", "|O8"),
        ("vectors.indices.offset", 0),
        ("coefficients", None),
        ("classes.strategy", "tree"),
        ("classes.sigmoids", [1]),
    ],
)
def test_a_description_that_makes_no_model(content, saved, field, value):
    assert load(saved(rewritten(content, "gamma", 0.25))).gamma_ == 0.25
    with pytest.raises(ValueError, match="the file is damaged"):
        load(saved(rewritten(content, field, value)))
