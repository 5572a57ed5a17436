"""Centring across modes and scaling within them: the two ways that do not raise a tensor's rank."""

from .preprocessor import Preprocessor, center, scale

__all__ = ["Preprocessor", "center", "scale"]
