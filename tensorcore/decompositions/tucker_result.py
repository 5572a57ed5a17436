"""Tucker ranks on the way in, and Tucker models on the way out."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tensorcore_backends import Array

from ..algebra.operands import on_host
from ..algebra.stored import Stored
from ..data.intake import Source
from ..errors import check_integer, check_mode
from ..models import Tucker
from .delivery import deliver

LONGEST_WHOLE_MODE = 20_000
"""A mode that is left whole gets the identity as its factor, which must fit in memory."""


def check_ranks(ranks: Any, source: Source) -> tuple[int | None, ...]:
    """One rank or None for each mode, from one for all, a sequence, or `{mode: rank}`."""
    shape = source.shape
    if isinstance(ranks, Mapping):
        by_mode = {check_mode(mode, len(shape), source.labels): r for mode, r in ranks.items()}
        ranks = [by_mode.get(mode) for mode in range(len(shape))]
    elif isinstance(ranks, str) or np.ndim(ranks) == 0:
        ranks = [check_integer("ranks", ranks)] * len(shape)
    if len(ranks) != len(shape):
        raise ValueError(
            f"ranks must have one entry for each of the {len(shape)} modes, got {ranks}"
        )
    checked = tuple(
        r if r is None else check_integer(f"ranks[{m}]", r) for m, r in enumerate(ranks)
    )
    for mode, (rank, size) in enumerate(zip(checked, shape, strict=True)):
        if rank is None and size > LONGEST_WHOLE_MODE:
            raise ValueError(
                f"mode {mode} has size {size}, and only up to {LONGEST_WHOLE_MODE} can be left "
                "whole; a rank equal to the product of the other ranks gives the same fit"
            )
        if rank is not None and rank > size:
            raise ValueError(f"ranks[{mode}] is {rank} but mode {mode} has size {size}; lower it")
    return checked


def to_model(source: Source, core: Stored, factors: Sequence[Array | None], unit: float) -> Tucker:
    """From one member's core and lines, None standing for the identity."""
    matrices = tuple(
        np.eye(size, dtype=source.dtype) if lines is None else lines[0].T
        for lines, size in zip(on_host(list(factors)), source.shape, strict=True)
    )
    values = on_host(core).arranged()[0] * unit
    return Tucker(*deliver(source, (values, matrices)), labels=source.labels)
