"""The stick-breaking neural process, the models it is compared with, and their training."""

from ._base import Model
from ._bnn import BNN, LVBNN
from ._fit import History, fit
from ._load import load
from ._predictive import Predictive
from ._process import NP, SBNP

__all__ = ["BNN", "LVBNN", "NP", "SBNP", "History", "Model", "Predictive", "fit", "load"]
