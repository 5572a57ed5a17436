"""The truncated SVD of one unfolding: a step of the sequential truncations of trains."""

from typing import NamedTuple

import numpy as np

from tensorcore_backends import Array, namespace

from ..algebra.operands import on_host
from ..algebra.stored import Stored
from ..algebra.trains import rank_within
from .compression import call_on, nearby
from .truncation import project_on, spectrum, truncate_to_ranks


class Rows(NamedTuple):
    lines: Array
    """Orthonormal NumPy lines that span the leading columns."""
    coordinates: Array
    """The matrix in their terms."""
    discarded: float = 0.0
    """A bound on the sum of squares left out, where the rank followed from one."""


def leading_rows(
    matrix: Array, rank: int, allowed: float | None, method: str, rng: np.random.Generator
) -> Rows:
    """At most `rank` rows, or if given, as few as discard no more than `allowed`."""
    rows, columns = matrix.shape
    tensor, discarded = nearby(Stored(matrix, (0, 1))), 0.0
    if allowed is None:
        tensor, (lines, _) = truncate_to_ranks(tensor, (min(rank, columns), columns), method, rng)
    else:
        lines, tails = spectrum(tensor, 0, allowed, method, rng)
        rank = rank_within(tails, allowed)
        lines, discarded = on_host(lines)[:, :rank] if rank < rows else None, tails[rank - 1]
        tensor = tensor if lines is None else call_on(tensor, project_on, lines, 0)
    coordinates = namespace(tensor.values).reshape(tensor.values, tensor.shape)
    return Rows(np.eye(rows) if lines is None else on_host(lines)[0], coordinates, discarded)
