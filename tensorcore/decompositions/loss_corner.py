"""Searching a random block of a large tensor, where many starts cost what one would on the data."""

from collections.abc import Sequence
from math import prod

from tensorcore_backends import Array

from ..algebra.arrays import Factors
from ..algebra.operands import on_host
from ..data.excerpts import excerpt
from ..solvers.loss_problem import LossProblem
from ..solvers.outcome import Ending, agrees, ranked
from .cp_sampling import Sampler, spread_out
from .loss_search import LossSearch, with_redrawn
from .rounds import CONFIRMATIONS

ENTRIES_PER_UNKNOWN = 200
FEWEST_ENTRIES = 80_000
LARGEST_SHARE = 0.3
ROUND = 4
SWEEPS = 60
TOLERANCE = 1e-4
"""It need only tell optima apart that the block can."""
FINALISTS = 2


def from_corner(search: LossSearch, sampler: Sampler, guesses: Sequence[Ending]) -> list[Ending]:
    """The best starts for the whole tensor; none where no block can stand for it."""
    job, shape, size = search.job, search.data.shape, ENTRIES_PER_UNKNOWN
    while prod(map(len, rows := sampler.corner(size))) < min(FEWEST_ENTRIES, prod(shape)):
        size += size // 4
    if not search.rows_are_free or prod(map(len, rows)) > LARGEST_SHARE * prod(shape):
        return []
    cut = [guess._replace(point=_within(guess.point, rows)) for guess in guesses]
    endings = _hop(search, search.posed_on(excerpt(sampler.form, rows)), cut)
    for guess, ending in zip(guesses, endings, strict=False):
        if _hits([ending], ranked(endings)[0]):
            return [guess]
    finalists = job.shortlist(endings)[:FINALISTS]
    starts = [job.new_starts(search.lifted(spread_out(e.point, rows, shape)))[0] for e in finalists]
    # Each mode's new rows are fitted to the block's rows of the others.
    blocks = search.posed_on(sampler.sample(size))._replace(descends=False)
    extended = job.prepare("extending that block", search.chosen, blocks, starts, 3, tol=0.0)
    return [*(Ending(e.start, search.lifted(e.point)) for e in extended), *guesses[:1]]


def _within(point: Factors, rows: Sequence[Array]) -> Factors:
    return tuple(factor[..., picked] for factor, picked in zip(point, rows, strict=True))


def _hop(search: LossSearch, problem: LossProblem, guesses: Sequence[Ending]) -> list[Ending]:
    """Independent starts; unless they agree, then copies of the best with components redrawn."""

    def run(name: str, starts: Sequence[Ending]) -> list[Ending]:
        run = f"{name} on one block", search.chosen, problem, starts
        return search.job.prepare(*run, SWEEPS, tol=TOLERANCE)

    endings = run(
        "starts", [*guesses, *search.random_starts(ROUND - len(guesses[:2]), problem.data)]
    )
    if _hits(endings, ranked(endings)[0]) >= CONFIRMATIONS:
        return endings
    while len(endings) < search.affordable_starts(problem.data):
        best = ranked(endings)[0]
        fresh = search.random_starts(ROUND, problem.data)
        endings += run("redrawn components", [_mixed(search, best, start) for start in fresh])
    return endings


def _hits(endings: Sequence[Ending], best: Ending) -> int:
    return sum(agrees(ending, best, 10 * TOLERANCE * abs(best.objective)) for ending in endings)


def _mixed(search: LossSearch, best: Ending, fresh: Ending) -> Ending:
    point = with_redrawn(on_host(best.point), fresh.point, search.job.rng)
    return Ending(fresh.start, search.lifted(point))
