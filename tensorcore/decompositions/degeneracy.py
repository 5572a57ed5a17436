"""Warnings about fits that have diverged."""

import numpy as np

from tensorcore_backends import Array

from ..algebra.arrays import Factors, dot, gram, product
from ..algebra.operands import on_host
from ..algebra.stored import Stored
from ..data.complete import Complete
from ..data.form import DataForm, Uneven
from ..errors import DegeneracyWarning, warn
from ..models import CP, CPBatch, Tucker, TuckerBatch
from ..solvers.assurance import hidden_components

COLLINEAR = 0.75
"""The congruence from which two components count as one group."""
CANCELLED = 0.1
"""A group is degenerate if its sum keeps less than this share of its parts' sum of squares."""
SWOLLEN = 25
"""The ratio of mean squares, of the model to the observed data, that counts as a runaway."""


def warn_if_degenerate(model: CP | CPBatch) -> None:
    """Warn of nearly collinear components that mostly cancel: the mark of a diverging fit."""
    weights, factors = on_host((model.weights, model.factors))
    parts = [part.reshape(-1, *part.shape[-2:]).mT for part in (weights[..., None, :], *factors)]
    overlaps = product([_peaking_at_one(gram(_peaking_at_one(part))) for part in parts])
    sizes = np.sqrt(np.linalg.diagonal(overlaps).real)
    opposed = overlaps.real < -0.3 * sizes[:, :, None] * sizes[:, None, :]
    suspects = {
        n: _cancelling(overlaps[n]) for n in np.flatnonzero(opposed.any(axis=(1, 2))).tolist()
    }
    if found := {number: components for number, components in suspects.items() if components}:
        number, components = next(iter(found.items()))
        where = (
            "" if isinstance(model, CP) else f"in {len(found)} models, such as number {number}, "
        )
        warn(
            f"{where}components {components} are nearly collinear and cancel each other, so they "
            "mean nothing one by one; lower the rank, or add a constraint such as 'nonnegative', "
            "Coherence or Ridge",
            DegeneracyWarning,
        )


def _peaking_at_one(matrices: Array) -> Array:
    """So that neither squares nor products over many modes overflow."""
    peaks = np.abs(matrices).max(axis=(1, 2), keepdims=True)
    return matrices / np.where(peaks > 0, peaks, 1)


def _cancelling(overlaps: Array) -> list[int]:
    sizes = np.diagonal(overlaps).real
    present = sizes > 1e-20 * sizes.max()
    near = (
        (np.abs(overlaps) > COLLINEAR * np.sqrt(np.outer(sizes, sizes)))
        & present
        & present[:, None]
    )
    pairs = np.argwhere(np.triu(near, 1))
    unit = np.eye(len(sizes), dtype=bool)
    groups = np.vstack([unit[pairs[:, 0]] | unit[pairs[:, 1]], near]).astype(float)
    kept = np.sum((groups @ overlaps.real) * groups, axis=1)
    return list(map(int, np.flatnonzero(groups[kept < CANCELLED * (groups @ sizes)].any(axis=0))))


def warn_if_runaway(data: DataForm, point: Factors) -> None:
    """Warn of a CP model that lies, or of which a component lies, nearly all in the holes."""
    if _has_holes(data):
        sizes = product([gram(factor) for factor in point]).real.sum(axis=(1, 2))
        _warn_of_holes(
            hidden_components(data, point, share=0.002).any(axis=1) | _swollen(data, sizes)
        )


def warn_if_tucker_runaway(data: DataForm, model: Tucker | TuckerBatch, unit: float) -> None:
    if _has_holes(data):
        values, factors = on_host((model.core, model.factors))
        core = Stored(values / unit, tuple(range(len(factors))))
        lines = [factor.reshape(-1, *factor.shape[-2:]).mT for factor in factors]
        sizes = dot(core.arranged(), Complete().core_curvature(core, lines).arranged())
        _warn_of_holes(_swollen(data, sizes))


def _has_holes(data: DataForm) -> bool:
    """Whether entries are missing, and the others of equal weight."""
    return isinstance(data, Uneven) and getattr(data, "is_binary", True)


def _swollen(data: DataForm, sizes: Array) -> Array:
    """Which models, of these squared norms, are far larger than the observed entries suggest."""
    return sizes * data.mean_weight > SWOLLEN * on_host(data.norm_squared)


def _warn_of_holes(runaway: Array) -> None:
    if runaway.any():
        which = f"model {runaway.argmax()}" if len(runaway) > 1 else "the model"
        warn(
            f"{which} is far larger where the data are missing than where they are observed, so "
            "its values there probably mean nothing; lower the rank, or add a Ridge penalty",
            DegeneracyWarning,
        )
