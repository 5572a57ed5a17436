"""The tensor-train decomposition."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorcore_backends import Precision

from ..algebra.trains import ScaledTrain
from ..data.dense import Dense
from ..data.intake import prepare, read_any_source, read_source
from ..data.reduction import Factorization, reduce_model
from ..data.streamed import Streamed
from ..errors import check_choice, check_integer, check_nonnegative
from ..models import CP, TensorTrain
from ..solvers.monitor import Monitor
from ..solvers.train_svd import train_svd
from .chunked_stages import show_passes
from .chunked_train import core_sizes, is_streamed, streamed_train
from .options import Seed, computing, generator
from .train_cross import by_cross, read_entries
from .train_result import build_train, within_bases


def tensor_train(
    data: Any,
    ranks: Any = None,
    *,
    max_error: float | None = None,
    method: str = "auto",
    shape: Sequence[int] | None = None,
    max_evaluations: int = 20_000_000,
    seed: Seed = 0,
    backend: str | None = None,
    device: Any = None,
    dtype: Any = None,
    precision: Precision = "highest",
    memory_limit: int | str | None = None,
) -> TensorTrain:
    """Write `data` as a chain of cores, all but the last with orthonormal columns.

    Args:
        data: A complete array of any supported library; a `TensorTrain`, `Tucker` or `CP` model,
            which is rounded without being expanded; or a function that takes an (entries, order)
            NumPy array of indices, or one vector for each mode, and returns those entries.
        ranks: Limits on the ranks between the cores: one for all, one for each, or with a 1 at
            either end as well. With neither `ranks` nor `max_error`, nothing is truncated.
        max_error: A bound on ‖X − model‖ / ‖X‖, from which the ranks follow.
        method: "svd" and "randomized" are as for `mlsvd`. "cross" reads only a few fibres, so its
            error is an estimate from random entries. "auto" takes "cross" only for a function.
        shape: That of the tensor that a function stands for.
        max_evaluations: How many entries "cross" may read.

    `seed`, `backend`, `device`, `dtype`, `precision` and `memory_limit` are as for `cpd`.
    """
    check_choice("method", method, ("auto", "svd", "randomized", "cross"))
    if max_error is not None and ranks is not None:
        raise ValueError("give ranks or max_error, not both")
    bound = None if max_error is None else check_nonnegative("max_error", max_error)
    budget, rng = check_integer("max_evaluations", max_evaluations), generator(seed)
    reader, sizes = None, None
    if isinstance(data, Factorization) or is_streamed(data, method, memory_limit):
        source = read_any_source(data, None, dtype, memory_limit)
        method = "auto" if method == "cross" else method  # for a model, rounding is cheaper
    elif method == "cross" or callable(data):
        source, reader, sizes = read_entries(data, shape, method, dtype)
    else:
        source = read_source(data, None, dtype)
    sizes = sizes or source.shape
    if shape is not None and tuple(shape) != sizes:
        raise ValueError(f"shape is {shape} but data has shape {sizes}; leave shape out")
    limits, monitor = check_train_ranks(ranks, len(sizes)), Monitor("tensor_train")
    with computing(source, backend, device, precision) as place:
        if reader is not None:
            return by_cross(source, reader, sizes, limits, bound, budget, rng)
        # Less what storing the cores may add.
        eps = float(np.finfo(source.dtype).eps)
        error = max(min(bound or 0.0, 1.0) - 4 * eps * math.sqrt(len(sizes)), 0.0)
        if isinstance(data, Factorization):
            with monitor.stage("rounding", np.zeros(0)):
                train = _round_model(data, limits, error, method, rng)
        else:
            wanted = source._replace(core_sizes=core_sizes(sizes, limits, error))
            form, unit, _ = prepare(wanted, *place, rank=None)
            if not isinstance(form, Dense | Streamed):
                raise ValueError(
                    "data has missing entries, which tensor_train cannot take; fit cpd or tucker, "
                    "and pass that model"
                )
            show_passes(monitor, form)
            truncate: Any = train_svd if isinstance(form, Dense) else streamed_train
            with monitor.stage("sequential truncation", form.template):
                train = truncate(form, limits, error, method, rng, precision)
            train = train._replace(exponent=math.frexp(unit)[1] - 1)
        return build_train(source, train, monitor)


def check_train_ranks(ranks: Any, order: int) -> tuple[int, ...] | None:
    if ranks is None:
        return None
    if isinstance(ranks, str) or np.ndim(ranks) == 0:
        return (check_integer("ranks", ranks),) * (order - 1)
    checked = tuple(check_integer(f"ranks[{bond}]", rank) for bond, rank in enumerate(ranks))
    if len(checked) == order + 1 and checked[0] == checked[-1] == 1:
        return checked[1:-1]
    if len(checked) != order - 1:
        raise ValueError(
            f"ranks must be one integer, the {order - 1} ranks between the cores, or those with a "
            f"1 at either end; got {ranks}"
        )
    return checked


def _round_model(
    model: Factorization,
    ranks: Sequence[int] | None,
    error: float,
    method: str,
    rng: np.random.Generator,
) -> ScaledTrain:
    """Orthonormal bases change no singular value, so the core's train serves."""
    form, exponent = reduce_model(model)
    core = form.core
    if isinstance(model, CP) and not error:  # all beyond its rank is zero
        ranks = [min(rank, model.rank) for rank in ranks or [model.rank] * len(model.shape)]
    if isinstance(core, Dense):
        train = train_svd(core, ranks, error, method, rng, "highest")
    else:
        train = core.rounded(ranks, error)
    return within_bases(train, form.bases)._replace(exponent=train.exponent + exponent)
