"""Between a solver's points and CP models in their standard form, for any number of members."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorcore_backends import Array

from ..algebra.arrays import Factors, squared_norms, unit_lines
from ..algebra.operands import on_host
from ..algebra.subspace import leading_phases
from ..constraints.binding import BoundMode
from ..data.source import Source
from ..models import CP, CPBatch
from ..solvers.alignment import project, share_scale
from ..solvers.outcome import Ending, stack_points
from .delivery import deliver, parameters_of


def build_cps(
    source: Source, modes: Sequence[BoundMode], unit: float, endings: Sequence[Ending]
) -> CPBatch:
    """`modes` may have one more than the data, of size one, that holds weights."""
    lines = list(on_host(stack_points(endings)))
    weights = take_out_scale(lines, modes, unit)
    fix_signs(lines, modes)
    order = _sorting(weights, modes)
    weights, lines = weights[order], [line[order] for line in lines]
    factors = tuple(line.mT for line in lines[: len(source.shape)])
    by_mode = dict(enumerate(modes[: len(factors)]))
    rows = {position: m.row_constraints for position, m in by_mode.items() if m.row_constraints}
    details = tuple(
        {"labels": source.labels, "parameters": found, "row_constraints": rows}
        for found in parameters_of(by_mode, factors, endings)
    )
    return CPBatch((deliver(source, weights, real=True), deliver(source, factors)), details)


def component_order(modes: Sequence[BoundMode], unit: float, endings: Sequence[Ending]) -> Factors:
    """The index that puts a (members, rank, …) array into the order of `build_cps`."""
    return _sorting(take_out_scale(list(on_host(stack_points(endings))), modes, unit), modes)


def _sorting(weights: Array, modes: Sequence[BoundMode]) -> Factors:
    keys = np.zeros_like(weights) if any(mode.traits.fixes_order for mode in modes) else -weights
    return np.arange(len(weights))[:, None], np.argsort(keys, axis=1, kind="stable")


def take_out_scale(lines: list[Array], modes: Sequence[BoundMode], unit: float) -> Array:
    weights = np.ones(lines[0].shape[:2])
    for position, mode in enumerate(modes):
        norms = np.sqrt(squared_norms(lines[position]))
        if mode.traits.fixes_scale:
            lines[position], unit = lines[position] * mode.unit, unit / mode.unit
            weights *= norms > 0
        else:
            lines[position] = unit_lines(_without_empty_lines(lines[position], norms == 0, mode))
            weights *= norms
    return weights * unit


def _without_empty_lines(lines: Array, empty: Array, mode: BoundMode) -> Array:
    """A vanished component has weight 0, but still a direction that its constraints allow."""
    if not empty.any():
        return lines
    filled = np.where(empty[..., None], 1 / np.sqrt(lines.shape[2]), lines)
    return np.where(empty[..., None], project(filled, mode), lines)


def fix_signs(lines: list[Array], modes: Sequence[BoundMode]) -> None:
    flexible = [position for position, mode in enumerate(modes) if not mode.traits.fixes_sign]
    for position in flexible[1:]:
        phases = leading_phases(lines[position])
        lines[position] = lines[position] * phases.conj()
        lines[flexible[0]] = lines[flexible[0]] * phases


def point_of(model: CP | CPBatch, modes: Sequence[BoundMode], unit: float) -> Factors:
    """Models as a solver's point on the host, their scale in the modes that can take it."""
    weights, factors = on_host((model.weights, model.factors))
    weights = np.atleast_2d(weights)[..., None] / unit * np.prod([mode.unit for mode in modes])
    lines: list[Any] = [
        factor.reshape(-1, *factor.shape[-2:]).mT / mode.unit
        for factor, mode in zip(factors, modes, strict=False)
    ]
    lines += [np.ones(weights.shape)] * (len(modes) - len(lines))
    carrier = min(range(len(modes)), key=lambda position: modes[position].traits.fixes_scale)
    lines[carrier] = lines[carrier] * weights
    if any(mode.traits.fixes_scale for mode in modes):
        return tuple(lines)
    return share_scale(tuple(lines), modes)
