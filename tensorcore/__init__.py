"""Fast tensor decompositions on NumPy, PyTorch, JAX and CuPy."""

from importlib import import_module
from typing import TYPE_CHECKING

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
from .decompositions.batch import cpd_batch, tucker_batch
from .decompositions.block_term import block_term
from .decompositions.coupled import coupled
from .decompositions.cpd import cpd
from .decompositions.gsvd import gsvd
from .decompositions.mlsvd import mlsvd
from .decompositions.parafac2 import parafac2
from .decompositions.shift_cpd import shift_cpd
from .decompositions.tucker import tucker
from .errors import ConvergenceWarning, DegeneracyWarning
from .hardware import benchmark
from .io import load, load_model
from .models import (
    CP,
    GSVD,
    BlockTerm,
    Coupled,
    CPBatch,
    Parafac2,
    Report,
    ShiftCP,
    Tucker,
    TuckerBatch,
)
from .regression import NPLS

__version__ = "0.1.0"

__all__ = [
    "CP",
    "GSVD",
    "NPLS",
    "BlockTerm",
    "CPBatch",
    "ConvergenceWarning",
    "Coupled",
    "DegeneracyWarning",
    "Parafac2",
    "Report",
    "ShiftCP",
    "Tucker",
    "TuckerBatch",
    "available_backends",
    "benchmark",
    "block_term",
    "constraints",
    "contract",
    "coupled",
    "cpd",
    "cpd_batch",
    "diagnostics",
    "fold",
    "gsvd",
    "khatri_rao",
    "kron",
    "load",
    "load_model",
    "mlsvd",
    "mode_product",
    "mttkrp",
    "multilinear_product",
    "parafac2",
    "shift_cpd",
    "solvers",
    "tucker",
    "tucker_batch",
    "unfold",
]

_LAZY_MODULES = ("eem", "losses", "nn", "plot", "preprocess", "sklearn")
"""They load on first use, so that importing tensorcore stays light."""
_NEEDED = {"nn": "torch", "sklearn": "scikit-learn"}
_PENDING = {
    "SparseTensor": "data.coordinates",
    "IncompleteTensor": "data.coordinates",
    "TensorTrain": "models",
    "tensor_train": "decompositions.tensor_train",
}

if TYPE_CHECKING:
    from . import eem as eem
    from . import nn as nn
    from . import preprocess as preprocess
    from . import sklearn as sklearn
else:

    def __getattr__(name):
        if name in _PENDING:
            return getattr(import_module(f".{_PENDING[name]}", __name__), name)
        if name not in _LAZY_MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        try:
            return import_module(f".{name}", __name__)
        except ModuleNotFoundError as error:
            if name not in _NEEDED:
                raise
            package = _NEEDED[name]
            raise ImportError(
                f"tensorcore.{name} needs {package} ({error}); install it: pip install {package}"
            ) from error
