"""Starting points for Tucker models, on the host, for any number of members."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorcore_backends import Array

from ..algebra.arrays import Factors, dot, gram, per_member, unit_lines
from ..algebra.operands import on_host
from ..algebra.stored import Stored
from ..algebra.subspace import orthonormal
from ..constraints.binding import BoundMode
from ..data.form import each
from ..solvers.alignment import pinned_scale, project
from ..solvers.starts import normal
from ..solvers.tucker_point import join, split
from .tucker_setup import Layout


def from_subspaces(core: Stored, bases: Sequence[Array | None], layout: Layout) -> Factors:
    """From a truncation to the layout's sizes."""
    factors = list(bases)
    for mode, bound in layout.bound.items():
        size, basis = layout.sizes[mode], bases[mode]
        if basis is None:
            basis = np.broadcast_to(np.eye(size), (core.members, size, size))
        factors[mode] = lines = _suited(basis, bound) if bound.traits.fixes_sign else basis
        if lines is not basis:
            core = core.multiply(np.linalg.pinv(lines.mT, rtol=1e-3) @ basis.mT, mode)
    return _with_scale_shared(core, factors, layout)


def _suited(basis: Array, bound: BoundMode) -> Array:
    """Feasible lines that nearly span what `basis` does."""
    # Where each line is alone in some row, as spectra often are, this finds them exactly.
    lines = unit_lines(np.linalg.solve(_anchors(basis), basis))
    return project(lines * pinned_scale(lines, bound) if bound.traits.pins_scale else lines, bound)


def _anchors(basis: Array) -> Array:
    """The most extreme rows, by successive projection (Gillis and Vavasis, 2014)."""
    rest, anchors = basis, []
    for _ in range(basis.shape[1]):
        row = np.linalg.norm(rest, axis=1, keepdims=True).argmax(axis=2, keepdims=True)
        anchors.append(np.take_along_axis(basis, row, axis=2))
        pivot = unit_lines(np.take_along_axis(rest, row, axis=2).mT)
        rest = rest - pivot.mT @ (pivot.conj() @ rest)
    return np.concat(anchors, axis=2)


def random_start(
    rng: np.random.Generator, norms: Array, shape: Sequence[int], complex_: bool, layout: Layout
) -> Factors:
    """One model for each of the given squared norms."""

    def draw(sizes: Sequence[int], positive: bool) -> Array:
        values = normal(rng, (len(norms), *sizes), complex_)
        return np.abs(values) ** 2 if positive else values

    lines = [
        unit_lines(draw((layout.sizes[mode], shape[mode]), bound.traits.fixes_sign))
        for mode, bound in layout.bound.items()
    ]
    if layout.orthogonal:
        return subspaces_only(lines, layout)
    core, factors = split((*lines, draw(layout.sizes, layout.core_rule is not None)), layout.modes)
    present = dot(core.values, core.multiply_all(each(gram, factors)).arranged())
    scaled = core.values * per_member(np.sqrt(norms / present), core.values)
    return _with_scale_shared(core._replace(values=scaled), factors, layout)


def from_model(model: Any, layout: Layout) -> Factors:
    """From a `Tucker` or a `TuckerBatch`."""
    values, factors = on_host((model.core, model.factors))
    matrices = [factor.reshape(-1, *factor.shape[-2:]) for factor in factors]
    lines = [matrices[mode].mT / bound.unit for mode, bound in layout.bound.items()]
    if layout.orthogonal:
        return subspaces_only(lines, layout)
    whole = [None if mode in layout.bound else matrix for mode, matrix in enumerate(matrices)]
    core = Stored(values / layout.unit, tuple(range(len(factors)))).multiply_all(whole)
    return _with_scale_shared(*split((*lines, core.arranged()), layout.modes), layout)


def subspaces_only(lines: Sequence[Array], layout: Layout) -> Factors:
    """A start for orthogonal iteration, whose first sweep will find the core."""
    return (*map(orthonormal, lines), np.zeros((len(lines[0]), *layout.sizes)))


def _with_scale_shared(core: Stored, factors: list[Array], layout: Layout) -> Factors:
    """A core that must have norm 1 passes its scale to the penalized factors."""
    if layout.confines_core:
        values = core.arranged()
        norms = np.sqrt(dot(values, values))
        carriers = [mode for mode, bound in layout.bound.items() if bound.traits.is_penalty]
        core = Stored(
            values / per_member(np.where(norms > 0, norms, 1), values), tuple(range(len(factors)))
        )
        for mode in carriers:
            factors[mode] = factors[mode] * norms[:, None, None] ** (1 / len(carriers))
    return join(core, factors)
