"""Every mode's product with the other modes' factors, in two passes over the tensor.

The axes are halved again and again, and each half shares the contraction of the other (Phan,
Tichavský and Cichocki, 2013). The functions here are generators that fetch a factor only when
they need it, so a caller that replaces each factor as its mode comes up gets an alternating sweep.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import lru_cache
from math import prod
from typing import NamedTuple

from tensorcore_backends import Array, namespace

from .arrays import matmul, outer_lines
from .stored import Stored

Span = tuple[int, int]


def balanced_cut(lengths: Sequence[int]) -> int:
    """The cut of the axes with the smallest two halves."""
    return min(range(1, len(lengths)), key=lambda cut: prod(lengths[:cut]) + prod(lengths[cut:]))


@lru_cache(maxsize=1024)
def _halves(lengths: tuple[int, ...], axes: tuple[int, ...], span: Span) -> list[Span]:
    """The two halves of a span of axes, the one with the lower modes first."""
    start, stop = span
    cut = start + balanced_cut(lengths[start:stop])
    return sorted([(start, cut), (cut, stop)], key=lambda half: min(axes[slice(*half)]))


@lru_cache(maxsize=1024)
def _left_by_pass(lengths: tuple[int, ...], half: Span) -> Span:
    """The axes that the pass for `half` leaves, for the least work around that pass."""
    order = len(lengths)

    def work(left: Span) -> int:
        kept = prod(lengths[slice(*left)])
        # An entry of a Khatri-Rao product costs more than one that BLAS writes.
        return kept + prod(lengths) // kept * (3 if order - left[1] + left[0] > 1 else 1)

    if half[0] == 0:
        return min(((0, stop) for stop in range(half[1], order)), key=work)
    return min(((start, order) for start in range(1, half[0] + 1)), key=work)


def mttkrps(
    tensor: Stored,
    lines_of: Callable[[int], Array],
    modes: Collection[int] | None = None,
    plan_for: tuple[int, ...] | None = None,
) -> Iterator[tuple[int, Array]]:
    """For each of `modes`, the tensor contracted with `lines_of(m)` in every other mode m.

    Lines and results are (members, rank, rows). Nothing is conjugated. With `plan_for`, the modes
    come in the order that they would for a tensor of those lengths.
    """
    tree = _Tree(tensor, tensor.lengths, lines_of, modes, plan_for or tensor.lengths)
    return tree.descend(None, (0, len(tensor.axes)))


class _Tree(NamedTuple):
    tensor: Stored
    lengths: tuple[int, ...]
    lines_of: Callable[[int], Array]
    modes: Collection[int] | None
    planned: tuple[int, ...]

    def descend(self, block: Array | None, span: Span) -> Iterator[tuple[int, Array]]:
        """`block` is the tensor contracted in all axes outside `span`; at the root, None."""
        axes, modes = self.tensor.axes, self.modes
        if span[1] - span[0] == 1:
            yield axes[span[0]], block
            return
        for half in _halves(self.planned, axes, span):
            if modes is not None and not any(mode in modes for mode in axes[slice(*half)]):
                continue
            if block is None:
                left = _left_by_pass(self.lengths, half)
                yield from self.descend(self._narrow(self._read(*left), left, half), half)
            else:
                yield from self.descend(self._narrow(block, span, half), half)

    def _lines(self, start: int, stop: int) -> Array:
        return outer_lines([self.lines_of(mode) for mode in self.tensor.axes[start:stop]])

    def _read(self, start: int, stop: int) -> Array:
        matrix = self.tensor.grouped(prod(self.lengths[: start or stop]))
        if start == 0:
            return matmul(self._lines(stop, len(self.lengths)), matrix.mT)
        return matmul(self._lines(0, start), matrix)

    def _narrow(self, block: Array, span: Span, half: Span) -> Array:
        axes = self.tensor.axes
        before, after = axes[span[0] : half[0]], axes[half[1] : span[1]]
        return narrowed(block, list(map(self.lines_of, before)), list(map(self.lines_of, after)))


def narrowed(block: Array, before: Sequence[Array], after: Sequence[Array]) -> Array:
    """A (members, rank, entries) block, contracted with the lines of its first and last modes."""
    xp, leading = namespace(block), block.shape[:2]
    if before:
        vectors = outer_lines(before)[..., None, :]
        block = (vectors @ xp.reshape(block, (*leading, vectors.shape[3], -1)))[..., 0, :]
    if after:
        vectors = outer_lines(after)[..., None]
        block = (xp.reshape(block, (*leading, -1, vectors.shape[2])) @ vectors)[..., 0]
    return block


def projections(
    tensor: Stored, matrix_of: Callable[[int], Array], modes: Sequence[int]
) -> Iterator[tuple[int, Stored]]:
    """For each of `modes`, the tensor multiplied by `matrix_of(m)` in every other m of them."""
    if len(modes) == 1:
        yield modes[0], tensor
        return
    in_memory = tuple(mode for mode in tensor.axes if mode in modes)
    lengths = tuple(tensor.shape[mode] for mode in in_memory)
    for half in _halves(lengths, in_memory, (0, len(in_memory))):
        kept = in_memory[slice(*half)]
        others = [
            matrix_of(mode) if mode in modes and mode not in kept else None
            for mode in range(len(tensor.axes))
        ]
        yield from projections(tensor.multiply_all(others), matrix_of, kept)
