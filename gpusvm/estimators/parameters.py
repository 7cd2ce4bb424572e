"""The parameters that estimators share, and what each parameter may be."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import accuracy_score, r2_score

from gpusvm.estimators import docstrings as docs
from gpusvm.estimators.inputs import scored
from gpusvm.estimators.pickling import Versioned
from gpusvm.kernels.formulas import KERNEL_NAMES

Rule = tuple[Callable[[Any], bool], str]


class InvalidParameterError(ValueError, TypeError):
    """Of both kinds, as in scikit-learn."""


@dataclass(kw_only=True, eq=False, repr=False)
class Options(Versioned):
    """docstrings.py describes these."""

    kernel: str | Callable[[Any, Any], Any] = "rbf"
    degree: int = 3
    coef0: float = 0.0
    tol: float = 1e-3
    shrinking: bool = True
    cache_size: str | float = "auto"
    verbose: bool | int = False
    max_iter: int = -1
    backend: str = "auto"
    precision: str = "auto"
    n_jobs: int | None = None
    solver: str = "block"
    max_time: float | None = None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.sparse = self.kernel != "precomputed"
        return tags


class ScoredClassifier(ClassifierMixin):
    @docs.returns("score")
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy of `predict`. Any argument may be on a GPU."""
        return scored(accuracy_score, y, self.predict(X), sample_weight)


class ScoredRegressor(RegressorMixin):
    @docs.returns("score")
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The R² of `predict`. Any argument may be on a GPU."""
        return scored(r2_score, y, self.predict(X), sample_weight)


@dataclass(kw_only=True, eq=False, repr=False)
class ClassifierOptions(ScoredClassifier, Options):
    probability: bool | str = False
    class_weight: dict[Any, float] | str | None = None
    decision_function_shape: str = "ovr"
    break_ties: bool = False
    random_state: Any = None
    multiclass: str = "ovo"


class RegressorOptions(ScoredRegressor, Options):
    pass


def has_probabilities(estimator: ClassifierOptions) -> bool:
    if estimator.probability == "deprecated" or not estimator.probability:
        raise AttributeError("predict_proba is not available when probability=False")
    return True


def _number(allowed: Callable[[Any], bool], words: str, kind: type = Real) -> Rule:
    return lambda value: isinstance(value, kind) and allowed(value), words


def word(*words: str) -> Rule:
    return lambda value: isinstance(value, str) and value in words, ", ".join(map(repr, words))


def _either(*rules: Rule) -> Rule:
    return lambda value: any(rule[0](value) for rule in rules), " or ".join(r[1] for r in rules)


_NONE: Rule = (lambda value: value is None, "None")
_BOOLEAN: Rule = (lambda value: isinstance(value, bool | np.bool_), "True or False")
_POSITIVE = _number(lambda x: 0 < x < math.inf, "a positive number")
_NON_NEGATIVE = _number(lambda x: 0 <= x < math.inf, "a number, zero or more")
_COUNT = _number(lambda x: x >= 0, "a whole number, zero or more", Integral)

RULES: dict[str, Rule] = {
    "C": _number(lambda x: x > 0, "a positive number"),
    "nu": _number(lambda x: 0 < x <= 1, "a number in the range (0, 1]"),
    "epsilon": _NON_NEGATIVE,
    "kernel": _either(word(*KERNEL_NAMES), (callable, "a function")),
    "degree": _COUNT,
    "gamma": _either(word("scale", "auto"), _NON_NEGATIVE),
    "coef0": _number(math.isfinite, "a finite number"),
    "tol": _POSITIVE,
    "shrinking": _BOOLEAN,
    "probability": _either(_BOOLEAN, word("deprecated")),
    "cache_size": _either(word("auto"), _POSITIVE),
    "class_weight": _either(_NONE, word("balanced"), (lambda x: isinstance(x, dict), "a dict")),
    "verbose": _either(_BOOLEAN, _COUNT),
    "max_iter": _number(lambda x: x >= -1, "-1, for no limit, or a whole number", Integral),
    "max_time": _either(_NONE, _number(lambda x: x > 0, "a positive number of seconds")),
    "decision_function_shape": word("ovr", "ovo"),
    "break_ties": _BOOLEAN,
    "random_state": _either(
        _NONE, _COUNT, (lambda x: isinstance(x, np.random.RandomState), "a RandomState")
    ),
    "backend": word("auto", "cupy", "numpy"),
    "precision": word("auto", "float32", "float64"),
    "n_jobs": _either(_NONE, _number(lambda x: x != 0, "a whole number other than zero", Integral)),
    "solver": word("block", "platt", "simplified"),
    "multiclass": word("ovo", "ovr", "tree"),
    "warm_start": _BOOLEAN,
    "refit": _either(
        _BOOLEAN, (lambda x: isinstance(x, str), "a metric"), (callable, "a function")
    ),
    "return_train_score": _BOOLEAN,
}
LINEAR_RULES = RULES | {
    "C": _POSITIVE,
    "max_iter": _COUNT,
    "penalty": word("l1", "l2"),
    "dual": _either(_BOOLEAN, word("auto")),
    "multi_class": word("ovr", "crammer_singer"),
    "fit_intercept": _BOOLEAN,
    "intercept_scaling": _POSITIVE,
}


def check_parameters(estimator: Any) -> None:
    kind, rules = type(estimator), getattr(estimator, "_rules", RULES)
    for name, value in vars(estimator).items():
        if name in rules and value is not getattr(kind, name, value) and not rules[name][0](value):
            raise InvalidParameterError(
                f"The {name!r} parameter of {kind.__name__} must be {rules[name][1]}. "
                f"Got {value!r} instead."
            )


@contextmanager
def plain_numbers(estimator: Any) -> Iterator[None]:
    """Parameters are Python's numbers meanwhile: NumPy's would wrap or round in their own width."""
    state = vars(estimator)
    given = {
        name: v for name, v in state.items() if isinstance(v, np.number) and name in LINEAR_RULES
    }
    try:
        state |= {
            name: int(v) if isinstance(v, Integral) else float(v) for name, v in given.items()
        }
        yield
    finally:
        state |= given
