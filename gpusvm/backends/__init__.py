"""Array namespaces, and the choice between them."""

import functools
import importlib.util
import warnings
from typing import TYPE_CHECKING

from gpusvm.backends.base import Backend
from gpusvm.backends.cpu.backend import NumPyBackend
from gpusvm.backends.cpu.plain import PlainBackend
from gpusvm.backends.jit import Loop

if TYPE_CHECKING:
    from gpusvm.backends.cuda.backend import CuPyBackend

NUMPY: Backend = NumPyBackend()
PLAIN: Backend = PlainBackend()
# backend="auto" uses a GPU for work that would take the CPU longer than this.
START_SECONDS = 35.0  # to start CUDA and compile: docs/gpu.md has the figures
WARM_SECONDS = 0.1  # once that has been paid: the fixed part of a fit, by estimate
_PLAIN_CALL, _PLAIN_SLOWER = 1e-3, 10  # what it loses: seconds a call, and times the least time

_started = False
_plain_seconds = 0.5  # that are left, of the time that Numba takes to load


class BackendFallbackWarning(UserWarning):
    """The CPU does work that was meant for a GPU, because the GPU cannot."""


def is_cupy(array: object) -> bool:
    """Dense or sparse. It imports nothing."""
    return type(array).__module__.partition(".")[0] in ("cupy", "cupyx")


def gpu_backend() -> CuPyBackend:
    from gpusvm.backends.cuda.backend import CuPyBackend  # a lazy name would break help()

    return CuPyBackend()


@functools.cache
def gpu_status() -> tuple[bool, str]:
    """Whether CuPy works, with the device's name or the reason why not."""
    if importlib.util.find_spec("cupy") is None:
        return False, "CuPy is not installed (install gpusvm with its cuda12 or cuda13 extra)"
    try:
        return True, gpu_backend().probe()
    except Exception as error:  # the driver, the toolkit and the loader each raise their own
        return False, f"CuPy cannot use a GPU ({type(error).__name__}: {str(error).strip()})"


def for_prediction(name: str, cpu_seconds: float) -> Backend:
    """Compiled loops wait until the process has used some, or has predicted enough for them."""
    global _plain_seconds
    backend = choose_backend(name, cpu_seconds, warn=False)
    if backend is not NUMPY or Loop.any_used:
        return backend
    _plain_seconds -= _PLAIN_CALL + _PLAIN_SLOWER * cpu_seconds
    return PLAIN if _plain_seconds > 0 else NUMPY


def choose_backend(name: str, cpu_seconds: float, *, warn: bool = True) -> Backend:
    global _started
    least = WARM_SECONDS if _started else START_SECONDS
    if name == "numpy" or (name == "auto" and cpu_seconds < least):
        return NUMPY
    works, reason = gpu_status()
    if works:
        _started = True
        return gpu_backend()
    if name == "cupy" and warn:
        warnings.warn(f"Running on NumPy: {reason}.", BackendFallbackWarning, stacklevel=2)
    return NUMPY
