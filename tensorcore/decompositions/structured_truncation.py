"""The truncated multilinear SVD of a model's tensor, from its core alone."""

from collections.abc import Sequence
from math import prod

import numpy as np

from tensorcore_backends import Array

from ..algebra.arrays import like
from ..algebra.operands import on_host
from ..data.compressed import Compressed, composed
from ..data.dense import Dense
from ..data.holding import check_holdable
from ..data.networks import Network
from ..data.structured import Structured
from ..solvers.compression import attainable
from ..solvers.row_truncation import leading_rows
from ..solvers.truncation import Bases
from . import dense_plans
from .plans import Truncated, Truncation

LARGEST_PADDED = 2**24
"""Entries up to which an untruncated core has the tensor's shape, as it would for an array."""
ADVICE = "lower the ranks, or use tensor_train"


def truncate(data: Structured, wanted: Truncation) -> Truncated:
    sizes = tuple(wanted.sizes)
    untruncated = sizes == attainable(data.shape, data.shape) and prod(sizes) > LARGEST_PADDED
    free = untruncated or wanted.allowed is not None
    inside = wanted._replace(sizes=list(map(min, sizes, data.core.shape)))
    if wanted.allowed is None:
        check_holdable("the core", inside.sizes if free else sizes, ADVICE)
    shorten = dense_plans.truncate if isinstance(data.core, Dense) else _truncate_network
    core, inner, loss = shorten(data.core, inside)
    core, bases = on_host(core), list(composed(on_host(inner), on_host(data.bases)))
    for mode, basis in enumerate([] if free else bases):
        if basis is not None and sizes[mode] == data.shape[mode]:
            core, bases[mode] = core.multiply(basis.mT, mode), None
        elif basis is not None and sizes[mode] > basis.shape[1]:
            core = core.multiply(np.eye(sizes[mode], basis.shape[1])[None], mode)
            bases[mode] = _completed(basis, sizes[mode])
    return Truncated(core, bases, loss)


def compress(data: Structured, ranks: Sequence[int], rng: np.random.Generator) -> Compressed:
    """As `compression.compress` is for an array."""
    core, bases, _ = truncate(data, Truncation(ranks, None, "auto", rng, "highest"))
    return Compressed(Dense.in_mode_order(core), tuple(bases), data.norm_squared)


def _completed(basis: Array, count: int) -> Array:
    """`basis`, and further orthonormal lines."""
    filler = np.zeros((1, basis.shape[2], count - basis.shape[1]), **like(basis))
    further = np.linalg.qr(np.concat([basis.mT, filler], axis=2))[0][..., basis.shape[1] :]
    return np.concat([basis, further.mT], axis=1)


def _truncate_network(core: Network, wanted: Truncation) -> Truncated:
    """What each mode discards is orthogonal to all the rest, so the losses add up."""
    core, order = on_host(core), len(core.shape)
    bases: Bases = []
    loss = 0.0
    for mode, size in enumerate(wanted.sizes):
        if wanted.allowed is None and size == core.shape[mode]:
            bases.append(None)
            continue
        fibres = core.fibres(mode)
        share = None if wanted.allowed is None else max(wanted.allowed - loss, 0) / (order - mode)
        lines, coordinates, _ = leading_rows(fibres, size, share, wanted.method, wanted.rng)
        loss += float(np.linalg.norm(fibres - lines.T @ coordinates)) ** 2
        if share is None and len(lines) < size:
            lines = _completed(lines[None], size)[0]
        core = core.shortened(mode, lines)
        bases.append(lines[None])
    check_holdable("the core", core.shape, ADVICE)
    return Truncated(core.multiplied([None] * order), bases, loss)
