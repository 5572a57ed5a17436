"""Reading the `constraints` argument."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from ..errors import check_mode
from ..models import RowConstraint
from .base import Constraint
from .elementary import L1, Bounded, Monotone, Nonnegative, Ridge, Unimodal
from .exponential import Exponential
from .orthogonal import Orthogonal
from .simplex import Simplex

_NAMED: dict[str, type[Constraint]] = {
    kind.__name__.lower(): kind
    for kind in (Nonnegative, Unimodal, Monotone, Simplex, Orthogonal, Exponential)
}
_BY_ROW: dict[str, type[Constraint]] = {
    kind.__name__: kind for kind in (Nonnegative, Bounded, Simplex, L1, Ridge)
}


def parse(
    constraints: Any, order: int, names: Collection[str] | None = None
) -> tuple[tuple[Constraint, ...], ...]:
    """The constraints of each mode, from one entry for all modes or from {mode: entry}."""
    if not isinstance(constraints, Mapping):
        return (parse_entry(constraints),) * order
    per_mode: list[tuple[Constraint, ...]] = [()] * order
    for mode, entry in constraints.items():
        try:
            position = check_mode(mode, order, names)
        except (TypeError, ValueError) as error:
            raise type(error)(f"constraints: {error}") from None
        per_mode[position] += parse_entry(entry)
    return tuple(per_mode)


def parse_entry(entry: Any, argument: str = "constraints") -> tuple[Constraint, ...]:
    """The constraints in None, a constraint, its name, or a list of those."""
    if entry is None:
        return ()
    items = entry if isinstance(entry, (list, tuple)) else [entry]
    return tuple(_parse_item(item, argument) for item in items)


def _parse_item(item: Any, argument: str) -> Constraint:
    if isinstance(item, Constraint):
        return item
    if isinstance(item, str):
        if item not in _NAMED:
            raise ValueError(
                f"{argument}: {item!r} is unknown; the names are {', '.join(map(repr, _NAMED))}. "
                "Those with parameters are objects, such as tc.constraints.L1(0.1)"
            )
        return _NAMED[item]()
    if isinstance(item, type) and issubclass(item, Constraint):
        raise TypeError(f"{argument} holds the class {item.__name__}; call it: {item.__name__}(…)")
    raise TypeError(
        f"{argument} must hold names or objects from tc.constraints, got {item!r}. A list applies "
        "all its items together; to tell modes apart, pass {mode: constraints}"
    )


def to_row_constraints(constraints: Sequence[Constraint]) -> tuple[RowConstraint, ...]:
    """What a model records of a mode's constraints, to apply them to new samples."""
    names = ((type(item).__name__, item) for item in constraints if item.by_row)
    return tuple(
        RowConstraint(name, item.arguments() if name in _BY_ROW else ()) for name, item in names
    )


def from_row_constraints(row_constraints: Sequence[RowConstraint]) -> tuple[Constraint, ...]:
    """The constraints that a model recorded."""
    for name, _ in row_constraints:
        if name not in _BY_ROW:
            raise ValueError(
                f"this mode was fitted under a {name} constraint, which a model cannot store; "
                "pass constraints= to transform (an empty list for none)"
            )
    return tuple(_BY_ROW[name](*arguments) for name, arguments in row_constraints)
