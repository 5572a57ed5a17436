"""How a CP fit under another loss than least squares finds its starts and finishes.

Least-squares fits give the first starts, and random ones follow within a budget. A large tensor is
searched on random blocks, or pooled if it holds counts.
"""

from collections.abc import Sequence
from functools import partial
from math import inf, prod
from typing import Any

import numpy as np

from ..algebra.arrays import Factors
from ..data.dense import Dense
from ..data.sampled import Sampled
from ..data.weighted import Weighted
from ..solvers import Stochastic
from ..solvers.compression import SMALL
from ..solvers.driver import HIDDEN, View
from ..solvers.loss_problem import LossProblem
from ..solvers.outcome import Ending, ranked
from . import loss_robust
from .cp_sampling import Sampler, density_of, explore_sample
from .loss_corner import from_corner
from .loss_pooled import from_pooled
from .loss_search import LossSearch

AUTO_SAMPLES = Stochastic(first=200, last=3200)
"""Blocks that a plain call uses on its way, where they are a small part of an array."""
HEAT = 3
"""The sweeps over all the data that tell a search's finalists apart."""


def plan(search: LossSearch, sampling: Stochastic | None, given: Factors | None) -> list[Ending]:
    """From the `given` point if there is one."""
    job, options, loss = search.job, search.options, search.loss
    if job.form.norm_squared == 0 and loss.aims_at_x and given is None:
        given = tuple(np.zeros((1, search.rank, rows)) for rows in search.data.shape)
    automatic = given is None and options.init == "auto"
    if automatic and not (options.starts or sampling) and (pooled := from_pooled(search)):
        return search.polish(_explore(search, job.problem, pooled, suffice=True))
    guesses = search.guesses(sampling)[: options.starts] if automatic else []
    if given is not None:
        guesses = [_usable(search, job.new_starts(given)[0])]
    form = loss_robust.without_extremes(search) if loss.robust else job.form
    if loss_robust.has_threshold(search):
        loss_robust.widen(search, guesses)
    density = min(density_of(form), search.probe.density)
    sampler = Sampler(search, form, sampling or AUTO_SAMPLES, density)
    large = isinstance(form, Dense | Weighted) and prod(form.shape) > 4 * SMALL
    sampled = bool(sampler.sizes) and (sampling is not None or (automatic and large))
    finalists = from_corner(search, sampler, guesses) if automatic and not options.starts else []
    guesses, suffice = finalists or guesses, bool(finalists or given)
    problem = search.posed_on(sampler.sample(sampler.sizes[0]) if sampled else form)
    if sampled:
        endings = explore_sample(search, problem, guesses, 1 if suffice else 6)
    else:
        endings = _explore(search, problem, guesses, suffice)
    if not (sampled or loss.robust):
        return search.polish(endings)
    best = ranked(endings)[0]
    if loss_robust.has_threshold(search):
        best = loss_robust.sharpened(search, problem, endings, continued=given is not None)
    if sampled:
        best = sampler.grow(best, partial(_on_blocks, search))
    if sampled and sampling is not None:
        sampler.ease_tolerance()
    return _finish_alone(search, best, endings)


def _on_blocks(search: LossSearch, blocks: Sampled, start: Ending) -> tuple[LossProblem, Ending]:
    return search.posed_on(blocks), start._replace(point=search.lifted(start.point))


def _finish_alone(search: LossSearch, best: Ending, endings: Sequence[Ending]) -> list[Ending]:
    """Under a robust loss, a poorer start could win by fitting an outlier."""
    if loss_robust.has_threshold(search):
        loss_robust.settle(search, best)
        loss_robust.announce(search)
    if search.loss.robust:
        search.job.remeasure([ending for ending in endings if ending.start != best.start])
    return search.finish([_usable(search, best)])


def _explore(
    search: LossSearch, problem: Any, guesses: Sequence[Ending], suffice: bool
) -> list[Ending]:
    job, options, view = search.job, search.options, HIDDEN if search.loss.robust else View()
    if options.starts == 1 or (
        options.init == "random" and options.tol == 0 and not options.starts
    ):
        return list(guesses) or search.random_starts(1, problem.data)
    if options.starts or not suffice:
        return search.explore(problem, view, guesses, max(search.affordable_starts(search.data), 2))
    if len(guesses) == 1:
        return list(guesses)
    run = f"{search.chosen.name} from the finalists", search.chosen, problem
    return [e for start in guesses for e in job.search(*run, [start], view, limit=HEAT)]


def _usable(search: LossSearch, start: Ending) -> Ending:
    """`start`, or one like it at which a positive loss is finite."""
    if not search.loss.positive:
        return start
    feasible = all((factor >= 0).all() for factor in start.point)
    if feasible and search.loss_at(search.data, start.point) < inf:
        return start
    return Ending(start.start, search.lifted(start.point))
