"""What a new process has to load and to compile."""

import io
import pickle
import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.metrics.pairwise import rbf_kernel

import gpusvm
from gpusvm.backends import compiler, jit
from gpusvm.backends.cpu import loops
from gpusvm.kernels.formulas import FORMULAS
from tests.estimators.support import blobs, values


def run(script, folder):
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=folder, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_loaded_model_predicts_small_batches_without_numba(tmp_path):
    X, y = blobs(n=1500, d=30, classes=3)
    wide = sp.random_array((1500, 30_000), density=1e-3, format="csr", rng=0)
    fits = [(gpusvm.SVC(kernel=kernel), X) for kernel in FORMULAS]
    fits += [(gpusvm.SVC(kernel=kernel), wide) for kernel in ("rbf", "linear")]
    fits += [(gpusvm.SVC(kernel="precomputed"), rbf_kernel(X)), (gpusvm.LinearSVC(), X)]
    fits += [(gpusvm.SVR(), sp.csr_array(X)), (gpusvm.SVC(probability=True), X)]
    for number, (model, rows) in enumerate(fits):
        gpusvm.save(model.fit(rows, y), tmp_path / str(number))
    expected = [(rows[:3], values(model, rows[:3])) for model, rows in fits]
    (tmp_path / "expected").write_bytes(pickle.dumps(expected))
    script = """
import pickle, sys, gpusvm
for number, (rows, values) in enumerate(pickle.load(open("expected", "rb"))):
    model = gpusvm.load(str(number))
    model.predict(rows[:1])
    assert abs(getattr(model, "decision_function", model.predict)(rows) - values).max() < 1e-3
    assert "numba" not in sys.modules, model
model.predict_proba(rows)
assert "numba" not in sys.modules
for _ in range(600):
    model.predict(rows)
assert "numba" in sys.modules
"""
    run(script, tmp_path)


def test_no_kind_of_array_has_a_loop_compiled_again(tmp_path):
    X, y = blobs(n=3000, d=30)
    X = X.round()
    np.save(tmp_path / "X.npy", X)
    for dtype in np.float64, np.float32:
        gpusvm.SVC().fit(X.astype(dtype), y)
    before = len(loops.moments.dispatcher.signatures)
    for given in np.load(tmp_path / "X.npy", "r"), np.asfortranarray(X), X.astype(np.int8):
        gpusvm.SVC().fit(given, y)
    assert len(loops.moments.dispatcher.signatures) == before == 2


def test_compile_reaches_every_loop(tmp_path):
    script = """
import gc, importlib, pkgutil, gpusvm, gpusvm.cli
from gpusvm.backends.jit import Loop
assert gpusvm.cli.main(["compile"]) == 0
for module in pkgutil.walk_packages(gpusvm.__path__, "gpusvm."):
    if not {"cuda", "device", "__main__"} & set(module.name.split(".")):
        importlib.import_module(module.name)
loops = [each for each in gc.get_objects() if type(each) is Loop]
called = {name for loop in loops for name in loop.py_func.__code__.co_names}
print([x.__name__ for x in loops if not x.dispatcher.signatures and x.__name__ not in called
       and not x._options.get("forceinline") and x.__name__ != "_record_gaps"])  # a GPU's
"""
    *_, done, missed = run(script, tmp_path).splitlines()
    assert done.startswith("Compiled for this processor")
    assert missed == "[]"


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize("stream", [Terminal, io.StringIO])
def test_only_a_terminal_is_told_of_compiling_and_only_once(monkeypatch, tmp_path, stream):
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(compiler.Notice, "is_due", True)
    monkeypatch.setattr(sys, "stderr", stream())
    double = jit.compiled(lambda x: 2 * x)
    assert double(1) + double(0.5) == 3
    assert sys.stderr.getvalue().count("gpusvm: compiling") == (stream is Terminal)


def test_code_that_was_compiled_for_another_processor_is_reported(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    (tmp_path / "loop.py").write_text(
        "from gpusvm.backends.jit import compiled\nf = compiled(lambda: 1)"
    )
    script = "import sys, loop; sys.stderr = sys.stdout; loop.f()"
    assert run(script, tmp_path) == ""
    monkeypatch.setenv("NUMBA_CPU_NAME", "generic")
    assert "another processor" in run(script, tmp_path)
