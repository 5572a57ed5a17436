"""Conjugate gradients for several members at once."""

from collections.abc import Callable
from typing import NamedTuple

from tensorcore_backends import Array, backend_of

from .arrays import dot, per_member, tiny


class _Iterate(NamedTuple):
    solution: Array
    residual: Array
    direction: Array
    size: Array
    """The residual's squared norm in the preconditioner's metric."""


def conjugate_gradient(
    apply: Callable[[Array], Array],
    precondition: Callable[[Array], Array],
    rhs: Array,
    limit: int,
    tolerance: float,
) -> Array:
    """Solve apply(x) = rhs from zero, until every member's residual has shrunk by `tolerance`."""
    backend = backend_of(rhs)
    guard = tiny(rhs)

    def advance(old: _Iterate) -> _Iterate:
        image = apply(old.direction)
        length = per_member(old.size / (dot(old.direction, image) + guard), rhs)
        residual = old.residual - length * image
        smoothed = precondition(residual)
        size = dot(residual, smoothed)
        direction = smoothed + per_member(size / (old.size + guard), rhs) * old.direction
        return _Iterate(old.solution + length * old.direction, residual, direction, size)

    direction = precondition(rhs)
    first = _Iterate(backend.xp.zeros_like(rhs), rhs, direction, dot(rhs, direction))
    enough = tolerance**2 * first.size
    return backend.repeat(advance, first, limit, lambda now: now.size <= enough).solution
