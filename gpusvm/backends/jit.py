"""Compiled loops. They run without the GIL, are cached on disk, and load Numba at first use."""

import functools
import hashlib
import inspect
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy import typing as npt
lazy from llvmlite import binding

lazy from gpusvm.backends.compiler import dispatcher_for

type NDArray = npt.NDArray[Any]  # in host memory, where loops can read it

# Otherwise loops run as Python, and can be stepped through.
ENABLED = os.environ.get("NUMBA_DISABLE_JIT", "0") == "0"
CACHE_LINE = 64  # bytes
LINE = CACHE_LINE // 8  # float64 values

# Fused multiply-adds only: the loops rely on infinities and on the order of their sums.
_OPTIONS = {"nogil": True, "fastmath": {"contract"}, "error_model": "numpy"}
_OPTIONS["no_cfunc_wrapper"] = True  # wrappers take as long to compile as a short loop


def compiled[Function: Callable[..., object]](function: Function) -> Function:
    """For loops that make no arrays. Counting references (_nrt) can triple their time."""
    return cast(Function, Loop(function, _nrt=False))


def inlined[Function: Callable[..., object]](function: Function) -> Function:
    """For the same, where a call would cost more than the work. Python must not call these."""
    return cast(Function, Loop(function, _nrt=False, forceinline=True, no_cpython_wrapper=True))


def reordering[Function: Callable[..., object]](function: Function) -> Function:
    """For a sum whose terms may be added in any order, which lets it be vectorised."""
    return cast(Function, Loop(function, _nrt=False, fastmath={"contract", "reassoc"}))


def allocating[Function: Callable[..., object]](function: Function) -> Function:
    return cast(Function, Loop(function, _nrt=True))


class Loop:
    any_used = False  # in this process

    def __init__(self, function: Callable[..., object], **options: object) -> None:
        functools.update_wrapper(self, function)
        self.py_func, self._options = function, _OPTIONS | options
        self._stamp = _stamp(function.__module__)  # now, since an upgrade may replace the files

    def __call__(self, *arguments: Any) -> Any:
        return self.dispatcher(*arguments)

    @functools.cached_property
    def dispatcher(self) -> Any:
        Loop.any_used = True
        return dispatcher_for(self.py_func, self._options, self._stamp)

    @property
    def _numba_type_(self) -> Any:
        """By which Numba knows it, inside another loop."""
        return self.dispatcher._numba_type_


def has_feature(name: str) -> bool:
    """Whether loops are compiled to use this part of the processor, as LLVM names it."""
    if (features := os.environ.get("NUMBA_CPU_FEATURES")) is None:
        features = binding.get_host_cpu_features().flatten()
    return f"+{name}" in features.split(",")


def readable(X: NDArray, rows: NDArray) -> tuple[NDArray, NDArray]:
    """An array that holds X[rows], and their places in it. Each other kind of array would have a
    loop compiled again, so it is read-only, in C order, and of float32 or float64."""
    if not (X.flags.c_contiguous and X.flags.aligned and X.dtype in (np.float32, np.float64)):
        X = np.ascontiguousarray(X[rows], np.result_type(X.dtype, np.float32))
        rows = np.arange(len(rows))
    return read_only(X), rows


def read_only(array: NDArray) -> NDArray:
    view = np.asarray(array).view()
    view.flags.writeable = False
    return view


def bits_of(value: Any) -> Any:
    """A float's bits, as an integer of the same width."""
    return value.view(f"i{value.itemsize}")


def prefetch(array: NDArray) -> None:
    """Have the start of an array on its way from memory. Python has no use for this."""


@functools.cache
def _stamp(name: str) -> str:
    """Of a module and all that it imports from its package, which compiled code has copies of."""
    root = Path(inspect.getfile(sys.modules[name.partition(".")[0]])).parent
    digest, names = hashlib.sha256(), [name]
    for module in map(sys.modules.__getitem__, names):  # the list grows
        digest.update(Path(inspect.getfile(module)).read_bytes())
        for label, value in vars(module).items():
            if label.isupper() and isinstance(value, int | float):  # a constant names no home
                digest.update(repr(value).encode())
            home = value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", "")
            file = getattr(sys.modules.get(home), "__file__", None) or ""
            # A package's own names depend on what has been imported so far.
            if file.startswith(str(root)) and "__init__" not in file and home not in names:
                names.append(home)
    return digest.hexdigest()
