"""How a block-term fit searches for its best optimum.

Block terms have more poor optima than CP, close to the best one, and they often attract more starts
than it does. So agreement among starts ends no search here; only a perfect or a clear-cut fit does.
Otherwise it runs to its budget, on a compressed copy where there is one, and then tries the
neighbours of the best optima.
"""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import cycle, islice
from math import prod
from typing import Any, ClassVar, NamedTuple, cast

import numpy as np

from ..algebra.arrays import Factors, is_complex
from ..algebra.operands import on_host
from ..constraints.rule import Free
from ..data.dense import Dense
from ..data.form import DataForm
from ..data.weighted import Weighted
from ..solvers import ALS
from ..solvers.assurance import is_clear_cut, noise_ceiling, weakest_components
from ..solvers.block_term_problem import BlockTermProblem, as_cp
from ..solvers.cp_problem import CPProblem
from ..solvers.driver import HIDDEN, View
from ..solvers.outcome import Ending, agrees, ranked
from .block_term_result import Layout, singular_vectors
from .block_term_starts import grouped, mixed, random_terms, swapped
from .cp_guess import guess_for
from .cp_holes import weighted_guesses
from .cp_repair import missed_terms
from .cp_search import CPSearch
from .job import Job
from .rounds import Rounds, is_confirmed

NEVER = sys.maxsize
"""The number of agreeing starts that would end the search."""
FEWEST_STARTS = 8
"""Run in each round even beyond the budget."""
MOST_ROUNDS = 8
"""Of neighbours. A further round runs only if the last one found a better optimum."""
MOST_SWAPS = 24
"""In a round of neighbours."""
CLOSE = 1.05
"""The ratio to the best objective within which an abandoned start is taken up again."""
WHITE = 1.0
"""A residual is noise if no rank-one term explains more of it than this times the noise ceiling."""


@dataclass(frozen=True)
class _PatientALS(ALS):
    """Gives trailing starts the time to cross the plateaus that lie before close optima."""

    patience: ClassVar[int] = 200


class _StandIn(NamedTuple):
    """The problem on which the search runs."""

    problem: Any
    view: View = View()
    project: Callable[[Factors], Factors] = tuple
    """From the caller's points to its own."""

    def starts(self, endings: Sequence[Ending]) -> list[Ending]:
        return [ending._replace(point=self.project(ending.point)) for ending in endings]


class BlockTermSearch(CPSearch):
    """The search for a CP model, with starts and a plan that suit block terms."""

    def __init__(self, job: Job[Any], layout: Layout) -> None:
        super().__init__(job, layout.dependency.shape[1], layout.modes, None)
        self.layout = layout
        self._verdicts: dict[float, bool] = {}

    def random_starts(self, count: int, data: DataForm) -> list[Ending]:
        norms = np.full(count, data.norm_squared / data.mean_weight)
        complex_ = is_complex(data.template)
        point = random_terms(self.job.rng, norms, data.shape, complex_, self.layout)
        return self.job.new_starts(point)

    def cp_factors(self, point: Factors) -> Factors:
        return as_cp(point, self.layout.dependency)

    def plan(self, problem: BlockTermProblem) -> list[Ending]:
        guesses = self._guesses()
        if self.options.starts == 1:
            return self.finish_from_scratch(guesses[:1])
        site = self._stand_in(problem)
        count = max(self.affordable_starts(site.problem.data), FEWEST_STARTS)
        if self.options.starts is not None:
            found = self._explore(site, guesses, count)
            return self.polish(self._followed_up(site, found, ranked(found)[0]))
        endings = self._run("informed starts", ALS(), site, guesses)
        for total in (FEWEST_STARTS, count):
            if len(endings) < total and not (endings and self._is_over(site, endings)):
                endings += self._explore(site, [], total - len(endings))
        endings = self._followed_up(site, endings, ranked(endings)[0])
        if len(self.layout.blocks) > 1:
            endings = self._with_neighbours(site, endings, count)
        return self.polish(endings)

    def _explore(self, site: _StandIn, guesses: Sequence[Ending], count: int) -> list[Ending]:
        data = site.problem.data
        draw = partial(self.random_starts, data=data)
        rounds = Rounds(ALS(), draw, self.parameters, self.together(data), confirmations=NEVER)
        return rounds.explore(self.job, site.problem, site.view, site.starts(guesses), count)

    def _guesses(self) -> list[Ending]:
        """Starts from unconstrained CP models, in which a term shows as collinear components."""
        if self.options.init != "auto" or not self.layout.blocks:
            return []
        relaxed = CPSearch(self.job, self.rank, (), None)
        if isinstance(self.data, Weighted):
            found = weighted_guesses(relaxed, self.data, counted=False)
        else:
            found = list(filter(None, [guess_for(relaxed, self.data)]))
        return [Ending(g.ending.start, grouped(g.ending.point, self.layout)) for g in found]

    def _stand_in(self, problem: BlockTermProblem) -> _StandIn:
        data = self.data
        small = self.compressed(data, 2 * self.rank + 4) if isinstance(data, Dense) else None
        if small is None:
            return _StandIn(self.nearby(cast(CPProblem, problem)))
        if not all(isinstance(rule, Free) for rule in problem.rules):
            return _StandIn(on_host(problem._replace(data=small, exact=False)), HIDDEN)
        on_the_core = on_host(problem._replace(data=small.core, exact=False))
        return _StandIn(on_the_core, View(small.discarded, small.expand_all), small.project_all)

    def _with_neighbours(self, site: _StandIn, endings: list[Ending], count: int) -> list[Ending]:
        job, layout = self.job, self.layout
        for _ in range(MOST_ROUNDS):
            if self._is_over(site, endings):
                break
            best, *others = job.shortlist(endings)
            origins = [best, *(other for other in others if _is_close(other, best))]
            points = list(islice(swapped(job.rng, best.point, layout), MOST_SWAPS))
            points += [mixed(job.rng, e.point, layout) for e in islice(cycle(origins), count)]
            starts = [job.new_starts(point)[0] for point in points]
            found = self._run("neighbours", ALS(), site, starts)
            endings = [*endings, *self._followed_up(site, found, ranked([best, *found])[0])]
            if agrees(best, ranked(endings)[0], job.resolution):
                break
        return endings

    def _followed_up(self, site: _StandIn, found: list[Ending], best: Ending) -> list[Ending]:
        """The endings, those close to the best one having run on until they are optima."""
        if self._is_over(site, [best]):
            return found
        close = [ending for ending in found if _is_close(ending, best)]
        distant = [ending for ending in found if not _is_close(ending, best)]
        return [*self._run("close starts", _PatientALS(), site, close, finest=0), *distant]

    def _is_over(self, site: _StandIn, endings: Sequence[Ending]) -> bool:
        if is_confirmed(self.job, endings, NEVER) or not self.job.can_search:
            return True
        best = ranked(endings)[0]
        if best.objective not in self._verdicts:
            self._verdicts[best.objective] = best.settled and self._is_clear_cut(site, best)
        return self._verdicts[best.objective]

    def _is_clear_cut(self, site: _StandIn, best: Ending) -> bool:
        """Whether every component stands far above the noise, and nothing but noise is left."""
        data, point = site.problem.data, on_host(site.project(best.point))
        noise = noise_ceiling(best.objective, self.data.shape)
        if isinstance(data, Weighted):
            noise *= prod(data.shape) / data.observations
        first, *lines = factors = self.cp_factors(point)
        if len(lines) == 2:  # in any other basis, a term's strong components hide its weak ones
            factors = (first, *singular_vectors(lines, self.layout.blocks))
        if not is_clear_cut(weakest_components(data, factors), noise)[0]:
            return False
        return not missed_terms(self, CPProblem.free(data), factors, WHITE * noise)[1].size

    def _run(
        self, name: str, solver: ALS, site: _StandIn, starts: Sequence[Ending], **precision: float
    ) -> list[Ending]:
        together, endings = self.together(site.problem.data), []
        for first in range(0, len(starts), together):
            group = site.starts(starts[first : first + together])
            title = f"{solver.name} from {len(group)} {name}"
            endings += self.job.search(title, solver, site.problem, group, site.view, **precision)
        return endings


def _is_close(ending: Ending, best: Ending) -> bool:
    return ending.objective <= CLOSE * abs(best.objective)
