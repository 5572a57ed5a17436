"""The seam between solvers and data."""

from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

from tensorcore_backends import Array

from ..algebra.arrays import Factors
from ..algebra.equations import NormalEquations
from ..algebra.stored import Stored

TuckerFactors = Sequence[Array | None]
"""(members, core size, rows) for each mode, or None for one that is left whole."""


class Measured(Protocol):
    """What the driver asks of data, whatever their model."""

    @property
    def norm_squared(self) -> float | Array:
        """The loss of the zero model. A stack of tensors, one for each member, has a vector."""

    @property
    def template(self) -> Array:
        """An array with the form's backend, device and dtype."""


class DataForm(Measured, Protocol):
    """What a solver may ask of a tensor. A form is a tree whose methods are pure.

    Iterators go through the modes in turn, and read a factor only when they need it: the caller
    may replace each factor when its mode comes up.
    """

    @property
    def mean_weight(self) -> float: ...

    @property
    def shape(self) -> tuple[int, ...]: ...

    def cp_equations(self, factors: Sequence[Array]) -> Iterator[tuple[int, NormalEquations]]: ...

    def cp_loss(self, factors: Factors) -> Array:
        """Each member's loss from its residual: slower than from the equations, but exact."""

    def gauss_newton_step(
        self, factors: Factors, descents: Factors, damping: Array, inner: int, outer: int
    ) -> Factors:
        """Solve the damped Gauss-Newton system of a CP model.

        `inner` limits the iterations on Gram matrices, and `outer` those that read any weights.
        """

    def projections(self, factors: TuckerFactors) -> Iterator[tuple[int, Stored]]:
        """The weighted data times the adjoints of all the factors but one."""

    def tucker_gram(self, core: Stored, factors: TuckerFactors, mode: int) -> Array:
        """The `gram` of the normal equations for one factor of a Tucker model."""

    def core_curvature(self, core: Stored, factors: TuckerFactors) -> Stored:
        """The matrix of the core's normal equations, applied to `core`."""

    def tucker_loss(self, core: Stored, factors: TuckerFactors) -> Array:
        """As `cp_loss`."""


class Uneven:
    """Marks the forms whose entries are weighted or partly missing."""

    observations: float
    """How many entries of equal weight would say as much as these."""


def is_stack(data: Measured) -> bool:
    """Whether each member has a tensor of its own. All arrays of such a form lead with them."""
    return not isinstance(data.norm_squared, float)


def present(factors: TuckerFactors) -> list[int]:
    """The modes that have a factor."""
    return [mode for mode, factor in enumerate(factors) if factor is not None]


def each(function: Callable[[Array], Array], factors: TuckerFactors, but: int = -1) -> list[Array]:
    """`function` of every factor that is present, other than that of mode `but`; else None."""
    return [None if f is None or mode == but else function(f) for mode, f in enumerate(factors)]


def tracking(
    factors: Sequence[Array], derive: Callable[[int, Array], Array]
) -> Callable[[int], Array]:
    """`derive(mode, factors[mode])` on demand, computed again only once that factor is replaced."""
    known: dict[int, tuple[Array, Array]] = {}

    def current(mode: int) -> Array:
        factor = factors[mode]
        if mode not in known or known[mode][0] is not factor:
            known[mode] = factor, derive(mode, factor)
        return known[mode][1]

    return current
