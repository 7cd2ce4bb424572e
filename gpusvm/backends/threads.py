"""Threads for one fit or prediction."""

import os
import sys
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from contextvars import copy_context
from typing import Any, Self

from gpusvm.backends.blas import allowed_threads, limit_is_per_thread, one_blas_thread, usable_cores

_START_NANOSECONDS, _WAKE_NANOSECONDS = 5e5, 1.5e5  # of work, that repay a new or an idle thread

_running: set[Threads] = set()


class Threads:
    """A context in which `map` shares tasks between the caller and some helper threads."""

    def __init__(self, n_jobs: int | None) -> None:
        self.n_jobs = n_jobs
        self.count = 1
        self._stopped = False
        self._busy = False
        self._pool: ThreadPoolExecutor | None = None
        self._helpers: list[threading.Thread] = []

    def __enter__(self) -> Self:
        self._stopped, self._pool = False, None
        jobs = int(self.n_jobs or -1)
        self.count = jobs if jobs > 0 else max(1, allowed_threads() + 1 + jobs)
        _running.add(self)
        return self

    def __exit__(self, *error: object) -> None:
        self._stopped = True
        _running.discard(self)
        if self._pool is not None:
            self._pool.shutdown()
        while self._helpers:  # the pool loses a thread whose start Ctrl-C cut into
            self._helpers.pop().join()

    @property
    def share(self) -> float:
        """The part of the machine that is this job's, when others run beside it."""
        return min(self.count / usable_cores(), 1 / max(1, len(_running)))

    @property
    def idle(self) -> int:
        """How many threads a `map` called from here would have."""
        return 1 if self._busy else self.count

    def worth(self, nanoseconds: float) -> int:
        """How many threads would repay their start, on work that takes one thread this long."""
        start = _WAKE_NANOSECONDS if self._pool else _START_NANOSECONDS
        return max(1, int(min(self.idle, nanoseconds / start)))

    def check(self) -> None:
        """Long tasks call this, so that an error or Ctrl-C in another thread ends them."""
        if self._stopped:
            raise _Stopped

    def map[Item, Result](
        self, task: Callable[[Item], Result], items: Iterable[Item]
    ) -> list[Result]:
        """Results in the order of `items`. Inside another map's task, it runs in that thread."""
        queue = list(enumerate(items))[::-1]
        helpers = min(self.idle, len(queue)) - 1
        if helpers <= 0:
            return [task(item) for _, item in reversed(queue)]
        results: list[Any] = [None] * len(queue)

        def drain() -> None:
            try:
                while queue:
                    self.check()
                    try:
                        place, item = queue.pop()
                    except IndexError:  # another thread took the last one
                        return
                    results[place] = task(item)
            except BaseException:
                self._stopped = True
                raise

        def drain_with_limit() -> None:
            with one_blas_thread():
                drain()

        if self._pool is None:
            self._pool = ThreadPoolExecutor(
                self.count - 1, "gpusvm", lambda: self._helpers.append(threading.current_thread())
            )
        self._busy = True
        work = drain_with_limit if limit_is_per_thread() else drain
        # The context carries NumPy's error state.
        futures = [self._pool.submit(copy_context().run, work) for _ in range(helpers)]
        try:
            drain()
        except _Stopped:
            pass  # a helper's error is the cause, and is raised below
        finally:
            wait(futures)
            self._busy = self._stopped = False
        for future in futures:
            if (error := future.exception()) and not isinstance(error, _Stopped):
                raise error
        return results


class _Stopped(Exception):
    """Ends a task because another has failed."""


def spans(length: int, most: int, multiple: int = 1) -> list[slice]:
    """range(length) in near-equal slices of about `most` or fewer."""
    if length == 0:
        return []
    count = -(-length // max(1, most))
    size = -(-length // (count * multiple)) * multiple
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_running.clear)  # the child has none of their threads
