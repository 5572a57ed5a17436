"""`cpd` under another loss than least squares."""

from collections.abc import Callable, Sequence
from functools import partial
from math import inf, prod
from typing import Any

import numpy as np

from tensorcore_backends import Backend

from ..constraints import Constraint
from ..data.excerpts import Probe
from ..data.form import Uneven
from ..data.intake import prepare
from ..data.scored import Scored, sums_of
from ..data.source import Source
from ..data.sparse import Sparse
from ..errors import DegeneracyWarning, warn
from ..losses import Bernoulli
from ..models import CP
from ..solvers import ALS, LBFGS, Stochastic
from ..solvers.loss_problem import LossProblem, Reweighted
from .coordinate_job import without_empty_slices
from .cp_result import build_cps, point_of
from .cp_setup import Method, default_tolerances, prepare_and_pose
from .degeneracy import warn_if_runaway
from .loss_plans import plan
from .loss_search import LossSearch
from .loss_setup import LossJob, fitted_to, kept_nonnegative, typical_loss
from .options import Options


def fit_under(
    given: Any,
    source: Source,
    place: tuple[Backend, str],
    per_mode: Sequence[Sequence[Constraint]],
    rank: int,
    method: Method | None,
    options: Options,
) -> CP:
    loss, probed, probe = fitted_to(given, prepare(source, *place, rank))
    if loss.positive and isinstance(method, LBFGS):
        raise ValueError(
            "a loss that needs nonnegative factors is not supported by method='lbfgs'; "
            "use method='auto'"
        )
    constraints = kept_nonnegative(per_mode) if loss.positive else per_mode
    prepared, squares, modes = prepare_and_pose(source, place, constraints, rank, probed)
    form = prepared.form
    build: Callable[..., Any] = partial(build_cps, source, modes, prepared.unit)
    if isinstance(form, Sparse) and loss.linear_at_zero and not isinstance(options.init, CP):
        form, build = without_empty_slices(form, dict(enumerate(modes)), build)
        prepared = prepared._replace(form=form)
    if form is not probed.form:
        probe = Probe.of(form, np.random.default_rng(0))
    data = Scored(sums_of(form, loss), form.shape, form.template, typical_loss(form, loss, probe))
    repeats = 3 if prod(form.template.shape) > 100 * sum(form.shape) * rank else 1
    problem = LossProblem(data, loss, squares.rules, squares.balancer, squares.descends, repeats)
    job = LossJob(prepared, problem, options, build, default_tolerances(source.dtype))
    extrapolate = method.extrapolate if isinstance(method, ALS) else True
    solver = method if isinstance(method, LBFGS) else Reweighted(extrapolate)
    search = LossSearch(job, rank, modes, solver, squares, probe)
    init = point_of(options.init, modes, prepared.unit) if isinstance(options.init, CP) else None
    sampling = method if isinstance(method, Stochastic) else None
    model = job.conclude(partial(plan, search, sampling, init))
    if isinstance(form, Uneven) and loss.aims_at_x:
        warn_if_runaway(job.form, point_of(model, modes, prepared.unit))
    if isinstance(loss, Bernoulli) and (
        search.runs_away(point_of(model, modes, prepared.unit))
        or min(job.monitor.history, default=inf) <= job.resolution
    ):
        warn(
            "the log-odds grow without bound, since a component predicts some entries with "
            "certainty; lower the rank, or add a Ridge penalty",
            DegeneracyWarning,
        )
    return model
