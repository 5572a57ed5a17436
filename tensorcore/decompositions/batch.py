"""One decomposition for each tensor of a stack."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any, TypeVar

from tensorcore_backends import Array, Backend, Precision

from ..algebra.operands import keeping_dtype
from ..constraints.binding import parse
from ..data.intake import read_source
from ..data.source import Prepared, Source
from ..data.stack import prepare_stack
from ..data.weighted import Weighted
from ..models import CP, CPBatch, Tucker, TuckerBatch
from ..models.batch import Batch
from ..solvers import Algebraic, Stochastic
from ..solvers.compression import SMALL
from .batch_job import BatchJob
from .batch_plans import plan_cps, plan_tuckers
from .cp_result import build_cps, point_of
from .cp_setup import Method, check_method, check_rank, default_tolerances, lacks_a_scale, pose
from .cpd import cpd
from .degeneracy import warn_if_degenerate, warn_if_runaway, warn_if_tucker_runaway
from .loss_setup import check_loss
from .options import Options, check_init, check_options, computing
from .tucker import tucker
from .tucker_result import build_tuckers
from .tucker_setup import check_request

B = TypeVar("B", bound=Batch[Any])


def cpd_batch(
    stack: Any,
    rank: int,
    *,
    constraints: Any = None,
    entry_weights: Any = None,
    loss: Any = "squared",
    method: str | Method = "auto",
    backend: str | None = None,
    device: Any = None,
    dtype: Any = None,
    precision: Precision = "highest",
    **options: Any,
) -> CPBatch:
    """`cpd` of each tensor along axis 0 of `stack`, all run together.

    The arguments are those of `cpd`, with these differences. Modes are those of one tensor.
    `entry_weights` broadcasts to the stack. `init` may also be a `CPBatch`. `max_iter` limits each
    start. A callback sees the sum of the objectives, and the models as a batch. With another
    loss, or with the algebraic or stochastic method, the tensors are fitted one after another.
    """
    rank = check_rank(rank)
    checked = _check_options((CP, CPBatch), precision, options)
    source, single = _read_stack(stack, entry_weights, dtype, checked.init)
    per_mode = parse(constraints, len(single.shape), single.labels)
    loss = check_loss(loss)
    solver = check_method(method, loss, any(per_mode), checked.init)
    if not isinstance(checked.init, str):
        first = checked.init if isinstance(checked.init, CP) else checked.init[0]
        check_init(single, first, first.rank, rank)
    with computing(source, backend, device, precision) as place:
        prepared = None if loss else _together(source, *place, checked.callback is not None)
        if prepared is not None and not isinstance(solver, Algebraic | Stochastic):
            problem, modes = pose(prepared, per_mode, rank, source.dtype)
            if not lacks_a_scale(modes):
                build = partial(build_cps, single, modes, prepared.unit)
                tolerances = default_tolerances(source.dtype)
                job = BatchJob("cpd_batch", prepared, problem, checked, build, tolerances)
                models: CPBatch = job.conclude(
                    partial(plan_cps, job, rank, modes, prepared.unit, solver)
                )
                if isinstance(prepared.form, Weighted):
                    warn_if_runaway(prepared.form, point_of(models, modes, prepared.unit))
                warn_if_degenerate(models)
                return models
    where = {"backend": backend, "device": device, "precision": precision}
    how: dict[str, Any] = {
        "constraints": dict(enumerate(per_mode)),
        "loss": loss or "squared",
        "method": method,
    }
    fit = partial(cpd, rank=rank, **how, **where)
    return _one_by_one(CPBatch, fit, source, single, options)


def tucker_batch(
    stack: Any,
    ranks: Any,
    *,
    constraints: Any = None,
    core_constraints: Any = None,
    entry_weights: Any = None,
    backend: str | None = None,
    device: Any = None,
    dtype: Any = None,
    precision: Precision = "highest",
    **options: Any,
) -> TuckerBatch:
    """`tucker` of each tensor along axis 0 of `stack`, all run together, as in `cpd_batch`."""
    checked = _check_options((Tucker, TuckerBatch), precision, options)
    source, single = _read_stack(stack, entry_weights, dtype, checked.init)
    init = checked.init[0] if isinstance(checked.init, TuckerBatch) else checked.init
    request = check_request(single, ranks, constraints, core_constraints, init)
    with computing(source, backend, device, precision) as place:
        if prepared := _together(source, *place, checked.callback is not None):
            problem, layout = request.pose(prepared, source.dtype)
            build = partial(build_tuckers, single, layout)
            job = BatchJob("tucker_batch", prepared, problem, checked, build, layout.tolerances)
            models: TuckerBatch = job.conclude(partial(plan_tuckers, job, layout))
            warn_if_tucker_runaway(prepared.form, models, prepared.unit)
            return models
    where = {"backend": backend, "device": device, "precision": precision}
    fit = partial(tucker, **request.arguments(), **where)
    return _one_by_one(TuckerBatch, fit, source, single, options)


def _check_options(kinds: tuple[type, ...], precision: Precision, given: dict[str, Any]) -> Options:
    if refused := sorted(given.keys() & {"checkpoint", "memory_limit"}):
        raise ValueError(f"a batch takes no {refused[0]}; fit the stack in parts and save each")
    return check_options(kinds, precision=precision, **given)


def _read_stack(stack: Any, entry_weights: Any, dtype: Any, init: Any) -> tuple[Source, Source]:
    """The stack, and its first tensor, which stands for the shape and labels of each."""
    source = read_source(stack, entry_weights, dtype, name="stack")
    if len(source.shape) < 3:
        raise ValueError(
            f"stack must hold tensors of at least 2 modes along axis 0, got shape {source.shape}"
        )
    if isinstance(init, Batch) and len(init) != source.shape[0]:
        raise ValueError(f"init has {len(init)} models but stack has {source.shape[0]} tensors")
    labels = source.labels and dict(list(source.labels.items())[1:])
    return source, Source(_entry(source.array, 0), None, labels, source.dtype)


def _entry(array: Array, number: int) -> Array:
    with keeping_dtype(array):
        return array[min(number, array.shape[0] - 1), ...]


def _together(source: Source, backend: Backend, device: str, watched: bool) -> Prepared | None:
    """None where single fits do better: on a CPU, large tensors gain more from compression."""
    if source.shape[0] == 1 or (device == "cpu" and prod(source.shape[1:]) > SMALL and not watched):
        return None
    return prepare_stack(source, backend, device)


def _one_by_one(
    kind: type[B], fit: Callable[..., Any], source: Source, single: Source, options: dict[str, Any]
) -> B:
    models = []
    for number in range(source.shape[0]):
        weights, init = source.weights, options.get("init", "auto")
        if weights is not None and weights.ndim == len(source.shape):
            weights = _entry(weights, number)
        own = {**options, "init": init[number] if isinstance(init, Batch) else init}
        model = fit(_entry(source.array, number), entry_weights=weights, dtype=source.dtype, **own)
        models.append(replace(model, labels=single.labels))
    return kind.of(models)
