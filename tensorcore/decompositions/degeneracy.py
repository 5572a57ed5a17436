"""Warnings about CP models whose components mean nothing."""

import numpy as np

from tensorcore_backends import Array

from ..algebra.arrays import Factors, gram, product
from ..algebra.operands import on_host
from ..data.weighted import Weighted
from ..errors import DegeneracyWarning, warn
from ..models import CP, CPBatch
from ..solvers.assurance import hidden_components

COLLINEAR = 0.75
"""The congruence from which two components count as one group."""
CANCELLED = 0.1
"""A group is degenerate if its sum keeps less than this share of its parts' sum of squares."""


def warn_if_degenerate(model: CP | CPBatch) -> None:
    """Warn of nearly collinear components that mostly cancel: the mark of a diverging fit."""
    weights, factors = on_host((model.weights, model.factors))
    parts = [part.reshape(-1, *part.shape[-2:]).mT for part in (weights[..., None, :], *factors)]
    peaks = (np.abs(part).max(axis=(1, 2), keepdims=True) for part in parts)
    overlaps = product(
        [gram(part / np.where(top > 0, top, 1)) for part, top in zip(parts, peaks, strict=True)]
    )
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


def warn_if_runaway(data: Weighted, point: Factors) -> None:
    """Warn of components that lie almost wholly in the missing entries."""
    if len(hidden := np.argwhere(hidden_components(data, point, share=0.002))):
        where = f" of model {hidden[0, 0]}" if len(point[0]) > 1 else ""
        warn(
            f"component {hidden[0, 1]}{where} lies almost wholly where the data are missing, so "
            "the model's values there mean nothing; lower the rank, or add a Ridge penalty",
            DegeneracyWarning,
        )
