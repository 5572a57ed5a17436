"""The routes for a tensor with missing fibres (Sørensen and De Lathauwer, 2019).

Both find the factor along the fibres first: from all observed 2×2 patterns, or from a wholly
observed subtensor. Unmixing the fibres with it leaves one rank-one completion per component.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from tensorcore_backends import Array

from ...algebra.arrays import Factors
from .completion import completion_cost, split_observed, split_part
from .compound import compound_cost, compound_obstacle, rank_one_mixtures
from .pattern import count_squares, observed_blocks, whole_fibres
from .pencil import Grouping, split_rank_one
from .routes import Route, complete_routes, in_mode_order, plan
from .settings import Algebraic, ConditionError
from .subspaces import leading_svd, merge, merged_lengths, numerical_rank

_BLOCKS_TRIED = 2


@dataclass(frozen=True)
class Sampled:
    """A tensor seen as a matrix of fibres, of which those marked in `fibres` are whole."""

    tensor: Array
    grouping: Grouping
    fibres: Array
    rank: int

    @property
    def length(self) -> int:
        return merged_lengths(self.tensor.shape, self.grouping)[2]

    @cached_property
    def cube(self) -> Array:
        return merge(self.tensor, self.grouping)

    @cached_property
    def svd(self) -> tuple[Array, Array, Array]:
        """Of the whole fibres, one to a row."""
        return leading_svd(self.cube[self.fibres], self.rank)

    def lengths(self, *roles: int) -> list[int]:
        return [self.tensor.shape[mode] for role in roles for mode in self.grouping[role]]

    def unmixing_cost(self) -> float:
        passes: float = 8 * self.tensor.size * min(self.length, self.rank + 10)
        return passes + self.rank * completion_cost(*self.fibres.shape)

    def from_minors(self, rng: np.random.Generator) -> Factors:
        left, values, right = self.svd
        rank, found = self.rank, numerical_rank(values, self.rank)
        if found < rank:
            raise ConditionError(
                f"the data are rank-deficient: the observed fibres span {found} dimensions, "
                f"fewer than the rank, {rank}"
            )
        basis = np.zeros((*self.fibres.shape, rank), left.dtype)
        basis[self.fibres] = left[:, :rank]
        unmixing = rank_one_mixtures(basis, self.fibres, rng)
        third = np.linalg.solve(unmixing, values[:rank, None] * right[:rank])
        return self._completed(basis @ unmixing, third)

    def from_block(
        self, rows: Array, columns: Array, inner: Algebraic, rng: np.random.Generator
    ) -> Factors:
        block = self.cube[np.ix_(rows, columns)]
        route = next(complete_routes(block, block.shape, self.rank, inner))
        first, second, third = route.run(rng)
        norms = np.linalg.norm(third, axis=1, keepdims=True)
        if np.linalg.matrix_rank(third / norms, rtol=1e-6) == self.rank:
            return self._completed(self.cube @ np.linalg.pinv(third / norms), third / norms)
        # The fibres cannot be unmixed, so the closing solves must grow the block row by row.
        factors = split_part(first, rows, self.lengths(0))
        factors += split_part(second, columns, self.lengths(1))
        return in_mode_order(factors + split_rank_one(third, self.lengths(2)), self.grouping)

    def _completed(self, unmixed: Array, third: Array) -> Factors:
        lines = unmixed.reshape(-1, self.rank).T
        factors = split_observed(lines, self.fibres.ravel(), self.lengths(0, 1))
        return in_mode_order(factors + split_rank_one(third, self.lengths(2)), self.grouping)


def sampled_views(tensor: Array, mask: Array, rank: int, settings: Algebraic) -> list[Sampled]:
    """The ways to see the tensor as sampled fibres, those that keep most entries first."""
    found = whole_fibres(mask, tensor.shape, settings.groupings(tensor.ndim))
    return [Sampled(tensor, grouping, fibres, rank) for grouping, fibres in found if fibres.any()]


def fibre_routes(view: Sampled, settings: Algebraic) -> Iterator[Route | str]:
    """The routes that the view allows, and in words what stops the others."""
    if settings.variant in ("auto", "compound"):
        yield _minors_route(view)
    if settings.variant != "compound":
        yield from _subtensor_routes(view, Algebraic(settings.variant))


def _minors_route(view: Sampled) -> Route | str:
    if view.length < view.rank:
        return f"the rank is too high for 2×2 patterns of fibres of length {view.length}"
    rows, columns = view.fibres.shape
    cost = compound_cost(rows, columns, view.rank) + view.unmixing_cost()
    obstacle = compound_obstacle(count_squares(view.fibres), view.rank)
    return obstacle or Route("observed 2×2 minors", cost, view.from_minors)


def _subtensor_routes(view: Sampled, inner: Algebraic) -> Iterator[Route | str]:
    options = []
    for rows, columns in observed_blocks(view.fibres):
        shape = tuple(min(size, view.rank) for size in (len(rows), len(columns), view.length))
        if choices := plan(shape, view.rank, inner).choices:
            variant, grouping = choices[0]
            cost = variant.cost(merged_lengths(shape, grouping), view.rank) + view.unmixing_cost()
            run = partial(view.from_block, rows, columns, inner)
            options.append((shape, Route(f"observed subtensor, {variant.description}", cost, run)))
    options.sort(key=lambda option: -np.prod(option[0]))
    yield from (route for _, route in options[:_BLOCKS_TRIED])
    if not options:
        yield f"no wholly observed subtensor was found that is large enough for rank {view.rank}"
