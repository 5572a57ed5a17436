"""Smaller, trainable equivalents of PyTorch layers."""

from .compression import compress
from .factorized import Factorized
from .report import CompressionReport, LayerReport

__all__ = ["CompressionReport", "Factorized", "LayerReport", "compress"]
