"""Between a solver's points and block-term models in their standard form."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensorcore_backends import Array

from ..algebra.arrays import Factors, product, squared_norms, tiny, unit_lines
from ..algebra.operands import on_host
from ..algebra.subspace import leading_phases, widened
from ..constraints.binding import BoundMode
from ..constraints.rule import Free
from ..data.source import Source
from ..models import BlockTerm
from ..solvers.alignment import pinned_scale, share_scale
from ..solvers.outcome import Ending
from ..solvers.starts import balance
from .cp_result import fix_signs, take_out_scale
from .delivery import deliver, parameters_of


class Layout(NamedTuple):
    """How a fit's components depend on its vectors, and what constrains them. On the host."""

    dependency: Array
    modes: tuple[BoundMode, ...]
    """There may be one more than the data have, of size one, that holds weights."""

    @property
    def blocks(self) -> list[Array]:
        """The components of each term. None at all where terms share or weigh components."""
        ones = self.dependency == 1
        separate = (ones == (self.dependency != 0)).all() and (ones.sum(axis=0) == 1).all()
        return [np.flatnonzero(row) for row in ones] if separate else []

    def spread(self, per_term: Array) -> tuple[Array, Array]:
        """What of (members, terms) numbers can leave the vectors: by term, and by component."""
        if self.blocks:
            return per_term, per_term @ self.dependency
        largest = np.take_along_axis(per_term, np.abs(per_term).argmax(1)[:, None], axis=1)
        return largest, largest


def build_block_terms(
    source: Source, layout: Layout, unit: float, endings: Sequence[Ending]
) -> list[BlockTerm]:
    return [_build(source, layout, unit, ending) for ending in endings]


def _build(source: Source, layout: Layout, unit: float, ending: Ending) -> BlockTerm:
    vectors, *lines = on_host(ending.point)
    modes, order = layout.modes, len(source.shape)
    if len(lines) == 2 and all(isinstance(mode.rule, Free) for mode in modes[1:]):
        lines = singular_vectors(lines, layout.blocks)
    vectors, sizes = _without_scale(vectors, layout)
    weights = sizes * take_out_scale(lines, modes[1:], unit)
    vectors = _with_fixed_signs(vectors, lines, layout)
    terms, components = _descending(weights[0], layout)
    factors = [vectors[:, terms].mT, *(line[:, components].mT for line in lines[: order - 1])]
    [parameters] = parameters_of(dict(enumerate(modes[:order])), factors, [ending])
    return BlockTerm(
        deliver(source, weights[0, components], real=True),
        deliver(source, tuple(factor[0] for factor in factors)),
        deliver(source, layout.dependency, real=not np.iscomplexobj(layout.dependency)),
        labels=source.labels,
        parameters=parameters,
    )


def singular_vectors(lines: list[Array], blocks: Sequence[Array]) -> list[Array]:
    """Any basis serves a term's matrix. That of its SVD is the same from every start."""
    rows, columns = (line.copy() for line in lines)
    for block in blocks:
        rows[0, block], columns[0, block] = singular_pairs(
            rows[0, block], columns[0, block], len(block)
        )
    return [rows, columns]


def singular_pairs(rows: Array, columns: Array, count: int) -> Factors:
    """The leading `count` terms of the SVD of rowsᵀ·columns, as two sets of lines."""
    (left, upper), (right, lower) = np.linalg.qr(rows.T), np.linalg.qr(columns.T)
    u, strengths, vh = np.linalg.svd(upper @ lower.T, full_matrices=False)
    halves = (left @ u * strengths, right @ vh.T)
    return tuple(widened(half[None], count)[0, :, :count].T for half in halves)


def _without_scale(vectors: Array, layout: Layout) -> tuple[Array, Array]:
    """The vectors as they are returned, and what each component's weight takes over from them."""
    lines = [vectors]
    sizes = take_out_scale(lines, layout.modes[:1], 1.0)
    by_term, by_component = layout.spread(sizes)
    if layout.blocks or layout.modes[0].traits.fixes_scale:
        return lines[0], by_component
    return lines[0] * (sizes / (by_term + tiny(sizes)))[..., None], by_component


def _with_fixed_signs(vectors: Array, lines: list[Array], layout: Layout) -> Array:
    """The vectors with their largest entries positive. `lines` compensate, in place."""
    first, *others = layout.modes
    flexible = [position for position, mode in enumerate(others) if not mode.traits.fixes_sign]
    if flexible and not first.traits.fixes_sign:
        phases = leading_phases(vectors)[..., 0]
        by_term, by_component = layout.spread(phases if layout.blocks else phases[:, :1])
        vectors = vectors * by_term.conj()[..., None]
        lines[flexible[0]] = lines[flexible[0]] * by_component[..., None]
    fix_signs(lines, others)
    return vectors


def _descending(weights: Array, layout: Layout) -> tuple[Array, Array]:
    """An order of terms and of components, strongest first, that keeps the dependency matrix."""
    terms, components = map(np.arange, layout.dependency.shape)
    first, *others = layout.modes
    if not (blocks := layout.blocks) or any(mode.traits.fixes_order for mode in others):
        return terms, components
    ranks = np.array([len(block) for block in blocks])
    strengths = layout.dependency @ (weights / (weights.max() or 1)) ** 2
    if not first.traits.fixes_order:
        terms[np.argsort(ranks, kind="stable")] = np.lexsort((-strengths, ranks))
    for place, term in zip(blocks, terms, strict=True):
        components[place] = blocks[term][np.argsort(-weights[blocks[term]], kind="stable")]
    return terms, components


def point_of(model: BlockTerm, layout: Layout, unit: float) -> Factors:
    """A model as a solver's point on the host."""
    modes = layout.modes
    weights, factors = on_host((model.weights, model.factors))
    lines = [factor.T[None] / mode.unit for factor, mode in zip(factors, modes, strict=False)]
    lines += [np.ones((1, len(weights), 1))] * (len(modes) - len(lines))
    weights = weights / unit * np.prod([mode.unit for mode in modes])
    carrier = min(range(1, len(modes)), key=lambda position: modes[position].traits.fixes_scale)
    if not modes[carrier].traits.fixes_scale:
        lines[carrier] = lines[carrier] * weights[:, None]
    else:
        by_term, by_component = _largest(weights[None], layout)
        lines[0] = lines[0] * by_term[..., None]
        lines[carrier] = lines[carrier] * (weights / by_component)[..., None]
    keeps_scale = any(mode.traits.fixes_scale for mode in modes)
    return tuple(lines) if keeps_scale else share_term_scale(tuple(lines), layout)


def share_term_scale(point: Factors, layout: Layout) -> Factors:
    """The same models, with their scale in the modes that the constraints leave it to."""
    (vectors, *lines), (first, *others) = point, layout.modes
    lengths = np.sqrt(squared_norms(vectors))
    if first.traits.pins_scale:
        lengths = lengths / pinned_scale(unit_lines(vectors), first)[..., 0]
    by_term, by_component = layout.spread(np.where(lengths > 0, lengths, 1.0))
    vectors, lines[0] = vectors / by_term[..., None], lines[0] * by_component[..., None]
    if all(mode.confined or mode.traits.pins_scale for mode in others):
        sizes = product([np.sqrt(squared_norms(line)) for line in lines])
        by_term, by_component = _largest(sizes, layout)
        vectors, lines[0] = vectors * by_term[..., None], lines[0] / by_component[..., None]
    return vectors, *share_scale(balance(tuple(lines)), others)


def _largest(sizes: Array, layout: Layout) -> tuple[Array, Array]:
    """The largest of (members, components) sizes in each term: by term, and by component."""
    largest = (np.abs(sizes)[:, None, :] * (layout.dependency != 0)).max(axis=2)
    return layout.spread(np.where(largest > 0, largest, 1.0))
