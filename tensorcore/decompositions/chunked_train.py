"""The tensor train of a tensor in blocks: that of its compressed core."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from tensorcore_backends import Precision, find_backend

from ..algebra.operands import on_host
from ..algebra.trains import ScaledTrain
from ..data import chunked_intake
from ..data.dense import Dense
from ..data.streamed import Streamed
from ..solvers.compression import attainable
from ..solvers.train_svd import train_svd
from .chunked_tucker import FIRST_SIZE, truncate, wide_enough
from .plans import Truncation
from .train_result import within_bases

CORE_SHARE = 0.9
"""Of the loss that `max_error` allows, what the compression may take."""


def is_streamed(data: Any, method: str, memory_limit: Any) -> bool:
    """A mapped file can also be used as it is, which suits any order, and cross approximation."""
    blocks = chunked_intake.recognize(data, memory_limit)
    if blocks is None:
        return False
    if find_backend(blocks.reader.array):
        return memory_limit is not None and method != "cross"
    if method == "cross" and memory_limit is not None:
        raise ValueError(
            "method='cross' would read these data whole, past memory_limit; use method='auto', "
            "or pass a function that reads the wanted entries"
        )
    return method != "cross"


def core_sizes(shape: Sequence[int], ranks: Sequence[int] | None, error: float) -> tuple[int, ...]:
    """A train spans in each mode at most the product of the ranks on either side."""
    if ranks is None:
        return attainable(shape, [FIRST_SIZE] * len(shape) if error else shape)
    return attainable(shape, [before * after + 2 for before, after in pairwise((1, *ranks, 1))])


def streamed_train(
    data: Streamed,
    ranks: Sequence[int] | None,
    error: float,
    method: str,
    rng: np.random.Generator,
    precision: Precision,
) -> ScaledTrain:
    """The compression is an orthogonal projection, so the two losses add up."""
    allowed, sizes = error**2 * data.norm_squared, core_sizes(data.shape, ranks, error)
    if error:
        sketch, lost = wide_enough(data, CORE_SHARE * allowed, rng)
        core, bases = sketch.core, list(sketch.bases)
    else:
        core, bases, lost = truncate(data, Truncation(sizes, None, method, rng, precision))
    small = Dense.in_mode_order(on_host(core))
    rest = ((allowed - lost) / small.norm_squared) ** 0.5 if error and small.norm_squared else error
    train = within_bases(train_svd(small, ranks, rest, method, rng, "highest"), on_host(bases))
    return train._replace(loss=train.loss + lost, norm_squared=data.norm_squared)
