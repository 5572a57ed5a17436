"""How a coupled fit finds its starts and finishes."""

from collections.abc import Sequence

from ..constraints.rule import Free
from ..models import Coupled
from ..solvers import ALS
from ..solvers.coupled_problem import CoupledProblem
from ..solvers.driver import HIDDEN, View
from ..solvers.outcome import Ending, agrees, ranked
from .coupled_guess import informed_point, lone_search
from .coupled_points import part_of, parts_at, point_of, random_points
from .coupled_setup import Layout
from .coupled_sparsity import Selection, with_l1
from .cp_plans import FEWEST_STARTS
from .job import Job
from .rounds import Rounds


class CoupledSearch:
    """An informed start and rounds of random ones, each led up to the caller's problem."""

    def __init__(self, job: Job[Coupled], layout: Layout) -> None:
        self.job, self.layout, self.options = job, layout, job.options
        self._forms = layout.problem.data.forms
        self._is_soft = any(spec.is_soft for spec in layout.specs)
        self._rigid = layout.exactly_coupled() if self._is_soft else layout
        alone = [lone_search(layout, n, job.options)[0] for n in range(len(self._forms))]
        self._affordable = min(search.affordable_starts(search.data) for search in alone)
        together = min(search.together(search.data) for search in alone)
        parameters = layout.rank * sum(spec.rows for spec in layout.specs)
        self._rounds = Rounds(ALS(), self._random_starts, parameters, together)
        self._unbeatable = 0.0

    def run(self) -> list[Ending]:
        job, layout, init = self.job, self.layout, self.options.init
        wanted = self.options.starts or max(self._affordable, FEWEST_STARTS)
        if isinstance(init, Coupled):
            parts = [part_of(layout, n, model) for n, model in enumerate(init.models)]
            starts = job.new_starts(point_of(layout, parts, range(len(parts))))
            if (self.options.starts or 1) == 1:
                return self._finish(starts)
        else:
            starts = self._informed_starts() if init == "auto" else []
        if layout.problem.sparse_sets:
            selection = Selection(job, layout)
            endings = self._rounds.explore(
                job, layout.placed(selection.firm), HIDDEN, starts, wanted
            )
            return self._finish([selection.decided(ranked(endings)[0])])
        if wanted == 1:
            return self._finish(starts or self._random_starts(1))
        if self.options.starts is None and self._unbeatable > 0:
            starts = job.search("als from the informed start", ALS(), job.problem, starts, View())
            if starts[0].objective <= self._unbeatable:
                return self._finish(starts)
        endings = self._rounds.explore(job, job.problem, View(), starts, wanted)
        if starts and agrees(endings[0], ranked(endings)[0], job.resolution):
            # Where the optimum is not unique, as for matrices, a random start's basis is skewed.
            first = endings[0]
            endings = [first, *(e for e in endings if not agrees(e, first, job.resolution))]
        return self._finish(job.shortlist(endings))

    def _finish(self, starts: Sequence[Ending]) -> list[Ending]:
        return self.job.finish(ALS(), starts, self._rounds.together)

    def _random_starts(self, count: int) -> list[Ending]:
        starts = self.job.new_starts(random_points(self._rigid, self.job.rng, count))
        if self.layout.problem.sparse_sets or any(mode.terms.l1 for mode in self.layout.modes):
            # A sparsity penalty would erase, for good, components that explain nothing yet.
            starts = self._prepare("als without the penalty", self._unpenalized(), starts, 10)
        return self._loosened(starts)

    def _informed_starts(self) -> list[Ending]:
        if not all(form.norm_squared for form in self._forms):
            return []
        with self.job.monitor.stage("each data set alone", self.job.data.template):
            point, self._unbeatable = informed_point(self._rigid, self.options)
        return self._loosened(self.job.new_starts(point))

    def _loosened(self, starts: list[Ending]) -> list[Ending]:
        """Soft coupling starts from exact, where the copies agree in order and sign."""
        if not self._is_soft:
            return starts
        order = range(len(self._forms))
        return [
            Ending(start.start, point_of(self.layout, parts_at(self._rigid, start.point), order))
            for start in self._prepare("als, coupled exactly", self._rigid.problem, starts, 40)
        ]

    def _prepare(
        self, name: str, problem: CoupledProblem, starts: Sequence[Ending], limit: int
    ) -> list[Ending]:
        return self.job.prepare(name, ALS(), self.layout.placed(problem), starts, limit)

    def _unpenalized(self) -> CoupledProblem:
        problem = with_l1(self._rigid.problem, [0.0] * len(self._forms))
        letters = tuple(
            letter._replace(rule=Free()) if mode.terms.l1 else letter
            for letter, mode in zip(problem.letters, self.layout.modes, strict=True)
        )
        return problem._replace(letters=letters)
