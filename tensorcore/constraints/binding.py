"""From the constraints that a caller gives to the rules that a solver runs."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tensorcore_backends import Array

from ..models import RowConstraint
from .base import Constraint, Structure
from .elementary import L1, Bounded, Nonnegative, Ridge, Zeros
from .entrywise import Box, CoreRule, EntrywiseRule
from .host import OnHost
from .parsing import from_row_constraints, parse, parse_entry, to_row_constraints
from .profiles import Limits, Roughness, ShapeRule, SmoothRule
from .rule import Free, Ridged, Rule, Traits
from .terms import Shape, Terms

__all__ = ["BoundMode", "CoreRule", "bind", "bind_core", "from_row_constraints", "parse"]


class _Unstructured(Structure):
    """Stands in where a mode has elementary constraints only."""

    def rule(self, terms: Terms) -> Rule:
        if terms.roughness:
            return OnHost(SmoothRule(Limits.of(terms), Roughness.of(terms)), penalized=True)
        if terms.shape != Shape.ANY:
            return OnHost(ShapeRule(Limits.of(terms), terms.ball), penalized=bool(terms.l1))
        if terms.has_bounds or terms.l1 or terms.zeros is not None or terms.ball:
            return EntrywiseRule(Box.of(terms), terms.ball)
        return Free()


@dataclass(frozen=True, eq=False)
class BoundMode:
    """A mode's constraints, made ready for one fit."""

    rule: Rule
    traits: Traits
    row_constraints: tuple[RowConstraint, ...]
    structure: Structure
    terms: Terms

    @property
    def unit(self) -> float:
        """What the fitted factor must be multiplied by: its share of the data's unit."""
        return self.terms.share

    @property
    def confined(self) -> bool:
        """Whether the columns are held to norm ≤ 1. A start is best given norm 1 there."""
        return self.terms.ball

    def parameters(self, factor: Array, memory: Any = None) -> dict[str, Array]:
        """The atoms, poles or coefficients of a final rows × rank NumPy factor.

        `memory` is the rule's last, on the host, with its components in any order. Only
        `Parametric` uses it; without it, the parameters are searched for anew.
        """
        return self.structure.parameters(self.terms, np.asarray(factor).T, memory)


def bind(
    per_mode: Sequence[Sequence[Constraint]],
    shape: Sequence[int],
    ranks: Sequence[int],
    dtype: str,
    unit: float = 1.0,
    also_penalized: bool = False,
    weight_unit: float = 1.0,
) -> tuple[BoundMode, ...]:
    """The rule of each mode, for data that were divided by `unit`, a power of two.

    `also_penalized` says that scale could escape from elsewhere, such as a Tucker core. The modes'
    units multiply to `unit` if one of them carries the scale, and are all 1 otherwise. The entry
    weights were divided by `weight_unit`.
    """
    merged = []
    for mode, (constraints, rows, rank) in enumerate(zip(per_mode, shape, ranks, strict=True)):
        with _naming(f"constraints of mode {mode}"):
            structure = _structure_of(constraints)
            terms = _merge(constraints, Terms(rows, rank, dtype))
            merged.append((structure, terms, structure.traits(terms)))
    carriers = [m for m, (*_, t) in enumerate(merged) if t.penalized and not t.pins_scale]
    shares = dict(zip(carriers, _split(unit, len(carriers)), strict=True))
    confined = also_penalized or bool(carriers)
    bound = []
    for mode, (structure, terms, traits) in enumerate(merged):
        ball = confined and not (traits.penalized or traits.fixes_scale)
        terms = replace(
            terms.rescaled(unit * math.sqrt(weight_unit), shares.get(mode, 1.0)), ball=ball
        )
        with _naming(f"constraints of mode {mode}"):
            rule = structure.rule(terms)
        if terms.ridge:
            rule = Ridged(rule, terms.real_array(terms.ridge))
        bound.append(BoundMode(rule, traits, to_row_constraints(per_mode[mode]), structure, terms))
    return tuple(bound)


def bind_core(
    core_constraints: Any,
    core_shape: Sequence[int],
    dtype: str,
    unit: float = 1.0,
    share: float | None = None,
    weight_unit: float = 1.0,
) -> CoreRule | None:
    """The rule of a Tucker core, or None if it is free.

    The data were divided by `unit`, and the core is divided by `share` (by default all of it).
    """
    constraints = parse_entry(core_constraints, "core_constraints")
    if not constraints:
        return None
    with _naming("core_constraints"):
        flat = [_for_flat_core(constraint, tuple(core_shape)) for constraint in constraints]
        terms = _merge(flat, Terms(math.prod(core_shape), 1, dtype))
    penalized = terms.traits().penalized
    terms = terms.rescaled(unit * math.sqrt(weight_unit), unit if share is None else share)
    return CoreRule(Box.of(terms), terms.real_array(terms.ridge), penalized)


def _for_flat_core(constraint: Constraint, shape: tuple[int, ...]) -> Constraint:
    if isinstance(constraint, (Nonnegative, Bounded, L1, Ridge)):
        return constraint
    if not isinstance(constraint, Zeros):
        raise ValueError(
            f"{type(constraint).__name__} is not supported on a core; "
            "use Nonnegative, Bounded, Zeros, L1 or Ridge"
        )
    if constraint.mask.shape != shape:
        raise ValueError(
            f"the mask of Zeros has shape {constraint.mask.shape} but must have the core's, {shape}"
        )
    return Zeros(constraint.mask.reshape(-1, 1))


@contextmanager
def _naming(argument: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{argument}: {error}") from error


def _structure_of(constraints: Sequence[Constraint]) -> Structure:
    structure = next((item for item in constraints if isinstance(item, Structure)), None)
    if structure is None:
        return _Unstructured()
    for other in constraints:
        if other != structure and not isinstance(other, structure.companions):
            known = ", ".join(kind.__name__ for kind in structure.companions) or "nothing"
            raise ValueError(
                f"{type(structure).__name__} cannot be combined with {type(other).__name__}; "
                f"drop one of them ({type(structure).__name__} combines with {known})"
            )
    return structure


def _merge(constraints: Sequence[Constraint], terms: Terms) -> Terms:
    for constraint in constraints:
        if constraint.needs_real and terms.is_complex:
            raise ValueError(
                f"{type(constraint).__name__} needs real data, as complex numbers have no order; "
                "drop it, or fit the real part or the magnitudes"
            )
        terms = constraint.add_to(terms)
    if not terms.lower < terms.upper:
        raise ValueError(
            f"the bounds leave no room: at least {terms.lower}, at most {terms.upper}; widen them"
        )
    if terms.zeros is not None and terms.zeros.any() and not terms.lower <= 0 <= terms.upper:
        raise ValueError(
            f"Zeros contradicts the bounds {terms.lower} and {terms.upper}; let them include 0"
        )
    return terms


def _split(unit: float, count: int) -> list[float]:
    """`count` nearly equal powers of two whose product is `unit`."""
    exponent = round(math.log2(unit))
    return [2.0 ** ((exponent + part) // count) for part in range(count)]
