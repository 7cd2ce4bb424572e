"""Serve `sklearn.svm` from gpusvm, with no edit to a script or to the libraries that it uses.

python -m gpusvm.accel SCRIPT [ARGUMENTS]     %load_ext gpusvm.accel     gpusvm.accel.install()
"""

import inspect
import runpy
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import sklearn.svm  # noqa: F401  (so that it is among the modules)
from joblib import register_parallel_backend
from joblib.parallel import LokyBackend

from gpusvm.estimators.fitted_state import ESTIMATORS
from gpusvm.estimators.sklearn_state import THEIRS

__all__ = ["install", "uninstall"]

_USAGE = "usage: python -m gpusvm.accel (SCRIPT | -m MODULE) [ARGUMENTS]"

_replaced: list[tuple[dict[str, Any], str]] = []
_imported_before: set[str] = set()  # empty unless it is installed


def install() -> None:
    """Make the classes of `sklearn.svm` gpusvm's, also where they are imported already.

    joblib's default workers do the same. Pickles of scikit-learn's own models open as before.
    """
    if not _imported_before:
        _imported_before.update(sys.modules)
    for name, module in list(sys.modules.items()):
        if not name.startswith(("sklearn.svm.", "gpusvm.")):
            _replaced.extend(_replace(module, THEIRS, ESTIMATORS))
    register_parallel_backend("loky", _InstallingBackend)


def uninstall() -> None:
    """Undo `install`. Estimators that exist already stay as they are."""
    if not _imported_before:
        return
    while _replaced:
        names, name = _replaced.pop()
        if name in names and (value := names[name]) in ESTIMATORS.values():
            names[name] = THEIRS[value.__name__]
    for name, module in list(sys.modules.items()):
        if name not in _imported_before and _holds(module, ESTIMATORS) and not _names_us(module):
            _replace(module, ESTIMATORS, THEIRS)
    _imported_before.clear()
    register_parallel_backend("loky", LokyBackend)


class _InstallingBackend(LokyBackend):
    def configure(self, *arguments: Any, **options: Any) -> Any:
        given = self.backend_kwargs | options
        start = partial(_start_worker, given.get("initializer"))
        return super().configure(*arguments, **options | {"initializer": start})


def _start_worker(initializer: Any, *arguments: Any) -> None:
    install()
    if initializer:
        initializer(*arguments)


def load_ipython_extension(shell: Any) -> None:
    install()


def unload_ipython_extension(shell: Any) -> None:
    uninstall()


def _holds(module: ModuleType, classes: dict[str, Any]) -> dict[str, str]:
    """Its names for any of these classes."""
    known = {id(kind): name for name, kind in classes.items()}
    names = dict(vars(module)) if type(module) is ModuleType else {}
    return {name: known[id(value)] for name, value in names.items() if id(value) in known}


def _replace(
    module: ModuleType, old: dict[str, Any], new: dict[str, Any]
) -> list[tuple[dict[str, Any], str]]:
    held = _holds(module, old)
    for name, kind in held.items():
        setattr(module, name, new[kind])
    return [(vars(module), name) for name in held]


def _names_us(module: ModuleType) -> bool:
    """If so, it may have asked for gpusvm's classes by name."""
    with suppress(OSError, TypeError):
        return "gpusvm" in inspect.getsource(module)
    return True


def main(arguments: list[str]) -> None:
    is_module = arguments[:1] == ["-m"]
    words = arguments[1:] if is_module else arguments
    if not words or words[0] in ("-h", "--help"):
        sys.exit(_USAGE)
    sys.argv = words
    if not (is_module or Path(sys.argv[0]).exists()):
        sys.exit(f"gpusvm.accel: there is no file {sys.argv[0]}\n{_USAGE}")
    install()
    if is_module:
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    else:
        sys.path[0] = str(Path(sys.argv[0]).resolve().parent)
        runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    import gpusvm.accel  # the copy that a script's own `uninstall` will find

    gpusvm.accel.main(sys.argv[1:])
