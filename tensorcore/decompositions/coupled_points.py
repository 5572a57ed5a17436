"""Between one CP model for each data set and a coupled solver's points, on the host."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from tensorcore_backends import Array, backend_of

from ..algebra.arrays import Factors, squared_norms, unit_lines
from ..algebra.operands import on_host, placed_like
from ..constraints.ball import norms
from ..models import CP
from ..solvers.alignment import project
from ..solvers.coupled_problem import CoupledProblem
from ..solvers.coupling import Letter, Link
from ..solvers.outcome import Ending, stack_points
from ..solvers.starts import normal
from .coupled_setup import Layout, is_carrier


class Part(NamedTuple):
    """One data set's model in the solver's units, with a leading axis of members."""

    weights: Array
    factors: list[Array]

    def reordered(self, order: Array) -> "Part":
        return Part(self.weights[:, order], [factor[:, order] for factor in self.factors])

    @property
    def sizes(self) -> Array:
        """The norm of each term: (members, rank)."""
        return (np.abs(self.weights) * prod(map(norms, self.factors)))[..., 0]


def parts_at(layout: Layout, point: Factors) -> list[Part]:
    blocks, weights = layout.problem.split(on_host(point))
    return list(map(Part, weights, layout.problem.factors(blocks)))


def part_of(layout: Layout, dataset: int, model: CP) -> Part:
    weights, factors = on_host((model.weights, model.factors))
    modes = [layout.modes[letter] for letter, _ in layout.letters_of(dataset)]
    units = [mode.unit if mode.traits.fixes_scale else 1.0 for mode in modes]
    lines = [factor.T[None] / unit for factor, unit in zip(factors, units, strict=True)]
    return Part(
        weights[None, :, None] * prod(units, start=1 / layout.prepared[dataset].unit), lines
    )


def point_of(layout: Layout, parts: Sequence[Part], priority: Sequence[int]) -> Factors:
    """Where the parts disagree on a factor, the data set that is first in `priority` decides."""
    blocks, weights = [], [part.weights for part in parts]
    for letter, mode in zip(layout.problem.letters, layout.modes, strict=True):
        block = _gathered(letter, parts, priority)
        blocks.append(block if mode.traits.fixes_scale else unit_lines(block))
        for link in letter.links:
            own = parts[link.dataset].factors[link.mode]
            weights[link.dataset] = weights[link.dataset] * multiples(link.read(blocks[-1]), own)
    return _carried(layout, blocks, weights)


def multiples(lines: Array, targets: Array) -> Array:
    """The multiples of `lines` that are nearest to `targets`."""
    squares = squared_norms(lines)
    return (np.vecdot(lines, targets) / np.where(squares > 0, squares, 1))[..., None]


def unmapped(link: Link, lines: Array) -> Array:
    """A data set's lines in the common sampling, as far as they tell."""
    if link.sampling is None:
        return lines
    return lines @ np.linalg.pinv(link.sampling.matrix, rcond=1e-3).T


def _gathered(letter: Letter, parts: Sequence[Part], priority: Sequence[int]) -> Array:
    block: Array = 0
    for link in sorted(
        letter.links, key=lambda at: (bool(at.sampling), priority.index(at.dataset))
    ):
        lines = link.placed(unmapped(link, parts[link.dataset].factors[link.mode]))
        block = np.where(np.any(block * np.ones_like(lines), axis=-1, keepdims=True), block, lines)
    return block


def random_points(layout: Layout, rng: np.random.Generator, count: int) -> Factors:
    blocks = []
    for letter, spec, mode in zip(layout.problem.letters, layout.specs, layout.modes, strict=True):
        pick = letter.links[0].pick
        shape = count, layout.rank if pick is None else pick.shape[1], spec.rows
        lines = normal(rng, shape, mode.terms.is_complex)
        lines = unit_lines(np.abs(lines).astype(lines.dtype) if mode.traits.fixes_sign else lines)
        blocks.append(project(lines, mode) if mode.traits.pins_scale else lines)
    weights = []
    for form, factors in zip(
        layout.problem.data.forms, layout.problem.factors(blocks), strict=True
    ):
        lengths = prod(map(norms, factors))
        size = np.sqrt(form.norm_squared / form.mean_weight / layout.rank)
        weights.append(size / np.where(lengths > 0, lengths, 1))
    return _carried(layout, blocks, weights)


def _carried(layout: Layout, blocks: list[Array], weights: list[Array]) -> Factors:
    """The same models, with the sizes moved from the weights into the penalized letters."""
    letters, rules = layout.problem.letters, layout.problem.weight_rules
    carriers = [n for n, mode in enumerate(layout.modes) if is_carrier(mode)]
    waiting = [link.dataset for position in carriers for link in letters[position].links]
    for position in carriers:
        links = letters[position].links
        needs = []
        for link in links:
            excess = np.abs(weights[link.dataset]) / rules[link.dataset].limit
            needs.append(link.placed(excess ** (1 / waiting.count(link.dataset))).real)
            waiting.remove(link.dataset)
        scale = np.max(needs, axis=0)
        bounded = layout.modes[position].traits.fixes_scale
        scale = np.where(scale > (1 if bounded else 0), scale, 1)
        blocks[position] = blocks[position] * scale
        for link in links:
            weights[link.dataset] = weights[link.dataset] / link.picked(scale)
    return (*blocks, *weights)


def own_losses(layout: Layout, endings: Sequence[Ending]) -> list[Array]:
    """For each data set, the endings' losses from the residual, in that set's units."""
    template = layout.problem.data.template
    backend, point = backend_of(template), placed_like(stack_points(endings), template)
    with backend.computing(backend.device_of(template)):
        return on_host(backend.compile(CoupledProblem.losses)(layout.placed(), point))
