"""The rules of docs/design.md, read off the imports."""

import ast
from pathlib import Path

import pytest

import gpusvm

ROOT = Path(gpusvm.__file__).parent
# From the bottom up.
LAYERS = [
    *("backends", "kernels", "solver", "model", "cluster", "training", "estimators", "io"),
    *("libsvm", "data_files", "plot", "accel", "svmutil", "cli", "__main__", "__init__"),
]
FILES = pytest.mark.parametrize(
    "file", sorted(str(f.relative_to(ROOT)) for f in ROOT.rglob("*.py"))
)


def imports(file):
    for node in ast.walk(ast.parse((ROOT / file).read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@FILES
def test_imports_point_down_and_keep_to_their_side(file):
    layer = Path(file).parts[0].removesuffix(".py")
    if Path(file) == Path("io/__init__.py"):  # it only gathers the public names
        layer = "__init__"
    for name in imports(file):
        parts = name.split(".")
        if parts[0] == "gpusvm" and parts[1:] and parts[1] in LAYERS:
            assert LAYERS.index(parts[1]) <= LAYERS.index(layer), name
        if name.startswith(("gpusvm.backends.cpu", "gpusvm.backends.cuda")):
            assert layer == "backends" or Path(file).parent.name in (
                "strips",
                "device",
                "linear",
            ), name
        if name.startswith(("numba.core", "numba.extending")):
            assert Path(file).name == "compiler.py", name
