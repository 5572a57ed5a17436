"""The driver and the methods that it runs. Pass one of these as `method=` to set its options."""

from .algebraic import Algebraic
from .als import ALS
from .gauss_newton import GaussNewton
from .lbfgs import LBFGS
from .stochastic import Stochastic

__all__ = ["ALS", "LBFGS", "Algebraic", "GaussNewton", "Stochastic"]
