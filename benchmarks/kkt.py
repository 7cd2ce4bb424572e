"""How far a fitted SVM is from its optimum, recomputed in float64.

This is the oracle for the tests and benchmarks, so it shares no code with gpusvm and reads only
scikit-learn's public parameters and fitted attributes (and `gamma_`, where a model has it).
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.spatial.distance import cdist

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]

TILE_ROWS = 1024
TILE_VALUES = 2**23
OF_SQUARED_DISTANCE = {
    "rbf": lambda gamma, squared: np.exp(-gamma * squared),
    "exponential": lambda gamma, squared: np.exp(-gamma * np.sqrt(squared)),
    "multiquadric": lambda gamma, squared: -np.sqrt(1 + gamma * squared),
    "inverse_multiquadric": lambda gamma, squared: 1 / np.sqrt(1 + gamma * squared),
}


def kkt_gap(model: Any, X: Any, y: Any, sample_weight: Any = None, direct: bool = False) -> float:
    """The worst violating pair over all of the model's dual problems: what `tol` bounds.

    Coefficients that break a bound or a sum constraint give infinity. `direct` takes distances
    from differences, which is slower but survives large offsets. `y` is ignored for one-class.
    """
    rounding = 1e-6 if model.dual_coef_.dtype == np.float32 else 1e-9
    gaps = [dual.gap(rounding) for dual in _duals(model, X, y, sample_weight, direct)]
    return float(np.max(gaps, initial=0.0))


def kkt_gap_of_coef(model: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
    """For a linear kernel: the same, with X @ coef_ in place of the products with `dual_coef_`."""
    duals, planes = list(_duals(model, X, y, sample_weight, False)), _dense(model.coef_)
    planes = -planes if len(getattr(model, "classes_", ())) == 2 else planes
    return max(
        replace(dual, k_beta=X[dual.rows] @ plane).gap(1e-9)
        for dual, plane in zip(duals, planes, strict=True)
    )


def dual_objective(
    model: Any, X: Any, y: Any, sample_weight: Any = None, direct: bool = False
) -> float:
    """½βᵀKβ − pᵀβ, summed over pairs of classes; for NuSVC, before the final rescaling."""
    duals = _duals(model, X, y, sample_weight, direct)
    return float(sum(dual.beta @ (dual.k_beta / 2 - dual.p) for dual in duals))


@dataclass
class _Dual:
    """Minimise ½βᵀKβ − pᵀβ, with each sign · β in [0, cap] and Σβ = total."""

    rows: Indices
    beta: Floats
    k_beta: Floats
    p: Floats
    sign: Floats
    cap: Floats
    total: float = 0.0
    nu_total: float | None = None  # the nu forms also fix Σ|β|

    def gap(self, rounding: float) -> float:
        alpha = self.sign * self.beta
        if not self._feasible(alpha, slack=1000 * rounding):
            return np.inf
        descent = self.p - self.k_beta
        can_grow, can_shrink = alpha < self.cap * (1 - rounding), alpha > 0
        positive = self.sign > 0
        can_rise = np.where(positive, can_grow, can_shrink)
        can_fall = np.where(positive, can_shrink, can_grow)

        def violation(rising: Any, falling: Any) -> float:
            highest = descent[can_rise & rising].max(initial=-np.inf)
            return float(highest - descent[can_fall & falling].min(initial=np.inf))

        if self.nu_total is None:
            return violation(True, True)
        gap = max(violation(positive, positive), violation(~positive, ~positive))
        if alpha.sum() < self.nu_total * (1 - 1000 * rounding):
            # Some row of a NuSVR holds both of its variables, which cancel in dual_coef_.
            # That row ties the two sides together, to within one gap on each.
            gap = max(gap, violation(positive, ~positive) / 2)
        return gap

    def _feasible(self, alpha: Floats, slack: float) -> bool:
        return bool(
            np.all((alpha >= 0) & (alpha <= self.cap * (1 + slack)))
            and abs(self.beta.sum() - self.total) <= slack * alpha.sum()
            and (self.nu_total is None or alpha.sum() <= self.nu_total * (1 + slack))
        )


def _duals(model: Any, X: Any, y: Any, sample_weight: Any, direct: bool) -> Iterator[_Dual]:
    kernel = _Kernel(model, X, direct)
    rows = kernel.X.shape[0]
    weight = np.maximum(_dense(1.0 if sample_weight is None else sample_weight), 0) * np.ones(rows)
    coef = _dense(model.dual_coef_)
    if hasattr(model, "classes_"):
        yield from _pairs(model, kernel, np.ravel(y), weight, coef)
        return
    beta, ones = np.zeros(rows), np.ones(rows)
    beta[model.support_] = coef[0]
    k_beta = kernel.times(np.arange(rows), coef.T)[:, 0]
    if hasattr(model, "offset_"):
        yield _Dual(
            np.arange(rows), beta, k_beta, 0 * ones, ones, weight, total=model.nu * weight.sum()
        )
        return
    is_nu = "nu" in model.get_params()
    sign = np.r_[ones, -ones]
    yield _Dual(
        rows=np.tile(np.arange(rows), 2),
        beta=np.r_[np.maximum(beta, 0), np.minimum(beta, 0)],
        k_beta=np.tile(k_beta, 2),
        p=np.tile(_dense(y).ravel(), 2) - sign * (0 if is_nu else model.epsilon),
        sign=sign,
        cap=np.tile(_caps(model.C, weight), 2),
        nu_total=model.C * model.nu * weight.sum() if is_nu else None,
    )


def _pairs(model: Any, kernel: _Kernel, y: Any, weight: Floats, coef: Floats) -> Iterator[_Dual]:
    classes = len(model.classes_)
    if classes > 2 and getattr(model, "multiclass", "ovo") != "ovo":
        raise ValueError(f"Only one-vs-one can be checked, not multiclass={model.multiclass!r}.")
    label = np.searchsorted(model.classes_, y)
    weight = weight * _dense(model.class_weight_)[label]
    members = [np.flatnonzero(label == c) for c in range(classes)]

    # Column c holds each row's value in the pair of its own class with class c.
    beta, k_beta = np.zeros((2, len(label), classes))
    support, support_label = model.support_, label[model.support_]
    is_rival = np.arange(classes) != support_label[:, None]
    support_beta = np.zeros(is_rival.shape)
    # scikit-learn negates a binary model, so that its second class is the positive one.
    support_beta[is_rival] = (-coef if classes == 2 else coef).T.ravel()
    beta[support] = support_beta
    for c, rows in enumerate(members):
        in_pairs = np.zeros_like(support_beta)
        in_pairs[np.arange(len(support)), support_label] = support_beta[:, c]
        in_pairs[support_label == c] = support_beta[support_label == c]
        k_beta[rows] = kernel.times(rows, in_pairs)

    is_nu = "nu" in model.get_params()
    for first, second in combinations(range(classes), 2):
        if not (weight[members[first]].any() and weight[members[second]].any()):
            continue
        rows = np.r_[members[first], members[second]]
        sign = np.where(label[rows] == first, 1.0, -1.0)
        cells = rows, first + second - label[rows]
        if is_nu:
            nu_total = model.nu * weight[rows].sum()
            r = nu_total / np.abs(beta[cells]).sum()
            yield _Dual(
                rows,
                r * beta[cells],
                r * k_beta[cells],
                0 * sign,
                sign,
                weight[rows],
                nu_total=nu_total,
            )
        else:
            yield _Dual(rows, beta[cells], k_beta[cells], sign, sign, _caps(model.C, weight[rows]))


def _caps(C: float, weight: Floats) -> Floats:
    """C × weight, where a weight of zero wins over an infinite C."""
    return np.where(weight > 0, float(C), 0.0) * weight


def _dense(array: Any) -> Floats:
    return np.asarray(array.toarray() if sparse.issparse(array) else array, dtype=np.float64)


class _Kernel:
    """The model's kernel between rows of X and its support vectors, a tile at a time."""

    def __init__(self, model: Any, X: Any, direct: bool) -> None:
        self.model, self.direct = model, direct
        self.X = sparse.csr_array(X, dtype=np.float64) if sparse.issparse(X) else np.asarray(X)
        width = self.X[:1].shape[-1]
        needs_differences = direct or model.kernel in ("laplacian", "wavelet")
        self.stays_sparse = sparse.issparse(X) and width > TILE_ROWS and not needs_differences
        self.tile = TILE_ROWS if self.stays_sparse else min(TILE_ROWS, TILE_VALUES // width + 1)
        if not callable(model.kernel) and model.kernel not in ("precomputed", "linear"):
            self.gamma = self._resolved_gamma()

    def times(self, rows: Indices, coef: Floats) -> Floats:
        """K[rows, support] @ coef."""
        product = np.zeros((len(rows), coef.shape[1]))
        for i in range(0, len(rows), self.tile):
            for j in range(0, len(coef), self.tile):
                here, there = slice(i, i + self.tile), slice(j, j + self.tile)
                product[here] += self._block(rows[here], self.model.support_[there]) @ coef[there]
        return product

    def _resolved_gamma(self) -> float:
        gamma = getattr(self.model, "gamma_", self.model.gamma)
        if not isinstance(gamma, str):
            return float(gamma)
        X: Any = self.X
        variance = 1.0
        if gamma == "scale" and sparse.issparse(X):
            variance = X.multiply(X).mean() - X.mean() ** 2
        elif gamma == "scale":
            variance = X.var(dtype=np.float64)
        return float(1 / (X.shape[1] * variance)) if variance else 1.0

    def _block(self, rows: Indices, columns: Indices) -> Any:
        name = self.model.kernel
        if name == "precomputed":
            return _dense(self.X[np.ix_(rows, columns)])
        A, B = self.X[rows], self.X[columns]
        if callable(name):
            return _dense(name(A, B))
        if not self.stays_sparse:
            A, B = _dense(A), _dense(B)
        if name == "linear":
            return _dense(A @ B.T)
        if name in ("poly", "sigmoid"):
            inner = self.gamma * _dense(A @ B.T) + self.model.coef0
            return inner**self.model.degree if name == "poly" else np.tanh(inner)
        if name == "laplacian":
            return np.exp(-self.gamma * cdist(A, B, "cityblock"))
        if name == "wavelet":
            values = np.ones((len(rows), len(columns)))
            for a, b in zip(A.T, B.T, strict=True):
                u = np.sqrt(self.gamma) * (a[:, None] - b)
                values *= np.cos(1.75 * u) * np.exp(-(u**2) / 2)
            return values
        return OF_SQUARED_DISTANCE[name](self.gamma, self._squared_distances(A, B))

    def _squared_distances(self, A: Any, B: Any) -> Any:
        if self.direct:
            return cdist(A, B, "sqeuclidean")
        squared = _dense(A @ (-2 * B).T)
        squared += (A * A).sum(axis=1)[:, None]
        squared += (B * B).sum(axis=1)
        return np.maximum(squared, 0, out=squared)
