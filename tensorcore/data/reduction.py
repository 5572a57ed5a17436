"""A model as orthonormal bases around the least that holds its tensor, on the host."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensorcore_backends import Array

from ..algebra.arrays import gram, product
from ..algebra.operands import on_host
from ..algebra.stored import Stored
from ..algebra.trains import levelled, orthogonalized, times_two_to
from ..models import CP, TensorTrain, Tucker
from .dense import Dense
from .holding import MOST_MODES
from .networks import Network, Terms, Train
from .structured import Structured

SMALL_CORE = 2**17
"""Entries up to which a core is fastest as an array."""
FEW_TERMS = 48
"""Up to so many are held as a train, whose losses are exact but whose cores have rank³ entries."""

Factorization = CP | Tucker | TensorTrain
_Reduced = tuple[Dense | Network, Sequence[Array | None], int]
"""A core, its bases, and the power of two that was taken out."""


class Reduction(NamedTuple):
    """The tensor is this form's, whose norm is of the order of 1, times 2**exponent."""

    form: Structured
    exponent: int


def reduce_model(model: Factorization) -> Reduction:

    arrays = {name: on_host(array) * 1.0 for name, array in model.named_arrays().items()}
    for name, array in arrays.items():
        if not np.isfinite(array).all():
            raise ValueError(f"data is a model with NaN or infinity in {name}; give a finite one")
    dtype = np.result_type(*arrays.values())
    parts, exponents = zip(*(levelled(a.astype(dtype)) for a in arrays.values()), strict=True)
    reduce = _of_cp if isinstance(model, CP) else _of_train
    core, bases, exponent = _of_tucker(parts) if isinstance(model, Tucker) else reduce(parts)
    if isinstance(core, Network) and _is_small(core):
        core = Dense.in_mode_order(core.multiplied([None] * len(bases)))
    return Reduction(Structured(core, tuple(bases), core.norm_squared), exponent + sum(exponents))


def _is_small(core: Network) -> bool:
    room = max(SMALL_CORE, sum(part.size for part in core.parts))
    return len(core.shape) <= MOST_MODES and math.prod(core.shape) <= room


def _spanned(columns: Array) -> tuple[Array | None, Array]:
    """A basis of fewer lines than the matrix has rows, if there is one, and its coordinates."""
    if columns.shape[0] <= columns.shape[1]:
        return None, columns
    basis, triangle = np.linalg.qr(columns)
    return np.ascontiguousarray(basis.T[None]), triangle


def _of_tucker(parts: Sequence[Array]) -> _Reduced:
    bases, triangles = zip(*map(_spanned, parts[1:]), strict=True)
    core = Stored.of(parts[0]).multiply_all([triangle[None] for triangle in triangles])
    values, exponent = levelled(core.values)
    return Dense.in_mode_order(core._replace(values=values)), bases, exponent


def _of_train(parts: Sequence[Array]) -> _Reduced:
    bases, cores = [], []
    for core in parts:
        before, rows, after = core.shape
        basis, fibres = None, np.hstack(core)
        if rows > before * after * (1 + before * after / 100):  # a wide QR would not pay
            basis, fibres = _spanned(fibres)
        bases.append(basis)
        cores.append(fibres.reshape(-1, before, after).swapaxes(0, 1))
    train, exponent = _train(cores)
    return train, bases, exponent


def _train(cores: Sequence[Array]) -> tuple[Train, int]:
    cores, exponent = orthogonalized(cores)
    return Train(tuple(cores), float(np.vdot(cores[-1], cores[-1]).real)), exponent


def _of_cp(parts: Sequence[Array]) -> _Reduced:
    bases, triangles = zip(*map(_spanned, parts[1:]), strict=True)
    weights, exponent, lines = parts[0], 0, []
    for triangle in triangles:
        norms = np.linalg.norm(triangle, axis=0)
        lines.append((triangle / np.where(norms > 0, norms, 1)).T)
        weights, step = levelled(weights * norms)
        exponent += step
    lines[0] = weights[:, None] * lines[0]
    terms = Terms(tuple(lines), max(float(product([gram(own) for own in lines]).real.sum()), 0.0))
    if len(weights) > FEW_TERMS:
        return terms, bases, exponent
    train, step = _train(terms.cores())
    return train, bases, exponent + step


def scaled_core(core: Dense | Network, exponent: int) -> Dense | Network:
    """The NumPy `core` times 2**exponent."""
    if isinstance(core, Dense):
        return Dense.of(core.tensor._replace(values=times_two_to(exponent, core.tensor.values)))
    parts = (*core.parts[:-1], times_two_to(exponent, core.parts[-1]))
    return type(core)(parts, math.ldexp(core.norm_squared, 2 * exponent))
