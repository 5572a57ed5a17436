"""How a shifted fit finds its starts and finishes."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from ..algebra.arrays import Factors, is_complex
from ..constraints.binding import BoundMode
from ..models import ShiftCP
from ..solvers import ALS
from ..solvers.alignment import align, random_point
from ..solvers.driver import View
from ..solvers.outcome import Ending, agrees, ranked
from ..solvers.shift_problem import ShiftProblem
from ..solvers.starts import balance
from .job import Job
from .shift_starts import FibreSpan

ROUNDS = 6
DRAWN, KEPT = 4, 2
"""In each round so many starts get a few sweeps, and so many of those go on."""
FIRST_SWEEPS = 6
AGREEING = 2
"""The search ends once so many starts have found the best optimum."""
ENTRIES_TOGETHER = 2**20
"""Starts run together while their moved profiles have at most so many entries."""


class ShiftSearch:
    def __init__(
        self, job: Job[ShiftCP], problem: ShiftProblem, modes: Sequence[BoundMode], rank: int
    ) -> None:
        self.job, self.modes, self.rank = job, modes, rank
        self.shape = tuple(mode.terms.rows for mode in modes)
        self.leaping = problem._replace(leaps=True)
        self.together = max(1, ENTRIES_TOGETHER // (rank * job.data.shape[0]))
        self._drawn = 0

    def run(self, init: Factors | None) -> list[Ending]:
        """`init` is the point of a model to continue from."""
        job, count = self.job, self.job.options.starts
        if job.data.norm_squared == 0:
            zeros = tuple(np.zeros((1, self.rank, rows)) for rows in self.shape)
            endings = job.new_starts(at_rest(zeros))
        elif init is not None:
            others = self._draw(count - 1) if count else []
            endings = self._descend([*job.new_starts(init), *others])
        elif count is not None:
            endings = self._descend(self._settle(self._draw(count)))
        else:
            endings = self._until_agreed()
        return job.finish(ALS(), job.shortlist(endings), self.together)

    def _until_agreed(self) -> list[Ending]:
        job, endings = self.job, []
        for _ in range(ROUNDS):
            promising = ranked(self._settle(self._draw(DRAWN)))[:KEPT]
            endings = ranked([*endings, *self._descend(promising, endings)])
            agreeing = sum(agrees(ending, endings[0], job.resolution) for ending in endings)
            if agreeing >= AGREEING or endings[0].objective <= job.resolution or not job.can_search:
                break
        return endings

    def _settle(self, starts: list[Ending]) -> list[Ending]:
        """A few sweeps without stretches, which would bend to whatever lies near."""
        rigid, solver = self.leaping._replace(warps=False), ALS(extrapolate=False)
        return [
            ending
            for group in self._groups(starts)
            for ending in self.job.prepare("alignment", solver, rigid, group, FIRST_SWEEPS)
        ]

    def _descend(self, starts: list[Ending], earlier: Sequence[Ending] = ()) -> list[Ending]:
        endings: list[Ending] = []
        for group in self._groups(starts):
            rival = min((ending.objective for ending in (*earlier, *endings)), default=math.inf)
            name = f"als from {len(group)} starts"
            endings += self.job.search(name, ALS(), self.leaping, group, View(), rival=rival)
        return endings

    def _groups(self, starts: list[Ending]) -> list[list[Ending]]:
        return [starts[at : at + self.together] for at in range(0, len(starts), self.together)]

    def _draw(self, count: int) -> list[Ending]:
        return [self.job.new_starts(at_rest(self._factors()))[0] for _ in range(count)]

    def _factors(self) -> Factors:
        job, data = self.job, self.job.data
        number, self._drawn = self._drawn, self._drawn + 1
        if job.options.init == "random" or number % DRAWN == DRAWN - 1:
            norms = np.array([data.norm_squared / data.mean_weight])
            complex_ = is_complex(data.template)
            return random_point(job.rng, norms, self.rank, self.shape, complex_, self.modes)
        scores, profiles, *others = self._span.start(self.rank, job.rng, min(number / 4, 1.0))
        others.insert(self.leaping.mode - 1, profiles)
        return align(balance((scores, *others)), self.modes)[0]

    @cached_property
    def _span(self) -> FibreSpan:
        with self.job.monitor.stage("span of the fibres", self.job.data.template):
            return FibreSpan.of(self.job.data, self.shape[0], self.rank, self.job.rng)


def at_rest(factors: Factors) -> Factors:
    """The point with these factors, and no shift or stretch."""
    return *factors, np.zeros(factors[0].shape), np.zeros(factors[0].shape)
