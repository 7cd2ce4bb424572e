import gzip
import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

from gpusvm import load

CASES = [
    ("two", ""),
    ("two", "-t 0 -c 0.5 -h 0"),
    ("two", "-w1 4 -w-1 0.5 -m 10"),
    ("four", "-t 1 -d 2 -r 1 -g 0.3"),
    ("four", "-c 30 -g 2"),
    ("four", "-s 1 -n 0.4"),
    ("two", "-t 3 -r -1e-1 -g 0.02"),
    ("two", "-s 2 -n 0.2"),
    ("real", "-s 3 -p 0.2 -c 3"),
    ("real", "-s 4 -n 0.3"),
]


def header(path):
    lines = Path(path).read_text().partition("\nSV\n")[0].splitlines()
    return {line.split()[0]: line.split()[1:] for line in lines}


@pytest.mark.libsvm
@pytest.mark.parametrize(("name", "flags"), CASES)
def test_the_same_flags_give_the_same_model(gpusvm, libsvm, name, flags):
    gpusvm(f"train -e 1e-7 {flags} {name}")
    libsvm(f"svm-train -e 1e-7 {flags} {name} theirs")
    ours, theirs = header(f"{name}.model"), header("theirs")
    assert ours.get("label") == theirs.get("label")
    assert_allclose(np.array(ours["rho"], float), np.array(theirs["rho"], float), atol=1e-4)

    for model in f"{name}.model", "theirs":
        said = libsvm(f"svm-predict {name}.t {model} expected")
        assert gpusvm(f"predict {name}.t {model} {model}.out").out == said
        assert_allclose(np.loadtxt(f"{model}.out"), np.loadtxt("expected"), atol=1e-9)
    assert_allclose(np.loadtxt(f"{name}.model.out"), np.loadtxt("theirs.out"), atol=1e-4)


@pytest.mark.libsvm
@pytest.mark.parametrize("name", ["two", "four"])
def test_probabilities_are_written_as_svm_predict_writes_them(gpusvm, libsvm, name):
    gpusvm(f"train -b 1 {name} model")
    said = libsvm(f"svm-predict -b 1 {name}.t model theirs")
    assert gpusvm(f"predict -b 1 {name}.t model ours").out == said
    ours, theirs = (Path(path).read_text().splitlines() for path in ("ours", "theirs"))
    assert ours[0] == theirs[0]
    # LIBSVM stops coupling the pairs at 0.005 / classes.
    assert_allclose(np.loadtxt(ours[1:]), np.loadtxt(theirs[1:]), atol=5e-3)


@pytest.mark.libsvm
@pytest.mark.parametrize("rows", ["1 1:0.5\n2 2:-1\n", "1 1:0.5 9:1.5\n2 2:-1 5:1\n"])
@pytest.mark.parametrize("model", ["model", "model.gpusvm"])
def test_narrower_and_wider_files(gpusvm, libsvm, rows, model):
    Path("other").write_text(rows)
    gpusvm("train -s 3 real model")
    gpusvm("train -s 3 real model.gpusvm")
    libsvm("svm-predict other model theirs")
    gpusvm(f"predict other {model} ours")
    assert_allclose(np.loadtxt("ours"), np.loadtxt("theirs"), atol=1e-9)


@pytest.mark.libsvm
def test_a_precomputed_kernel(gpusvm, libsvm):
    X = load_svmlight_file("four")[0]
    for name in "four", "four.t":
        rows, y = load_svmlight_file(name)
        with open(f"{name}.k", "w") as file:
            for serial, (label, row) in enumerate(zip(y, (rows @ X.T).toarray(), strict=True), 1):
                print(int(label), *(f"{j}:{v}" for j, v in enumerate([serial, *row])), file=file)
    libsvm("svm-train -t 4 -e 1e-7 four.k theirs")
    libsvm("svm-predict four.t.k theirs expected")
    gpusvm("train -t 4 -e 1e-7 four.k ours")
    gpusvm("train -t 4 -e 1e-7 four.k ours.gpusvm")
    for model in "ours", "ours.gpusvm", "theirs":
        gpusvm(f"predict four.t.k {model} out")
        if model != "ours.gpusvm":  # which gives a tied vote to the smallest label
            assert Path("out").read_text() == Path("expected").read_text()
        assert np.mean(np.loadtxt("out") == np.loadtxt("expected")) > 0.9


@pytest.mark.libsvm
@pytest.mark.parametrize("flags", ["", "-l 0", "-l -2 -u 0.5 -y -1 1"])
def test_scale_writes_what_svm_scale_writes(gpusvm, libsvm, flags):
    assert gpusvm(f"scale {flags} -s ours real").out == libsvm(f"svm-scale {flags} -s theirs real")
    assert Path("ours").read_text() == Path("theirs").read_text()
    Path("narrow").write_text("1 1:2\n3\n")
    Path("wide").write_text("1 1:2 8:1\n3 5:1\n")
    for name in "real.t", "narrow", "wide":
        assert gpusvm(f"scale -r theirs {name}").out == libsvm(f"svm-scale -r ours {name}")


@pytest.mark.libsvm
def test_kept_scaling_has_the_default_gamma_of_scaled_files(gpusvm, libsvm):
    Path("flat").write_text(Path("two").read_text().replace("\n", " 6:3\n"))
    Path("scaled").write_text(libsvm("svm-scale flat"))
    libsvm("svm-train scaled theirs")
    gpusvm("train --scale flat ours.gpusvm")
    assert load("ours.gpusvm")[-1].gamma == pytest.approx(float(header("theirs")["gamma"][0]))


@pytest.mark.libsvm
@pytest.mark.parametrize("trained", ["real", "zero"])
def test_index_0_is_a_feature_like_any_other(gpusvm, libsvm, trained):
    for suffix in "", ".t":
        dump_svmlight_file(*load_svmlight_file(f"real{suffix}"), f"zero{suffix}", zero_based=True)
    libsvm(f"svm-train -s 3 -e 1e-7 {trained} theirs")
    gpusvm(f"train -s 3 -e 1e-7 {trained} ours")
    gpusvm(f"train -s 3 -e 1e-7 {trained} ours.gpusvm")
    for tested in "real.t", "zero.t":
        libsvm(f"svm-predict {tested} theirs expected")
        libsvm(f"svm-predict {tested} ours out")
        assert_allclose(np.loadtxt("out"), np.loadtxt("expected"), atol=1e-4)
        for model in "theirs", "ours", "ours.gpusvm":
            gpusvm(f"predict {tested} {model} out")
            assert_allclose(np.loadtxt("out"), np.loadtxt("expected"), atol=1e-4)


@pytest.mark.libsvm
def test_scale_keeps_index_0(gpusvm, libsvm):
    Path("zero").write_text("1 0:1 1:4\n2 0:2 2:1\n3 0:5 1:2\n")
    assert gpusvm("scale -s ranges zero").out == libsvm("svm-scale zero")
    Path("other").write_text("1 0:3 1:1\n")
    assert gpusvm("scale -r ranges other").out == libsvm("svm-scale -r ranges other")


@pytest.mark.libsvm
@pytest.mark.parametrize(
    "command", ["train", "tune --no-scale -c 1 -g 0.2 --scoring neg_max_error"]
)
def test_the_noise_of_a_regression(gpusvm, libsvm, command):
    Path("few").write_text("".join(Path("real").read_text().splitlines(True)[:5]))
    gpusvm(f"{command} -s 3 -b 1 -e 1e-7 few ours")  # five folds of five rows leave no choice
    libsvm("svm-train -s 3 -b 1 -e 1e-7 -g 0.2 few theirs")
    assert float(*header("ours")["probA"]) == pytest.approx(float(*header("theirs")["probA"]), 1e-4)
    for model in "ours", "theirs":
        said = libsvm(f"svm-predict -b 1 real.t {model} expected")
        assert gpusvm(f"predict -b 1 real.t {model} out").out == said
        assert_allclose(np.loadtxt("out"), np.loadtxt("expected"), atol=1e-9)


@pytest.mark.libsvm
def test_libsvm_reads_a_model_that_lists_a_tables_columns(gpusvm, libsvm):
    X, y = load_svmlight_file("four")
    np.savetxt("table", np.c_[y, X.toarray()], delimiter=",", header="y,a:1,b,ç,d,e", comments="")
    gpusvm("train --label y table model")
    first, *_ = gpusvm("predict table model ours").out.splitlines(keepends=True)
    assert libsvm("svm-predict four model theirs") == first
    assert Path("ours").read_text() == Path("theirs").read_text()


def right(run):
    return int(re.search(r"\((\d+)/", run.out)[1])


def number(name, run):
    return float(re.search(rf"{name} = ([-.\d]+)", run.out)[1])


@pytest.mark.parametrize(
    ("name", "flags", "expected", "objective"),
    [
        ("svmguide1", "", 2677, -1061.5289),
        ("svmguide1", "--scale", 3846, -507.3070),
        ("svmguide1", "--scale -c 2 -g 2", 3875, None),
        ("svmguide3", "", 1, -545.9010),
        ("svmguide3", "--scale", 5, -551.0025),
        ("svmguide3", "--scale -c 128 -g 0.125", 36, None),
    ],
)
def test_the_practical_guide(gpusvm, data, name, flags, expected, objective):
    model = "m.gpusvm" if flags else "m"
    trained = gpusvm(f"train {flags} '{data}/libsvm/{name}.gz' {model}")
    assert abs(right(gpusvm(f"predict '{data}/libsvm/{name}.t.gz' {model} out")) - expected) <= 1
    if objective:
        assert number("obj", trained) == pytest.approx(objective, abs=0.01)


def test_the_practical_guide_through_scaled_files(gpusvm, data):
    gpusvm(f"scale -s ranges -o train '{data}/libsvm/svmguide1.gz'")
    gpusvm(f"scale -r ranges -o test '{data}/libsvm/svmguide1.t.gz'")
    gpusvm("train train")
    assert abs(right(gpusvm("predict test train.model out")) - 3846) <= 1


def test_heart_scale(gpusvm, data):
    Path("heart").write_bytes(gzip.decompress((data / "libsvm/heart_scale.gz").read_bytes()))
    trained = gpusvm("train heart")
    assert number("obj", trained) == pytest.approx(-100.8773, abs=1e-3)
    assert number("rho", trained) == pytest.approx(0.4245, abs=1e-3)
    assert number("nSV", trained) == 132
    assert right(gpusvm("predict heart heart.model out")) == 234


def test_tuning_raw_svmguide1(gpusvm, data):
    gpusvm(f"tune '{data}/libsvm/svmguide1.gz' m.gpusvm")
    assert right(gpusvm(f"predict '{data}/libsvm/svmguide1.t.gz' m.gpusvm out")) >= 0.965 * 4000
