import ast
import subprocess
import sys
from pathlib import Path

import pytest

import gpusvm

PUBLIC = {
    "to_sklearn",
    "from_sklearn",
    "LinearSVC",
    "LinearSVR",
    "SVC",
    "NuSVC",
    "SVR",
    "NuSVR",
    "OneClassSVM",
    "SVCCV",
    "SVRCV",
    "save",
    "load",
}
OPTIONAL = {"cupy", "cupyx", "dask", "distributed", "matplotlib", "pandas", "polars"}


def modules_after(code):
    script = f"import sys\n{code}\nprint(*sys.modules)"
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    return set(run.stdout.split())


def test_the_public_names():
    assert set(gpusvm.__all__) == PUBLIC | {"BackendFallbackWarning"}
    assert all(getattr(gpusvm, name).__name__ == name for name in gpusvm.__all__)
    with pytest.raises(AttributeError, match="LogisticRegression"):
        _ = gpusvm.LogisticRegression


def test_import_loads_no_optional_package():
    assert not modules_after("import gpusvm") & OPTIONAL


def test_a_fit_loads_no_optional_package_beyond_those_of_sklearn():
    fit = "import gpusvm\ngpusvm.SVC().fit([[0], [1]], [0, 1]).predict([[2]])"
    assert modules_after(fit) & OPTIONAL <= modules_after("import sklearn.svm")


def test_only_one_module_imports_what_is_private_to_sklearn():
    names = set()
    for path in Path(gpusvm.__file__).parent.rglob("*.py"):
        if path.name == "sklearn_state.py":  # whose job that is
            continue
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                names |= {prefix + alias.name for alias in node.names}
    from_sklearn = {name for name in names if name.startswith("sklearn.")}
    assert "sklearn.base.clone" in from_sklearn
    assert not {name for name in from_sklearn if "._" in name or ".externals." in name}
