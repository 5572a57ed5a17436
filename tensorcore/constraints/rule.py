"""The seam between solvers and constraints."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from tensorcore_backends import Array, namespace

from ..algebra.arrays import dot, identity
from ..algebra.equations import NormalEquations


class Rule(Protocol):
    """How one factor is updated under all of its constraints together.

    A rule is a tree (see `tensorcore_backends.trees`), built with NumPy arrays in the fit's
    precision and then moved to the backend. Its methods are pure and never branch on values.
    Factors are (members, rank, rows). `memory` is a tree of whatever the rule carries between
    updates, such as ADMM's duals; each of its arrays has the members along axis 0.
    """

    def begin(self, factor: Array) -> tuple[Array, Any]:
        """The feasible factor nearest to `factor`, or one near it, and a first memory."""

    def update(self, equations: NormalEquations, factor: Array, memory: Any) -> tuple[Array, Any]:
        """A feasible factor that minimizes, or nearly, the loss plus the penalty.

        `factor` is the warm start. After an extrapolation it need not be feasible.
        """

    def penalty(self, factor: Array) -> Array:
        """What a feasible factor adds to the objective, for each member."""


class Unpenalized:
    """A base for rules that add nothing to the objective."""

    def penalty(self, factor: Array) -> Array:
        xp = namespace(factor)
        return xp.zeros_like(xp.abs(factor[:, 0, 0]))


@dataclass(frozen=True)
class Free(Unpenalized):
    """No constraint."""

    def begin(self, factor: Array) -> tuple[Array, Any]:
        return factor, ()

    def update(self, equations: NormalEquations, factor: Array, memory: Any) -> tuple[Array, Any]:
        return equations.minimize(factor), memory


@dataclass(frozen=True)
class Ridged:
    """Any rule, with strength·‖factor‖² added to its loss."""

    rule: Rule
    strength: Array

    def begin(self, factor: Array) -> tuple[Array, Any]:
        return self.rule.begin(factor)

    def update(self, equations: NormalEquations, factor: Array, memory: Any) -> tuple[Array, Any]:
        ridge = self.strength * identity(factor.shape[1], factor)[..., None]
        return self.rule.update(equations._replace(gram=equations.gram + ridge), factor, memory)

    def penalty(self, factor: Array) -> Array:
        return self.rule.penalty(factor) + self.strength * dot(factor, factor)


class Traits(NamedTuple):
    """What a fit must know about a mode's constraints, beyond how to update it."""

    penalized: bool = False
    """There is a penalty or a bound, which scale could escape by moving into other modes."""
    fixes_scale: bool = False
    """A column scaled by a positive number may be infeasible."""
    fixes_sign: bool = False
    """A column with another sign or phase may be infeasible."""
    by_position: bool = False
    """The constraint differs from column to column."""
    fixes_order: bool = False
    """The caller knows the components by position, so they are not sorted."""
    convex: bool = True
    """The feasible set is convex."""
    measurable: bool = True
    """`penalty` is the whole penalty, so that the objective never rises."""
    pins_scale: bool = False
    """The columns cannot shrink, so no scale escapes from this mode, whatever its penalty."""

    @property
    def is_penalty(self) -> bool:
        """The mode is penalized, but not bounded."""
        return self.penalized and not self.fixes_scale
