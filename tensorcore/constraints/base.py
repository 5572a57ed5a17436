"""The two kinds of constraint, and the checks of their arguments."""

from dataclasses import dataclass, fields
from typing import Any, ClassVar

import numpy as np

from tensorcore_backends import HOST, Array, transfer

from ..algebra.operands import as_array
from .rule import Rule, Traits
from .terms import Terms


@dataclass(frozen=True, eq=False, repr=False)
class Constraint:
    """Something known about a factor: a set that it lies in, or a penalty on it."""

    needs_real: ClassVar[bool] = False
    """It compares entries, which complex numbers do not allow."""
    by_row: ClassVar[bool] = False
    """It holds row by row, and so for new samples too."""

    def add_to(self, terms: Terms) -> Terms:
        """`terms` with this constraint's bounds and penalties merged in."""
        return terms

    def arguments(self) -> tuple[Any, ...]:
        return tuple(getattr(self, field.name) for field in fields(self))

    def _settle(self, **checked: Any) -> None:
        """Replace arguments by their checked forms."""
        vars(self).update(checked)

    def __repr__(self) -> str:
        shown = (f"{field.name}={_brief(getattr(self, field.name))}" for field in fields(self))
        return f"{type(self).__name__}({', '.join(shown)})"

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Constraint) or type(other) is not type(self):
            return NotImplemented
        return all(map(np.array_equal, self.arguments(), other.arguments()))

    def __hash__(self) -> int:
        return hash(type(self))


class Structure(Constraint):
    """A constraint that brings its own rule. A mode has at most one."""

    companions: ClassVar[tuple[type[Constraint], ...]] = ()
    """The constraints that its rule can honour in the same mode."""

    def traits(self, terms: Terms) -> Traits:
        """The mode's traits, its companions' included."""
        return terms.traits()

    def rule(self, terms: Terms) -> Rule:
        """The joint update under this and all of `terms` but the ridge, which any rule can take."""
        raise NotImplementedError(f"{type(self).__name__} must define rule()")

    def parameters(self, terms: Terms, lines: Array, memory: Any) -> dict[str, Array]:
        """What describes a fitted (rank, rows) factor, beyond its entries."""
        return {}


def _brief(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"<{'×'.join(map(str, value.shape))} array>"
    return getattr(value, "__name__", None) or repr(value)


def host_copy(name: str, value: Any) -> Array:
    """A read-only NumPy copy of an array from any library."""
    array = np.array(transfer(as_array(name, value), HOST, "cpu"))
    array.flags.writeable = False
    return array


def check_matrix(name: str, value: Any) -> Array:
    matrix = host_copy(name, value)
    if matrix.ndim != 2 or matrix.size == 0:
        raise ValueError(
            f"{name} must be a matrix with one row for each index of the mode, "
            f"got shape {matrix.shape}"
        )
    if not np.isfinite(matrix).all():
        raise ValueError(f"{name} must be finite, but holds NaN or infinity")
    return matrix


def check_callable(name: str, value: Any) -> None:
    if not callable(value):
        raise TypeError(f"{name} must be callable, got {value!r}")


def checked_result(name: str, value: Any, template: Array) -> Array:
    """What a user's function returned, which must have the shape and the kind of `template`."""
    result = np.asarray(value)
    if result.dtype.kind not in "biufc" or result.shape != template.shape:
        came = f"shape {result.shape}" if result.dtype.kind in "biufc" else repr(value)
        wanted = f"an array of shape {template.shape}" if template.ndim else "one number"
        raise ValueError(f"{name} must return {wanted}, got {came}")
    if result.dtype.kind == "c" and template.dtype.kind != "c":
        raise ValueError(f"{name} must return real numbers here, got complex ones")
    return result
