"""What the two estimators add to scikit-learn's base class."""

from typing import Any

import numpy as np
import scipy.sparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor

from ._data import model_input, refuse_masked
from ._posterior import Posterior


class Estimator(BaseEstimator):
    random_state: Any
    device: Any

    def __setstate__(self, state: dict[str, Any]) -> None:
        if columns := state.pop("_columns", None):  # from 0.1.0
            state["feature_names_in_"] = np.array(columns, dtype=object)
        super().__setstate__(state)

    def _seed(self) -> int | None:
        state = self.random_state
        if isinstance(state, np.random.RandomState | np.random.Generator):
            return int.from_bytes(state.bytes(4), "little")
        return state

    def _read(self, X: Any, fitting: bool) -> Any:
        """`X` as a finite array or CSR matrix, with the columns of the fit."""
        if not fitting:
            check_is_fitted(self, "elbo_")
        refuse_masked("X", X)
        if isinstance(X, Tensor):
            X = model_input("X", X).cpu().double()
            if X.is_sparse:
                X = scipy.sparse.coo_array((X.values().numpy(), X.indices().numpy()), X.shape)
        sparse = self.__sklearn_tags__().input_tags.sparse and "csr"
        return validate_data(
            self, X, reset=fitting, accept_sparse=sparse, ensure_min_samples=int(fitting)
        )

    def _device(self, X: Any) -> Any:
        return self.device or (X.device if isinstance(X, Tensor) else "cpu")

    def _record_fit(self, posterior: Posterior) -> None:
        posterior.forget_data()
        self.elbo_ = posterior.elbo.numpy()
        self.n_iter_ = len(self.elbo_)
