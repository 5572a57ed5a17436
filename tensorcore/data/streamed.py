"""The data forms of a tensor in blocks, whose methods each take one or more passes over it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Any

import numpy as np

from tensorcore_backends import Array

from ..algebra.arrays import Factors, conj, epsilon
from ..algebra.dimension_tree import projections
from ..algebra.equations import NormalEquations
from ..algebra.operands import placed_like
from ..algebra.stored import Stored
from . import tile_products
from .complete import Complete, shared_grams
from .form import TuckerFactors, present
from .row_grams import unpack_pairs
from .sketch import Sketch
from .stream import Stream
from .tile_products import Modes, contracted_lines
from .tiles import Request
from .uneven import Filling, Shrinkable


class _Linearization:
    """Where an exact loss follows the equations at the same factors, one pass gives both."""

    factors: Sequence[Array] = ()
    loss: Array | None = None
    wants_loss = False


@dataclass
class InBlocks:
    stream: Stream
    norm_squared: float
    sketch: Sketch | None
    """The latest one of the weighted values. Plans replace it as they improve on it."""
    latest: _Linearization = field(default_factory=_Linearization, kw_only=True)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.stream.shape

    @property
    def template(self) -> Array:
        return self.stream.template

    def cp_loss(self, factors: Factors) -> Array:
        if factors is self.latest.factors:
            self.latest.wants_loss = True
            if self.latest.loss is not None:
                return self.latest.loss
        return self._measuring(factors[0]).compute(Request(tile_products.cp_loss, factors))[0]

    def tucker_loss(self, core: Stored, factors: TuckerFactors) -> Array:
        request = Request(tile_products.tucker_loss, factors, core=core)
        return self._measuring(core.values).compute(request)[0]

    def _measuring(self, model: Array) -> Stream:
        """A model in double precision is measured in it."""
        dtype = np.result_type(model, self.template).name
        return self.stream.following(self.stream.recipe._replace(dtype=dtype))

    def projections(self, factors: TuckerFactors) -> Iterator[tuple[int, Stored]]:
        stream, modes = self.stream, present(factors)
        shared = stream.leading(modes, lambda kept: stream.image_entries(factors, kept))
        for kept in filter(None, [shared, *((mode,) for mode in modes if mode not in shared)]):
            yield from projections(stream.image(factors, kept), lambda m: conj(factors[m]), kept)

    def _contractions(
        self, factors: Sequence[Array], with_weights: bool, known: dict[int, list[Array]]
    ) -> Iterator[tuple[int, list[Array]]]:
        """Each mode's MTTKRP of the values, and of any weights.

        One pass gives them all. Only a caller that replaces factors on the way causes more, and
        even then the leading modes share theirs.
        """
        members, rank, _ = factors[0].shape
        lines, modes = members * rank * (1 + rank * with_weights), range(len(factors))
        leading = self.stream.leading(modes, lambda g: lines * prod(self.shape[m] for m in g))
        order = [*sorted(leading), *(mode for mode in modes if mode not in leading)]
        first, partials = tuple(factors), list[Array]()
        self.latest.factors, self.latest.loss = first, None
        for position, mode in enumerate(order):
            moved = any(factors[other] is not first[other] for other in modes)
            if (moved or mode not in known) and not (mode in leading and partials):
                ahead = order[position : position + 1 if moved else None]
                wanted = tuple(other for other in ahead if other not in leading)
                partials, known = self._contract(factors, leading * (mode in leading), wanted)
            if mode in leading and partials:
                pairs = zip(partials, contracted_lines(factors, with_weights), strict=True)
                yield mode, [_narrowed(partial, own, leading, mode) for partial, own in pairs]
            else:
                yield mode, known[mode]

    def _contract(
        self, factors: Sequence[Array], leading: Modes, modes: Modes
    ) -> tuple[list[Array], dict[int, list[Array]]]:
        measured = self.latest.wants_loss and factors is self.latest.factors
        function = tile_products.measured_contractions if measured else tile_products.contractions
        sums = self.stream.compute(Request(function, tuple(factors), (leading, modes)))
        if measured:
            self.latest.loss = sums.pop()
        skip = bool(leading)
        step = skip + len(modes)
        by_mode = {mode: sums[place::step] for place, mode in enumerate(modes, skip)}
        return sums[::step] if leading else [], by_mode


def _narrowed(partial: Array, lines: Sequence[Array], modes: Modes, kept: int) -> Array:
    """From a partial product that runs over several `modes` to the MTTKRP of one."""
    others = (part for m in modes if m != kept for part in (lines[m], [..., m]))
    operands: list[Any] = [partial, [..., *modes], *others, [..., kept]]
    return np.einsum(*operands)


@dataclass
class Streamed(InBlocks, Complete):
    def cp_equations(self, factors: Sequence[Array]) -> Iterator[tuple[int, NormalEquations]]:
        gram_of = shared_grams(factors)
        free = self.sketch.mttkrps(factors, epsilon(self.template)) if self.sketch else {}
        known = {mode: [placed_like(rhs, self.template)] for mode, rhs in free.items()}
        for mode, [rhs] in self._contractions(factors, False, known):
            yield mode, NormalEquations(gram_of(mode), rhs)


@dataclass
class StreamedWeighted(InBlocks, Shrinkable):
    row_scales: Factors
    mean_weight: float
    observations: float
    is_binary: bool
    shrinkage: float | None = None
    is_fibrewise = False
    """That would take a pass to know."""

    def cp_equations(self, factors: Sequence[Array]) -> Iterator[tuple[int, NormalEquations]]:
        for mode, [rhs, pairs] in self._contractions(factors, True, {}):
            gram = self._shrunk_cp(unpack_pairs(pairs, rhs.shape[1]), factors, mode)
            yield mode, NormalEquations(gram, rhs)

    def cp_curvature(self, factors: Factors, steps: Factors) -> Factors:
        both = tuple(np.concat(pair, axis=1) for pair in zip(factors, steps, strict=True))
        return tuple(self.stream.compute(Request(tile_products.cp_curvature, both)))

    def tucker_gram(self, core: Stored, factors: TuckerFactors, mode: int) -> Array:
        [gram] = self.stream.compute(Request(tile_products.tucker_gram, factors, (mode,), core))
        return self._shrunk_tucker(gram, core, factors, mode)

    def core_curvature(self, core: Stored, factors: TuckerFactors) -> Stored:
        [image] = self.stream.compute(Request(tile_products.core_curvature, factors, core=core))
        return self._shrunk_core(Stored(image, tuple(range(len(factors)))), core, factors)

    def filled(self, filling: Filling) -> Streamed:
        """A complete tensor to sketch. Only its sketches know its own norm."""
        stream = self.stream.following(self.stream.recipe._replace(filling=filling))
        return Streamed(stream, self.norm_squared, self.sketch if filling == Filling() else None)
