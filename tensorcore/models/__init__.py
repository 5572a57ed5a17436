"""The immutable results of decompositions."""

from .base import Labels, Model
from .batch import CPBatch, TuckerBatch
from .block_term import BlockTerm
from .coupled import Coupled
from .cp import CP, RowConstraint
from .gsvd import GSVD
from .parafac2 import Parafac2
from .pls import NPLSModel
from .report import Report, Stage
from .shift_cp import ShiftCP
from .tensor_train import TensorTrain
from .tucker import Tucker

__all__ = [
    "CP",
    "GSVD",
    "BlockTerm",
    "CPBatch",
    "Coupled",
    "Labels",
    "Model",
    "NPLSModel",
    "Parafac2",
    "Report",
    "RowConstraint",
    "ShiftCP",
    "Stage",
    "TensorTrain",
    "Tucker",
    "TuckerBatch",
]
