"""Which variants apply to a complete tensor, in which roles of its modes, and at what cost."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from math import comb, prod
from typing import NamedTuple

import numpy as np

from tensorcore_backends import Array

from ...algebra.arrays import Factors
from .compound import compound_cost, compound_factors, compound_obstacle
from .eigenspaces import eigenspace_factors, single_pencil_factors
from .koszul import koszul_cost, koszul_factors, koszul_obstacle
from .normal_form import normal_form_cost, normal_form_factors, normal_form_obstacle
from .pencil import Grouping, split_rank_one
from .settings import Algebraic, ConditionError
from .subspaces import compress, merge, merged_lengths

Shape = tuple[int, ...]

_ROLES_PER_VARIANT = 6


class Route(NamedTuple):
    """One way to an estimate of the factors, in which rows that it does not reach are zero."""

    description: str
    cost: float
    """In floating-point operations, roughly."""
    run: Callable[[np.random.Generator], Factors]


class Variant(NamedTuple):
    """A method for a third-order core in which no mode is longer than the rank."""

    description: str
    obstacle: Callable[[Shape, int], str | None]
    cost: Callable[[Shape, int], float]
    factors: Callable[[Array, int, np.random.Generator], Factors]


def _pencil_obstacle(shape: Shape, rank: int) -> str | None:
    if min(shape[:2]) < rank or shape[2] < 2:
        return "a pencil needs two modes as long as the rank, and two slices"
    return None


def _pencil_cost(shape: Shape, rank: int) -> float:
    return 500 * rank**3 + 20 * rank**2 * shape[2] ** 2


def _minors_obstacle(shape: Shape, rank: int) -> str | None:
    squares = comb(shape[0], 2) * comb(shape[1], 2)
    if shape[2] < rank or squares < comb(rank, 2):
        return f"the compound variant needs fibres as long as the rank, and {comb(rank, 2)} minors"
    return compound_obstacle(squares, rank)


def _minors_cost(shape: Shape, rank: int) -> float:
    return compound_cost(shape[0], shape[1], rank)


_VARIANTS = {
    "pencil": Variant("one pencil", _pencil_obstacle, _pencil_cost, single_pencil_factors),
    "eigenspaces": Variant("several pencils", _pencil_obstacle, _pencil_cost, eigenspace_factors),
    "compound": Variant("2×2 minors", _minors_obstacle, _minors_cost, compound_factors),
    "koszul": Variant("Koszul flattening", koszul_obstacle, koszul_cost, koszul_factors),
    "normal-form": Variant(
        "normal form", normal_form_obstacle, normal_form_cost, normal_form_factors
    ),
}


class Plan(NamedTuple):
    choices: list[tuple[Variant, Grouping]]
    """The most promising first."""
    obstacles: list[str]


@lru_cache(maxsize=1024)
def plan(shape: Shape, rank: int, settings: Algebraic) -> Plan:
    """From the shape alone, the variants and roles that apply, and what stops the others."""
    named = _VARIANTS.get(settings.variant)
    variants = [named] if named else [v for name, v in _VARIANTS.items() if name != "pencil"]
    cores = {g: core_shape(shape, g, rank) for g in settings.groupings(len(shape))}
    choices, obstacles = [], []
    for variant in variants:
        found = {grouping: variant.obstacle(core, rank) for grouping, core in cores.items()}
        usable = [grouping for grouping, obstacle in found.items() if obstacle is None]
        usable.sort(key=lambda grouping: _drawback(variant, cores[grouping], rank))
        # With its rows and columns exchanged, a route would mostly repeat itself.
        first = [g for n, g in enumerate(usable) if (g[1], g[0], g[2]) not in usable[:n]]
        ordered = dict.fromkeys(first + usable)
        choices += [(variant, grouping) for grouping in ordered][:_ROLES_PER_VARIANT]
        if found and not usable:
            obstacles.append(max(map(str, found.values()), key=lambda text: "size limit" in text))
    return Plan(choices, obstacles)


def core_shape(shape: Shape, grouping: Grouping, rank: int) -> Shape:
    return tuple(min(length, rank) for length in merged_lengths(shape, grouping))


def _drawback(variant: Variant, core: Shape, rank: int) -> tuple[int, float]:
    """A larger core keeps more of the data; among equals the cheapest wins."""
    return -prod(core), variant.cost(core, rank)


def complete_routes(tensor: Array, ranks: Shape, rank: int, settings: Algebraic) -> Iterator[Route]:
    """The routes for a complete tensor whose unfoldings have the given ranks."""
    for variant, grouping in plan(ranks, rank, settings).choices:
        cost = variant.cost(core_shape(ranks, grouping, rank), rank) + 12 * tensor.size * rank
        run = partial(_run_variant, variant, tensor, grouping, rank)
        yield Route(variant.description, cost, run)


def _run_variant(
    variant: Variant, tensor: Array, grouping: Grouping, rank: int, rng: np.random.Generator
) -> Factors:
    core, bases = compress(merge(tensor, grouping), rank)
    if variant.obstacle(core.shape, rank):
        raise ConditionError(
            f"the data are rank-deficient: the unfoldings used have ranks {core.shape}, "
            f"too low for rank {rank}"
        )
    merged = variant.factors(core, rank, rng)
    split = [
        split_rank_one(lines @ basis.T, [tensor.shape[mode] for mode in group])
        for lines, basis, group in zip(merged, bases, grouping, strict=True)
    ]
    return in_mode_order(sum(split, ()), grouping)


def in_mode_order(factors: Sequence[Array], grouping: Grouping) -> Factors:
    return tuple(factors[position] for position in np.argsort(sum(grouping, ())))
