"""How a coupled fit finds its starts and finishes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from tensorcore_backends import Array

from ..algebra.arrays import gram, product, unit_lines
from ..constraints.rule import Free
from ..models import Coupled
from ..solvers import ALS
from ..solvers.coupled_problem import CoupledProblem, WeightRule
from ..solvers.driver import HIDDEN, View
from ..solvers.outcome import Ending, agrees, ranked
from .coupled_guess import informed_point, lone_search
from .coupled_points import Part, own_losses, part_of, parts_at, point_of, random_points
from .coupled_setup import Layout
from .cp_plans import FEWEST_STARTS
from .job import Job
from .rounds import Rounds

FIRM, GENTLE = 0.1, 0.003
"""Sparsity penalties on the way to the caller's, as shares of a typical component's size."""
ALIKE = 0.3
"""The congruence from which a term may be a piece of a larger one."""


class CoupledSearch:
    """An informed start and rounds of random ones, each led up to the caller's problem."""

    def __init__(self, job: Job[Coupled], layout: Layout) -> None:
        self.job, self.layout, self.options = job, layout, job.options
        self._forms = layout.problem.data.forms
        self._is_soft = any(spec.is_soft for spec in layout.specs)
        self._rigid = layout.exactly_coupled() if self._is_soft else layout
        self._is_sparse = any(rule.box.l1 is not None for rule in layout.problem.weight_rules)
        alone = [lone_search(layout, n, job.options)[0] for n in range(len(self._forms))]
        self._affordable = min(search.affordable_starts(search.data) for search in alone)
        together = min(search.together(search.data) for search in alone)
        parameters = layout.rank * sum(spec.rows for spec in layout.specs)
        self._rounds = Rounds(ALS(), self._random_starts, parameters, together)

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
        if self._is_sparse:
            return self._sparse(starts, wanted)
        if wanted == 1:
            return self._finish(starts or self._random_starts(1))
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
        if self._is_sparse or any(mode.terms.l1 for mode in self.layout.modes):
            # A sparsity penalty would erase, for good, components that explain nothing yet.
            starts = self._prepare("als without the penalty", self._unpenalized(), starts, 10)
        return self._loosened(starts)

    def _informed_starts(self) -> list[Ending]:
        if not all(form.norm_squared for form in self._forms):
            return []
        with self.job.monitor.stage("each data set alone", self.job.data.template):
            point = informed_point(self._rigid, self.options)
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
        problem = _with_l1(self._rigid.problem, [0.0] * len(self._forms))
        letters = tuple(
            letter._replace(rule=Free()) if mode.terms.l1 else letter
            for letter, mode in zip(problem.letters, self.layout.modes, strict=True)
        )
        return problem._replace(letters=letters)

    def _sparse(self, guesses: Sequence[Ending], wanted: int) -> list[Ending]:
        """Decide which components each data set holds, then fit with the other weights at zero.

        The loss hardly tells mixtures of components apart, and under a small penalty sweeps would
        crawl between them. So the search has a firm one, and weak components return afterwards.
        """
        firm = self.layout.placed(self._with_sparsity(FIRM))
        best = ranked(self._rounds.explore(self.job, firm, HIDDEN, guesses, wanted))[:1]
        gentle = self._with_sparsity(GENTLE)
        [eased] = self._prepare("als with a lower penalty", gentle, best, 60)
        pruned = self._pruned(gentle._replace(revival=0.0), eased)
        return self._finish([Ending(pruned.start, pruned.point)])

    def _typical_size(self, dataset: int) -> float:
        form = self._forms[dataset]
        return float(np.sqrt(form.norm_squared / form.mean_weight / self.layout.rank))

    def _with_sparsity(self, share: float) -> CoupledProblem:
        """The problem with a penalty no lower than `share` of a typical component's size."""
        problem = self.layout.problem
        strengths = [
            max(rule.box.l1 or 0, share * self._typical_size(n) * self._forms[n].mean_weight)
            for n, rule in enumerate(problem.weight_rules)
        ]
        return _with_l1(problem, strengths)

    def _pruned(self, problem: CoupledProblem, ending: Ending) -> Ending:
        """Without the terms that explain no more than noise could, once the rest is refitted."""
        for dataset, component, is_noise, floor in self._weak_terms(ending):
            blocks, weights = problem.split(ending.point)
            weights[dataset] = (
                weights[dataset] * (np.arange(self.layout.rank) != component)[:, None]
            )
            trial = ending._replace(point=(*blocks, *weights))
            [trial] = self._prepare("als without a weak term", problem, [trial], 30)
            if is_noise or trial.objective - ending.objective <= floor:
                ending = trial
        return ending

    def _weak_terms(self, ending: Ending) -> Iterator[tuple[int, int, bool, float]]:
        """Each with whether noise could be as large, and what fitting noise gains at most."""
        problem = self.layout.problem
        parts, losses = parts_at(self.layout, ending.point), own_losses(self.layout, [ending])
        for n, form in enumerate(self._forms):
            if problem.weight_rules[n].box.l1 is None:
                continue
            # The largest rank-one term in noise has about the size σ·Σ√rows.
            sizes, entries = parts[n].sizes[0], np.prod(form.shape)
            freedom = max(entries - np.count_nonzero(sizes) * sum(form.shape), entries / 2)
            noise = np.sqrt(losses[n][0] / freedom) / form.mean_weight * np.sqrt(form.shape).sum()
            weak = (sizes <= max(noise, FIRM * self._typical_size(n))) | _pieces(parts[n])
            gain = problem.data.precisions[n] * form.mean_weight * noise**2
            for component in np.argsort(sizes).tolist():
                if sizes[component] > 0 and weak[component]:
                    yield n, component, sizes[component] <= noise, gain


def _pieces(part: Part) -> Array:
    """Which terms resemble a larger one: splitting a term in two adds nothing to the penalty."""
    sizes = part.sizes[0]
    congruences = np.abs(product([gram(unit_lines(factor[0])) for factor in part.factors]))
    return ((congruences > ALIKE) & (sizes[:, None] < sizes)).any(axis=1)


def _with_l1(problem: CoupledProblem, strengths: Sequence[float]) -> CoupledProblem:
    """Other strengths for the data sets that have a sparsity penalty; zero weights may return."""
    rules = list(problem.weight_rules)
    for n, (box, limit) in enumerate(rules):
        if box.l1 is not None:
            rules[n] = WeightRule(replace(box, l1=np.array(strengths[n], box.l1.dtype)), limit)
    revival = None if problem.revival is None else 1.0
    return problem._replace(weight_rules=tuple(rules), revival=revival)
