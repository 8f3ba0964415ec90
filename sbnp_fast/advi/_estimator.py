"""What scikit-learn's `clone`, pipelines and searches need, without depending on it."""

import inspect
import math
import numbers
from typing import Any, TypeVar

import numpy as np
from torch import Tensor

from ._data import as_tensor
from ._posterior import Posterior

Self = TypeVar("Self", bound="Estimator")


class Estimator:
    random_state: Any

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def set_params(self: Self, **params: Any) -> Self:
        if unknown := params.keys() - self.get_params():
            raise ValueError(f"{type(self).__name__} has no parameter {sorted(unknown)}")
        vars(self).update(params)
        return self

    def __repr__(self) -> str:
        changed = (
            f"{name}={getattr(self, name)!r}"
            for name, parameter in inspect.signature(type(self)).parameters.items()
            if getattr(self, name) != parameter.default
        )
        return f"{type(self).__name__}({', '.join(changed)})"

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import Tags, TargetTags, TransformerTags

        transformer = TransformerTags() if hasattr(self, "transform") else None
        return Tags(None, TargetTags(required=False), transformer)

    def _check_concentrations(self, *names: str) -> None:
        for name in names:
            value = getattr(self, name)
            if not (isinstance(value, numbers.Real) and 0 < float(value) < math.inf):
                raise ValueError(f"{name} must be a positive number, got {value!r}")

    def _seed(self) -> int | None:
        state = self.random_state
        if isinstance(state, np.random.RandomState | np.random.Generator):
            return int.from_bytes(state.bytes(4), "little")
        return state

    def _training_matrix(self, X: Any) -> Tensor:
        matrix = as_tensor("X", X)
        if matrix.ndim != 2 or 0 in matrix.shape:
            raise ValueError(
                f"X must be a non-empty matrix of rows by features, got shape {tuple(matrix.shape)}"
            )
        return matrix

    def _require_fit(self) -> None:
        if not hasattr(self, "n_features_in_"):
            raise ValueError(f"this {type(self).__name__} is not fitted yet; call fit first")

    def _new_matrix(self, X: Any) -> Tensor:
        self._require_fit()
        matrix = as_tensor("X", X)
        if matrix.ndim != 2 or matrix.shape[1] != self.n_features_in_:
            raise ValueError(
                f"X must have shape (rows, {self.n_features_in_}) as in fit, "
                f"got {tuple(matrix.shape)}"
            )
        if self._columns and (columns := _column_names(X)) and columns != self._columns:
            raise ValueError(f"X has the columns {columns}, but fit saw {self._columns}")
        return matrix

    def _record_fit(self, X: Any, features: int, posterior: Posterior) -> None:
        self.n_features_in_ = features
        self.elbo_ = posterior.elbo.numpy()
        self.n_iter_ = len(self.elbo_)
        self._columns = _column_names(X)


def _column_names(X: Any) -> list[str]:
    return [name for name in getattr(X, "columns", ()) if isinstance(name, str)]
