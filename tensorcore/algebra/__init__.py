"""Unfoldings, products and contractions, for any backend."""

from .contraction import contract
from .products import fold, khatri_rao, kron, mode_product, mttkrp, multilinear_product, unfold

__all__ = [
    "contract",
    "fold",
    "khatri_rao",
    "kron",
    "mode_product",
    "mttkrp",
    "multilinear_product",
    "unfold",
]
