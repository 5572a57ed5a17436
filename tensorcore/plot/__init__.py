"""Figures of models. matplotlib is optional, and imported on first use."""

from .factors import plot_model

__all__ = ["plot_model"]
