"""How a CP fit under another loss than least squares finds its starts and finishes.

Least-squares fits give the first starts, and random ones follow within a budget. A large tensor is
searched on random blocks.
"""

from collections.abc import Sequence
from math import inf, prod

from ..algebra.arrays import Factors
from ..data.dense import Dense
from ..data.weighted import Weighted
from ..solvers import Stochastic
from ..solvers.compression import SMALL
from ..solvers.driver import HIDDEN, View
from ..solvers.loss_problem import LossProblem
from ..solvers.outcome import Ending, ranked
from . import loss_robust
from .cp_sampling import Sampler, density_of, explore_sample
from .loss_corner import from_corner
from .loss_search import LossSearch

AUTO_SAMPLES = Stochastic(first=200, last=3200)
"""Blocks that a plain call uses on its way, where they are a small part of an array."""
HEAT = 3
"""The sweeps over all the data that tell a search's finalists apart."""


def plan(search: LossSearch, sampling: Stochastic | None, given: Factors | None) -> list[Ending]:
    """From the `given` point if there is one."""
    job, options = search.job, search.options
    automatic = given is None and options.init == "auto"
    guesses = search.guesses(sampling)[: options.starts] if automatic else []
    if given is not None:
        guesses = [_usable(search, job.new_starts(given)[0])]
    form = job.form
    if search.is_robust:
        form = loss_robust.without_extremes(search)
        first = loss_robust.widened(search, guesses[0] if guesses else None)
        job.problem = job.problem._replace(entrywise=first)
    sampler = Sampler(
        search, form, sampling or AUTO_SAMPLES, min(density_of(form), search.probe.density)
    )
    large = isinstance(form, Dense | Weighted) and prod(form.shape) > 4 * SMALL
    sampled = bool(sampler.sizes) and (sampling is not None or (automatic and large))
    problem = search.posed_on(sampler.sample(sampler.sizes[0]) if sampled else form)
    finalists = from_corner(search, sampler, guesses) if automatic and not options.starts else []
    if sampled:
        few = finalists or given is not None
        endings = explore_sample(search, problem, finalists or guesses, 1 if few else 6)
    else:
        endings = _explore(search, problem, finalists or guesses, bool(finalists or given))
    if search.is_robust:
        endings = _robust(search, problem, endings, given is not None)
    if not sampled:
        return search.polish(endings)
    best = sampler.grow(
        ranked(endings)[0],
        lambda blocks, at: (search.posed_on(blocks), at._replace(point=search.lifted(at.point))),
    )
    if sampling is not None:
        sampler.ease_tolerance()
    return search.finish([_usable(search, best)])


def _explore(
    search: LossSearch, problem: LossProblem, guesses: Sequence[Ending], suffice: bool
) -> list[Ending]:
    job, options, view = search.job, search.options, HIDDEN if search.is_robust else View()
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


def _robust(
    search: LossSearch, problem: LossProblem, endings: Sequence[Ending], continued: bool
) -> list[Ending]:
    """The best ending, near the caller's loss, which is then settled.

    The others are not followed: one with a component to spare could win by fitting an outlier.
    """
    known = getattr(search.loss, "delta", None) is not None
    leaders = endings if continued and known else loss_robust.sharpened(search, problem, endings)
    loss_robust.settle(search, leaders[0])
    search.job.remeasure([ending for ending in endings if ending.start != leaders[0].start])
    return leaders[:1]


def _usable(search: LossSearch, start: Ending) -> Ending:
    """`start`, or one like it at which a positive loss is finite."""
    if not search.loss.positive:
        return start
    feasible = all((factor >= 0).all() for factor in start.point)
    if feasible and search.loss_at(search.data, start.point) < inf:
        return start
    return Ending(start.start, search.lifted(start.point))
