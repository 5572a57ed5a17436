"""The truncated multilinear SVD of a sparse tensor."""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod

import numpy as np

from tensorcore_backends import Array

from ..algebra.arrays import is_complex
from ..algebra.stored import Stored
from ..data.compressed import composed
from ..data.occupied import Occupied
from ..data.sparse import Sparse
from ..data.unfolded import ModeGram
from ..solvers.block_krylov import PRECISE, ROUGH, Effort, leading_eigenlines
from ..solvers.spectral import core_of
from ..solvers.truncation import truncate_to_loss, truncate_to_ranks
from .plans import Truncated, Truncation

LARGEST = 2**28
"""How many numbers a core, or the data's projection on all factors but one, may hold."""
SMALL_CORE = 2**22
"""From so few numbers on, a partly truncated tensor is held as an array."""
LONG = 2000
HIGHEST_RANK = 256
"""How far `max_error` is followed in a long mode."""


def truncate(data: Sparse, wanted: Truncation) -> Truncated:
    sizes = wanted.sizes if wanted.allowed is None else [1] * len(data.shape)
    occupied = Occupied.of(data.entries, dict(enumerate(sizes)))
    core, bases, loss = _truncated(occupied.narrow(data), wanted)
    for mode, rows in occupied.rows.items():
        basis = bases[mode]
        bases[mode] = occupied.widen(mode, np.eye(len(rows))[None] if basis is None else basis)
    return Truncated(core, bases, loss)


def _truncated(data: Sparse, wanted: Truncation) -> Truncated:
    """Modes are truncated from the data themselves, until what is left is small.

    From there on it is the sequential truncation of an array. Both have the same error bound.
    """
    shape, allowed, rng = data.shape, wanted.allowed, wanted.rng
    sizes, bases = list(shape), list[Array | None]([None] * len(shape))
    if allowed is None:
        check_room(prod(wanted.sizes), wanted.sizes, "give lower ranks")
        pending = [mode for mode, rows in enumerate(shape) if wanted.sizes[mode] < rows]
        pending.sort(key=lambda mode: wanted.sizes[mode] / shape[mode])
    else:
        pending = sorted(range(len(shape)), key=lambda mode: -shape[mode])
    while pending and prod(sizes) > SMALL_CORE:
        mode = pending.pop(0)
        gram = ModeGram.of(*data.entries.listed(), mode)
        spectrum = partial(_spectrum, gram, is_complex(data.template), rng)
        if allowed is None:
            lines = spectrum(wanted.sizes[mode], PRECISE)[0]
        else:
            lines, tail = _within(spectrum, data, shape[mode], allowed / (len(pending) + 1))
            allowed -= tail
        bases[mode], sizes[mode] = lines[None], len(lines)
    check_room(prod(sizes), sizes, "raise max_error")
    core = core_of(data.entries, bases)
    if wanted.allowed is None:
        core, further = truncate_to_ranks(core, wanted.sizes, wanted.method, rng)
    else:
        # The modes discard much the same entries, so more is left than their tails suggest.
        left = max(wanted.allowed - _loss(data, core), 0.0)
        core, further = truncate_to_loss(core, left, wanted.method, rng)
    return Truncated(core, list(composed(further, bases)), _loss(data, core))


def _loss(data: Sparse, core: Stored) -> float:
    return max(data.norm_squared - float(np.linalg.vector_norm(core.values)) ** 2, 0.0)


def _spectrum(
    gram: ModeGram, complex_: bool, rng: np.random.Generator, count: int, effort: Effort
) -> tuple[Array, Array]:
    return leading_eigenlines(gram.apply, (count, len(gram.diagonal)), complex_, rng, effort)


def _within(
    spectrum: Callable[[int, Effort], tuple[Array, Array]], data: Sparse, rows: int, share: float
) -> tuple[Array, float]:
    """The fewest lines that discard at most `share`, and what they discard."""
    count, total = min(8, rows), data.norm_squared * (1 - 16 * np.finfo(float).eps)
    most = HIGHEST_RANK if rows > LONG else rows
    while True:
        lines, energies = spectrum(count, ROUGH)
        if 0 < total - energies.sum() - share <= ROUGH.tol * total and count < most // 2:
            lines, energies = spectrum(count, PRECISE)
        excess = total - energies.sum() - share
        if excess <= 0 or count == rows:
            break
        # No further line holds more than the last, which may be short by the tolerance.
        if rows > LONG and (count == most or excess - ROUGH.tol * total > most * energies[-1]):
            raise ValueError(
                f"max_error needs a rank over {most} in a long mode of these sparse data; "
                "raise it, or give ranks"
            )
        count = min(4 * count, most)
    tails = total - np.cumsum(energies)
    rank = min(int(np.sum(tails > share)) + 1, count)
    return lines[:rank], min(max(tails[rank - 1], 0.0), share)


def check_room(numbers: int, ranks: Sequence[int], advice: str) -> None:
    if numbers > LARGEST:
        raise ValueError(
            f"ranks of {'×'.join(map(str, ranks))} need dense arrays of {numbers:,} numbers for "
            f"these data, and at most {LARGEST:,} are allowed; {advice}"
        )
