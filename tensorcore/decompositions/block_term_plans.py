"""How a block-term fit finds its starts.

Block terms have more poor optima than CP, and the poor ones often attract more starts than the
best. So agreement among starts ends no search here: it runs to its budget, on a compressed copy
where there is one, unless a fit is clear-cut.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..algebra.arrays import is_complex
from ..algebra.operands import on_host
from ..constraints.binding import bind
from ..data.dense import Dense
from ..data.form import DataForm
from ..data.weighted import Weighted
from ..solvers import ALS
from ..solvers.block_term_problem import BlockTermProblem, as_cp
from ..solvers.compression import SMALL
from ..solvers.cp_problem import CPProblem
from ..solvers.driver import View
from ..solvers.outcome import Ending, ranked
from .block_term_result import Layout
from .block_term_starts import grouped, random_terms
from .cp_guess import guess_for
from .cp_holes import weighted_guesses
from .cp_search import CPSearch
from .job import Job

FEWEST_STARTS = 8


class BlockTermSearch(CPSearch):
    """The search for a CP model, with starts and a verdict that suit block terms."""

    def __init__(self, job: Job[Any], layout: Layout) -> None:
        super().__init__(job, layout.dependency.shape[1], layout.modes, None)
        self.layout = layout

    def random_starts(self, count: int, data: DataForm) -> list[Ending]:
        norms = np.full(count, data.norm_squared / data.mean_weight)
        complex_ = is_complex(data.template)
        point = random_terms(self.job.rng, norms, data.shape, complex_, self.layout)
        return self.job.new_starts(point)

    def _confirmed(self, endings: Sequence[Ending]) -> bool:
        return ranked(endings)[0].objective <= self.job.resolution


def plan(search: BlockTermSearch, problem: BlockTermProblem) -> list[Ending]:
    data, options = search.data, search.options
    guesses = _grouped_guesses(search)
    if options.starts == 1:
        return search.finish_from_scratch(guesses[:1])
    small = None
    if isinstance(data, Dense):
        small = search.compressed(data, 2 * search.rank + 4)
    if small is None:
        stand_in, view = search.nearby(problem), View()
    elif CPProblem(data, problem.rules).is_free:
        stand_in = on_host(problem._replace(data=small.core, exact=False))
        view = View(small.discarded, small.expand_all)
        guesses = [guess._replace(point=small.project_all(guess.point)) for guess in guesses]
    else:
        stand_in, view = on_host(problem._replace(data=small, exact=False)), View(visible=False)
    wanted = max(search.affordable_starts(stand_in.data), FEWEST_STARTS)
    endings = search.explore(stand_in, view, guesses, wanted)
    return search.finish(search.job.shortlist(endings))


def _grouped_guesses(search: BlockTermSearch) -> list[Ending]:
    """Starts from unconstrained CP models, in which a term shows as collinear components."""
    data, layout = search.data, search.layout
    if search.options.init != "auto" or not layout.blocks:
        return []
    relaxed = CPSearch(search.job, search.rank, (), None)
    if isinstance(data, Weighted):
        found = weighted_guesses(relaxed, data, counted=False)
    else:
        found = list(filter(None, [guess_for(relaxed, data)]))
    return [Ending(guess.ending.start, grouped(guess.ending.point, layout)) for guess in found]
