"""Fast tensor decompositions on NumPy, PyTorch, JAX and CuPy."""

from tensorcore_backends import available_backends

from . import constraints, diagnostics, solvers
from .algebra import (
    contract,
    fold,
    khatri_rao,
    kron,
    mode_product,
    mttkrp,
    multilinear_product,
    unfold,
)
from .decompositions.cpd import cpd
from .decompositions.mlsvd import mlsvd
from .decompositions.tucker import tucker
from .errors import ConvergenceWarning, DegeneracyWarning
from .io import load, load_model
from .models import CP, Report, Tucker

__version__ = "0.1.0"

__all__ = [
    "CP",
    "ConvergenceWarning",
    "DegeneracyWarning",
    "Report",
    "Tucker",
    "available_backends",
    "constraints",
    "contract",
    "cpd",
    "diagnostics",
    "fold",
    "khatri_rao",
    "kron",
    "load",
    "load_model",
    "mlsvd",
    "mode_product",
    "mttkrp",
    "multilinear_product",
    "solvers",
    "tucker",
    "unfold",
]
