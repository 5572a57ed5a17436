"""The Tucker decomposition."""

import os
from functools import partial
from typing import Any

from tensorcore_backends import Precision

from ..data.intake import prepare, read_any_source
from ..models import Tucker
from .degeneracy import warn_if_tucker_runaway
from .forms import PLANS
from .job import Job
from .options import Callback, Seed, Starts, check_options, computing
from .tucker_result import build_tuckers
from .tucker_setup import check_request


def tucker(
    data: Any,
    ranks: Any,
    *,
    constraints: Any = None,
    core_constraints: Any = None,
    entry_weights: Any = None,
    starts: Starts = "auto",
    init: str | Tucker = "auto",
    tol: float | None = None,
    max_iter: int | None = None,
    seed: Seed = 0,
    backend: str | None = None,
    device: Any = None,
    dtype: Any = None,
    precision: Precision = "highest",
    progress: bool | None = None,
    callback: Callback | None = None,
    memory_limit: int | str | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
) -> Tucker:
    """Fit a core of shape `ranks`, multiplied by a factor in each mode, by least squares.

    Without constraints the factors are orthonormal and the core is all-orthogonal.

    Args:
        data: As for `cpd`.
        ranks: One for all modes, one per mode, or `{mode: rank}`. None leaves a mode whole: its
            factor is the identity.
        constraints: On the factors, as for `cpd`. A bare "nonnegative" covers the core too.
        core_constraints: Any of `Nonnegative`, `Bounded`, `Zeros`, `L1` and `Ridge`.
        tol: As for `cpd`, but by default 1e-6, eased as a slow fit drags on.

    The other arguments are as for `cpd`.
    """
    options = check_options(
        (Tucker,), starts, init, tol, max_iter, seed, precision, progress, callback, checkpoint
    )
    source = read_any_source(data, entry_weights, dtype, memory_limit)
    request = check_request(source, ranks, constraints, core_constraints, init)
    with computing(source, backend, device, precision) as place:
        # Only CP's equations gain from a list of the holes.
        prepared = prepare(source._replace(core_sizes=request.sizes), *place, rank=None)
        problem, layout = request.pose(prepared, source.dtype)
        build = partial(build_tuckers, source, layout)
        job = Job("tucker", prepared, problem, options, build, layout.tolerances)
        model = job.conclude(partial(PLANS[type(prepared.form)].tucker, job, layout))
        warn_if_tucker_runaway(prepared.form, model, prepared.unit)
    return model
