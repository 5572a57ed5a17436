"""Deciding which components each data set holds, under a sparsity penalty (ACMTF)."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from tensorcore_backends import Array

from ..algebra.arrays import gram, product, unit_lines
from ..models import Coupled
from ..solvers import ALS
from ..solvers.coupled_problem import CoupledProblem, WeightRule
from ..solvers.outcome import Ending
from .coupled_points import Part, own_losses, parts_at
from .coupled_setup import Layout
from .job import Job

FIRM, GENTLE = 0.1, 0.003
"""Sparsity penalties on the way to the caller's, as shares of a typical component's size."""
ALIKE = 0.3
"""The congruence from which a term may be a piece of a larger one."""


class Selection:
    """The loss hardly tells mixtures of components apart, and under a small penalty sweeps would
    crawl between them. So the search has a firm one, and weak components return afterwards."""

    def __init__(self, job: Job[Coupled], layout: Layout) -> None:
        self.job, self.layout, self._forms = job, layout, layout.problem.data.forms
        self.firm = self._with_sparsity(FIRM)

    def decided(self, best: Ending) -> Ending:
        """From the best optimum of `firm`, a start whose weights are zero where they are to be."""
        gentle = self._with_sparsity(GENTLE)
        [ending] = self._run("als with a lower penalty", gentle, [best], 60)
        held = gentle._replace(revival=0.0)
        pruned = ending = self._pruned(held, ending)
        for dataset in self.layout.problem.sparse_sets:
            while (simpler := self._with_fewer_of_its_own(dataset, ending)) is not None:
                ending = simpler
        if ending is not pruned:
            ending = self._pruned(
                held, self._run("als with a lower penalty", held, [ending], 30)[0]
            )
        return Ending(ending.start, ending.point)

    def _run(
        self, name: str, problem: CoupledProblem, starts: Sequence[Ending], limit: int
    ) -> list[Ending]:
        return self.job.prepare(name, ALS(), self.layout.placed(problem), starts, limit)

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
        return with_l1(problem, strengths)

    def _pruned(self, problem: CoupledProblem, ending: Ending) -> Ending:
        """Without the terms that explain no more than noise could, once the rest is refitted."""
        for dataset, component, is_noise, floor in self._weak_terms(ending):
            trial = self._reweighted(ending, dataset, {component: 0.0})
            [trial] = self._run("als without a weak term", problem, [trial], 30)
            if is_noise or trial.objective - ending.objective <= floor:
                ending = trial
        return ending

    def _weak_terms(self, ending: Ending) -> Iterator[tuple[int, int, bool, float]]:
        """Each with whether noise could be as large, and what fitting noise gains at most."""
        parts = parts_at(self.layout, ending.point)
        for n in self.layout.problem.sparse_sets:
            sizes, noise = parts[n].sizes[0], self._noise(n, ending)
            weak = (sizes <= max(noise, FIRM * self._typical_size(n))) | _pieces(parts[n])
            for component in np.argsort(sizes).tolist():
                if sizes[component] > 0 and weak[component]:
                    yield n, component, sizes[component] <= noise, self._gain(n, noise)

    def _with_fewer_of_its_own(self, dataset: int, ending: Ending) -> Ending | None:
        """Without one of the components that a matrix alone holds, if that fits as well.

        The penalty is least in the basis of its singular vectors, so a matrix takes up any spare
        components for those, in place of the ones that it shares.
        """
        unbiased = with_l1(self.layout.problem, [0.0] * len(self._forms))._replace(revival=0.0)
        refit = partial(self._run, "als with a trade of components", unbiased, limit=100)
        if not (trades := self._trades(dataset, ending)):
            return None
        [kept] = refit([ending])
        slight = max(self._noise(dataset, kept), GENTLE * self._typical_size(dataset))
        for changes in trades:
            [traded] = refit([self._reweighted(ending, dataset, changes)])
            if traded.objective - kept.objective <= self._gain(dataset, slight):
                return traded
        return None

    def _trades(self, dataset: int, ending: Ending) -> list[dict[int, float]]:
        """New weights for a matrix: without its weakest own component, or with another's in it."""
        layout, parts = self.layout, parts_at(self.layout, ending.point)
        specs = [(layout.specs[letter], link.mode) for letter, link in layout.letters_of(dataset)]
        links = [(spec.shared, mode) for spec, mode in specs if len(spec.slots) > 1]
        sizes = np.array([part.sizes[0] for part in parts])
        held, holders = sizes[dataset] > 0, np.count_nonzero(sizes, axis=0)
        own = np.flatnonzero(held & (holders == 1))
        if len(specs) != 2 or not links or not own.size:
            return []
        (coupled, mode), trades = links[0], [{own[sizes[dataset, own].argmin()]: 0.0}]
        if (foreign := np.flatnonzero((~held & (holders > 0))[:coupled])).size:
            lines = unit_lines(parts[dataset].factors[mode][0])
            mixtures = lines[foreign] @ np.linalg.pinv(lines * held[:, None])
            nearest = np.linalg.norm(mixtures @ lines, axis=1).argmax()  # to the matrix's span
            ousted = own[np.abs(mixtures[nearest, own]).argmax()]
            trades.append({ousted: 0.0, foreign[nearest]: GENTLE * self._typical_size(dataset)})
        return trades

    def _reweighted(self, ending: Ending, dataset: int, changes: dict[int, float]) -> Ending:
        blocks, weights = self.layout.problem.split(ending.point)
        weights[dataset] = weights[dataset].copy()
        weights[dataset][0, list(changes), 0] = list(changes.values())
        return ending._replace(point=(*blocks, *weights))

    def _noise(self, dataset: int, ending: Ending) -> float:
        """The size of the largest rank-one term in noise like the residual: about σ·Σ√rows."""
        form, [loss] = self._forms[dataset], own_losses(self.layout, [ending])[dataset]
        held = np.count_nonzero(parts_at(self.layout, ending.point)[dataset].sizes)
        entries = np.prod(form.shape)
        freedom = max(entries - held * sum(form.shape), entries / 2)
        return float(np.sqrt(loss / freedom) / form.mean_weight * np.sqrt(form.shape).sum())

    def _gain(self, dataset: int, size: float) -> float:
        """What a term of this size takes off the objective."""
        precision = self.layout.problem.data.precisions[dataset]
        return float(precision * self._forms[dataset].mean_weight * size**2)


def _pieces(part: Part) -> Array:
    """Which terms resemble a larger one: splitting a term in two adds nothing to the penalty."""
    sizes = part.sizes[0]
    congruences = np.abs(product([gram(unit_lines(factor[0])) for factor in part.factors]))
    return ((congruences > ALIKE) & (sizes[:, None] < sizes)).any(axis=1)


def with_l1(problem: CoupledProblem, strengths: Sequence[float]) -> CoupledProblem:
    """Other strengths for the data sets that have a sparsity penalty; zero weights may return."""
    rules = list(problem.weight_rules)
    for n, (box, limit) in enumerate(rules):
        if box.l1 is not None:
            rules[n] = WeightRule(replace(box, l1=np.array(strengths[n], box.l1.dtype)), limit)
    revival = None if problem.revival is None else 1.0
    return problem._replace(weight_rules=tuple(rules), revival=revival)
