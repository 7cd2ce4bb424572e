"""What the two routes ask of the side that holds the Gram blocks, and takes the steps on them."""

from abc import ABC, abstractmethod
from typing import Any

from gpusvm.backends.base import Backend, NDArray
from gpusvm.kernels.evaluator import KernelEvaluator
from gpusvm.kernels.matrix import KernelMatrix
from gpusvm.solver.grams import Grams
from gpusvm.solver.membership import Growth
from gpusvm.solver.routes import Route
from gpusvm.solver.settings import Settings
from gpusvm.solver.stopping import StoppingRule


class Rounds(ABC):
    """A batch with its working sets. The four steps are those of rounds.py."""

    computed: float  # kernel values that updates have needed, and not found in the cache
    stacks: list[tuple[NDArray, Growth]]  # problems whose working sets have one size

    @abstractmethod
    def select(self) -> None: ...

    @abstractmethod
    def block(self) -> None: ...

    @abstractmethod
    def inner_solve(self) -> None: ...

    @abstractmethod
    def update(self) -> None:
        """It may wait until the gradient is next needed."""

    @abstractmethod
    def read_gradient(self) -> NDArray:
        """The gradient of the state's β, which is also brought up to date."""


class WholeBlocks(ABC):
    """A batch whose problems are each one block."""

    @abstractmethod
    def stack_lines(self, route: Route) -> int:
        """How many Gram blocks a stack should have."""

    @abstractmethod
    def load(self, problems: NDArray, originals: NDArray, route: Route) -> Any:
        """A stack of `problems`, which are the folds of `originals`, with its gradient true."""

    @abstractmethod
    def improve(self, stack: Any, reduction: float) -> None:
        """One inner solve, after which the gradient is true again."""

    @abstractmethod
    def read_gradient(self) -> NDArray:
        """As in Rounds."""


class Engine(ABC):
    """For one evaluator. Kernel values outlast each batch."""

    def __init__(self, matrix: KernelMatrix, evaluator: KernelEvaluator, settings: Settings):
        self.matrix, self.evaluator, self.settings = matrix, evaluator, settings
        self.grams = Grams(matrix, evaluator, settings, self.home)

    @property
    @abstractmethod
    def home(self) -> Backend:
        """Where the Gram blocks are."""

    @abstractmethod
    def rounds(self, rule: StoppingRule) -> Rounds: ...

    @abstractmethod
    def whole(self, rule: StoppingRule) -> WholeBlocks: ...

    @abstractmethod
    def release(self) -> None:
        """Let the cache go."""
