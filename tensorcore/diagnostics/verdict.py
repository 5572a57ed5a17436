"""The answer to whether a decomposition is unique."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Uniqueness:
    """Whether no other terms, as many or fewer, give the same observed entries."""

    unique: bool | None
    """None where no necessary condition fails and no sufficient one holds."""
    reason: str

    def __bool__(self) -> bool:
        raise TypeError("a Uniqueness may be undecided; read .unique: True, False or None")
