"""Starts near a poor optimum of a shifted model, on the host.

Such an optimum has most things right. Typically a few samples have their components in each
other's places, and the profiles have grown side peaks that make up for it.
"""

import numpy as np

from tensorcore_backends import Array

from ..algebra.arrays import Factors, squared_norms


def neighbours(
    rng: np.random.Generator, point: Factors, leftover: Array, mode: int
) -> list[Factors]:
    """`leftover` is the residual as each component sees it, and `mode` the shifted one."""
    trimmed = [_trimmed(rng, point, mode) for _ in range(4)]
    return [
        *trimmed[:2],
        *(_reshuffled(rng, near, leftover) for near in (point, point, *trimmed[2:])),
    ]


def _reshuffled(rng: np.random.Generator, point: Factors, leftover: Array) -> Factors:
    """With other shifts for some samples, chiefly the ill-fitted, from the range of the rest."""
    scores, *others, shifts, logs = point
    misfits = squared_norms(leftover).sum(axis=1)[0]
    count = rng.integers(1, max(len(misfits) // 2, 1), endpoint=True)
    chosen = np.zeros(len(misfits), bool)
    chosen[np.argsort(np.log(misfits) + rng.gumbel(size=len(misfits)) / 2)[-count:]] = True
    typical = np.median(np.abs(scores), axis=-1, keepdims=True)
    return (
        np.where(chosen, typical * np.sign(scores.sum(axis=-1, keepdims=True)) / 4, scores),
        *others,
        np.where(chosen, rng.permuted(shifts, axis=-1), shifts),
        np.where(chosen, 0, logs),
    )


def _trimmed(rng: np.random.Generator, point: Factors, mode: int) -> Factors:
    """With each profile cut down to the surroundings of its peak."""
    profiles = point[mode]
    length = profiles.shape[-1]
    peaks = np.abs(profiles).argmax(axis=-1, keepdims=True)
    distances = np.abs((np.arange(length) - peaks + length / 2) % length - length / 2)
    widths = length * np.exp(rng.uniform(np.log(1 / 24), np.log(1 / 4), peaks.shape))
    return (*point[:mode], profiles * np.exp(-0.5 * (distances / widths) ** 4), *point[mode + 1 :])
