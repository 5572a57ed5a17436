"""The immutable results of decompositions."""

from .base import Labels, Model
from .cp import CP, RowConstraint
from .report import Report, Stage
from .tucker import Tucker

__all__ = ["CP", "Labels", "Model", "Report", "RowConstraint", "Stage", "Tucker"]
