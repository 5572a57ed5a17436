"""A quick orthogonal compression, in about two passes over the data."""

from collections.abc import Callable, Sequence
from math import isqrt, prod
from typing import Any

import numpy as np

from tensorcore_backends import Array, backend_of, namespace

from ..algebra.arrays import conj, gram, is_complex, matmul
from ..algebra.dimension_tree import projections
from ..algebra.operands import on_host, placed_like
from ..algebra.stored import Stored
from ..algebra.subspace import exact_lines, power_step
from ..data.compressed import Compressed
from ..data.dense import Dense
from .assurance import noise_ceiling
from .starts import normal

SMALL = 2**17
"""Entries up to which a tensor is worked on faster by the host than by any other backend."""
SKETCH_RATIO = 24
"""How many fibres a sketch adds up into one."""
UNSETTLED = 1e-5
"""How much of the objective a sweep's change in one mode may put at stake in the others.

The stake is the change, relative to the weakest component, times the strongest structure in the
residual. What a further sweep would gain is typically a hundredth of it.
"""


def attainable(shape: Sequence[int], ranks: Sequence[int]) -> tuple[int, ...]:
    """`ranks`, lowered until none exceeds its mode or the product of the others."""
    sizes = [min(size, rank) for size, rank in zip(shape, ranks, strict=True)]
    return tuple(min(size, prod(sizes) // size) for size in sizes)


def compress(
    data: Dense, ranks: Sequence[int], rng: np.random.Generator, components: int | None = None
) -> Compressed:
    """A core of shape `ranks` and its bases, on the host in double precision.

    Modes are truncated in turn, the early ones from a sketch. Those are then estimated again from
    the data projected on the others, which removes most of the noise. For a CP model with so many
    `components`, that pass is saved where the model's last sweep can do its work.
    """
    bases: list[Array | None] = [None] * len(ranks)
    ratios: dict[int, float] = {}
    tensor = whole = halfway = nearby(data.tensor)
    modes = truncation_order(tensor, ranks)
    for mode in modes:
        mixing = _mixing(tensor, mode, ranks[mode], rng) if mode != modes[-1] else None
        if mixing is not None:
            ratios[mode] = mixing.shape[1] / mixing.shape[0]
        start = _start(tensor, mode, ranks[mode], rng)
        bases[mode], tensor = call_on(tensor, _truncate, mode, ranks[mode], mixing, start)
        tensor = nearby(tensor)
        halfway = tensor if mode == modes[0] else halfway
    if components and modes[0:1] == [0] and _is_sharp(data, tensor, components, ratios.get(0, 0)):
        ratios.pop(0, None)
        if ratios:
            others, tensor = call_on(halfway, _refresh, [None, *bases[1:]], tuple(ratios))
            bases[1:] = others[1:]
    elif ratios:
        del halfway  # as large as what the next product makes
        bases, tensor = call_on(whole, _refresh, bases, tuple(ratios))
    return Compressed(
        Dense.in_mode_order(on_host(tensor)), on_host(tuple(bases)), data.norm_squared
    )


def _is_sharp(data: Dense, core: Stored, components: int, ratio: float) -> bool:
    """Whether a sketch of mode 0 missed so little that a sweep, which starts there, makes it up."""
    if not ratio or core.shape[0] < components:
        return False
    energies = np.linalg.eigvalsh(gram(on_host(core).unfolding(0)[0]))
    discarded = abs(data.norm_squared - energies.sum())
    missed = ratio * data.shape[0] * components / prod(data.shape) * discarded
    unsettled = missed * noise_ceiling(1.0, data.shape)
    return bool(unsettled < UNSETTLED * energies[-components])


def nearby(tensor: Stored) -> Stored:
    """`tensor`, on the host if it is small."""
    return on_host(tensor) if prod(tensor.shape) <= SMALL else tensor


def call_on(tensor: Stored, function: Callable[..., Any], *arguments: Any) -> Any:
    """Call `function` where `tensor` lies."""
    compiled = backend_of(tensor.values).compile(function)
    return compiled(tensor, *placed_like(arguments, tensor.values))


def truncation_order(tensor: Stored, ranks: Sequence[int]) -> list[int]:
    """From one end of memory to the other, so that both passes contract an outer axis."""
    shrinking = {mode: ranks[mode] for mode in tensor.axes if ranks[mode] < tensor.shape[mode]}
    if not shrinking:
        return []
    first = tensor.cheapest(shrinking)
    direction = -1 if first == tensor.axes[-1] else 1
    return [first, *(mode for mode in list(shrinking)[::direction] if mode != first)]


def _mixing(tensor: Stored, mode: int, rank: int, rng: np.random.Generator) -> Array | None:
    """Random weights that add groups of fibres up, or None where there are few fibres anyway.

    Unlike a sample of fibres, sums cannot miss a component that lives in only a few.
    """
    axis, lengths = tensor.axes.index(mode), tensor.lengths
    before, after = prod(lengths[:axis]), prod(lengths[axis + 1 :])
    ratio = min(SKETCH_RATIO, before * after // max(24 * rank, 256))
    if ratio < 4:
        return None
    folded = max(before, after)
    divisors = [d for d in range(1, isqrt(folded) + 1) if folded % d == 0]
    groups = min(d for d in divisors + [folded // d for d in divisors] if d >= min(ratio, folded))
    return normal(rng, (max(groups // ratio, 1), groups), is_complex(tensor.values))


def _sketch(tensor: Stored, mode: int, mixing: Array) -> Array:
    xp = namespace(mixing)
    _, before, rows, after = tensor.around(mode).shape
    if before >= after:
        summed = matmul(mixing, xp.reshape(tensor.values, (mixing.shape[1], -1)))
        return Stored(xp.reshape(summed, (-1, rows, after)), (0, 1, 2)).operand(1)
    summed = matmul(mixing, xp.reshape(tensor.values, (before * rows, mixing.shape[1], -1)))
    return Stored(xp.reshape(summed, (before, rows, -1)), (0, 1, 2)).operand(1)


def _is_short(length: int, rank: int) -> bool:
    """Whether an eigendecomposition of this size is cheaper than iterating."""
    return length <= max(2 * rank, 40)


def _start(tensor: Stored, mode: int, rank: int, rng: np.random.Generator) -> Array | None:
    rows = tensor.shape[mode]
    if _is_short(min(rows, prod(tensor.shape) // rows), rank):
        return None
    return normal(rng, (1, rank, rows), is_complex(tensor.values))


def _leading(matrix: Array, rank: int, start: Array | None, steps: int) -> Array:
    if start is None:
        start, steps = exact_lines(matrix, rank), 1
    for _ in range(steps):
        start = power_step(matrix, start)
    return start


def _truncate(
    tensor: Stored, mode: int, rank: int, mixing: Array | None, start: Array | None
) -> tuple[Array, Stored]:
    matrix = tensor.operand(mode) if mixing is None else _sketch(tensor, mode, mixing)
    lines = _leading(matrix, rank, start, steps=3)
    return lines, tensor.multiply(conj(lines), mode)


def _refresh(
    tensor: Stored, bases: list[Array | None], modes: tuple[int, ...]
) -> tuple[list[Array | None], Stored]:
    lines: list[Any] = list(bases)
    settled = [None if b is None or mode in modes else conj(b) for mode, b in enumerate(bases)]
    for mode, reduced in projections(tensor.multiply_all(settled), lambda m: conj(lines[m]), modes):
        lines[mode] = _leading(reduced.operand(mode), lines[mode].shape[1], lines[mode], steps=2)
    return lines, reduced.multiply(conj(lines[mode]), mode)
