"""How loops are compiled: without the GIL, and cached on disk.

All use of Numba's internals is here, and tests/backends/test_jit.py names each one.
"""

import functools
import hashlib
import inspect
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

import numba.extending
import numpy as np
from llvmlite import ir
from numba.core import caching, serialize
from numba.core.codegen import get_host_cpu_features
from numpy import typing as npt

type NDArray = npt.NDArray[Any]  # in host memory, where loops can read it

ENABLED = not numba.config.DISABLE_JIT  # or else loops run as Python, and can be stepped through

# Fused multiply-adds only: the loops rely on infinities and on the order of their sums.
_OPTIONS = {"nogil": True, "fastmath": {"contract"}, "error_model": "numpy"}
_OPTIONS["no_cfunc_wrapper"] = True  # wrappers take as long to compile as a short loop


def compiled[Function: Callable[..., object]](function: Function) -> Function:
    """For loops that make no arrays. Counting references (_nrt) can triple their time."""
    return _jit(function, _nrt=False)


def inlined[Function: Callable[..., object]](function: Function) -> Function:
    """For the same, where a call would cost more than the work. Python must not call these."""
    return _jit(function, _nrt=False, forceinline=True, no_cpython_wrapper=True)


def reordering[Function: Callable[..., object]](function: Function) -> Function:
    """For a sum whose terms may be added in any order, which lets it be vectorised."""
    return _jit(function, _nrt=False, fastmath={"contract", "reassoc"})


def allocating[Function: Callable[..., object]](function: Function) -> Function:
    return _jit(function, _nrt=True)


def intrinsic(generator: Callable[..., Any]) -> Any:
    """For an operation that is written in LLVM's own terms."""
    return numba.extending.intrinsic(generator)


def has_feature(name: str) -> bool:
    """Whether loops are compiled to use this part of the processor, as LLVM names it."""
    features = numba.config.CPU_FEATURES
    return f"+{name}" in (get_host_cpu_features() if features is None else features).split(",")


def bits_of(value: Any) -> Any:
    """A float's bits, as an integer of the same width."""
    return value.view(f"i{value.itemsize}")


def _compiled_bits_of(value: Any) -> Any:
    def narrow(value: Any) -> Any:
        return np.float32(value).view(np.int32)

    def wide(value: Any) -> Any:
        return np.float64(value).view(np.int64)

    return narrow if value.bitwidth == 32 else wide


numba.extending.overload(bits_of, {"_nrt": False, "forceinline": True})(_compiled_bits_of)


def aligned_zeros(count: int, boundary: int) -> NDArray:
    raw = np.zeros(count + boundary // 8)
    return raw[-raw.ctypes.data % boundary // 8 :][:count]


def prefetch(array: NDArray) -> None:
    """Have the start of an array on its way from memory. Python has no use for this."""


@intrinsic
def _prefetch(_: Any, array: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        byte, word = ir.IntType(8).as_pointer(), ir.IntType(32)
        start = context.make_array(array)(context, builder, arguments[0]).data
        kind = ir.FunctionType(ir.VoidType(), [byte, word, word, word])
        function = builder.module.declare_intrinsic("llvm.prefetch", [byte], kind)
        builder.call(function, [builder.bitcast(start, byte), word(0), word(3), word(1)])

    return numba.types.void(array), generate


numba.extending.overload(prefetch, {"_nrt": False, "forceinline": True}, strict=False)(
    lambda array: lambda array: _prefetch(array)
)


class Vector(numba.types.Type):
    """The type of some floats that a loop holds in vector registers."""

    def __init__(self, dtype: Any, length: int) -> None:
        self.dtype, self.length = dtype, length
        super().__init__(f"Vector({dtype}, {length})")

    def address(self, context: Any, builder: Any, array_type: Any, array: Any, place: Any) -> Any:
        """A pointer to one of these, at an offset in a contiguous array."""
        start = context.make_array(array_type)(context, builder, array).data
        pointer = context.get_value_type(self).as_pointer()
        return builder.bitcast(builder.gep(start, [place]), pointer)


@numba.extending.register_model(Vector)
class _VectorModel(numba.extending.models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        value = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(value, kind.length))


def _jit[Function: Callable[..., object]](function: Function, **options: object) -> Function:
    loop = numba.njit(**_OPTIONS | options)(function)
    with suppress(RuntimeError, OSError):  # no folder is writable, or there is no source
        loop._cache = _Cache(function)
    return cast(Function, loop)


class _Cache(caching.FunctionCache):
    """Numba's own, which has no public way to outlive damage or to notice another file's change."""

    def __init__(self, function: Callable[..., object]) -> None:
        super().__init__(function)
        stamp = _stamp(function.__module__)
        self._cache_file = _CheckedFiles(self.cache_path, self._impl.filename_base, stamp)

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(OSError):  # a full disk, or a folder that has turned read-only
            super().save_overload(signature, result)


class _CheckedFiles(caching.IndexDataCacheFile):
    """What cannot be read counts as absent, so it is compiled again and overwritten.

    Data has a checksum, since damaged machine code would crash. It covers the key and the stamp,
    since a save that fails half way leaves the index pointing at older code.
    """

    def save(self, key: Any, data: Any) -> None:
        payload = serialize.dumps(data)
        super().save(key, (self._checksum(key, payload), payload))

    def load(self, key: Any) -> Any:
        with suppress(Exception):  # unpickling garbage can raise anything
            checksum, payload = super().load(key)
            if checksum == self._checksum(key, payload):
                return pickle.loads(payload)
        return None

    def _load_index(self) -> dict[Any, str]:
        with suppress(Exception):
            return dict(super()._load_index())
        return {}

    def _checksum(self, key: Any, payload: bytes) -> bytes:
        return hashlib.sha256(repr((self._source_stamp, key)).encode() + payload).digest()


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
