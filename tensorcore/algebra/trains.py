"""Products of tensor-train cores, each (rank before, rows, rank after), and their rounding."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tensorcore_backends import Array, namespace

from .arrays import Factors
from .dimension_tree import balanced_cut


def train_shape(cores: Sequence[Array]) -> tuple[int, ...]:
    return tuple(core.shape[1] for core in cores)


def reversed_train(cores: Sequence[Array]) -> list[Array]:
    """The train of the tensor with its modes in reverse order."""
    return [namespace(core).permute_dims(core, (2, 1, 0)) for core in reversed(cores)]


def joined(cores: Sequence[Array]) -> Array:
    """Neighbouring cores as one. All may have the same further axes in front."""
    xp, result = namespace(cores[0]), cores[0]
    for core in cores[1:]:
        both = result @ xp.reshape(core, (*core.shape[:-3], 1, core.shape[-3], -1))
        result = xp.reshape(both, (*both.shape[:-2], -1, core.shape[-1]))
    return result


def halves(cores: Sequence[Array]) -> tuple[Array, Array]:
    """Two matrices whose product is the squarest unfolding of the tensor."""
    cut = balanced_cut(train_shape(cores))
    return joined(cores[:cut])[..., 0, :, :], joined(cores[cut:])[..., 0]


def train_entries(cores: Sequence[Array]) -> Array:
    left, right = halves(cores)
    return namespace(left).reshape(left @ right, train_shape(cores))


def train_mttkrps(
    cores: Sequence[Array], lines_of: Callable[[int], Array]
) -> Iterator[tuple[int, Array]]:
    """As `dimension_tree.mttkrps`, for every mode in turn."""
    xp, last = namespace(cores[0]), len(cores) - 1
    ahead = [lines_of(last) @ cores[last][..., 0].mT]
    for mode in range(last - 1, 0, -1):
        ahead.append((lines_of(mode)[..., None, :] @ _closed(cores[mode], ahead[-1]))[..., 0, :])
    behind = xp.ones_like(ahead[0][..., :1])
    for mode, core in enumerate(cores[:-1]):
        block = _opened(behind, core)
        yield mode, (block @ ahead.pop()[..., None])[..., 0]
        behind = (lines_of(mode)[..., None, :] @ block)[..., 0, :]
    yield last, behind @ cores[last][..., 0]


def _opened(lines: Array, core: Array) -> Array:
    """(…, rows, rank after): each line times the core's first axis."""
    xp = namespace(core)
    block = lines @ xp.reshape(core, (core.shape[0], -1))
    return xp.reshape(block, (*lines.shape[:-1], *core.shape[1:]))


def _closed(core: Array, lines: Array) -> Array:
    """(…, rows, rank before): each line times the core's last axis."""
    xp = namespace(core)
    block = lines @ xp.reshape(core, (-1, core.shape[2])).mT
    return xp.reshape(block, (*lines.shape[:-1], *core.shape[:2])).mT


def levelled(array: Array) -> tuple[Array, int]:
    """A NumPy array over the power of two that brings its peak near 1, and that exponent."""
    exponent = math.frexp(np.abs(array).max())[1]
    return times_two_to(-exponent, array), exponent


def times_two_to(exponent: int, array: Array) -> Array:
    """In two factors, since one could leave the range itself."""
    return array * 2.0 ** (exponent // 2) * 2.0 ** (exponent - exponent // 2)


def orthogonalized(cores: Sequence[Array]) -> tuple[list[Array], int]:
    """NumPy cores, all but the last with orthonormal columns, and a power of two taken out.

    The norm of a long train may be beyond the range of floats although its entries are not.
    """
    done, carried, total = [], np.ones((1, 1)), 0
    for position, core in enumerate(cores):
        core, exponent = levelled(_opened(carried, core))
        total += exponent
        if position < len(cores) - 1:
            basis, carried = np.linalg.qr(core.reshape(-1, core.shape[2]))
            core = basis.reshape(*core.shape[:2], -1)
        done.append(core)
    return done, total


def centred(cores: Sequence[Array], mode: int) -> list[Array]:
    """The same NumPy train, orthonormal on both sides of the core of `mode`."""
    left, first = orthogonalized(cores[: mode + 1])
    right, second = orthogonalized(reversed_train([left[-1], *cores[mode + 1 :]]))
    centre, *after = reversed_train(right)
    return [*left[:-1], times_two_to(first + second, centre), *after]


class ScaledTrain(NamedTuple):
    """NumPy cores that approximate a tensor over 2**exponent, and sums of squares in that unit."""

    cores: Factors
    exponent: int
    loss: float
    norm_squared: float


def rounded(cores: Sequence[Array], ranks: Sequence[int] | None, error: float = 0.0) -> ScaledTrain:
    """The TT-SVD of a NumPy train (Oseledets, 2011), to at most `ranks` or within `error`."""
    backwards, exponent = orthogonalized(reversed_train(cores))
    core, *later = reversed_train(backwards)
    rounding = Rounding(len(later), ranks, error, float(np.vdot(core, core).real))
    for following in later:
        basis = rounding.next_core(core)
        core = _opened(basis.conj().T @ core.reshape(len(basis), -1), following)
    return rounding.finished(core, exponent)


class Rounding:
    """The cores of a TT-SVD as they are found. What one bond spares goes to the later ones."""

    def __init__(
        self, bonds: int, ranks: Sequence[int] | None, error: float, norm_squared: float
    ) -> None:
        self._bonds, self._ranks, self._norm_squared = bonds, ranks, norm_squared
        self._allowed, self._loss = error**2 * norm_squared, 0.0
        self._cores: list[Array] = []

    def next_core(self, block: Array) -> Array:
        """Truncate a core that is orthonormal on both sides; return the new one as a matrix."""
        bond, matrix = len(self._cores), block.reshape(-1, block.shape[2])
        basis, strengths, _ = np.linalg.svd(matrix, full_matrices=False)
        tails = tails_of(strengths)
        share = max(self._allowed - self._loss, 0) / (self._bonds - bond)
        rank = min(self._ranks[bond], len(tails)) if self._ranks else rank_within(tails, share)
        self._loss += float(tails[rank - 1])
        self._cores.append(basis[:, :rank].reshape(*block.shape[:2], rank))
        return basis[:, :rank]

    def finished(self, last: Array, exponent: int = 0) -> ScaledTrain:
        return ScaledTrain((*self._cores, last), exponent, self._loss, self._norm_squared)


def tails_of(strengths: Array) -> Array:
    """The sum of squares that is discarded after each singular value."""
    return np.append(np.cumsum(strengths[:0:-1] ** 2)[::-1], 0.0)


def rank_within(tails: Array, allowed: float) -> int:
    return 1 + int(np.argmax(tails <= allowed))
