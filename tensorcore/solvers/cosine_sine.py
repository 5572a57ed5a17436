"""The small algebra of generalized singular value decompositions, on the host.

The blocks Q_n of a matrix with orthonormal columns are split as Q_n·W = U_n·diag(sizes_n), with
one unitary W.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensorcore_backends import Array

from ..algebra.arrays import adjoint

DEFICIENT = 1e-7
"""A block with a singular value below this has no usable inverse Gram matrix."""
REGULARIZATION = 1e-3


class Split(NamedTuple):
    lefts: list[Array]
    sizes: Array
    """Blocks × columns."""
    rotation: Array


def cosine_sine(upper: Array, lower: Array) -> Split:
    """Two blocks, each U_n with orthonormal columns, and zero ones where its rows run out.

    One block's SVD blurs the directions in which that block is near 1, and the other block is
    small just there. So each half of the columns is resolved by the block that is small in it.
    """
    rank = upper.shape[1]
    first, cosines, rotation = _square_svd(upper)
    cut = np.count_nonzero(cosines > 0.5**0.5)
    basis, triangle = np.linalg.qr(lower @ rotation[:, cut:], mode="complete")
    large = np.diagonal(triangle)
    remainder = basis[:, rank - cut :]
    inner, small, turn = (
        part[..., ::-1] for part in _square_svd(adjoint(remainder) @ lower @ rotation[:, :cut])
    )
    rotation[:, :cut] = rotation[:, :cut] @ turn
    first[:, :cut], cosines[:cut] = _directions(upper @ rotation[:, :cut])
    second = np.hstack([remainder @ inner, basis[:, : rank - cut] * np.sign(large)])
    return Split([first, second], np.array([cosines, np.append(small, np.abs(large))]), rotation)


def higher_order(blocks: Sequence[Array], eps: float) -> Split:
    """Any number of blocks. W holds the eigenvectors of Σ(Q_nᴴ·Q_n)⁻¹, smallest eigenvalue first.

    That is the decomposition of Ponnapalli, Saunders, Van Loan and Alter (2011). If a block lacks
    full column rank, all inverses are regularized, as by Kempf, Goulart and Duncan (2023).
    """
    _, spectra, bases = zip(*map(_square_svd, blocks), strict=True)
    shift = REGULARIZATION if np.min(spectra) < max(DEFICIENT, 100 * eps) else 0.0
    # The singular vectors of this root are the sum's eigenvectors, at half the condition.
    root = np.hstack(
        [basis / np.sqrt(s**2 + shift) for s, basis in zip(spectra, bases, strict=True)]
    )
    rotation = np.linalg.svd(root, full_matrices=False)[0][:, ::-1]
    lefts, sizes = zip(*(_directions(block @ rotation) for block in blocks), strict=True)
    return Split(list(lefts), np.array(sizes), rotation)


def _square_svd(matrix: Array) -> tuple[Array, Array, Array]:
    """U, s and V with one entry for each column of `matrix`; U and s are zero past its rows."""
    rows, columns = matrix.shape
    left, values, right = np.linalg.svd(matrix, full_matrices=rows < columns)
    lacking = (0, columns - len(values))
    return np.pad(left, ((0, 0), lacking)), np.pad(values, lacking), adjoint(right)


def _directions(matrix: Array) -> tuple[Array, Array]:
    lengths = np.linalg.norm(matrix, axis=0)
    return matrix / np.where(lengths > 0, lengths, 1), lengths
