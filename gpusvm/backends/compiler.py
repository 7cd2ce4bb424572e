"""All use of Numba's internals. tests/backends/test_jit.py names each one."""

import hashlib
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, ClassVar

import numba.extending
import numpy as np
from llvmlite import ir
from numba.core import caching, serialize

from gpusvm.backends.jit import bits_of, prefetch

intrinsic: Callable[[Callable[..., Any]], Any] = numba.extending.intrinsic


def dispatcher_for(function: Callable[..., object], options: dict[str, Any], stamp: str) -> Any:
    loop = numba.njit(**options)(function)
    with suppress(RuntimeError, OSError):  # no folder is writable, or there is no source
        loop._cache = _Cache(function, stamp)
    return loop


def cache_folder() -> str:
    """Where this file's own loops would be kept. Those of other folders are beside it."""
    try:
        return str(caching.FunctionCache(cache_folder).cache_path)
    except RuntimeError:
        raise ValueError("no folder for compiled code is writable; set NUMBA_CACHE_DIR") from None


def _compiled_bits_of(value: Any) -> Any:
    def narrow(value: Any) -> Any:
        return np.float32(value).view(np.int32)

    def wide(value: Any) -> Any:
        return np.float64(value).view(np.int64)

    return narrow if value.bitwidth == 32 else wide


numba.extending.overload(bits_of, {"_nrt": False, "forceinline": True})(_compiled_bits_of)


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


class Notice:
    """One line a process, for someone who is waiting, or whose prepared loops are of no use."""

    is_due: ClassVar[bool] = True

    @classmethod
    def give(cls, elsewhere: bool) -> None:
        stream = sys.stderr
        if cls.is_due and stream and (elsewhere or stream.isatty() or "ipykernel" in sys.modules):
            cls.is_due = False
            why = "again: its cache is for another processor" if elsewhere else "for this machine"
            print(
                f"gpusvm: compiling its loops {why}. `gpusvm compile` does it ahead.", file=stream
            )


class _Cache(caching.FunctionCache):
    """Numba's own, which has no public way to outlive damage or to notice another file's change."""

    def __init__(self, function: Callable[..., object], stamp: str) -> None:
        super().__init__(function)
        self._cache_file = _CheckedFiles(self.cache_path, self._impl.filename_base, stamp)

    def load_overload(self, signature: Any, context: Any) -> Any:
        if (found := super().load_overload(signature, context)) is None:
            Notice.give(elsewhere=self._is_for_another_processor(signature, context))
        return found

    def _is_for_another_processor(self, signature: Any, context: Any) -> bool:
        own = context.codegen().magic_tuple()
        return any(key[0] == signature and key[1] != own for key in self._cache_file._load_index())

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
