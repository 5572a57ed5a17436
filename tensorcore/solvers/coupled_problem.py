"""The objective of several CP models that share factors.

A point is each letter's block, and then each data set's weights as (members, rank, 1).
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from tensorcore_backends import Array, namespace

from ..algebra.arrays import Factors, conj, dot, gram, real, term_sizes, total, unit_lines
from ..algebra.equations import NormalEquations
from ..constraints.ball import norms, shrink
from ..constraints.entrywise import Box
from ..constraints.sweeps import Columns
from ..data.form import DataForm
from ..data.joint import Joint
from .als import straight_ahead, unknown_objective
from .coupling import Letter, Link, Pooled, diagonal_gram
from .cp_problem import begin_all, penalties


class WeightRule(NamedTuple):
    """How one data set's weights are updated."""

    box: Box
    """A lower bound where no factor could take a sign, and the sparsity penalty."""
    limit: float | None = None
    """A bound on their sizes, where scale would otherwise escape a factor's penalty."""

    @property
    def can_vanish(self) -> bool:
        return self.box.lower is not None or self.box.l1 is not None

    def update(self, equations: NormalEquations, weights: Array) -> Array:
        if self.can_vanish or self.limit is not None:
            return Columns.of(equations).sweep(weights, self._solve)
        return equations.minimize(weights)

    def _solve(self, target: Array, curvature: Array, position: Any) -> Array:
        weight = self.box.prox(target, curvature)
        return weight if self.limit is None else self.limit * shrink(weight / self.limit)


class CoupledProblem(NamedTuple):
    data: Joint
    letters: tuple[Letter, ...]
    weight_rules: tuple[WeightRule, ...]
    order: tuple[int, ...]
    """The data sets, costliest first. The first is read only twice in a sweep."""
    revival: float | None = None
    """Under a sparsity penalty: 1 if a weight that starts at zero may return, else 0. As a number,
    it lets all stages share one compiled step."""
    exact: bool = False
    descends: bool = True

    @property
    def sparse_sets(self) -> list[int]:
        """The data sets whose weights have a sparsity penalty."""
        return [n for n, rule in enumerate(self.weight_rules) if rule.box.l1 is not None]

    def split(self, point: Factors) -> tuple[list[Array], list[Array]]:
        """The blocks and the weights."""
        return list(point[: len(self.letters)]), list(point[len(self.letters) :])

    def factors(self, blocks: list[Array]) -> list[list[Array]]:
        """Each data set's factors, without its weights."""
        found: list[list[Array]] = [[None] * len(form.shape) for form in self.data.forms]
        for letter, block in zip(self.letters, blocks, strict=True):
            for link in letter.links:
                found[link.dataset][link.mode] = link.read(block)
        return found

    def models(self, point: Factors) -> list[Factors]:
        """Each data set's CP model, its weights in the first factor."""
        blocks, weights = self.split(point)
        pairs = zip(self.factors(blocks), weights, strict=True)
        return [(first * sizes, *others) for (first, *others), sizes in pairs]

    def begin(self, point: Factors) -> tuple[Factors, Any, Array]:
        xp, (given, weights) = namespace(point[0]), self.split(point)
        blocks, memories = begin_all(tuple(letter.rule for letter in self.letters), tuple(given))
        allowed = tuple(
            None if self.revival is None else xp.where(w != 0, xp.ones_like(w), self.revival)
            for w in weights
        )
        return (*blocks, *weights), (memories, allowed), unknown_objective(point)

    def extrapolate(self, point: Factors, previous: Factors, momentum: Array) -> Factors:
        return straight_ahead(point, previous, momentum)

    def sweep(self, point: Factors, memory: Any) -> tuple[Factors, Any, Array]:
        memories, allowed = memory
        sweep = _Sweep(self, point, list(memories))
        sweep.update_letters()
        losses = [sweep.update_weights(dataset, mask) for dataset, mask in enumerate(allowed)]
        sweep.relieve_penalties()
        point = (*sweep.blocks, *sweep.weights)
        loss = self.loss(point) if self.exact else self._pooled(losses)
        return point, (tuple(sweep.memories), allowed), loss + self.penalty(point)

    def losses(self, point: Factors) -> list[Array]:
        """Each data set's own, from its residual."""
        pairs = zip(self.data.forms, self.models(point), strict=True)
        return [form.cp_loss(model) for form, model in pairs]

    def loss(self, point: Factors) -> Array:
        return self._pooled(self.losses(point))

    def penalty(self, point: Factors) -> Array | int:
        blocks, weights = self.split(point)
        found = penalties(tuple(letter.rule for letter in self.letters), tuple(blocks))
        for letter, block in zip(self.letters, blocks, strict=True):
            if letter.tie is not None:
                found = found + dot(strain := letter.tie @ block, strain)
        for rule, sizes, precision in zip(
            self.weight_rules, weights, self.data.precisions, strict=True
        ):
            if rule.box.l1 is not None:
                found = found + precision * rule.box.penalty(sizes)
        return found

    def term_sizes(self, point: Factors) -> Array:
        return self._pooled([term_sizes(model) for model in self.models(point)])

    def _pooled(self, values: list[Array]) -> Array:
        return total([p * value for p, value in zip(self.data.precisions, values, strict=True)])


class _Sweep:
    """The working state of one sweep.

    A data set's factor changes only right after that set gave the equations for it. So the partial
    products in its dimension tree never go stale, and its last equations give its loss.
    """

    def __init__(self, problem: CoupledProblem, point: Factors, memories: list[Any]) -> None:
        self.problem, self.memories = problem, memories
        self.blocks, self.weights = problem.split(point)
        self._factors = problem.factors(self.blocks)
        self._streams = list(map(_endless_equations, problem.data.forms, self._factors))
        self._latest: dict[int, tuple[int, NormalEquations]] = {}

    def update_letters(self) -> None:
        """Each once, in the order in which the data sets' dimension trees reach them."""
        letters = self.problem.letters
        waiting = {link[:2]: n for n, letter in enumerate(letters) for link in letter.links}
        for leader in self.problem.order:
            while any(dataset == leader for dataset, _ in waiting):
                mode, equations = next(self._streams[leader])
                if (position := waiting.get((leader, mode))) is None:
                    continue
                for dataset, own, *_ in letters[position].links:
                    del waiting[dataset, own]
                    found = equations if dataset == leader else self._seek(dataset, own)
                    self._latest[dataset] = own, found
                self._update(position)

    def update_weights(self, dataset: int, allowed: Array | None) -> Array:
        """Returns the data set's loss."""
        mode, latest = self._latest[dataset]
        equations = _for_weights(latest, self._factors[dataset][mode])
        if allowed is not None:
            equations = _scaled(equations, allowed)
        weights = self.problem.weight_rules[dataset].update(equations, self.weights[dataset])
        self.weights[dataset] = weights
        return self.problem.data.forms[dataset].norm_squared + equations.cost(weights)

    def relieve_penalties(self) -> None:
        """Shorten penalized lines as far as the weights' limits allow. The loss stays the same.

        Alternating updates would make this move only at the pace of the penalties.
        """
        xp, rules = namespace(self.blocks[0]), self.problem.weight_rules
        for position, letter in enumerate(self.problem.letters):
            if not letter.shrinks:
                continue
            needs = []
            for link in letter.links:
                weights = self.weights[link.dataset]
                used = xp.astype(xp.abs(weights), weights.dtype) / rules[link.dataset].limit
                needs.append(real(link.placed(used)))
            most = xp.max(xp.stack(needs), axis=0)
            scale = xp.astype(xp.where(most > 0, most, 1.0), self.blocks[position].dtype)
            self.blocks[position] = self.blocks[position] * scale
            for link in letter.links:
                self.weights[link.dataset] = self.weights[link.dataset] / link.picked(scale)

    def _seek(self, dataset: int, mode: int) -> NormalEquations:
        return next(equations for found, equations in self._streams[dataset] if found == mode)

    def _update(self, position: int) -> None:
        letter, block = self.problem.letters[position], self.blocks[position]
        pooled, first = self._pool(letter, block), letter.links[0]
        if letter.private and self.problem.weight_rules[first.dataset].can_vanish:
            pooled = self._reviving(pooled, first, block)
        if letter.tie is not None:
            block = unit_lines(block)
            pooled = pooled.plus((letter.tie.mT @ letter.tie)[None, ..., None]).on_sphere(block)
        block, self.memories[position] = pooled.solve(letter.rule, block, self.memories[position])
        if letter.normalized:
            lengths = namespace(block).astype(norms(block), block.dtype)
            for link in letter.links:
                self.weights[link.dataset] = self.weights[link.dataset] * link.picked(lengths)
        if letter.normalized or letter.tie is not None:
            block = unit_lines(block)
        self.blocks[position] = block
        for link in letter.links:
            self._factors[link.dataset][link.mode] = link.read(block)

    def _pool(self, letter: Letter, block: Array) -> Pooled:
        xp, problem = namespace(block), self.problem
        parts, ridges = [], []
        for link in letter.links:
            weights, l1 = self.weights[link.dataset], problem.weight_rules[link.dataset].box.l1
            precision = 1.0 if letter.private else problem.data.precisions[link.dataset]
            parts.append(_scaled(self._latest[link.dataset][1], weights, precision))
            if letter.normalized and l1 is not None:
                # l1·|w|·‖a‖ ≤ l1·|w|·(‖a‖² + 1)/2, with equality where the line has norm 1.
                sizes = xp.astype(xp.abs(weights), block.dtype)
                ridges.append(link.placed(precision * l1 / 2 * sizes))
        pooled = Pooled.of(letter.links, parts)
        return pooled.plus(diagonal_gram(total(ridges))) if ridges else pooled

    def _reviving(self, pooled: Pooled, link: Link, block: Array) -> Pooled:
        """A private line of weight 0 is free. It turns to the residual, so that it can return."""
        weights = self.weights[link.dataset]
        idle = namespace(block).astype(weights == 0, block.dtype)
        residual = self._latest[link.dataset][1].descent(weights * link.read(block))
        return pooled.plus(diagonal_gram(idle), idle * unit_lines(link.back(residual)))


def _endless_equations(
    form: DataForm, factors: list[Array]
) -> Iterator[tuple[int, NormalEquations]]:
    while True:
        yield from form.cp_equations(factors)


def _scaled(equations: NormalEquations, weights: Array, precision: float = 1.0) -> NormalEquations:
    """The equations for a factor whose lines are multiplied by `weights`."""
    left = precision * conj(weights)
    outer = left[..., None] * weights[:, None, ...]
    return NormalEquations(outer * equations.gram, left * equations.rhs)


def _for_weights(equations: NormalEquations, factor: Array) -> NormalEquations:
    """The equations for weights that multiply the lines of `factor`."""
    xp = namespace(factor)
    if equations.shared:
        grams = equations.gram * gram(factor)[..., None]
    else:
        terms = conj(factor)[:, :, None, :] * equations.gram * factor[:, None, ...]
        grams = xp.sum(terms, axis=3, keepdims=True)
    return NormalEquations(grams, xp.vecdot(factor, equations.rhs)[..., None])
