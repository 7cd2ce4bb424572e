"""What is asked of the solver, and its limits."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from gpusvm.backends import NUMPY
from gpusvm.backends.base import Backend, NDArray
from gpusvm.kernels.matrix import KernelMatrix
from gpusvm.solver.progress import ProgressBar

UNLIMITED = 1 << 62
BYTES_A_VARIABLE = 300  # on the host, while its problem is in progress
_ALWAYS_AFFORDABLE = 40 << 20  # bytes: not worth asking how much memory there is
_AUTO_SHARE = 0.3  # of the memory that is free, for cache_size="auto"


class Budget(NamedTuple):
    """Bytes for kernel values. On a CPU, these are two names for the same memory."""

    host: float
    device: float  # where the cache is


@dataclass
class Settings:
    method: str = "block"
    max_steps: int = UNLIMITED  # for each problem
    deadline: float = np.inf  # on time.monotonic's clock
    started: float = field(default_factory=time.monotonic)
    cache_bytes: float | None = None  # None: as much as is needed and safe
    shrinking: bool = True
    row_store: Callable[..., Any] | None = None  # makes one, where the rows are not local
    seed: int = 0
    progress: ProgressBar = field(default_factory=ProgressBar)
    stage_seconds: dict[str, float] = field(default_factory=lambda: defaultdict(float))

    _budget: Budget | None = None

    def budget(self, matrix: KernelMatrix) -> Budget:
        """Settled at the first call, before the fit has taken any of it."""
        if self._budget is None and self.cache_bytes is not None:
            self._budget = Budget(self.cache_bytes, self.cache_bytes)
        if self._budget is None:
            share = _AUTO_SHARE * matrix.threads.share
            free = {side: side.available_bytes() for side in {NUMPY, matrix.backend}}
            self._budget = Budget(share * free[NUMPY], share * free[matrix.backend])
        return self._budget

    def affords(self, size: float, matrix: KernelMatrix, home: Backend) -> bool:
        """Whether there is room for so many bytes of Gram blocks, on the device and on `home`."""
        if size <= _ALWAYS_AFFORDABLE and self.cache_bytes is None:
            return True
        budget = self.budget(matrix)
        return size <= (budget.device if home is matrix.backend else min(budget))

    def wave_variables(self, matrix: KernelMatrix) -> int:
        """How many variables should advance together: the host holds the state of each."""
        most = matrix.backend.costs.wave_variables
        if most * BYTES_A_VARIABLE <= _ALWAYS_AFFORDABLE:
            return most
        room = max(self.budget(matrix).host, _ALWAYS_AFFORDABLE)
        return int(min(most, room // BYTES_A_VARIABLE))

    def reserve(self, matrix: KernelMatrix, size: float) -> None:
        """Take these bytes out of the device's budget, for kernel values that others hold."""
        host, device = self.budget(matrix)
        self._budget = Budget(host, device - size)

    @property
    def may_stop(self) -> bool:
        return self.max_steps < UNLIMITED or self.deadline < np.inf

    def lacks_room_for(self, nanoseconds: float, steps: int) -> bool:
        """Whether max_iter or max_time could cut into this work, if it took four times as long."""
        return self.max_steps < steps or time.monotonic() + 4e-9 * nanoseconds > self.deadline

    def stopped(self, steps: NDArray | int) -> NDArray:
        """Which problems have met max_iter or max_time."""
        return np.asarray((steps >= self.max_steps) | self.out_of_time)

    @property
    def out_of_time(self) -> bool:
        return time.monotonic() >= self.deadline

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.stage_seconds[name] += time.perf_counter() - started
