"""The multilinear singular value decomposition."""

from typing import Any

import numpy as np

from tensorcore_backends import Array, Precision

from ..algebra.arrays import epsilon
from ..algebra.operands import on_host
from ..algebra.stored import Stored
from ..data.form import Measured
from ..data.intake import prepare, read_any_source
from ..errors import check_choice, check_nonnegative
from ..models import Tucker, TuckerBatch
from ..solvers.compression import attainable
from ..solvers.monitor import Monitor
from ..solvers.truncation import principal_axes
from .chunked_stages import show_passes
from .chunked_tucker import FIRST_SIZE
from .delivery import deliver
from .forms import PLANS
from .options import Seed, computing, generator
from .plans import Truncation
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
    memory_limit: int | str | None = None,
) -> Tucker:
    """The sequentially truncated multilinear SVD: orthonormal factors and an all-orthogonal core.

    Args:
        data: As for `cpd`, but with no entry missing.
        ranks: One for all modes or one per mode; None leaves a mode whole. With neither `ranks`
            nor `max_error`, nothing is truncated.
        max_error: A bound on ‖X − model‖ / ‖X‖, from which the ranks follow.
        method: "svd" is deterministic. "randomized" uses a block Krylov sketch for each mode that
            is long enough, and "auto" where that is faster.

    `seed`, `backend`, `device`, `dtype`, `precision` and `memory_limit` are as for `cpd`.
    """
    check_choice("method", method, ("auto", "svd", "randomized"))
    if max_error is not None and ranks is not None:
        raise ValueError("give ranks or max_error, not both")
    bound = None if max_error is None else check_nonnegative("max_error", max_error)
    source, rng = read_any_source(data, None, dtype, memory_limit), generator(seed)
    shape = source.shape
    wanted = attainable(shape, shape) if ranks is None else check_ranks(ranks, source)
    sizes = tuple(rank or size for rank, size in zip(wanted, shape, strict=True))
    expected = sizes if bound is None else tuple(min(FIRST_SIZE, size) for size in shape)
    with computing(source, backend, device, precision) as place:
        form, unit, _ = prepare(source._replace(core_sizes=expected), *place, rank=None)
        truncate = PLANS[type(form)].truncate
        if truncate is None:
            raise ValueError("data has missing entries, which mlsvd cannot take; use tucker")
        request = Truncation(sizes, _allowed_loss(form, bound), method, rng, precision)
        modes = [mode for mode, rank in enumerate(wanted) if rank is not None]
        monitor = Monitor("mlsvd", unit=unit)
        show_passes(monitor, form)
        with monitor.stage("sequential truncation", form.template):
            core, bases, loss = truncate(form, request)
            core, bases = principal_axes(core, bases, modes)
        report = make_report(monitor, share_of(loss, form.norm_squared), loss, True, (), [loss])
        values = tuple(unit * v for v in _singular_values(on_host(core), modes))
        details = {"singular_values": deliver(source, values, real=True), "labels": source.labels}
        arrays = tucker_arrays(source, core, bases, unit)
        return TuckerBatch(arrays, ({"report": report, **details},))[0]


def _allowed_loss(data: Measured, max_error: float | None) -> float | None:
    """Less what rounding the result may add."""
    if max_error is None:
        return None
    return max(min(max_error, 1.0) - 4 * epsilon(data.template), 0) ** 2 * float(data.norm_squared)


def _singular_values(core: Stored, rotated: list[int]) -> list[Array]:
    """Where slices are orthogonal, their norms are the singular values."""
    unfoldings = (core.unfolding(mode)[0] for mode in range(len(core.axes)))
    return [
        -np.sort(-np.linalg.norm(matrix, axis=1)) if mode in rotated else np.linalg.svdvals(matrix)
        for mode, matrix in enumerate(unfoldings)
    ]
