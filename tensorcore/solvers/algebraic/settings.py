"""What users choose about an algebraic decomposition, and the error that says why none exists."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ...errors import check_choice, check_integer, check_mode
from .pencil import Grouping, all_groupings

VARIANTS = ("auto", "eigenspaces", "pencil", "compound", "normal-form", "koszul", "subtensor")


class ConditionError(ValueError):
    """The data do not meet a condition under which linear algebra determines their factors."""


@dataclass(frozen=True)
class Algebraic:
    """Decomposition by linear algebra alone, as in `cpd(X, rank, method=Algebraic("compound"))`."""

    variant: str = "auto"
    """One of "eigenspaces", "pencil", "compound", "normal-form", "koszul" and "subtensor", or
    "auto", which tries those that apply, cheapest first."""
    modes: Sequence[int | Sequence[int]] | None = None
    """The modes that serve as (rows, columns, fibres); several in one place are merged."""

    def __post_init__(self) -> None:
        check_choice("variant", self.variant, VARIANTS)
        if self.modes is not None:
            vars(self).update(modes=_checked_roles(self.modes))

    def groupings(self, order: int) -> list[Grouping]:
        """The roles that these settings allow the modes of a tensor to take."""
        if self.modes is None:
            return all_groupings(order)
        roles = _checked_roles(self.modes)
        grouping = tuple(tuple(check_mode(mode, order) for mode in group) for group in roles)
        if sorted(sum(grouping, ())) != list(range(order)):
            raise ValueError(f"modes must name each of the {order} modes once, got {self.modes}")
        return [grouping]


def _checked_roles(modes: Sequence[int | Sequence[int]]) -> Grouping:
    expected = "modes must be (rows, columns, fibres), each a mode's number or a tuple of them"
    if isinstance(modes, str) or not isinstance(modes, Iterable):
        raise TypeError(f"{expected}; got {modes!r}")
    groups = [tuple(role) if isinstance(role, Iterable) else (role,) for role in modes]
    if len(groups) != 3 or not all(groups):
        raise ValueError(f"{expected}; got {modes!r}")
    return tuple(
        tuple(check_integer("each of modes", mode, minimum=None) for mode in group)
        for group in groups
    )
