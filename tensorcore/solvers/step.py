"""The seam between the driver and the methods that it runs."""

from typing import Any, ClassVar, NamedTuple, Protocol, Self

from tensorcore_backends import Array

from ..algebra.arrays import Factors
from ..data.form import Measured


class State(NamedTuple):
    """Where a method stands. Every array has the members along axis 0."""

    point: Factors
    objective: Array
    gain: Array
    """How much an iteration lowers the objective at present; infinite while that is unknown."""
    carry: Any
    """Whatever else the method remembers."""


class Problem(Protocol):
    """A model's objective on some data: a tree whose methods are pure."""

    @property
    def data(self) -> Measured: ...

    @property
    def exact(self) -> bool:
        """Whether losses come from the residual. The fast formula cancels near a perfect fit."""

    @property
    def descends(self) -> bool:
        """False where a penalty cannot be evaluated, so a good step may raise the objective."""

    def loss(self, point: Factors) -> Array:
        """From the residual."""

    def penalty(self, point: Factors) -> Array | int: ...

    def term_sizes(self, point: Factors) -> Array:
        """The sum of the squared norms of the model's terms, which cancel in the fast loss."""

    def _replace(self, *, data: Any = ..., exact: bool = ...) -> Self: ...


class Solver(Protocol):
    """A method: frozen settings with two pure functions that never branch on array values."""

    name: ClassVar[str]
    patience: ClassVar[int]
    """About how many iterations an easy fit takes. Trailing starts get this many."""
    most_iterations: ClassVar[int]
    """The default limit for a run."""

    def begin(self, problem: Any, point: Factors) -> State: ...

    def step(self, problem: Any, state: State) -> State:
        """One iteration, which never raises a member's objective."""
