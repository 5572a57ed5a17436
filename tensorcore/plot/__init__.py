"""Figures of models, of their data and of their validation."""

from .factors import plot_model
from .gallery import (
    convergence,
    influence,
    landscapes,
    loadings,
    profiles,
    rank_selection,
    residuals,
    split_half,
)

__all__ = [
    "convergence",
    "influence",
    "landscapes",
    "loadings",
    "plot_model",
    "profiles",
    "rank_selection",
    "residuals",
    "split_half",
]
