"""`tensor_train` by cross approximation: what it reads, and how its error is estimated."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..algebra.operands import keeping_dtype, working_dtype
from ..algebra.trains import rounded
from ..data.entry_reader import EntryReader
from ..data.intake import read_source
from ..data.source import Source
from ..errors import ConvergenceWarning, check_integer, warn
from ..models import TensorTrain
from ..solvers.cross import GUIDES, Cross, Sample
from ..solvers.monitor import Monitor
from .train_result import build_train, delivered_cores

FRESH = 1000
"""How many random entries, which had no say in the fit, estimate its error."""


def read_entries(
    data: Any, shape: Any, method: str, dtype: Any
) -> tuple[Source, EntryReader, tuple[int, ...]]:
    """A source that says where results go, the reader, and the tensor's shape."""
    if not callable(data):
        source = read_source(data, None, dtype)
        return source, EntryReader.of_array(source.array), source.shape
    if method not in ("auto", "cross"):
        raise ValueError(f"method={method!r} needs an array; a function takes method='cross'")
    if np.ndim(shape) != 1 or len(shape) < 2:
        raise ValueError(f"shape must give a function's 2 or more sizes, got {shape!r}")
    sizes = tuple(check_integer(f"shape[{mode}]", size) for mode, size in enumerate(shape))
    reader = EntryReader.of_function(data, sizes)
    with keeping_dtype(reader.sample):
        return read_source(reader.sample[:, None], None, dtype), reader, sizes


def by_cross(
    source: Source,
    reader: EntryReader,
    shape: Sequence[int],
    ranks: Sequence[int] | None,
    bound: float | None,
    budget: int,
    rng: np.random.Generator,
) -> TensorTrain:
    """Interpolate more closely than asked, and then round: that comes near to the best train."""
    monitor, host = Monitor("tensor_train"), np.zeros(0)
    floor = 4 * max(float(np.finfo(d).eps) for d in (working_dtype(source.array), source.dtype))
    if ranks is None and bound is None:
        bound = math.sqrt(floor)
    error = min(bound or 0.0, 1.0)
    roomy = [rank + max(2, rank // 2) for rank in ranks] if ranks else None
    with monitor.stage("cross approximation", host):
        cores, settled = Cross(reader, shape, roomy, error, floor, rng).run(budget - FRESH - GUIDES)
    monitor.rename_stage(f"{reader.count:,} evaluations")
    with monitor.stage("rounding", host):
        train = rounded(cores, ranks, error / 2)
    with monitor.stage("estimate of the error", host):
        fresh = Sample.drawn(reader, shape, FRESH, rng)
        estimate = fresh.share(fresh.misfits(delivered_cores(train, "float64")))
    monitor.rename_stage(f"{len(fresh.values):,} fresh entries")
    converged = settled if bound is None else estimate <= max(bound, len(shape) * floor)
    if not converged:
        advice = "raise max_error" if settled else "raise max_evaluations"
        warn(
            f"cross approximation stopped at an estimated error of {estimate:.3g} after "
            f"{reader.count:,} evaluations; {advice}, or use method='svd' on an array",
            ConvergenceWarning,
        )
    size = train.norm_squared or 1.0
    return build_train(
        source, train._replace(loss=estimate**2 * size, norm_squared=size), monitor, converged
    )
