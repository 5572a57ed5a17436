"""From a solver's points to Tucker models in their standard form, for any number of members."""

from collections.abc import Sequence

import numpy as np

from tensorcore_backends import Array

from ..algebra.arrays import unit_lines
from ..algebra.operands import on_host
from ..algebra.stored import Stored
from ..constraints.rule import Free
from ..data.source import Source
from ..models import TuckerBatch
from ..solvers.outcome import Ending, stack_points
from ..solvers.truncation import principal_axes
from ..solvers.tucker_point import split
from .delivery import deliver, parameters_of
from .tucker_setup import Layout


def build_tuckers(source: Source, layout: Layout, endings: Sequence[Ending]) -> TuckerBatch:
    """Free modes become orthonormal and principal; others get unit columns where they may."""
    core, factors = split(on_host(stack_points(endings)), layout.modes)
    free, penalized = [], layout.core_rule is not None and layout.core_rule.penalized
    for mode, bound in layout.bound.items():
        lines = factors[mode] * bound.unit
        if layout.core_rule is None and isinstance(bound.rule, Free):
            basis, mixing = np.linalg.qr(lines.mT)
            lines, core = basis.mT, core.multiply(mixing, mode)
            free.append(mode)
        elif not (bound.traits.fixes_scale or penalized):
            norms = np.linalg.norm(lines, axis=2, keepdims=True)
            lines, core = unit_lines(lines), core.multiply(norms * np.eye(norms.shape[1]), mode)
        factors[mode] = lines
    arrays = tucker_arrays(source, *principal_axes(core, factors, free), layout.unit)
    found = parameters_of(layout.bound, on_host(arrays[1]), endings)
    return TuckerBatch(arrays, tuple({"labels": source.labels, "parameters": p} for p in found))


def tucker_arrays(
    source: Source, core: Stored, factors: Sequence[Array | None], unit: float
) -> tuple[Array, tuple[Array, ...]]:
    """Stacked cores and factors for the caller, from lines; None stands for the identity."""
    matrices = tuple(
        np.broadcast_to(np.eye(size, dtype=bool), (core.members, size, size))
        if lines is None
        else lines.mT
        for lines, size in zip(on_host(list(factors)), source.shape, strict=True)
    )
    return deliver(source, (on_host(core).arranged() * unit, matrices))
