"""What `tucker` and `tucker_batch` share: checking the request, and the problem that it poses."""

from collections.abc import Mapping
from math import prod
from typing import Any, NamedTuple

import numpy as np

from ..algebra.operands import moved_to
from ..constraints import Constraint, Nonnegative
from ..constraints.binding import BoundMode, CoreRule, bind, bind_core, parse
from ..constraints.rule import Free
from ..data.complete import Complete
from ..data.source import Prepared, Source
from ..errors import check_integer, check_mode
from ..models import Tucker
from ..solvers import ALS
from ..solvers.hooi import HOOI, OrthogonalTucker
from ..solvers.tucker_problem import TuckerProblem
from .options import check_init

LONGEST_WHOLE_MODE = 20_000
"""A mode that is left whole gets the identity as its factor, which must fit in memory."""


class Layout(NamedTuple):
    """A Tucker model's sizes and constraints, made ready for one fit."""

    sizes: tuple[int, ...]
    bound: dict[int, BoundMode]
    """By mode, for those that have a factor."""
    core_rule: CoreRule | None
    confines_core: bool
    unit: float
    """What the fitted core must be multiplied by."""
    orthogonal: bool
    """Whether there are neither constraints nor weights, so that orthogonal iteration applies."""

    @property
    def modes(self) -> tuple[int, ...]:
        return tuple(self.bound)

    def parameters(self, shape: tuple[int, ...]) -> int:
        return prod(self.sizes) + sum(self.sizes[mode] * shape[mode] for mode in self.bound)

    @property
    def solver(self) -> ALS:
        return HOOI() if self.orthogonal else ALS()

    @property
    def tolerances(self) -> tuple[float, float]:
        """The default one, and the one that it eases to."""
        return 1e-6, 1e-4 if self.orthogonal else 1e-5


class Request(NamedTuple):
    sizes: tuple[int, ...]
    constraints: dict[int, tuple[Constraint, ...]]
    """By mode, for those that have a factor."""
    core_constraints: Any

    def arguments(self) -> dict[str, Any]:
        """The same request, as arguments of `tucker`."""
        ranks = {mode: self.sizes[mode] for mode in self.constraints}
        given = {"constraints": self.constraints, "core_constraints": self.core_constraints}
        return {"ranks": ranks, **given}

    def pose(
        self, prepared: Prepared, dtype: str
    ) -> tuple[OrthogonalTucker | TuckerProblem, Layout]:
        form, layout = prepared.form, self._bind(prepared, dtype)
        if layout.orthogonal:
            return OrthogonalTucker(form, layout.modes), layout
        rules = moved_to(tuple(mode.rule for mode in layout.bound.values()), form.template)
        core_rule = moved_to(layout.core_rule, form.template)
        descends = all(mode.traits.measurable for mode in layout.bound.values())
        problem = TuckerProblem(form, layout.modes, rules, core_rule, layout.confines_core)
        return problem._replace(descends=descends), layout

    def _bind(self, prepared: Prepared, dtype: str) -> Layout:
        form, unit, weight_unit = prepared
        unscaled = bind_core(self.core_constraints, self.sizes, dtype)
        penalized = unscaled is not None and unscaled.penalized
        per_mode = [self.constraints.get(mode, ()) for mode in range(len(self.sizes))]
        every = bind(per_mode, form.shape, self.sizes, dtype, unit, penalized, weight_unit)
        bound = {mode: every[mode] for mode in self.constraints}
        share = unit / prod(mode.unit for mode in every)
        core_rule = bind_core(self.core_constraints, self.sizes, dtype, unit, share, weight_unit)
        escapes = any(mode.traits.is_penalty for mode in every)
        free = core_rule is None and all(isinstance(mode.rule, Free) for mode in every)
        orthogonal = free and isinstance(form, Complete)
        return Layout(self.sizes, bound, core_rule, escapes and not penalized, share, orthogonal)


def check_request(
    source: Source, ranks: Any, constraints: Any, core_constraints: Any, init: str | Tucker
) -> Request:
    wanted = check_ranks(ranks, source)
    sizes = tuple(rank or size for rank, size in zip(wanted, source.shape, strict=True))
    if not any(wanted):
        raise ValueError("ranks leaves every mode whole; give a rank for at least one")
    if isinstance(init, Tucker):
        check_init(source, init, init.ranks, sizes)
    per_mode = parse(constraints, len(sizes), source.labels)
    for mode, rank in enumerate(wanted):
        if rank is None and per_mode[mode] and isinstance(constraints, Mapping):
            raise ValueError(
                f"constraints names mode {mode}, which ranks leaves whole; give it a rank"
            )
    bare = isinstance(constraints, str | Nonnegative) and per_mode[0] == (Nonnegative(),)
    on_core = constraints if bare and core_constraints is None else core_constraints
    return Request(
        sizes, {mode: per_mode[mode] for mode, rank in enumerate(wanted) if rank}, on_core
    )


def check_ranks(ranks: Any, source: Source) -> tuple[int | None, ...]:
    """One rank or None for each mode, from one for all, a sequence, or `{mode: rank}`."""
    shape = source.shape
    if isinstance(ranks, Mapping):
        by_mode = {check_mode(mode, len(shape), source.labels): r for mode, r in ranks.items()}
        ranks = [by_mode.get(mode) for mode in range(len(shape))]
    elif isinstance(ranks, str) or np.ndim(ranks) == 0:
        ranks = [check_integer("ranks", ranks)] * len(shape)
    if len(ranks) != len(shape):
        raise ValueError(
            f"ranks must have one entry for each of the {len(shape)} modes, got {ranks}"
        )
    checked = tuple(
        r if r is None else check_integer(f"ranks[{m}]", r) for m, r in enumerate(ranks)
    )
    for mode, (rank, size) in enumerate(zip(checked, shape, strict=True)):
        if rank is None and size > LONGEST_WHOLE_MODE:
            raise ValueError(
                f"mode {mode} has size {size}, and only up to {LONGEST_WHOLE_MODE} can be left "
                "whole; a rank equal to the product of the other ranks gives the same fit"
            )
        if rank is not None and rank > size:
            raise ValueError(f"ranks[{mode}] is {rank} but mode {mode} has size {size}; lower it")
    return checked
