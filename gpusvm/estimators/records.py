"""Fitted models as plain records, each of which checks that its parts agree.

The fields are those of model files and pickles (docs/model-files.md): a change needs a new VERSION.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from gpusvm.backends.base import NDArray, Sparse
from gpusvm.kernels.formulas import KERNEL_NAMES

VERSION = 2
CLASSIFIERS = ("SVC", "NuSVC")
DENSITY_MARKS = 10
STEP_FIELDS = {
    "StandardScaler": ("mean_", "var_", "scale_", "n_samples_seen_"),
    "MinMaxScaler": ("min_", "scale_", "data_min_", "data_max_", "data_range_", "n_samples_seen_"),
    "ColumnTransformer": ("categories", "fills", "has_gaps"),
}
# Fields that `fit` does not learn. An estimator has each, with "_" added, only if it is not None.
EXTRAS = ("label_column", "first_index", "laplace_scale", "density_marks")


@dataclass(frozen=True, kw_only=True)
class Classes:
    """How a classifier's decision functions choose a label."""

    labels: NDArray  # sorted
    support_counts: NDArray  # the vectors are grouped by class
    weights: NDArray
    present: NDArray  # whether a class had any weight in training
    strategy: str = "ovo"  # whose functions are the pairs i < j, each positive for i
    tree: NDArray | None = None  # nodes × classes: the branch, +1 or −1, that a class takes, or 0
    sigmoids: NDArray | None = None  # a slope and an offset, from each function to a logit
    break_ties: bool = False
    vote_order: NDArray | None = None  # positions in `labels`: a tied vote goes to the earliest

    @property
    def functions(self) -> int:
        count = len(self.labels)
        return {"ovo": count * (count - 1) // 2, "ovr": count, "tree": count - 1}[self.strategy]

    def __post_init__(self) -> None:
        count = len(self.labels)
        _require(count >= 2 and self.labels.ndim == 1, "labels")
        _require(self.strategy in ("ovo", "ovr", "tree"), "strategy")
        _require_array(self.support_counts, "i", (count,), "support_counts")
        _require_array(self.present, "b", (count,), "present")
        if self.strategy == "tree":
            _require_array(self.tree, "if", (self.functions, count), "tree")
        if self.sigmoids is not None:
            _require_array(self.sigmoids, "f", (2, self.functions), "sigmoids")
        if self.vote_order is not None:
            _require_array(self.vote_order, "i", (count,), "vote_order")
            _require(sorted(self.vote_order) == list(range(count)), "vote_order")


@dataclass(frozen=True, kw_only=True)
class Record:
    estimator: str  # the public name of its class
    parameters: dict[str, Any]
    n_features: int
    feature_names: NDArray | None = None
    # In a training table: the label's name and position; then any count of columns left out.
    label_column: tuple[Any, ...] | None = None
    first_index: int | None = None  # LIBSVM's index for the first feature, if it had one

    def __post_init__(self) -> None:
        _require(isinstance(self.n_features, int) and self.n_features > 0, "n_features")
        _require(self.first_index in (None, 0, 1), "first_index")
        if self.feature_names is not None:
            _require_array(self.feature_names, "OU", (self.n_features,), "feature_names")


@dataclass(frozen=True, kw_only=True)
class Svm(Record):
    """The functions coefficients @ K(vectors, x) + intercepts."""

    kernel: str
    gamma: float
    degree: int
    coef0: float
    vectors: Any  # dense or CSR; None for a precomputed kernel
    support: NDArray  # the vectors' rows in the training set
    coefficients: Sparse
    intercepts: NDArray
    n_samples: int
    classes: Classes | None = None
    zero_sum: bool = False  # of each function's coefficients
    precision: str = "float64"
    tolerance: float = 1e-3  # the error that float32 kernel values may cause in a prediction
    iterations: int | NDArray = 0
    converged: bool = True
    report: dict[str, Any] | None = None
    planes: Sparse | None = None  # a linear kernel's normals, where coefficients cannot give them
    laplace_scale: float | None = None  # of a regression's noise
    density_marks: NDArray | None = None  # decision values where a one-class probability steps up

    def __post_init__(self) -> None:
        super().__post_init__()
        count = len(self.support)
        functions = self.classes.functions if self.classes else 1
        _require(self.kernel in KERNEL_NAMES, "kernel")
        _require(0 <= self.gamma < np.inf and np.isfinite(self.coef0), "gamma or coef0")
        _require(isinstance(self.degree, int) and 0 <= self.degree < 2**63, "degree")
        _require(self.precision in ("auto", "float32", "float64"), "precision")
        _require((self.classes is not None) == (self.estimator in CLASSIFIERS), "classes")
        _require_array(self.support, "i", (count,), "support")
        _require_array(self.intercepts, "f", (functions,), "intercepts")
        _require(sp.issparse(self.coefficients), "coefficients")
        _require_array(self.coefficients, "f", (functions, count), "coefficients")
        if self.kernel == "precomputed":
            _require(self.vectors is None, "vectors")
            _require(((self.support >= 0) & (self.support < self.n_features)).all(), "support")
        else:
            _require_array(self.vectors, "f", (count, self.n_features), "vectors")
        if self.classes:
            _require(self.classes.support_counts.sum() == count, "support_counts")
        if self.planes is not None:
            _require(self.kernel == "linear" and sp.issparse(self.planes), "planes")
            _require_array(self.planes, "f", (functions, self.n_features), "planes")
        if self.laplace_scale is not None:
            _require(0 <= self.laplace_scale < np.inf, "laplace_scale")
        if self.density_marks is not None:
            _require_array(self.density_marks, "f", (DENSITY_MARKS,), "density_marks")
            _require((np.diff(self.density_marks) >= 0).all(), "density_marks")


@dataclass(frozen=True, kw_only=True)
class Linear(Record):
    """The functions coefficients @ x[columns] + intercepts, of LinearSVC or LinearSVR."""

    coefficients: Any  # dense or CSR
    columns: NDArray | None  # sorted; None for them all
    intercepts: NDArray | None  # None without fit_intercept
    labels: NDArray | None
    iterations: int = 0
    report: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        _require((self.labels is not None) == (self.estimator == "LinearSVC"), "labels")
        count = 2 if self.labels is None else len(self.labels)
        _require(count >= 2 and (self.labels is None or self.labels.ndim == 1), "labels")
        functions, width = 1 if count == 2 else count, self.n_features
        if self.columns is not None:
            _require_array(self.columns, "i", (width := len(self.columns),), "columns")
            _require(
                (np.diff(self.columns, prepend=-1, append=self.n_features) > 0).all(), "columns"
            )
        _require_array(self.coefficients, "f", (functions, width), "coefficients")
        if self.intercepts is not None:
            _require_array(self.intercepts, "f", (functions,), "intercepts")


@dataclass(frozen=True, kw_only=True)
class Search(Record):
    results: dict[str, Any]
    best_index: int | None
    n_splits: int
    labels: NDArray | None
    best: Svm | None


@dataclass(frozen=True, kw_only=True)
class Scaled(Record):
    """A RangeScaler, and the model that it feeds."""

    minimum: NDArray
    maximum: NDArray
    step_names: list[str]
    model: Record

    def __post_init__(self) -> None:
        super().__post_init__()
        _require_array(self.minimum, "f", (self.n_features,), "minimum")
        _require_array(self.maximum, "f", (self.n_features,), "maximum")


@dataclass(frozen=True, kw_only=True)
class Step(Record):
    """One of scikit-learn's transformers, and the rest of its pipeline."""

    fitted: dict[str, Any]  # a scaler's attributes, or the fields of a table's Plan
    step_names: list[str]
    model: Record

    def __post_init__(self) -> None:
        super().__post_init__()
        _require(self.fitted.keys() == set(STEP_FIELDS[self.estimator]), "fitted")
        for name, value in self.fitted.items():
            if value is not None and name != "n_samples_seen_":
                _require(len(value) == self.n_features, name)


def _require(condition: Any, field: str) -> None:
    if not condition:
        raise ValueError(f"the model has an impossible value for {field}")


def _require_array(array: Any, kinds: str, shape: tuple[int, ...], field: str) -> None:
    _require(getattr(array, "shape", None) == shape and array.dtype.kind in kinds, field)
