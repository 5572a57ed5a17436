"""Fast tensor decompositions on NumPy, PyTorch, JAX and CuPy."""

from tensorcore_backends import available_backends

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
from .errors import ConvergenceWarning, DegeneracyWarning
from .models import CP, Report, Tucker

__version__ = "0.1.0"

__all__ = [
    "CP",
    "ConvergenceWarning",
    "DegeneracyWarning",
    "Report",
    "Tucker",
    "available_backends",
    "contract",
    "fold",
    "khatri_rao",
    "kron",
    "mode_product",
    "mttkrp",
    "multilinear_product",
    "unfold",
]
