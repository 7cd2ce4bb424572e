"""The kernels. Each is a measure between two rows, and a profile that is applied to it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from gpusvm.backends.base import Array, Backend

# With u = scale * x and v = scale * z, the measure t is
#   dot: u·v      squared: −|u − v|²      l1: −|u − v|₁
# Distances are negated so that the commonest profile is a bare exp.
Measure = Literal["dot", "squared", "l1"]


@dataclass(frozen=True)
class Formula:
    measure: Measure
    profile: Callable[[Backend, Array, Kernel], Array]  # may overwrite the measure
    # gamma multiplies this power of a length, so scale = gamma ** (1 / length_power).
    length_power: int = 2
    # gamma="scale", from the number of features and the variance of all entries.
    default_gamma: Callable[[int, float], float] = lambda d, variance: 1 / (d * variance)
    # A square root at zero distance turns a rounding error e into √e.
    smooth: bool = True
    # For a power of a dot product: its degree, by which it multiplies a relative error. Any other
    # profile is taken to pass on the absolute error of its measure, at a slope of one or less.
    degree: Callable[[Kernel], int] | None = None
    gaussian: bool = False  # the profile is a bare exp, which a sparse product can apply itself
    fades: bool = False  # to zero, with distance
    # The profile is multiplied by Π_k cos(frequency * (u_k − v_k)).
    frequency: float = 0.0


def _polynomial(backend: Backend, t: Array, kernel: Kernel) -> Array:
    t += kernel.coef0
    if kernel.degree == 0:
        return backend.xp.ones_like(t)
    power = t
    for bit in f"{kernel.degree:b}"[1:]:  # by squaring, since pow is slow
        power = power * power
        if bit == "1":
            power *= t
    return power


def _sigmoid(backend: Backend, t: Array, kernel: Kernel) -> Array:
    t += kernel.coef0
    return backend.xp.tanh(t)


def _root(backend: Backend, t: Array, shift: float) -> Array:
    return backend.xp.sqrt(backend.xp.abs(shift - t))  # rounding can leave t just above zero


FORMULAS = {
    "linear": Formula("dot", lambda b, t, k: t, degree=lambda k: 1),
    "poly": Formula("dot", _polynomial, degree=lambda k: max(1, k.degree)),
    "sigmoid": Formula("dot", _sigmoid),
    "rbf": Formula("squared", lambda b, t, k: b.exp(t), gaussian=True, fades=True),
    "laplacian": Formula(
        "l1", lambda b, t, k: b.exp(t), 1, lambda d, variance: 1 / (d * variance**0.5), fades=True
    ),
    "exponential": Formula(
        "squared",
        lambda b, t, k: b.exp(-_root(b, t, 0.0)),
        1,
        lambda d, variance: (d * variance) ** -0.5,
        smooth=False,
        fades=True,
    ),
    # Only the negated multiquadric is conditionally positive definite.
    "multiquadric": Formula("squared", lambda b, t, k: -_root(b, t, 1.0)),
    "inverse_multiquadric": Formula("squared", lambda b, t, k: 1 / _root(b, t, 1.0)),
    # Near zero distance the cosines make it twice as steep as rbf, which the default undoes.
    "wavelet": Formula(
        "squared",
        lambda b, t, k: b.exp(t * 0.5),
        default_gamma=lambda d, variance: 1 / (2 * d * variance),
        fades=True,
        frequency=1.75,
    ),
}
KERNEL_NAMES = (*FORMULAS, "precomputed")


@dataclass(frozen=True)
class Kernel:
    """A kernel with its parameters."""

    name: str | Callable[[Any, Any], Any]
    gamma: float = 1.0
    degree: int = 3
    coef0: float = 0.0

    @property
    def is_given(self) -> bool:
        """Whether the user supplies the values, as a matrix or through a function."""
        return callable(self.name) or self.name == "precomputed"

    @property
    def formula(self) -> Formula:
        return FORMULAS[str(self.name)]

    @property
    def gaussian(self) -> bool:
        return self.formula.gaussian

    @property
    def fades(self) -> bool:
        return not self.is_given and self.formula.fades

    @property
    def scale(self) -> float:
        return 1.0 if self.name == "linear" else self.gamma ** (1 / self.formula.length_power)

    def may_centre(self, zero_sum: bool) -> bool:
        """Whether the origin is free to move. `zero_sum`: the coefficients sum to zero."""
        return self.formula.measure != "dot" or (self.name == "linear" and zero_sum)

    def profile(self, backend: Backend, measure: Array) -> Array:
        return self.formula.profile(backend, measure, self)
