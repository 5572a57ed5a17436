"""Rotating a Tucker model toward a simple core.

Unitary rotations keep Σ|g|², so the variance of the squared core entries grows with Σ|g|⁴. That sum
is convex in each mode's rotation, so the unitary matrix nearest to its gradient never lowers it.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from tensorcore_backends import Array

from ..algebra.arrays import adjoint, conj, real, squared_norms
from ..algebra.operands import on_host, working_dtype
from ..algebra.products import mode_product, multilinear_product
from ..algebra.stored import spans
from ..algebra.subspace import phases_of
from ..errors import check_mode
from ..models import Tucker

Rotations: TypeAlias = dict[int, Array]
"""By mode, the unitary Q that takes the core's unfolding G to Q·G and the factor U to U·Qᴴ."""

_RANDOM_STARTS = 10
_ENTRIES_TOGETHER = 2**15
"""Starts run together while their cores have about so many entries in all."""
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


def _nearest_unitary(matrices: Array) -> Array:
    left, _, right = np.linalg.svd(matrices)
    return left @ right


def _simplest(core: Array, modes: list[int]) -> Rotations:
    """The rotations that give the largest Σ|g|⁴ found from several starts."""
    starts, count = _starts(core, modes), 2 + _RANDOM_STARTS
    best, highest = {}, -1.0
    for group in spans(count, -(-count * core.size // _ENTRIES_TOGETHER)):
        begun = {mode: matrices[group] for mode, matrices in starts.items()}
        found, simplicities = _ascend(core, begun, sweeps=60, tolerance=1e-4)
        for at, simplicity in enumerate(simplicities):
            if simplicity > highest * (1 + 1e-9):  # rounding must not decide between equal optima
                best, highest = {mode: found[mode][at : at + 1] for mode in modes}, simplicity
    polished, _ = _ascend(core, best, sweeps=1000, tolerance=1e-12)
    return {mode: matrices[0] for mode, matrices in polished.items()}


def _starts(core: Array, modes: list[int]) -> Rotations:
    """Principal axes, which separate weak slices too; the core as it is; then random rotations."""
    rng, starts = np.random.default_rng(0), {}
    draws = [[rng.normal(size=(core.shape[m],) * 2) for m in modes] for _ in range(_RANDOM_STARTS)]
    for mode, drawn in zip(modes, zip(*draws, strict=True), strict=True):
        slices = _unfolded(core, mode)
        axes = np.linalg.eigh(slices @ adjoint(slices))[1]
        starts[mode] = np.stack(
            [adjoint(axes), np.eye(len(axes)), *_nearest_unitary(np.stack(drawn))]
        )
    return starts


def _ascend(
    core: Array, starts: Rotations, sweeps: int, tolerance: float
) -> tuple[Rotations, Array]:
    """Where stacked starts end, and their Σ|g|⁴."""
    rotations = dict(starts)

    def step(mode: int, slices: Array) -> Array:
        gradient = (_squares(slices) * slices) @ adjoint(slices)
        turn = _nearest_unitary(gradient + _INERTIA * np.eye(core.shape[mode]))
        rotations[mode] = turn @ rotations[mode]
        return turn

    def swept(cores: Array, turn: Callable[[int, Array], Array]) -> Array:
        # Each product moves its mode to the end, so that the next one leads without a copy.
        for mode, size in enumerate(core.shape):
            slices = cores.reshape(len(cores), size, -1)
            cores = slices.mT @ turn(mode, slices).mT if mode in starts else slices.mT
        return cores.reshape(len(cores), -1)

    cores = swept(core[None], lambda mode, _: starts[mode])
    for _ in range(sweeps):
        before, cores = cores, swept(cores, step)
        if np.abs(cores - before).max() <= tolerance:
            break
    return rotations, squared_norms(_squares(cores))


def _squares(values: Array) -> Array:
    return real(values * conj(values))


def _standardized(rotation: Array, slices: Array, factor: Array) -> Array:
    """`rotation`, with its rows ordered and signed by the slices and columns that it gives."""
    rotation = rotation[np.argsort(-np.linalg.norm(rotation @ slices, axis=1), kind="stable")]
    columns = factor @ rotation.conj().T
    peaks = columns[np.abs(columns).argmax(axis=0), np.arange(len(rotation))]
    return phases_of(peaks)[:, None] * rotation
