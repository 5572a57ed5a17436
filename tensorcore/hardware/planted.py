"""The benchmark's tensor, and references for it that share no code with the engine.

All work on one slab at a time in double precision, so that the tensor is never copied.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tensorcore_backends import Array

NOISE = 0.1


class Planted(NamedTuple):
    tensor: Array
    """A cube of low CP rank, and so of low multilinear rank, plus noise."""
    truth_error: float
    """The relative error of the planted model, which a best fit cannot exceed."""
    factors: list[Array]
    """Random matrices, unrelated to the truth, to multiply by and to start from."""


def flops_per_product(dtype: str) -> int:
    """The real operations in one multiplication and addition."""
    return 8 if dtype.startswith("complex") else 2


def draw(rng: np.random.Generator, shape: tuple[int, ...], dtype: str) -> Array:
    """Entries of mean 0 and variance 1, in double precision. Uniform ones are quickest to draw."""
    if dtype.startswith("complex"):
        return (draw(rng, shape, "float64") + 1j * draw(rng, shape, "float64")) / math.sqrt(2)
    return rng.uniform(-math.sqrt(3), math.sqrt(3), shape)


def plant(size: int, rank: int, dtype: str) -> Planted:
    rng = np.random.default_rng(0)
    tensor = np.empty((size,) * 3, dtype)
    truth = [draw(rng, (size, rank), dtype) for _ in range(3)]
    for index, slab in enumerate(cp_slabs(truth)):
        tensor[index] = slab + NOISE * math.sqrt(rank) * draw(rng, slab.shape, dtype)
    factors = [draw(rng, (size, rank), dtype).astype(dtype) for _ in range(3)]
    return Planted(tensor, relative_error(tensor, cp_slabs(truth)), factors)


def cp_slabs(factors: Sequence[Array]) -> Iterator[Array]:
    first, second, third = factors
    return ((second * row) @ third.T for row in first)


def tucker_slabs(core: Array, factors: Sequence[Array]) -> Iterator[Array]:
    first, second, third = factors
    return (second @ np.tensordot(row, core, 1) @ third.T for row in first)


def relative_error(expected: Iterable[Array], found: Iterable[Array]) -> float:
    """‖expected − found‖ / ‖expected‖, from their slabs or rows."""
    residual = total = 0.0
    for wanted, given in zip(expected, found, strict=True):
        residual += float(np.linalg.norm(wanted - given)) ** 2
        total += float(np.linalg.norm(wanted)) ** 2
    return math.sqrt(residual / total)


def projection(tensor: Array, factors: Sequence[Array]) -> Array:
    """Σ x[i, j, k] · first[i, a] · second[j, b] · third[k, c]."""
    first, second, third = factors
    return np.tensordot(first.T, np.stack([second.T @ slab @ third for slab in tensor]), 1)


def mttkrps(tensor: Array, factors: Sequence[Array]) -> list[Array]:
    """For each mode, the tensor contracted with the other modes' conjugated factors."""
    first, second, third = (factor.conj() for factor in factors)
    results = [np.zeros_like(factor) for factor in factors]
    for index, slab in enumerate(tensor):
        rows = slab @ third
        results[0][index] = np.sum(rows * second, axis=0)
        results[1] += rows * first[index]
        results[2] += (slab.T @ second) * first[index]
    return results


def distance_from_update(tensor: Array, factors: Sequence[Array]) -> float:
    """How far the factors are from solving one mode's least squares, as a sweep's last does."""
    grams = [factor.T @ factor.conj() for factor in factors]
    return min(
        relative_error(rhs, factors[mode] @ (grams[mode - 1] * grams[mode - 2]))
        for mode, rhs in enumerate(mttkrps(tensor, factors))
    )
