"""The fitted attributes: views of the machine, which holds the only copy of the coefficients."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn import get_config
from sklearn.exceptions import NotFittedError

from gpusvm.backends.base import NDArray
from gpusvm.model.machine import Machine


class Attributes:
    _machine: Machine
    shape_fit_: tuple[int, ...]

    def _fitted(self) -> Machine:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(
                f"This {type(self).__name__} instance is not fitted yet. Call 'fit' with "
                "appropriate arguments before using this estimator."
            )
        return self._machine

    def __sklearn_is_fitted__(self) -> bool:
        return "_machine" in vars(self)

    @property
    def _sign(self) -> int:
        """Of scikit-learn's coefficients against the machine's."""
        return 1

    @property
    def gamma_(self) -> float:
        return self._fitted().kernel.gamma

    @property
    def support_(self) -> NDArray:
        return self._fitted().support.astype(np.int32 if self.shape_fit_[0] < 2**31 else np.int64)

    @property
    def support_vectors_(self) -> Any:
        machine = self._fitted()
        return np.empty((0, 0)) if machine.kernel.is_given else as_returned(machine.vectors)

    @property
    def n_support_(self) -> NDArray:
        return np.array([len(self._fitted().support)], np.int32)

    @property
    def dual_coef_(self) -> Any:
        machine = self._fitted()
        coefficients = self._sign * self._dual_coefficients(machine)
        sparse = sp.issparse(machine.vectors) and not machine.kernel.is_given
        return as_returned(sp.csr_array(coefficients)) if sparse else coefficients

    def _dual_coefficients(self, machine: Machine) -> NDArray:
        return np.asarray(machine.weights.toarray())

    @property
    def intercept_(self) -> NDArray:
        return self._sign * self._fitted().intercept

    @property
    def coef_(self) -> Any:
        if self._fitted().kernel.name != "linear":
            raise AttributeError("coef_ is only available when using a linear kernel")
        normals = as_returned(self._sign * self._machine.normals)
        (normals.data if sp.issparse(normals) else normals).flags.writeable = False
        return normals


def as_returned(array: Any) -> Any:
    """Sparse results are matrices or arrays, as scikit-learn is configured."""
    if sp.issparse(array) and get_config().get("sparse_interface", "spmatrix") == "spmatrix":
        return sp.csr_matrix(array)
    return array
