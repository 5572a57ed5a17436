"""Passes over a tensor in blocks."""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from time import perf_counter

import numpy as np

from tensorcore_backends import Array

from ..algebra.stored import Stored
from . import tile_products
from .blocks import Block, Blocks, Task, Term
from .form import TuckerFactors
from .memory import Budget
from .tile_products import Modes
from .tiles import Recipe, Request, on_a_worker


class Stream:
    """Tiles are computed on where the recipe says. Their sums, and the solvers, are on the host."""

    def __init__(
        self, blocks: Blocks, shape: tuple[int, ...], recipe: Recipe, budget: Budget
    ) -> None:
        self.blocks, self.shape, self.recipe, self.budget = blocks, shape, recipe, budget
        self.template = np.empty(0, recipe.dtype)
        # Narrow types are measured as doubles: weights, and the data as stored, may be such.
        self.tile_entries = budget.tile // max(self.template.itemsize, 8)
        self.room = budget.sums // np.result_type(self.template, np.float64).itemsize
        """How many numbers a pass may add up."""

    def following(self, recipe: Recipe) -> "Stream":
        return Stream(self.blocks, self.shape, recipe, self.budget)

    def add_up(self, terms: Callable[[Block], list[Term]]) -> list[Array]:
        """One pass, with results in double precision."""
        if self.blocks.remote:
            terms = partial(on_a_worker, self.recipe, terms)
        task = Task(terms, self.shape, self.recipe.axes, self.tile_entries)
        started, totals = perf_counter(), self.blocks.add_up(task)
        self.blocks.passes.append(perf_counter() - started)
        return [total.values for total in totals]

    def compute(self, request: Request) -> list[Array]:
        """One pass, with results in the precision of the fit."""
        real = np.finfo(self.template.dtype).dtype
        return [
            total.astype(self.template.dtype if np.iscomplexobj(total) else real, copy=False)
            for total in self.add_up(partial(self.recipe.terms, request))
        ]

    def image(self, factors: TuckerFactors, kept: Modes) -> Stored:
        """The weighted data, projected on the factors of all modes but those that are `kept`."""
        self.require(self.image_entries(factors, kept), "the data projected on all factors but one")
        [values] = self.compute(Request(tile_products.images, factors, ((kept,),)))
        return Stored(values, tuple(range(len(factors))))

    def image_entries(self, factors: TuckerFactors, kept: Modes) -> int:
        members = max(len(factor) for factor in factors if factor is not None)
        pairs = enumerate(zip(factors, self.shape, strict=True))
        return members * prod(n if f is None or m in kept else f.shape[1] for m, (f, n) in pairs)

    def holds_a_core(self, sizes: Sequence[int]) -> bool:
        """Whether there is room for one of these sizes, and it is smaller than the data."""
        return prod(sizes) <= min(self.room, max(prod(self.shape) // 4, 2**17))

    def require(self, entries: int, what: str) -> None:
        """Refuse sums that, with their copies, could not be held."""
        needed = 4 * entries * np.result_type(self.template, np.float64).itemsize
        self.budget.require(needed, what, "lower the ranks")

    def leading(self, modes: Sequence[int], entries: Callable[[Modes], int]) -> Modes:
        """The most modes that can share one pass, given the `entries` of their partial product.

        They are the slowest in memory, so that each tile adds to only a small part of it.
        """
        ordered = tuple(mode for mode in self.recipe.axes if mode in modes)
        groups = (ordered[:count] for count in range(len(ordered) - 1, 1, -1))
        fitting = (group for group in groups if entries(group) <= self.room)
        return () if self.blocks.remote else next(fitting, ())
