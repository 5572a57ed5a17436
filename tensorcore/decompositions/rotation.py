"""Rotating a Tucker model toward a simple core.

Unitary rotations keep Σ|g|², so the variance of the squared core entries grows with Σ|g|⁴. That sum
is convex in each mode's rotation, so the unitary matrix nearest to its gradient never lowers it.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from tensorcore_backends import Array

from ..algebra.operands import on_host, working_dtype
from ..algebra.products import mode_product, multilinear_product
from ..algebra.subspace import phases_of
from ..errors import check_mode
from ..models import Tucker

Rotations: TypeAlias = dict[int, Array]
"""By mode, the unitary Q that takes the core's unfolding G to Q·G and the factor U to U·Qᴴ."""

_RANDOM_STARTS = 10
_INERTIA = 1e-12
"""Holds still the slices that are too weak to count, which rounding errors would otherwise mix."""


def rotate(model: Tucker, modes: Any = None) -> Tucker:
    """The same tensor, with `modes` (by default all) rotated toward a simple core.

    In those modes the core's slices come in descending order of norm, and each column's largest
    entry is positive. A constraint other than orthogonality does not survive the rotation.
    """
    chosen = _chosen_modes(model, modes)
    if not chosen:
        return model
    dtype = working_dtype(model.core, *model.factors)
    core = on_host(model.core)
    if not np.isfinite(core).all():
        raise ValueError("the model's core holds NaN or infinity, so it cannot be rotated")
    core = core / (np.abs(core).max() or 1)
    matrices: list[Array | None] = [None] * core.ndim
    factors = list(model.factors)
    for mode, rotation in _simplest(core, chosen).items():
        standard = _standardized(rotation, _unfolded(core, mode), on_host(factors[mode]))
        matrices[mode] = standard.astype(dtype)
        factors[mode] = mode_product(factors[mode], standard.conj().astype(dtype), 1)
    return replace(
        model,
        core=multilinear_product(model.core, matrices),
        factors=tuple(factors),
        singular_values=None,
        parameters={mode: kept for mode, kept in model.parameters.items() if mode not in chosen},
    )


def _chosen_modes(model: Tucker, modes: Any) -> list[int]:
    order = len(model.factors)
    if modes is None:
        return list(range(order))
    listed = modes if isinstance(modes, Iterable) and not isinstance(modes, str) else [modes]
    return sorted({check_mode(mode, order, model.labels) for mode in listed})


def _unfolded(core: Array, mode: int) -> Array:
    return np.moveaxis(core, mode, 0).reshape(core.shape[mode], -1)


def _turned(core: Array, rotations: Rotations) -> Array:
    for mode, rotation in rotations.items():
        core = np.moveaxis(np.tensordot(rotation, core, (1, mode)), 0, mode)
    return core


def _nearest_unitary(matrix: Array) -> Array:
    left, _, right = np.linalg.svd(matrix)
    return left @ right


def _simplest(core: Array, modes: list[int]) -> Rotations:
    """The rotations that give the largest Σ|g|⁴ found from several starts."""
    best, highest = {}, -1.0
    for start in _starts(core, modes):
        rotations = _ascend(core, start, sweeps=60, tolerance=1e-4)
        simplicity = np.sum(np.abs(_turned(core, rotations)) ** 4)
        if simplicity > highest * (1 + 1e-9):  # rounding must not decide between equal optima
            best, highest = rotations, simplicity
    return _ascend(core, best, sweeps=1000, tolerance=1e-12)


def _starts(core: Array, modes: list[int]) -> Iterator[Rotations]:
    """Principal axes, which separate weak slices too; the core as it is; then random rotations."""
    unfoldings = {mode: _unfolded(core, mode) for mode in modes}
    yield {mode: np.linalg.eigh(G @ G.conj().T)[1].conj().T for mode, G in unfoldings.items()}
    yield {mode: np.eye(core.shape[mode]) for mode in modes}
    rng = np.random.default_rng(0)
    for _ in range(_RANDOM_STARTS):
        yield {mode: _nearest_unitary(rng.normal(size=(core.shape[mode],) * 2)) for mode in modes}


def _ascend(core: Array, start: Rotations, sweeps: int, tolerance: float) -> Rotations:
    rotations, core = dict(start), _turned(core, start)
    for _ in range(sweeps):
        before = core
        for mode in rotations:
            step = _step(_unfolded(core, mode))
            rotations[mode] = step @ rotations[mode]
            core = _turned(core, {mode: step})
        if np.abs(core - before).max() <= tolerance:
            break
    return rotations


def _step(slices: Array) -> Array:
    gradient = (np.abs(slices) ** 2 * slices) @ slices.conj().T
    return _nearest_unitary(gradient + _INERTIA * np.eye(len(slices)))


def _standardized(rotation: Array, slices: Array, factor: Array) -> Array:
    """`rotation`, with its rows ordered and signed by the slices and columns that it gives."""
    rotation = rotation[np.argsort(-np.linalg.norm(rotation @ slices, axis=1), kind="stable")]
    columns = factor @ rotation.conj().T
    peaks = columns[np.abs(columns).argmax(axis=0), np.arange(len(rotation))]
    return phases_of(peaks)[:, None] * rotation
