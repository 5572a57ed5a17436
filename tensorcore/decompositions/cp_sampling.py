"""Randomized block sampling: most of a fit on random blocks, its last sweeps on all the data."""

from collections.abc import Callable, Iterator, Sequence
from math import prod
from typing import Any

import numpy as np

from tensorcore_backends import Array

from ..algebra.arrays import Factors
from ..constraints.binding import bind
from ..data.excerpts import excerpt
from ..data.form import Uneven
from ..data.sampled import Sampled, block_lengths
from ..data.sparse import Sparse
from ..solvers import ALS, Stochastic
from ..solvers.alignment import align
from ..solvers.cp_problem import CPProblem
from ..solvers.driver import HIDDEN
from ..solvers.outcome import Ending, ranked
from .cp_inner import least_squares_points
from .cp_search import CPSearch
from .forms import PLANS

GROWTH = 4
LARGEST_SHARE = 0.15
"""Of the cost of a sweep over all the data, beyond which blocks do not pay."""
LARGE_SAMPLE = 100
"""Entries per unknown from which the blocks' optimum is within a sweep or two of the data's."""
CLOSE_ENOUGH = 1e-4
"""The default tolerance of the last sweeps, after blocks of that size."""
SWEEPS = 200
"""The most on blocks of one size."""


class Sampler:
    """Nested random blocks of one tensor, of all the sizes that pay."""

    def __init__(self, search: CPSearch, form: Any, settings: Stochastic, density: float) -> None:
        """`density` is the share of the entries that say something."""
        self.search, self.form = search, form
        self.orders = [search.job.rng.permutation(rows) for rows in form.shape]
        self._fibres = search.rank / max(density, 1 / prod(form.shape))
        sizes = (settings.first * GROWTH**level for level in range(32))
        self.sizes = [n for n in sizes if n <= settings.last and self._share(n) <= LARGEST_SHARE]

    def _share(self, size: int) -> float:
        shape = self.form.shape
        blocks = (block_lengths(shape, size * self._fibres, mode) for mode in range(len(shape)))
        return sum(map(prod, blocks)) / (len(shape) * prod(shape))

    def sample(self, size: int) -> Sampled:
        with self.search.job.monitor.stage("drawing blocks", self.form.template):
            return Sampled.of(self.form, self.orders, size * self._fibres)

    def corner(self, size: int) -> tuple[Array, ...]:
        """The rows of a block that may be fitted by itself, with `size` entries per unknown."""
        shape, fibres = self.form.shape, size * self._fibres
        needs = [block_lengths(shape, fibres, mode) for mode in range(len(shape))]
        lengths = [
            max(*(need[mode] for need in needs[:mode] + needs[mode + 1 :]), self.search.rank + 2)
            for mode in range(len(shape))
        ]
        return tuple(np.sort(order[:n]) for order, n in zip(self.orders, lengths, strict=True))

    def grow(self, best: Ending, pose: Callable[[Sampled, Ending], tuple[Any, Ending]]) -> Ending:
        """Follow a fit of the first sample through the larger ones."""
        search = self.search
        for size in self.sizes[1:]:
            problem, start = pose(self.sample(size), best)
            name = f"stochastic, {size} entries per unknown"
            run = name, search.chosen or ALS(), problem, [start], SWEEPS
            [best] = search.job.prepare(*run, tol=1e-3 / size)
        return best

    def ease_tolerance(self) -> None:
        job = self.search.job
        if job.options.tol is None and self.sizes[-1] >= LARGE_SAMPLE:
            job.options = job.options._replace(tol=CLOSE_ENOUGH)


def density_of(form: Any) -> float:
    size: int = prod(form.shape)
    if isinstance(form, Sparse):
        return form.entries.count / size
    return form.observations / size if isinstance(form, Uneven) else 1.0


def plan(
    settings: Stochastic, search: CPSearch, problem: CPProblem, given: Factors | None = None
) -> list[Ending]:
    """For least squares, from the `given` point if there is one."""
    job, form = search.job, search.data
    sampler = Sampler(search, form, settings, density_of(form))
    if not sampler.sizes:
        if given is not None:
            return search.finish_from_scratch(job.new_starts(given))
        return PLANS[type(form)].cp(search, problem)

    def on(blocks: Any) -> CPProblem:
        return problem._replace(data=blocks)

    first = on(sampler.sample(sampler.sizes[0]))
    guesses = job.new_starts(given) if given else list(_from_corner(sampler, first))
    endings = explore_sample(search, first, guesses, 1 if given else 4)
    best = sampler.grow(ranked(endings)[0], lambda blocks, start: (on(blocks), start))
    sampler.ease_tolerance()
    return search.finish([best])


def explore_sample(
    search: CPSearch, problem: Any, guesses: Sequence[Ending], wanted: int
) -> list[Ending]:
    """Starts on blocks. Their objectives are estimates, which the history leaves out."""
    job = search.job
    count = (job.options.starts or max(wanted, len(guesses))) - len(guesses)
    starts = [*guesses, *(search.random_starts(count, problem.data) if count > 0 else [])]
    name = f"stochastic from {len(starts)} start{'s' * (len(starts) > 1)}"
    run = name, search.chosen or ALS(), problem, starts, HIDDEN
    return job.search(*run, limit=SWEEPS, finest=1e-5)


def spread_out(point: Factors, rows: Sequence[Array], shape: Sequence[int]) -> Factors:
    """A block's factors at full length, with their mean in the other rows."""
    whole = tuple(f.mean(2, keepdims=True).repeat(n, 2) for f, n in zip(point, shape, strict=True))
    for factor, picked, part in zip(whole, rows, point, strict=True):
        factor[..., picked] = part
    return whole


def _from_corner(sampler: Sampler, first: CPProblem) -> Iterator[Ending]:
    """The free fit of one block, extended to the other rows by a sweep."""
    search, rows = sampler.search, sampler.corner(GROWTH * sampler.sizes[0])
    job, rank, block = search.job, search.rank, excerpt(sampler.form, rows)
    if job.options.init != "auto" or block.norm_squared == 0:
        return
    order = len(rows)
    free = bind([()] * order, block.shape, [rank] * order, search.modes[0].terms.dtype)
    best, *_ = least_squares_points(search, "one block", CPProblem.free(block), free)
    point = spread_out(best, rows, search.data.shape)
    run = "extending that block", ALS(), CPProblem.free(first.data), job.new_starts(point)
    [start] = job.prepare(*run, limit=1)
    yield Ending(start.start, align(start.point, search.modes)[0])
