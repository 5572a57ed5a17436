"""How a shifted fit finds its starts and finishes."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import cast

import numpy as np

from tensorcore_backends import HOST, Array, backend_of

from ..algebra.arrays import Factors, gram, is_complex, product, squared_norms, unit_lines
from ..algebra.operands import on_host, placed_like
from ..constraints.binding import BoundMode
from ..data.dense import Dense
from ..data.weighted import Weighted
from ..models import ShiftCP
from ..solvers import ALS
from ..solvers.alignment import align, random_point
from ..solvers.compression import SMALL
from ..solvers.driver import View
from ..solvers.outcome import Ending, agrees, ranked, stack_points
from ..solvers.shift_leaps import unwrapped
from ..solvers.shift_problem import ShiftProblem
from ..solvers.starts import balance
from .job import Job
from .shift_neighbours import neighbours
from .shift_starts import FibreSpan

FEWEST_ROUNDS, MOST_ROUNDS = 3, 12
ENTRIES_SEARCHED = 2**18
"""The limit on rounds is this, divided by the entries of one start's moved profiles."""
DRAWN, KEPT = 4, 2
"""In each round so many starts get a few sweeps, and so many of those go on."""
FIRST_SWEEPS = 6
AGREEING = 5
"""The search ends once so many starts have found the best optimum; two, if it leaves only noise."""
FALSE_ALARMS = 0.1
"""A bound on the chance that noise alone looks like a misplaced profile in some sample."""
DETECTABLE = 5
"""In standard deviations of the noise, the size from which a sample has a component."""
NEGLIGIBLE = 1e-9
"""A share of a sum of squares."""
ALIKE, MOST_EXCHANGES = 0.95, 3
"""Components of this congruence may have each other's places. So many pairs are tried."""
ENTRIES_TOGETHER = 2**20
"""Starts run together while their moved profiles have at most so many entries."""


class ShiftSearch:
    def __init__(
        self, job: Job[ShiftCP], problem: ShiftProblem, modes: Sequence[BoundMode], rank: int
    ) -> None:
        self.job, self.modes, self.rank = job, modes, rank
        self.shape = tuple(mode.terms.rows for mode in modes)
        self.leaping = problem._replace(leaps=True)
        backend = backend_of(job.data.template)
        # The search has many short runs, each of a shape to compile.
        same_cores = backend.compiles and backend.device_of(job.data.template) == "cpu"
        if math.prod(self.shape) <= (64 * SMALL if same_cores else SMALL) and backend is not HOST:
            self.leaping = on_host(self.leaping)
        self.entries = rank * job.data.shape[0]
        self.together = max(1, ENTRIES_TOGETHER // self.entries)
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
        return job.finish(ALS(), list(map(self._parked, job.shortlist(endings))), self.together)

    def _until_agreed(self) -> list[Ending]:
        job = self.job
        endings: list[Ending] = []
        rounds = min(max(ENTRIES_SEARCHED // self.entries, FEWEST_ROUNDS), MOST_ROUNDS)
        for _ in range(rounds):
            promising = ranked(self._settle(self._draw(DRAWN)))[:KEPT]
            endings = ranked([*endings, *self._descend(promising, endings)])
            if not job.can_search or self._is_trusted(endings):
                return endings
        return [self._improved(endings[0], patience=rounds // 2), *endings]

    def _improved(self, best: Ending, patience: int) -> Ending:
        """Move on to better neighbours, until so many rounds in a row have found none."""
        job, failures = self.job, 0
        for _ in range(4 * patience):
            points = neighbours(job.rng, best.point, self._leftover(best), self.leaping.mode)
            starts = self._settle([job.new_starts(point)[0] for point in points])
            found = ranked(self._descend(ranked(starts)[:KEPT], [best]))[0]
            failures = failures + 1 if agrees(best, found, job.resolution) else 0
            best = ranked([best, found])[0]
            if failures == patience or not job.can_search or self._is_trusted([best]):
                break
        return best

    def _leftover(self, ending: Ending) -> Array:
        return on_host(self.leaping.leftover(placed_like(ending.point, self.leaping.data.template)))

    def _is_trusted(self, endings: list[Ending]) -> bool:
        """Whether to believe that the first of the ranked endings is the best optimum."""
        best, resolution = endings[0], self.job.resolution
        agreeing = sum(agrees(ending, best, resolution) for ending in endings)
        exact = best.objective <= max(resolution, NEGLIGIBLE * self.job.data.norm_squared)
        if exact or agreeing >= AGREEING:
            return True
        return agreeing > 1 and self._leaves_white_noise(best)

    def _leaves_white_noise(self, ending: Ending) -> bool:
        """A misplaced profile leaves a residual whose neighbouring entries are correlated."""
        residual = self._leftover(ending)[0]
        products = (residual[..., 1:] * residual[..., :-1].conj()).real
        scatter = np.sqrt(np.sum(products**2, axis=-1))
        significant = math.sqrt(2 * math.log(2 * scatter.size / FALSE_ALARMS))
        return bool(np.all(abs(products.sum(axis=-1)) <= significant * scatter))

    def _parked(self, ending: Ending) -> Ending:
        """With the components that a sample lacks at the mean place of those in the others.

        They have leapt to wherever the noise suits them, and would drag the centre along.
        """
        job, (scores, *others) = self.job, on_host(ending.point[:-2])
        shifts, logs = (part.real for part in ending.point[-2:])
        sizes = abs(scores) ** 2 * product([squared_norms(f) for f in others])[..., None]
        noise = ending.objective / math.prod(self.shape) / job.data.mean_weight
        # What is left of nearly exact data is no noise, and an absent component takes some of it.
        trace = min(10 * ending.objective, NEGLIGIBLE * sizes.max())
        present = sizes > max(DETECTABLE**2 * noise, trace)
        present |= ~present.any(axis=-1, keepdims=True)
        if present.all():
            return ending
        logs = np.where(present, logs, np.mean(logs, axis=-1, keepdims=True, where=present))
        strongest = np.take_along_axis(shifts, sizes.argmax(axis=-1, keepdims=True), axis=-1)
        length = self.shape[self.leaping.mode]
        shifts = unwrapped(np.where(present, shifts, strongest), np.exp(logs), length)
        shifts = np.where(present, shifts, np.mean(shifts, axis=-1, keepdims=True, where=present))
        return ending._replace(point=(scores, *others, shifts, logs))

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
        problem = self.leaping._replace(exchanges=self._alike_pairs(starts))
        for group in self._groups(starts):
            rival = min((ending.objective for ending in (*earlier, *endings)), default=math.inf)
            name = f"als from {len(group)} starts"
            endings += self.job.search(name, ALS(), problem, group, View(), rival=rival)
        return endings

    def _alike_pairs(self, starts: list[Ending]) -> int:
        """How many pairs of components the unshifted modes hardly tell apart."""
        _, *factors = on_host(stack_points(starts)[:-2])
        del factors[self.leaping.mode - 1]
        cosines = np.abs(product([gram(unit_lines(factor)) for factor in factors]))
        return min(int(np.sum(np.triu(cosines, 1) > ALIKE, axis=(1, 2)).max()), MOST_EXCHANGES)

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
        with self.job.monitor.stage("span of the fibres", self.leaping.data.template):
            return FibreSpan.of(
                cast(Dense | Weighted, self.leaping.data), self.shape[0], self.rank, self.job.rng
            )


def at_rest(factors: Factors) -> Factors:
    """The point with these factors, and no shift or stretch."""
    return *factors, np.zeros(factors[0].shape), np.zeros(factors[0].shape)
