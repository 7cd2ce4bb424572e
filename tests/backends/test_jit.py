import errno
import importlib
import inspect
import os
import pkgutil
import subprocess
import sys
from pathlib import Path

import numba
import pytest
from numba.core import caching

from gpusvm.backends import jit

SOURCES = {
    "caller": "from middle import step\n@compiled\ndef loop(x):\n    return step(x)",
    "middle": "import callee\n@compiled\ndef step(x):\n    return callee.scale(x)",
    "callee": "from sizes import FACTOR\n@compiled\ndef scale(x):\n    return FACTOR * x",
    "sizes": "FACTOR = 2",
}


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Imports a loop as a new process would."""
    for name, text in SOURCES.items():
        (tmp_path / f"{name}.py").write_text(f"from gpusvm.backends.jit import compiled\n{text}")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))

    def forget():
        jit._stamp.cache_clear()
        for name in SOURCES:
            sys.modules.pop(name, None)

    yield lambda: forget() or importlib.import_module("caller").loop
    forget()


def edit(path, old, new):
    path.write_text(path.read_text().replace(old, new))


def assert_cached(loop, result):
    assert loop(21) == result
    assert loop.dispatcher.stats.cache_hits
    assert not loop.dispatcher.stats.cache_misses


def test_the_internals_of_numba_are_as_compiler_py_takes_them(start):
    files, loop = caching.IndexDataCacheFile, start()
    for method, names in {
        files.__init__: "self cache_path filename_base source_stamp",
        files.save: "self key data",
        files.load: "self key",
        files._load_index: "self",
        caching.FunctionCache.save_overload: "self sig data",
    }.items():
        assert list(inspect.signature(method).parameters) == names.split()
    assert isinstance(numba.njit(edit)._cache, caching.NullCache)
    assert isinstance(caching.FunctionCache(loop.py_func)._cache_file, files)
    assert loop(21) == 42
    assert_cached(start(), 42)


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: data[::-1],
        lambda data: data[: len(data) // 4] + b"?" * 64 + data[len(data) // 4 + 64 :],
    ],
    ids=["empty", "truncated", "garbage", "overwritten in part"],
)
def test_a_damaged_cache_heals(start, tmp_path, suffix, damage):
    start()(21)
    for path in tmp_path.rglob(f"*.{suffix}"):
        path.write_bytes(damage(path.read_bytes()))
    loop = start()
    assert loop(21) == 42
    assert loop.dispatcher.stats.cache_misses
    assert_cached(start(), 42)


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
@pytest.mark.parametrize("suffix", [".nbi", ".nbc"])
def test_a_save_that_fails_neither_raises_nor_revives_old_code(
    start, tmp_path, monkeypatch, suffix, code
):
    def failing_open(path, mode):
        if mode == "wb" and suffix in path:
            raise OSError(code, "cannot write")
        return open(path, mode)

    start()(21)
    edit(tmp_path / "sizes.py", "2", "3")
    monkeypatch.setattr(caching, "open", failing_open, raising=False)
    assert start()(21) == 63
    assert start()(21) == 63


@pytest.mark.parametrize(
    ("name", "old", "new"), [("callee", "* x", "* x + 21"), ("sizes", "2", "3")]
)
def test_a_change_in_another_file_reaches_its_callers(start, tmp_path, name, old, new):
    assert start()(21) == 42
    edit(tmp_path / f"{name}.py", old, new)
    assert start()(21) == 63
    assert_cached(start(), 63)


def test_loops_compile_when_no_cache_folder_is_writable(monkeypatch):
    monkeypatch.setattr(numba.core.caching.CacheImpl, "_locator_classes", [])

    @jit.compiled
    def double(x):
        return 2 * x

    assert double(21) == 42
    assert double.dispatcher.stats.cache_path is None


@pytest.mark.parametrize(
    ("path", "parameters"),
    [
        ("numba.core.caching:FunctionCache.__init__", ["self", "py_func"]),
        ("numba.core.caching:FunctionCache.save_overload", ["self", "sig", "data"]),
        ("numba.core.caching:IndexDataCacheFile.save", ["self", "key", "data"]),
        ("numba.core.caching:IndexDataCacheFile.load", ["self", "key"]),
        ("numba.core.caching:IndexDataCacheFile._load_index", ["self"]),
        ("numba.core.caching:FunctionCache.load_overload", ["self", "sig", "target_context"]),
        ("numba.core.codegen:CPUCodegen.magic_tuple", ["self"]),
        ("numba.core.serialize:dumps", ["obj"]),
        ("numba.core.base:BaseContext.make_array", ["self", "typ"]),
        ("numba.core.base:BaseContext.get_value_type", ["self", "ty"]),
    ],
)
def test_each_internal_of_numba_is_as_compiler_py_expects(path, parameters):
    found = list(inspect.signature(pkgutil.resolve_name(path)).parameters)
    assert found == parameters, (
        f"Numba {numba.__version__} changed {path}: mend backends/compiler.py"
    )


@pytest.mark.parametrize("option", ["_nrt", "no_cfunc_wrapper", "no_cpython_wrapper"])
def test_numba_still_has_each_undocumented_option(option):
    assert hasattr(numba.core.options.DefaultOptions, option), "mend backends/compiler.py"


def test_fits_work_with_compilation_turned_off():
    script = """
import gpusvm.kernels.precision, gpusvm.solver.grams as grams, scipy.sparse as sp
from tests.estimators.support import *
X, y = task("SVC", 60)
for name in NAMES:
    assert_optimal(make(name).fit(*task(name, 60)), *task(name, 60))
assert_optimal(make("SVC", solver="platt").fit(X, y), X, y)
gpusvm.kernels.precision._SMALL_WORK = 0
grams.Grams.route = lambda *_, **__: grams.Route("rounds")
for rows, kernel in (X, "rbf"), (sp.csr_array(X), "rbf"), (X, "laplacian"):
    model = make("SVC", kernel=kernel, probability=True).fit(rows, y)
    assert model.report_.precision == "float32"
    assert_optimal(model, X, y)
    assert model.score(rows, y) > 0.8
"""
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    root = Path(__file__).parents[2]
    subprocess.run([sys.executable, "-Werror", "-c", script], env=environment, cwd=root, check=True)
