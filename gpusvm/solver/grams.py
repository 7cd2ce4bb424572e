"""Gram blocks of whole problems: when they beat rounds, and where their values come from."""

from collections.abc import Callable

import numpy as np

from gpusvm.backends.base import Array, Backend, NDArray
from gpusvm.kernels.evaluator import KernelEvaluator
from gpusvm.kernels.matrix import KernelMatrix
from gpusvm.solver.joined import JoinedBlocks
from gpusvm.solver.problem import Layout
from gpusvm.solver.routes import Estimates, Route, RouteName
from gpusvm.solver.settings import Settings

_FEW, _MOST = 0.1, 0.9  # shares of support vectors, between which the route may change
_LONG_FIT = 8  # times the fixed cost of a descent


class Grams:
    def __init__(
        self, matrix: KernelMatrix, evaluator: KernelEvaluator, settings: Settings, home: Backend
    ) -> None:
        """The blocks are used on `home`, which is the matrix's backend or else NumPy."""
        self.matrix, self.evaluator, self.settings, self.home = matrix, evaluator, settings, home
        self.gram: Array = None
        self._joined = JoinedBlocks(matrix, evaluator)
        self._savings = 0.0  # of all batches so far: the matrix is made once they come to its price
        self._ran_short = False
        self._last: tuple[Layout, Route] | None = None
        # A search solves its folds again at each C. From the second, their blocks are kept.
        self._kept: dict[bytes, Array] | None = None

    def route(
        self, layout: Layout, resumed: bool, support: float, pilot: Callable[[], float]
    ) -> Route:
        """The quickest. `support` is a guess at the share of the variables that will be support
        vectors. Where much depends on it, `pilot` is called for a better one."""
        if self._last and self._last[0] is layout and (resumed or self._kept):
            return Route(self._last[1].name)
        workers = self.home.workers(self.matrix.threads)
        estimates = Estimates(layout, len(self.matrix), self.evaluator, self.home, workers)
        if not (costs := self._block_costs(estimates)):
            return Route("rounds")
        least = min(costs.values())
        if least / workers > _LONG_FIT * self.matrix.backend.costs.rounds:
            # Rounds have a model to show from the start, and whole blocks only once they are made.
            if self.settings.lacks_room_for(least / workers, int(layout.sizes.max())):
                return Route("rounds")
            if estimates.rounds(_FEW) < least < estimates.rounds(_MOST):
                support = pilot()
        costs["rounds"] = estimates.rounds(support)
        name = min(costs, key=costs.__getitem__)
        return Route(name, max(0.0, costs[name] - estimates.cut()))

    def _block_costs(self, estimates: Estimates) -> dict[RouteName, float]:
        """For each way to make whole blocks that memory allows."""
        layout, largest = estimates.layout, int(estimates.layout.sizes.max())
        at_once = largest * largest * min(estimates.workers, layout.problems)
        too_large = largest > self.home.costs.inner.largest_block or not self.affords(at_once)
        if self.settings.row_store or too_large or self._ran_short:
            return {}
        costs: dict[RouteName, float] = {"computed": estimates.computed()}
        missing = self._joined.missing_entries(layout)
        if self.affords(at_once + self._joined.held_entries + missing):
            costs["joined"] = estimates.joined(missing)
        if self.gram is not None:
            costs["cut"] = estimates.cut()
        elif self.affords(len(self.matrix) ** 2):
            costs["cut"] = estimates.cut() + estimates.gram() - self._savings
        return {name: cost for name, cost in costs.items() if cost < np.inf}

    def give_up(self) -> None:
        """Memory has run short, so all is let go, and later batches take rounds."""
        self.gram = self._last = self._kept = None
        self._joined.clear()
        self._ran_short = True

    def prepare(self, layout: Layout, route: Route) -> None:
        """Before several threads call `blocks`."""
        self._savings += route.saving
        again = self._last is not None and self._last[0] is layout
        if not (again and self._kept):
            repeats = again and layout.folds > 1 and route.name != "rounds"
            keep = repeats and self.affords(layout.sizes @ layout.sizes // layout.folds)
            self._kept = {} if keep else None
        self._last = layout, route
        if route.name != "joined":
            self._joined.clear()
        if route.name == "cut":
            self.compute_gram()
        elif route.name == "joined":
            with self.settings.stage("blocks"):
                self._joined.prepare(layout)
        elif route.name == "computed":
            self.matrix.points(self.evaluator)

    def source(self, route: Route) -> Backend:
        """Where the work of making a block is done."""
        return self.home if route.name == "cut" else self.matrix.backend

    def compute_gram(self) -> Array:
        if self.gram is None:
            with self.settings.stage("blocks"):
                self.gram = self._at_home(self.matrix.whole(self.evaluator))
        return self.gram

    def blocks(self, route: Route, problems: NDArray, rows: Array) -> Array:
        """For each of these problems, which has a line of `rows`."""
        if self._kept is None:
            return self._new_blocks(route, problems, rows)
        if (key := problems.tobytes()) not in self._kept:
            self._kept[key] = self._new_blocks(route, problems, rows)
        return self._kept[key]

    def _new_blocks(self, route: Route, problems: NDArray, rows: Array) -> Array:
        evaluator = self.evaluator
        if route.name == "joined":
            return self._at_home(self._joined.blocks(problems, rows.shape[1]))
        if route.name == "computed":
            rows = self.matrix.backend.asarray(rows)
            return self._at_home(evaluator.tiles(self.matrix.points(evaluator), rows, rows))
        gram = self.compute_gram()
        if rows.shape == (1, len(gram)) and (rows == np.arange(len(gram))).all():
            return gram[None]
        return self.home.submatrix(gram, rows, rows, evaluator.dtype)

    def _at_home(self, values: Array) -> Array:
        if self.home is not self.matrix.backend:
            values = self.matrix.backend.download(values)
        return self.home.xp.asarray(values, order="C")

    def affords(self, values: float) -> bool:
        return self.settings.affords(values * self.evaluator.itemsize, self.matrix, self.home)
