"""The limit that keeps BLAS from adding threads of its own to ours."""

import functools
import os
import re
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import joblib
from threadpoolctl import ThreadpoolController

_RETRY_SECONDS = 0.01
_LIMIT_VARIABLES = "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"

usable_cores: Callable[[], int] = functools.cache(joblib.cpu_count)
_controller = functools.cache(ThreadpoolController)  # finding the libraries outlasts a small fit


class _BlasLimit:
    """OpenBLAS on pthreads has one limit for the process, which the last holder gives back.

    Other libraries may have one for each thread, so there each holder gives back what it took.
    """

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.holders: set[int] = set()
        self.owed: dict[tuple[Any, int | None], int] = {}  # by library, and thread unless shared
        self.overridden: set[Any] = set()  # libraries on which other code set a limit over ours
        self.waiting = False

    @functools.cached_property
    def libraries(self) -> list[Any]:
        return list(_controller().select(user_api="blas").lib_controllers)

    @functools.cached_property
    def nothing(self) -> Any:
        return _controller().select(filepath=[])

    def allowed(self) -> int:
        """The threads that the user allows, whatever limit is ours."""
        with self.lock:
            limits = [
                (self.holders and self.owed.get(_scope(library))) or library.num_threads
                for library in self.libraries
            ]
        if not limits:  # threadpoolctl cannot see Apple's Accelerate
            values = " ".join(os.environ.get(name, "") for name in _LIMIT_VARIABLES)
            limits = [int(number) for number in re.findall(r"(?<!\S)[1-9]\d*", values)]
        return min([usable_cores(), *limits])

    def hold(self) -> None:
        with self.lock, self._turn():
            self.holders.add(threading.get_ident())
            for library in self.libraries:
                if (scope := _scope(library)) not in self.owed and (now := library.num_threads) > 1:
                    self.owed[scope] = now
                    if scope[1] is None:  # another thread's higher limit must not keep ours out
                        library.clear_controlling_thread(force=True)
                    if not _set(library, 1):
                        del self.owed[scope]

    def release(self) -> None:
        with self.lock:
            self.holders.discard(threading.get_ident())
            if self.owed and not self._give_back() and not self.waiting:
                self.waiting = True
                threading.Thread(target=self._wait, name="BLAS limit", daemon=True).start()

    def _give_back(self) -> bool:
        """False while another thread's `threadpool_limits` is in force."""
        mine = [threading.get_ident()] if self.holders else [threading.get_ident(), None]
        with self._turn():
            for library, thread in [scope for scope in self.owed if scope[1] in mine]:
                if (now := library.num_threads) == 1:
                    if library in self.overridden:  # that code has put back what it found: ours
                        library.clear_controlling_thread(force=True)
                    settled = _set(library, self.owed[library, thread])
                else:  # other code has set its own, which stays if nobody is in charge of it
                    settled = _set(library, 1) and _set(library, now)
                    self.overridden.add(library)
                if settled:
                    del self.owed[library, thread]
                    self.overridden.discard(library)
        return not any(thread in mine for _, thread in self.owed)

    def _wait(self) -> None:
        """That other thread took our limit of one for the original, and will restore it."""
        while self.waiting:
            time.sleep(_RETRY_SECONDS)
            with self.lock:
                self.waiting = not self._give_back()

    def _turn(self) -> Any:
        """threadpoolctl 3.8 ignores all threads but the first to set OpenBLAS's limit, until that
        thread leaves its outermost `with`. This one changes nothing, and lets the next in."""
        return self.nothing.limit()


def _set(library: Any, count: int) -> bool:
    library.set_num_threads(count)
    return bool(library.num_threads == count)


def _scope(library: Any) -> tuple[Any, int | None]:
    shared = library.internal_api == "openblas" and library.threading_layer == "pthreads"
    return library, None if shared else threading.get_ident()


_blas = _BlasLimit()


def allowed_threads() -> int:
    return _blas.allowed()


def limit_is_per_thread() -> bool:
    """Whether this thread holds a limit that its helpers would not share."""
    return any(thread == threading.get_ident() for _, thread in list(_blas.owed))


@contextmanager
def one_blas_thread(wanted: bool = True) -> Iterator[None]:
    """Limits BLAS for this thread and its helpers. With False, lifts an enclosing limit."""
    if wanted == (threading.get_ident() in _blas.holders):
        yield
        return
    change, undo = (_blas.hold, _blas.release) if wanted else (_blas.release, _blas.hold)
    try:
        change()
        yield
    finally:
        undo()


def _after_fork() -> None:
    """The child has none of the threads that held the limit."""
    _blas.lock = threading.RLock()
    _blas.waiting = False
    _blas.holders.clear()
    _blas.release()


if sys.platform != "win32":
    # With our lock taken, no thread of ours is inside threadpoolctl's.
    os.register_at_fork(
        before=lambda: _blas.lock.acquire(),
        after_in_parent=lambda: _blas.lock.release(),
        after_in_child=_after_fork,
    )
