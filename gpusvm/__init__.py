"""Exact kernel support vector machines on NumPy and CuPy."""

from importlib import import_module
from typing import Any

# Lazy, so that `gpusvm --help` does not wait for scikit-learn and Numba.
lazy from gpusvm.backends import BackendFallbackWarning
lazy from gpusvm.estimators.classifiers import SVC, NuSVC
lazy from gpusvm.estimators.conversion import from_sklearn, to_sklearn
lazy from gpusvm.estimators.linear import LinearSVC, LinearSVR
lazy from gpusvm.estimators.one_class import OneClassSVM
lazy from gpusvm.estimators.regressors import SVR, NuSVR
lazy from gpusvm.estimators.scaling import RangeScaler as RangeScaler  # its name in a pickle
lazy from gpusvm.estimators.search import SVCCV, SVRCV
lazy from gpusvm.io.model_file import load, save

__version__ = "0.1.0"
__all__ = [
    "SVC",
    "SVCCV",
    "SVR",
    "SVRCV",
    "BackendFallbackWarning",
    "LinearSVC",
    "LinearSVR",
    "NuSVC",
    "NuSVR",
    "OneClassSVM",
    "from_sklearn",
    "load",
    "save",
    "to_sklearn",
]

_MODULES = ("accel", "io", "plot", "svmutil")


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"gpusvm.{name}")
    raise AttributeError(f"module 'gpusvm' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
