"""Regression on samples that are tensors."""

from .npls import NPLS
from .validation import CrossValidation

__all__ = ["NPLS", "CrossValidation"]
