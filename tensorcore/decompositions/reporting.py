"""Honest figures for where fits ended."""

import math
from collections.abc import Sequence

import numpy as np

from tensorcore_backends import Array, backend_of

from ..algebra.arrays import Factors, epsilon
from ..algebra.operands import on_host, placed_like
from ..data.dense import Dense
from ..data.streamed import Streamed, StreamedWeighted
from ..data.structured import Structured
from ..data.weighted import Weighted
from ..models import Report
from ..solvers.monitor import Monitor
from ..solvers.outcome import Ending, stack_points
from ..solvers.step import Problem

BLURRED = {Structured: 1e2} | dict.fromkeys((Dense, Weighted, Streamed, StreamedWeighted), 1e8)
"""From this ratio of the terms' squared norms to the data's, a loss needs double precision."""


def measure(problem: Problem, endings: Sequence[Ending], doubt: bool) -> tuple[Array, Array]:
    """The losses and the penalties; the losses from the residual where rounding could show.

    With `doubt`, the endings' objectives come from products of reduced precision.
    """
    template = problem.data.template
    backend, point = backend_of(template), placed_like(stack_points(endings), template)
    with backend.computing(backend.device_of(template)):
        penalties, terms, norms = on_host(backend.compile(_sizes)(problem, point))
        losses = np.array([ending.objective for ending in endings]) - penalties
        cancelled = penalties + np.where([ending.exact for ending in endings], 0, terms + norms)
        trusted = (64 * epsilon(template) * cancelled <= 1e-3 * losses) & (losses < math.inf)
        if doubt or not trusted.all():
            losses = on_host(backend.compile(_loss)(problem, point))
    ratio = BLURRED.get(type(problem.data)) if epsilon(template) > 1e-10 else None
    if ratio and np.any(terms > ratio * norms):
        losses = _loss(*on_host((problem, point)))
    if not np.isfinite(losses + penalties).all():
        raise ValueError(
            "the fit's objective is not finite; rescale the data, the weights or init, or drop a "
            "constraint that holds the model at zero where the loss needs it to be positive"
        )
    return losses, penalties


def _sizes(problem: Problem, point: Factors) -> tuple[Array, Array, Array]:
    terms = problem.term_sizes(point)
    zero = backend_of(terms).xp.zeros_like(terms)
    return zero + problem.penalty(point), terms, zero + problem.data.norm_squared


def _loss(problem: Problem, point: Factors) -> Array:
    return problem.loss(point)


def make_report(
    monitor: Monitor,
    relative_loss: float,
    objective: float,
    converged: bool,
    history: Sequence[float],
    starts: Sequence[float],
) -> Report:
    """Objectives are in the solver's units."""
    return Report(
        relative_error=math.sqrt(relative_loss),
        objective=monitor.in_user_units(objective),
        converged=converged,
        iterations=len(history),
        history=tuple(map(monitor.in_user_units, history)),
        starts=tuple(map(monitor.in_user_units, starts)),
        stages=tuple(monitor.stages),
    )


def share_of(loss: float, norm_squared: float) -> float:
    return loss / norm_squared if norm_squared else float(loss > 0)


def ending_at(history: Sequence[float], final: float, descends: bool) -> list[float]:
    """A history that ends at the measured objective, which rounding may have undercut."""
    earlier = [max(value, final) if descends else value for value in history[:-1]]
    return [*earlier, final][: len(history)]
