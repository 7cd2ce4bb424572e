"""Whole blocks on the host."""

import numpy as np

from gpusvm.backends.base import NDArray
from gpusvm.backends.jit import compiled
from gpusvm.solver.block.improve import Blocks, improve
from gpusvm.solver.engine import WholeBlocks
from gpusvm.solver.gradient import follow_block
from gpusvm.solver.grams import Grams
from gpusvm.solver.problem import padded
from gpusvm.solver.routes import Route
from gpusvm.solver.state import StateArrays, take_move
from gpusvm.solver.stopping import StoppingRule


class HostWhole(WholeBlocks):
    def __init__(self, grams: Grams, rule: StoppingRule) -> None:
        self.grams, self.rule, self.state = grams, rule, rule.state

    def stack_lines(self, route: Route) -> int:
        entries = max(1, int(self.state.layout.sizes.max()) ** 2)
        return self.grams.source(route).costs.stack_values // entries

    def load(self, problems: NDArray, originals: NDArray, route: Route) -> Blocks:
        layout = self.state.layout
        members = padded(layout.variables_of(problems), layout.sizes[problems], -1)
        gram = self.grams.blocks(route, originals, layout.row_of[members[: len(originals)]])
        stack = Blocks(problems, members, self.state.gradient[members], gram)
        self._follow(stack)
        return stack

    def improve(self, stack: Blocks, reduction: float) -> None:
        improve(stack, reduction, self.rule, self.grams.matrix.threads)
        self.rule.end_round(stack.problems, self._follow(stack))

    def read_gradient(self) -> NDArray:
        return self.state.gradient

    def _follow(self, stack: Blocks) -> NDArray:
        change, moved = np.empty(stack.members.shape[1]), np.empty(len(stack.problems), bool)
        _follow(stack, self.state.arrays, self.state.gradient, change, moved)
        return moved


@compiled
def _follow(
    blocks: Blocks, arrays: StateArrays, gradient: NDArray, change: NDArray, moved: NDArray
) -> None:
    """Bring both copies of the gradient up to date. `moved` says for which lines it changed."""
    for line in range(len(moved)):
        members, own = blocks.members[line], blocks.gradient[line]
        moved[line] = False
        for slot in range(len(members)):
            change[slot] = take_move(arrays, members[slot]) if members[slot] >= 0 else 0.0
            moved[line] |= change[slot] != 0
        follow_block(own, blocks.gram[line % len(blocks.gram)], change)
        for slot in range(len(members)):
            if members[slot] >= 0:
                gradient[members[slot]] = own[slot]
