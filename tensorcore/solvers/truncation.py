"""The sequentially truncated multilinear SVD (Vannieuwenhoven, Vandebril and Meerbergen, 2012)."""

from collections.abc import Sequence
from math import prod

import numpy as np

from tensorcore_backends import Array, backend_of, namespace

from ..algebra.arrays import adjoint, conj, epsilon, is_complex, matmul, real, squared_norms
from ..algebra.operands import on_host
from ..algebra.stored import Stored, block_count
from ..algebra.subspace import (
    coordinates,
    exact_lines,
    improved_lines,
    leading_phases,
    power_step,
    strongest,
    widened,
)
from ..algebra.trains import rank_within
from ..data.dense import Dense
from .compression import call_on, nearby, truncation_order
from .starts import normal

OVERSAMPLING = 10

Bases = list[Array | None]


def truncate_to_ranks(
    tensor: Stored, ranks: Sequence[int], method: str, rng: np.random.Generator
) -> tuple[Stored, Bases]:
    """The core, and the lines of each mode that was shortened."""
    bases: Bases = [None] * len(ranks)
    for mode in truncation_order(tensor, ranks):
        tensor, rank = nearby(tensor), ranks[mode]
        if _sketches(tensor, mode, rank, method):
            bases[mode] = _randomized(tensor, mode, rank, rng)
        else:
            bases[mode] = _singular_lines(tensor, mode, rank)
        tensor = call_on(tensor, project_on, bases[mode], mode)
    return tensor, bases


def truncate_to_loss(
    tensor: Stored, allowed: float, method: str, rng: np.random.Generator
) -> tuple[Stored, Bases]:
    """As `truncate_to_ranks`, with ranks that discard at most `allowed` of the sum of squares."""
    bases: Bases = [None] * len(tensor.axes)
    modes = truncation_order(tensor, [0] * len(bases))
    for position, mode in enumerate(modes):
        tensor = nearby(tensor)
        share = allowed / (len(modes) - position)
        lines, tails = spectrum(tensor, mode, share, method, rng)
        rank = rank_within(tails, share)
        bases[mode] = on_host(lines)[:, :rank]
        tensor = call_on(tensor, project_on, bases[mode], mode)
        allowed -= tails[rank - 1]
    return tensor, bases


def principal_axes(
    core: Stored, bases: Sequence[Array | None], modes: Sequence[int]
) -> tuple[Stored, Bases]:
    """The same model with the core's slices in `modes` orthogonal and descending, signs fixed."""
    rotated: Bases = on_host(list(bases))
    core = nearby(core)
    for mode in modes:
        rotation = on_host(_singular_lines(core, mode, core.shape[mode]))
        lines = rotation if rotated[mode] is None else rotation @ rotated[mode]
        phases = leading_phases(lines).conj()
        rotated[mode] = phases * lines
        core = call_on(core, project_on, phases * rotation, mode)
    return core, rotated


def project_on(tensor: Stored, lines: Array, mode: int) -> Stored:
    return tensor.multiply(conj(lines), mode)


def _shorter_side(tensor: Stored, mode: int) -> int:
    return min(tensor.shape[mode], prod(tensor.shape) // tensor.shape[mode])


def _sketches(tensor: Stored, mode: int, rank: int, method: str) -> bool:
    """Five thin products beat a Gram matrix once that is some twenty times wider."""
    room = {"auto": 24, "randomized": 2, "svd": np.inf}[method]
    return bool(_shorter_side(tensor, mode) > room * (rank + OVERSAMPLING))


def _randomized(tensor: Stored, mode: int, rank: int, rng: np.random.Generator) -> Array:
    start = normal(rng, (1, rank + OVERSAMPLING, tensor.shape[mode]), is_complex(tensor.values))
    return call_on(tensor, _krylov_lines, mode, rank, start)


def _krylov_lines(tensor: Stored, mode: int, rank: int, start: Array) -> Array:
    matrix = tensor.operand(mode)
    lines = improved_lines(matrix, power_step(matrix, start))
    return power_step(matrix, lines[:, :rank, :])


def _singular_lines(tensor: Stored, mode: int, count: int) -> Array:
    """Through the Gram matrix, unless the weakest line wanted is lost in its rounding errors."""
    lines, energies = call_on(tensor, _by_gram, mode, count)
    energies = on_host(energies)
    if np.any(energies.min(axis=1) < epsilon(tensor.values) ** (2 / 3) * energies.max(axis=1)):
        lines = call_on(tensor, _by_svd, mode, count)[0]
    return lines


def spectrum(
    tensor: Stored, mode: int, share: float, method: str, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Lines, and the energy that is discarded after each, down to at most `share`."""
    total = Dense.of(tensor).norm_squared
    blur = 16 * epsilon(tensor.values) * total
    resolvable = share > 100 * blur
    rank = 16
    while resolvable and _sketches(tensor, mode, rank, method):
        lines = _randomized(tensor, mode, rank, rng)
        tails = total + blur - np.cumsum(on_host(call_on(tensor, _energies, mode, lines))[0])
        if tails[-1] <= share:
            return lines, tails
        rank *= 3
    route = _by_gram if resolvable else _by_svd
    lines, energies = call_on(tensor, route, mode, _shorter_side(tensor, mode))
    beyond = np.cumsum(np.abs(on_host(energies)[0, :0:-1]))[::-1] + blur * resolvable
    return lines, np.append(beyond, 0.0)


def _energies(tensor: Stored, mode: int, lines: Array) -> Array:
    return squared_norms(coordinates(tensor.operand(mode), lines))


def _by_gram(tensor: Stored, mode: int, count: int) -> tuple[Array, Array]:
    if _shorter_side(tensor, mode) < tensor.shape[mode]:
        lines = exact_lines(tensor.unfolding(mode), count)
        return lines, _energies(tensor, mode, lines)
    gram = _mode_gram(tensor, mode)
    lines = strongest(gram, count)
    return lines, real(backend_of(lines).inner(lines, lines @ conj(gram)))


def _mode_gram(tensor: Stored, mode: int) -> Array:
    """In blocks, where the unfolding or its conjugate would be a copy."""
    if is_complex(tensor.values) or mode not in (tensor.axes[0], tensor.axes[-1]):
        blocks = tensor.unfolding_blocks(mode, block_count(prod(tensor.shape) // 4))
        return sum(matmul(block, adjoint(block)) for block in blocks)
    matrix, rows = tensor.operand(mode), tensor.shape[mode]
    return namespace(matrix).reshape(matmul(matrix, matrix.mT), (-1, rows, rows))


def _by_svd(tensor: Stored, mode: int, count: int) -> tuple[Array, Array]:
    xp = namespace(tensor.values)
    if _shorter_side(tensor, mode) < tensor.shape[mode]:
        matrix = widened(tensor.unfolding(mode), count)
    else:
        blocks = tensor.unfolding_blocks(mode, block_count(prod(tensor.shape)))
        triangles = xp.concat([backend_of(block).triangle(block.mT) for block in blocks], axis=1)
        matrix = backend_of(triangles).triangle(triangles).mT
    vectors, strengths, _ = xp.linalg.svd(matrix, full_matrices=False)
    return vectors[..., :count].mT, strengths[:, :count] ** 2
