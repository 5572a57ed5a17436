"""The multilinear singular value decomposition."""

from typing import Any

import numpy as np

from tensorcore_backends import Array, Precision, backend_of

from ..algebra.arrays import epsilon
from ..algebra.operands import on_host, placed_like
from ..algebra.stored import Stored
from ..data.dense import Dense
from ..data.intake import prepare, read_source
from ..errors import check_choice, check_nonnegative
from ..models import Tucker, TuckerBatch
from ..solvers.compression import attainable
from ..solvers.monitor import Monitor
from ..solvers.truncation import Bases, principal_axes, truncate_to_loss, truncate_to_ranks
from .delivery import deliver
from .options import Seed, computing, generator
from .reporting import make_report, share_of
from .tucker_result import tucker_arrays
from .tucker_setup import check_ranks


def mlsvd(
    data: Any,
    ranks: Any = None,
    *,
    max_error: float | None = None,
    method: str = "auto",
    seed: Seed = 0,
    backend: str | None = None,
    device: Any = None,
    dtype: Any = None,
    precision: Precision = "highest",
) -> Tucker:
    """The sequentially truncated multilinear SVD: orthonormal factors and an all-orthogonal core.

    Args:
        data: A complete array of any supported library.
        ranks: One for all modes or one per mode; None leaves a mode whole. With neither `ranks`
            nor `max_error`, nothing is truncated.
        max_error: A bound on ‖X − model‖ / ‖X‖, from which the ranks follow.
        method: "svd" is deterministic. "randomized" uses a block Krylov sketch for each mode that
            is long enough, and "auto" where that is faster.

    `seed`, `backend`, `device`, `dtype` and `precision` are as for `cpd`.
    """
    check_choice("method", method, ("auto", "svd", "randomized"))
    if max_error is not None and ranks is not None:
        raise ValueError("give ranks or max_error, not both")
    bound = None if max_error is None else check_nonnegative("max_error", max_error)
    source, rng = read_source(data, dtype=dtype), generator(seed)
    shape = source.shape
    wanted = attainable(shape, shape) if ranks is None else check_ranks(ranks, source)
    with computing(source, backend, device, precision) as (chosen, place):
        form, unit, _ = prepare(source, chosen, place, rank=None)
        if not isinstance(form, Dense):
            raise ValueError("data has missing entries, which mlsvd cannot take; use tucker")
        monitor = Monitor("mlsvd", unit=unit)
        with monitor.stage("sequential truncation", form.template):
            if bound is None:
                sizes = [rank or size for rank, size in zip(wanted, shape, strict=True)]
                core, bases = truncate_to_ranks(form.tensor, sizes, method, rng)
            else:
                # Less what rounding the result may add.
                allowed = (
                    max(min(bound, 1.0) - 4 * epsilon(form.template), 0) ** 2 * form.norm_squared
                )
                core, bases = truncate_to_loss(form.tensor, allowed, method, rng)
            modes = [mode for mode, rank in enumerate(wanted) if rank is not None]
            core, bases = principal_axes(core, bases, modes)
        loss = _loss(form, core, bases, precision)
        report = make_report(monitor, share_of(loss, form.norm_squared), loss, True, (), [loss])
        values = tuple(unit * v for v in _singular_values(on_host(core), modes))
        details = {"singular_values": deliver(source, values, real=True), "labels": source.labels}
        arrays = tucker_arrays(source, core, bases, unit)
        return TuckerBatch(arrays, ({"report": report, **details},))[0]


def _loss(data: Dense, core: Stored, bases: Bases, precision: Precision) -> float:
    loss = data.norm_squared - Dense.of(core).norm_squared
    if precision == "highest" and loss > 1e5 * epsilon(data.template) * data.norm_squared:
        return loss
    if all(basis is None for basis in bases):
        return 0.0
    backend = backend_of(data.template)
    with backend.computing(backend.device_of(data.template)):
        model = placed_like((core, bases), data.template)
        return float(backend.compile(Dense.tucker_loss)(data, *model)[0])


def _singular_values(core: Stored, rotated: list[int]) -> list[Array]:
    """Where slices are orthogonal, their norms are the singular values."""
    unfoldings = (core.unfolding(mode)[0] for mode in range(len(core.axes)))
    return [
        -np.sort(-np.linalg.norm(matrix, axis=1)) if mode in rotated else np.linalg.svdvals(matrix)
        for mode, matrix in enumerate(unfoldings)
    ]
