"""Automatic differentiation variational inference, with stick-breaking for the simplex."""

from ._fit import ConvergenceWarning, fit
from ._lda import LDA
from ._mixture import GaussianMixture
from ._posterior import Posterior
from ._trace import Trace

__all__ = ["LDA", "ConvergenceWarning", "GaussianMixture", "Posterior", "Trace", "fit"]
