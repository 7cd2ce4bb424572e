"""The caller's arrays, checked and put in the few forms that training takes. None is written to."""

import math
from numbers import Integral
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.utils import assert_all_finite, check_array, column_or_1d, compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import validate_data
lazy import cupy

from gpusvm import backends
from gpusvm.backends.base import NDArray
from gpusvm.backends.threads import Threads, spans
from gpusvm.estimators.filters import one_at_a_time

# Kept as they are, so that bytes or a memory map are never expanded whole.
_DTYPES = [np.dtype(name) for name in ("float64", "float32", "uint8", "int8", "uint16", "int16")]
_WIDENED = {"bool": "uint8", "float16": "float32"}  # in a Dask array; the rest become float64
_CHECKED_VALUES = 1 << 21
_DLPACK_HOST = (1, 3)  # ordinary and pinned memory
_DLPACK_CUDA = (2, 13)  # ordinary and managed memory


def is_dask(array: Any) -> bool:
    return type(array).__module__.startswith("dask.array")


def on_device(array: Any) -> bool:
    if isinstance(array, np.ndarray) or not hasattr(array, "__dlpack_device__"):
        return backends.is_cupy(array)
    return array.__dlpack_device__()[0] not in _DLPACK_HOST


def to_host(array: Any) -> Any:
    if type(array).__module__.startswith("dask"):  # an array, a frame or a series
        array = array.compute()
    if backends.is_cupy(array):
        return array.get()
    if on_device(array):  # older exporters cannot copy to the host themselves
        return _as_cupy(array).get() if _in_reach(array) else np.from_dlpack(array, device="cpu")
    if hasattr(array, "__dlpack__") and not isinstance(array, np.ndarray):
        return np.from_dlpack(array)
    return array


def like(result: NDArray, X: Any) -> Any:
    """`result` where X is: on the GPU, unless it is text, which a GPU cannot hold."""
    if (backends.is_cupy(X) or _in_reach(X)) and result.dtype.kind in "biuf":
        return cupy.asarray(result)
    return result


def sample_count(X: Any) -> int:
    return int(X.shape[0]) if getattr(X, "shape", ()) else len(X)


def whole_rows(X: Any) -> Any:
    """A Dask array in chunks of whole rows."""
    if X.ndim != 2 or X.dtype.kind not in "biufOSU":
        raise ValueError(f"A Dask array must be 2D and hold real numbers, not {X.dtype} {X.shape}.")
    if math.isnan(X.shape[1]):
        X = X.copy().compute_chunk_sizes()
    return X.rechunk({1: -1})


def scored(metric: Any, y: Any, predicted: Any, sample_weight: Any) -> float:
    """scikit-learn's metrics cannot read arrays that are on a GPU."""
    y = exact_labels(to_host(y))
    with one_at_a_time():
        return float(metric(y, to_host(predicted), sample_weight=to_host(sample_weight)))


def checked_samples(estimator: Any, X: Any, kernel: Any, reset: bool, threads: Threads) -> Any:
    """A dense array, sparse rows in canonical form, or what a callable kernel is to be given."""
    if is_dask(X):
        return _checked_dask(estimator, X, kernel)
    if callable(kernel):
        X = to_host(X)
        if sample_count(X) == 0:
            raise ValueError("X has no samples.")
        return X.tocsr() if sp.issparse(X) else _array_if_numeric(X)
    if estimator.backend != "numpy" and _in_reach(X):
        X = _as_cupy(X)
        if X.ndim != 2 or X.size == 0 or X.dtype.kind not in "biuf":
            raise ValueError(
                f"X must be a non-empty 2D array of real numbers, not {X.dtype} {X.shape}."
            )
        if X.dtype == np.float16:  # which the host's compiled loops cannot read
            X = X.astype(np.float32)
        return _with_features_checked(estimator, X, reset, X.sum())
    X = to_host(X)
    if type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype in _DTYPES:
        # scikit-learn's full check outlasts a small fit, and has one thread for a large one.
        parts = spans(len(X), _CHECKED_VALUES // X.shape[1]) if X.dtype.kind == "f" else []
        total = sum(threads.map(lambda part: X[part].sum(), parts))
        return _with_features_checked(estimator, X, reset, total)
    if kernel == "precomputed" and sp.issparse(X):
        raise TypeError("Sparse precomputed kernels are not supported.")
    dtype = np.float64 if sp.issparse(X) else _DTYPES
    with one_at_a_time():
        X = validate_data(estimator, X, accept_sparse="csr", dtype=dtype, reset=reset)
    if sp.issparse(X):
        X = sp.csr_array(X)
        if not X.has_canonical_format:
            X = X.copy()
            X.sum_duplicates()
    return X


def _checked_dask(estimator: Any, X: Any, kernel: Any) -> Any:
    if callable(kernel) or kernel == "precomputed":
        raise ValueError(f"kernel={kernel!r} is not available on Dask arrays.")
    if estimator.solver != "block":
        raise ValueError(f"solver={estimator.solver!r} is not available on Dask arrays.")
    X = whole_rows(X)
    dtype = X.dtype.newbyteorder("=")
    if dtype not in _DTYPES:
        dtype = np.dtype(_WIDENED.get(dtype.name, "float64"))
    meta = _dense_chunk(X._meta, dtype, estimator.backend)
    X = X.map_blocks(_dense_chunk, dtype, estimator.backend, meta=meta)
    if math.isnan(X.size):
        X.compute_chunk_sizes()
    if not X.size:
        raise ValueError(f"X is empty: its shape is {X.shape}.")
    vars(estimator).pop("feature_names_in_", None)
    estimator.n_features_in_ = X.shape[1]
    return X


def _dense_chunk(chunk: Any, dtype: Any, backend: str) -> Any:
    """Runs on the workers too, since a Dask array may misstate the kind of its chunks."""
    if hasattr(chunk, "nnz"):
        raise ValueError("Training is not available on Dask arrays of sparse chunks.")
    if backend != "numpy" and _in_reach(chunk):
        return _as_cupy(chunk).astype(dtype, copy=False)
    return np.asarray(to_host(chunk), dtype)


def _with_features_checked(estimator: Any, X: Any, reset: bool, total: Any) -> Any:
    if not math.isfinite(total):
        assert_all_finite(to_host(X), input_name="X", estimator_name=type(estimator).__name__)
    if hasattr(estimator, "feature_names_in_") or not (
        reset or X.shape[1] == estimator.n_features_in_
    ):
        validate_data(estimator, X, reset=reset, skip_check_array=True)
    elif reset:
        estimator.n_features_in_ = X.shape[1]
    return X


def checked_targets(estimator: Any, y: Any, rows: int, numeric: bool) -> NDArray:
    if y is None:
        name = type(estimator).__name__
        raise ValueError(f"{name} requires y to be passed, but the target y is None.")
    y = to_host(y) if numeric else exact_labels(to_host(y))
    if not (type(y) is np.ndarray and y.ndim == 1):
        with one_at_a_time():
            y = column_or_1d(y, warn=True)
    if len(y) != rows:
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: [{rows}, {len(y)}]"
        )
    if y.dtype.kind in "biu" or (y.dtype.kind == "f" and (y % 1 == 0).all()):
        return np.asarray(y, dtype=np.float64 if numeric else None)
    with one_at_a_time():
        y = check_array(y, ensure_2d=False, dtype=np.float64 if numeric else None, input_name="y")
        if not numeric:
            check_classification_targets(y)
    return np.asarray(y)


def exact_labels(labels: Any) -> Any:
    """NumPy reads integers on both sides of 2**63 as floats, in which neighbours are equal."""
    if not (isinstance(labels, list | tuple) and np.asarray(labels).dtype.kind == "f"):
        return labels
    if not all(isinstance(label, Integral) for label in labels):
        return labels
    if min(labels, default=0) < 0:
        raise ValueError("The labels in y fit no one integer type. Pass them as text.")
    return np.array([int(label) for label in labels], np.uint64)


def checked_weights(sample_weight: Any, rows: int) -> NDArray:
    """As in scikit-learn's SVMs, a negative weight counts as zero."""
    if sample_weight is None:
        return np.ones(rows)
    weight = np.asarray(to_host(sample_weight), dtype=np.float64)
    if weight.shape not in ((), (rows,)):
        raise ValueError(
            f"sample_weight and X have incompatible shapes: {weight.shape} for {rows} samples."
        )
    assert_all_finite(weight, input_name="sample_weight")
    if not (weight > 0).any():
        raise ValueError(NO_WEIGHT)
    return np.maximum(weight, np.zeros(rows))


def class_weights(class_weight: Any, y: NDArray, classes: NDArray) -> NDArray:
    if class_weight is None:
        return np.ones(len(classes))
    if isinstance(class_weight, dict) and class_weight.keys() <= set(classes.tolist()):
        # scikit-learn would read a label such as "1" as a number.
        weights = np.array([class_weight.get(c, 1) for c in classes.tolist()], float)
    else:
        with one_at_a_time():
            weights = compute_class_weight(class_weight, classes=classes, y=y)
    if not np.isfinite(weights).all():
        raise ValueError("class_weight contains NaN or infinity.")
    return np.asarray(weights)


NO_WEIGHT = (
    "Invalid input - all samples have zero or negative weights. "
    "At least one weight must be above zero."
)


def _in_reach(array: Any) -> bool:
    """Whether this is a dense array on a GPU, of any library, and CuPy can work on it."""
    if not (on_device(array) and hasattr(array, "__dlpack_device__")):
        return False
    return array.__dlpack_device__()[0] in _DLPACK_CUDA and backends.gpu_status()[0]


def _as_cupy(array: Any) -> Any:
    """On the current device, to which it is copied only from another."""
    return cupy.asarray(array if backends.is_cupy(array) else cupy.from_dlpack(array))


def _array_if_numeric(X: Any) -> Any:
    """A list of rows becomes an array. Lists of texts, graphs or ragged sequences stay lists."""
    if not isinstance(X, list | tuple):
        return X
    try:
        array = np.asarray(X)
    except ValueError:
        return list(X)
    return array if array.ndim == 2 and array.dtype.kind in "biuf" else list(X)
