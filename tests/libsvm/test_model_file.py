from argparse import Namespace
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.pipeline import make_pipeline

from gpusvm import SVC, SVCCV, SVR, NuSVC, NuSVR, OneClassSVM, load, save
from gpusvm.estimators.fitted_state import from_record, to_record
from gpusvm.estimators.scaling import RangeScaler
from gpusvm.io import read_libsvm_model, write_libsvm_model
from gpusvm.libsvm import model_file
from gpusvm.libsvm.model_file import libsvm_obstacle
from gpusvm.libsvm.prediction import prepare
from tests.io.models import outputs, samples

X, y = samples()
LABELS = np.array([7, -2, 30, 4])
TEST = samples(rows=300, seed=1)[0]
TYPES = [SVC, NuSVC, OneClassSVM, SVR, NuSVR]
KERNELS = ["linear", "poly", "rbf", "sigmoid", "precomputed"]
# At x = 0 each class wins one pair, so the vote is tied.
MODEL = """svm_type c_svc
kernel_type polynomial
degree 1
gamma 1
coef0 0
nr_class 3
total_sv 3
rho -1 1 -1
label 5 1 3
probA -1 -2 -3
probB 0.1 0.2 0.3
nr_sv 1 1 1
SV
0.5 0.25 1:1 3:2
-0.5 1 2:1
-0.25 -1
"""


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return str(tmp_path_factory.mktemp("models") / "model")


@pytest.fixture(scope="module")
def svmutil():
    return pytest.importorskip("libsvm.svmutil")


def widened(model, n_features):
    return from_record(model_file.widened(to_record(model), n_features))


def ours(rows, kernel):
    return rbf_kernel(rows, X) if kernel == "precomputed" else rows


def theirs(rows, kernel):
    first = (lambda i: {0: i + 1}) if kernel == "precomputed" else (lambda i: {})
    return [first(i) | dict(enumerate(row, 1)) for i, row in enumerate(ours(rows, kernel).tolist())]


def assert_agree(model, file, kernel="rbf"):
    """The model and LIBSVM, given this file, say the same of every test row."""
    from libsvm import svmutil

    reference, rows = svmutil.svm_load_model(file), theirs(TEST, kernel)
    # Not svmutil.svm_predict, which overruns its buffer on a nu-SVC of more than two classes.
    nodes = [svmutil.gen_svm_nodearray(row, isKernel=kernel == "precomputed")[0] for row in rows]
    predicted = [svmutil.libsvm.svm_predict(reference, row) for row in nodes]
    assert_allclose(model.predict(ours(TEST, kernel)), predicted, rtol=0, atol=1e-9)
    if isinstance(model, OneClassSVM):
        values = svmutil.svm_predict([], rows, reference, "-q")[2]
        assert_allclose(model.decision_function(ours(TEST, kernel)), np.ravel(values), atol=1e-9)
    if hasattr(model, "predict_proba"):
        chances = np.array(svmutil.svm_predict([], rows, reference, "-q -b 1")[2])
        # With more than two classes, LIBSVM iterates to a tolerance of 0.005 / classes.
        atol = 1e-6 if len(model.classes_) == 2 else 5e-3
        expected = chances[:, np.argsort(reference.get_labels())]
        assert_allclose(model.predict_proba(ours(TEST, kernel)), expected, rtol=0, atol=atol)


CASES = [(kind, kernel, 4) for kind in TYPES for kernel in KERNELS]
CASES += [(SVC, "rbf", 2), (NuSVC, "precomputed", 2)]


@pytest.mark.libsvm
@pytest.mark.parametrize(("kind", "kernel", "classes"), CASES)
def test_we_read_libsvms_models(svmutil, kind, kernel, classes, file):
    options = f"-q -b 1 -s {TYPES.index(kind)} -t {KERNELS.index(kernel)} -g 0.3 -r 0.2 -d 2"
    rows, labels = theirs(X, kernel), LABELS[y % classes].tolist()
    problem = svmutil.svm_problem(labels, rows, isKernel=kernel == "precomputed")
    svmutil.svm_save_model(file, svmutil.svm_train(problem, options))
    model = read_libsvm_model(file, n_features=ours(X, kernel).shape[1])
    assert type(model) is kind
    if kind in (SVC, NuSVC):
        assert model.probability
        assert_array_equal(model.label_order_, LABELS[:classes])
        assert_array_equal(model.classes_, np.sort(LABELS[:classes]))
    assert_agree(model, file, kernel)


@pytest.mark.libsvm
@pytest.mark.parametrize(("kind", "kernel", "classes"), CASES)
def test_libsvm_reads_our_models(kind, kernel, classes, file):
    options = {"probability": True, "random_state": 0} if kind in (SVC, NuSVC) else {}
    options |= {"nu": 0.9} if kind is NuSVC else {}
    model = kind(kernel=kernel, coef0=0.2, degree=2, **options)
    write_libsvm_model(model.fit(ours(X, kernel), LABELS[y % classes]), file)
    assert_agree(model, file, kernel)


@pytest.mark.libsvm
@settings(max_examples=25)
@given(st.integers(2, 5).flatmap(lambda n: st.permutations(range(n))), st.integers(0, 99))
def test_any_label_order_round_trips(svmutil, file, order, seed):
    rows, labels = samples(len(order), 30, seed)
    model = SVC(probability=True, random_state=0).fit(sp.csr_array(rows), labels)
    write_libsvm_model(model, file, label_order=order)
    found = read_libsvm_model(file)
    assert found.label_order_.tolist() == svmutil.svm_load_model(file).get_labels() == order
    assert found.gamma_ == model.gamma_
    for name in "intercept_", "probA_", "probB_", "n_support_":
        assert_array_equal(getattr(found, name), getattr(model, name))
    for name in "dual_coef_", "support_vectors_":
        assert_array_equal(getattr(found, name).toarray(), getattr(model, name).toarray())
    assert_agree(found, file)


@pytest.mark.libsvm
def test_ties_follow_the_files_order_through_every_copy(svmutil, saved, file):
    model = read_libsvm_model(path := saved(MODEL))
    assert svmutil.svm_predict([], [{}], svmutil.svm_load_model(str(path)), "-q")[0] == [5]
    save(model, file)
    copies = [model, load(file), widened(model, 5)]
    write_libsvm_model(load(file), file)
    for copy in *copies, read_libsvm_model(file):
        assert copy.predict(np.zeros((1, copy.n_features_in_))) == [5]


@pytest.mark.libsvm
def test_a_search_writes_its_best_model(file):
    model = SVCCV(Cs=[1, 10], gammas=[0.5], cv=2).fit(X, y)
    write_libsvm_model(model, file)
    assert_agree(model, file)
    with pytest.raises(ValueError, match="refit=False"):
        write_libsvm_model(model.set_params(refit=False).fit(X, y), file)


@pytest.mark.libsvm
def test_no_support_vectors(file):
    write_libsvm_model(model := SVR(epsilon=100).fit(X, y), file)
    assert_agree(model, file)
    assert_agree(read_libsvm_model(file, n_features=4), file)


@pytest.mark.libsvm
def test_a_class_with_no_weight(file):
    write_libsvm_model(model := SVC().fit(X, y, sample_weight=y != 1), file)
    assert_agree(model, file)
    assert_agree(read_libsvm_model(file), file)
    with pytest.raises(ValueError, match="probabilities for class 1, which has no weight"):
        write_libsvm_model(SVC(probability=True).fit(X, y, sample_weight=y != 1), file)


@pytest.mark.libsvm
def test_wider_data_is_predicted_as_libsvm_does(file):
    write_libsvm_model(model := SVR().fit(X[:, :2], y), file)
    assert_agree(read_libsvm_model(file, n_features=4), file)
    assert_agree(widened(model, 4), file)
    assert model.n_features_in_ == read_libsvm_model(file, n_features=1).n_features_in_ == 2
    with pytest.raises(ValueError, match="has 2 features, more than 1"):
        widened(model, 1)
    with pytest.raises(ValueError, match="beyond the limit"):
        widened(model, 2**40)


@pytest.mark.libsvm
def test_the_width_survives_features_that_are_all_zero(file):
    write_libsvm_model(model := SVC().fit(X * [1, 1, 0, 0], y), file)
    assert_agree(model, file)
    assert_agree(read_libsvm_model(file), file)


def test_a_scaled_search_ignores_new_features():
    model = make_pipeline(RangeScaler(), SVCCV(Cs=[1], gammas=[1], cv=2)).fit(X[:, :2], y)
    svm, seen = prepare(model, TEST, None, Namespace(probability=0, backend="numpy", threads=1))
    assert_allclose(svm.decision_function(seen), model.decision_function(TEST[:, :2]), atol=1e-9)


@pytest.mark.parametrize(
    ("estimator", "labels", "words"),
    [
        (SVR(kernel="laplacian"), y, "the kernel 'laplacian'"),
        (SVC(kernel=np.inner), y, "the kernel 'inner'"),
        (SVC(multiclass="ovr"), y, "multiclass='ovr'"),
        (SVC(multiclass="tree"), y, "multiclass='tree'"),
        (SVC(break_ties=True), y, "break_ties=True"),
        (SVC(), np.array(["cat", "dog"])[y % 2], "the label 'cat'"),
        (SVC(), y > 1, "the label False"),
        (SVC(), y * 2**31, "the label 2147483648"),
        (make_pipeline(RangeScaler(), SVC()), y, "scaling"),
    ],
)
def test_what_the_format_cannot_hold(estimator, labels, words, tmp_path):
    assert words in libsvm_obstacle(estimator, labels)
    with pytest.raises(ValueError, match=words):
        write_libsvm_model(estimator.fit(X, labels), tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_the_fitted_model_counts_and_not_later_parameters(file):
    model = SVC(multiclass="ovr").fit(X, y).set_params(multiclass="ovo")
    with pytest.raises(ValueError, match="multiclass='ovr'"):
        write_libsvm_model(model, file)


def test_obstacles_depend_on_the_labels():
    assert libsvm_obstacle(SVC(multiclass="ovr", break_ties=True), [1.0, -1.0]) is None
    assert libsvm_obstacle(SVR(), [0.5]) is libsvm_obstacle(SVC()) is None
    assert "the label 0.5" in libsvm_obstacle(SVC(), [0.5, 1])


@pytest.mark.parametrize("order", [[0, 1, 2], [0, 1, 2, 2], [0, 1, 2, 9]])
def test_a_wrong_label_order(order, file):
    with pytest.raises(ValueError, match=r"each of \[0, 1, 2, 3\] once"):
        write_libsvm_model(SVC().fit(X, y), file, label_order=order)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + MODEL,
        MODEL.replace("\n", "\r\n"),
        MODEL.replace("\n", " \n\n  "),
        MODEL.replace(" ", "\t"),
    ],
)
def test_saved_forms(saved, text):
    expected = outputs(read_libsvm_model(saved(MODEL)), TEST[:, :3])
    assert_equal(outputs(read_libsvm_model(saved(text)), TEST[:, :3]), expected)


def test_indices_from_zero(saved, file):
    model = read_libsvm_model(saved(MODEL.replace("1:1", "0:1")), zero_based=True)
    assert_array_equal(model.support_vectors_.toarray()[-1], [1, 0, 0, 2])
    write_libsvm_model(model, file)
    assert " 0:1 3:2 " in Path(file).read_text()


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("c_svc", "svc", "line 1: svm_type is 'svc'"),
        ("svm_type c_svc", "1 1:0.5", "line 1: '1 1:0.5' is not a line of a LIBSVM model"),
        ("gamma 1\n", "", "no gamma line"),
        ("gamma 1", "gamma 0,5", "line 4: gamma is '0,5'"),
        ("gamma 1", "gamma -1", "impossible value for gamma"),
        ("coef0 0", "gamma 2", "line 5: there is a second gamma line"),
        ("nr_class 3", "nr_class 1", "line 6: nr_class is 1"),
        ("nr_class 3", "nr_class 2000000000", "label has 3 values, not 2,000,000,000"),
        ("total_sv 3", "total_sv 2000000000", "total_sv is 2,000,000,000"),
        ("rho -1 1", "rho nan 1", "line 8: rho is 'nan'"),
        ("label 5 1", "label 5 5", "a label twice"),
        ("label 5", "label 5.5", "line 9: label is 5.5"),
        ("label 5", "label 1234567890123456701", "line 9: label is 1234567890123456701, not"),
        ("-0.25 -1\n", "-0.25 -1\n# gpusvm columns [3]\n", "a table's columns, is damaged"),
        ("probB 0.1 0.2 0.3\n", "", "no probB line"),
        ("-0.5 1 2:1", "-0.5 2:1", "line 15: a coefficient is '2:1'"),
        ("-0.5 1 2:1", "-0.5 1 1 2:1", "line 15: expected index:value"),
        ("3:2", "99999999999:2", "line 14: feature index 99999999999 is beyond the limit"),
        ("-0.25 -1\n", "", "total_sv is 3, but 2 vectors follow"),
        ("polynomial", "precomputed", "must be 0:ROW"),
    ],
)
def test_damage_is_named(saved, old, new, words):
    with pytest.raises(ValueError, match=rf"data\.txt: .*{words}"):
        read_libsvm_model(saved(MODEL.replace(old, new)))


def test_our_own_file_is_recognised(file):
    save(SVR().fit(X, y), file)
    with pytest.raises(ValueError, match=r"use gpusvm\.load"):
        read_libsvm_model(file)


def test_every_truncation_is_refused(saved):
    for length in range(len(MODEL)):
        with pytest.raises(ValueError, match=r"truncated|vectors follow|not a line"):
            read_libsvm_model(saved(MODEL[:length]))


@settings(max_examples=300)
@given(st.integers(0, len(MODEL)), st.integers(0, 3), st.text("019-.e: \n#x\0é", max_size=3))
def test_any_edit_gives_a_working_model_or_a_clear_error(saved, at, length, text):
    path = saved(MODEL[:at] + text + MODEL[at + length :])
    try:
        model = read_libsvm_model(path)
    except ValueError as error:
        message = str(error)
    else:
        assert model.predict(sp.csr_array((1, model.n_features_in_)))[0] in model.label_order_
        return
    assert message.startswith(f"{path}: ")
