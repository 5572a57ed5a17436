"""From fitted factors to a CP model in its standard form."""

from collections.abc import Sequence

import numpy as np

from tensorcore_backends import Array

from ..algebra.arrays import Factors, gram, product, squared_norms, unit_lines
from ..algebra.operands import on_host
from ..algebra.subspace import leading_phases
from ..constraints.binding import BoundMode
from ..data.form import DataForm
from ..data.intake import Source
from ..data.weighted import Weighted
from ..errors import DegeneracyWarning, warn
from ..models import CP
from ..solvers.alignment import project
from ..solvers.assurance import hidden_components
from ..solvers.outcome import Ending
from ..solvers.starts import balance
from .delivery import deliver

COLLINEAR = 0.75
"""The congruence from which two components count as one group."""
CANCELLED = 0.1
"""A group is degenerate if its sum keeps less than this share of its parts' sum of squares."""


def build_cp(source: Source, modes: Sequence[BoundMode], unit: float, ending: Ending) -> CP:
    """`modes` may have one more than the data, of size one, that holds weights."""
    lines = [factor[0] for factor in on_host(ending.point)]
    weights = _take_out_scale(lines, modes, unit)
    _fix_signs(lines, modes)
    keep_order = any(mode.traits.fixes_order for mode in modes)
    order = slice(None) if keep_order else np.argsort(-weights, kind="stable")
    factors = [line[order].T for line in lines[: len(source.shape)]]
    memories = ending.memory or [None] * len(modes)
    parameters = [
        mode.parameters(*args) for mode, *args in zip(modes, factors, memories, strict=False)
    ]
    rows = [mode.row_constraints for mode in modes[: len(factors)]]
    return CP(
        deliver(source, weights[order], real=True),
        deliver(source, tuple(factors)),
        labels=source.labels,
        parameters={position: found for position, found in enumerate(parameters) if found},
        row_constraints={position: found for position, found in enumerate(rows) if found},
    )


def _take_out_scale(lines: list[Array], modes: Sequence[BoundMode], unit: float) -> Array:
    weights = np.ones(len(lines[0]))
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
    filled = np.where(empty[:, None], 1 / np.sqrt(lines.shape[1]), lines)
    return np.where(empty[:, None], project(filled[None], mode)[0], lines)


def _fix_signs(lines: list[Array], modes: Sequence[BoundMode]) -> None:
    flexible = [position for position, mode in enumerate(modes) if not mode.traits.fixes_sign]
    for position in flexible[1:]:
        phases = leading_phases(lines[position])[:, None]
        lines[position] = lines[position] * phases.conj()
        lines[flexible[0]] = lines[flexible[0]] * phases


def factors_of(model: CP, modes: Sequence[BoundMode], unit: float) -> Factors:
    """A model as a solver's point on the host, with its weights in a mode that can take them."""
    weights, factors = on_host((model.weights, model.factors))
    lines = [factor.T[None] / mode.unit for factor, mode in zip(factors, modes, strict=False)]
    lines += [np.ones((1, model.rank, 1))] * (len(modes) - len(lines))
    weights = weights / unit * np.prod([mode.unit for mode in modes])
    carrier = min(range(len(modes)), key=lambda position: modes[position].traits.fixes_scale)
    lines[carrier] = lines[carrier] * weights[:, None]
    return tuple(lines)


def warn_if_degenerate(model: CP) -> None:
    """Warn of nearly collinear components that mostly cancel: the mark of a diverging fit."""
    weights, factors = on_host((model.weights, model.factors))
    overlaps = product(
        [gram(part.T / (np.abs(part).max() or 1)) for part in (weights[None], *factors)]
    )
    sizes = np.diagonal(overlaps).real
    if np.all(overlaps.real >= -0.3 * np.sqrt(np.outer(sizes, sizes))):
        return
    present = sizes > 1e-20 * sizes.max()
    near = np.abs(overlaps) > COLLINEAR * np.sqrt(np.outer(sizes, sizes))
    pairs = np.argwhere(np.triu(near & present & present[:, None], 1))
    unit = np.eye(len(sizes), dtype=bool)
    groups = np.vstack([unit[pairs[:, 0]] | unit[pairs[:, 1]], near & present]).astype(float)
    kept = np.sum((groups @ overlaps.real) * groups, axis=1)
    cancelling = groups[kept < CANCELLED * (groups @ sizes)].any(axis=0)
    if cancelling.any():
        warn(
            f"components {np.flatnonzero(cancelling).tolist()} are nearly collinear and cancel "
            "each other, so they mean nothing one by one; lower the rank, or add a constraint "
            "such as 'nonnegative', Coherence or Ridge",
            DegeneracyWarning,
        )


def warn_if_runaway(data: DataForm, point: Factors) -> None:
    """Warn of components that lie almost wholly in the missing entries."""
    if not (isinstance(data, Weighted) and data.is_binary):
        return
    if (hidden := hidden_components(data, balance(point), share=0.002)).size:
        warn(
            f"components {hidden.tolist()} lie almost wholly where the data are missing, so the "
            "model's values there mean nothing; lower the rank, or add a Ridge penalty",
            DegeneracyWarning,
        )
