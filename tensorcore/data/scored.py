"""Data forms as an entrywise loss sees them.

The loss's gradient by a factor is the MTTKRP of its derivatives by the model's entries, and its
curvature gives each row a Gram matrix, as entry weights do.
"""

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple, Protocol

from tensorcore_backends import Array, namespace

from ..algebra.arrays import Factors, product_without
from ..algebra.entries import Entries
from ..losses import Loss
from .dense import Dense
from .grid import Grid
from .sampled import Sampled
from .sparse import Sparse
from .weighted import Weighted

MOST_ZEROS = 10**9
"""The size of a sparse tensor up to which a loss may visit all its zeros."""


class Sums(Protocol):
    """A tree whose methods are pure."""

    def derivatives(self, loss: Loss, factors: Sequence[Array], mode: int) -> tuple[Array, Array]:
        """By the rows of one factor, the gradient and the (members, rank, rank, rows) curvature."""

    def slice_losses(self, loss: Loss, factors: Sequence[Array], modes: Sequence[int]) -> Factors:
        """For each of the modes, the (members, rows) losses of its slices."""


class Scored(NamedTuple):
    sums: Sums
    shape: tuple[int, ...]
    template: Array
    norm_squared: float
    """The size of a poor model's loss, which rounding errors are measured against."""


def sums_of(form: Any, loss: Loss) -> Sums:
    if isinstance(form, Sampled):
        return form._replace(blocks=tuple(sums_of(block, loss) for block in form.blocks))
    if isinstance(form, Dense | Weighted):
        return Grid.of(form.tensor, form.weights if isinstance(form, Weighted) else None)
    if not isinstance(form, Sparse) or form.entries.count == prod(form.shape):
        return _Listed(form.entries)
    if loss.linear_at_zero:
        return _WithZeros(_Listed(form.entries), _Linear())
    if prod(form.shape) > MOST_ZEROS:
        raise ValueError(
            f"this loss must visit every zero of a sparse tensor, which is not supported beyond "
            f"{MOST_ZEROS:.0e} entries, and data has shape {form.shape}; use loss='poisson' or "
            "'squared', or list a sample of the zeros in an IncompleteTensor"
        )
    return _WithZeros(_Listed(form.entries), Grid.of_zeros(form.shape, form.template))


class _Listed(NamedTuple):
    """Only the given entries count."""

    entries: Entries

    def derivatives(self, loss: Loss, factors: Sequence[Array], mode: int) -> tuple[Array, Array]:
        entries = self.entries
        terms = loss.derivatives(entries.values, entries.model_at(factors))
        slopes, bends = map(entries.weigh, terms)
        return entries.mttkrp(factors, mode, slopes), entries.grams(factors, mode, bends)

    def slice_losses(self, loss: Loss, factors: Sequence[Array], modes: Sequence[int]) -> Factors:
        entries = self.entries
        losses = entries.weigh(loss.value(entries.values, entries.model_at(factors)))
        return tuple(entries.row_sums(losses, mode) for mode in modes)


class _Linear(NamedTuple):
    """The sum of all the model's entries, which its factors give without visiting any."""

    def derivatives(self, loss: Loss, factors: Sequence[Array], mode: int) -> tuple[Array, Array]:
        xp = namespace(factors[0])
        return product_without([xp.sum(f, axis=2, keepdims=True) for f in factors], mode), 0.0

    def slice_losses(self, loss: Loss, factors: Sequence[Array], modes: Sequence[int]) -> Factors:
        totals = {mode: self.derivatives(loss, factors, mode)[0] for mode in modes}
        return tuple((total.mT @ factors[mode])[:, 0, :] for mode, total in totals.items())


class _WithZeros(NamedTuple):
    """The loss of a tensor of zeros, and what the listed entries add to that."""

    listed: _Listed
    zeros: Sums

    def derivatives(self, loss: Loss, factors: Sequence[Array], mode: int) -> tuple[Array, Array]:
        gradient, hessian = self.listed.derivatives(_OverZero(loss), factors, mode)
        of_zeros = self.zeros.derivatives(loss, factors, mode)
        return gradient + of_zeros[0], hessian + of_zeros[1]

    def slice_losses(self, loss: Loss, factors: Sequence[Array], modes: Sequence[int]) -> Factors:
        added = self.listed.slice_losses(_OverZero(loss), factors, modes)
        of_zeros = self.zeros.slice_losses(loss, factors, modes)
        return tuple(first + second for first, second in zip(added, of_zeros, strict=True))


class _OverZero(Loss):
    """A loss, less that of a zero in the same place."""

    def __init__(self, loss: Loss) -> None:
        self.loss = loss

    def value(self, x: Array, m: Array) -> Array:
        at_zero = m if self.loss.linear_at_zero else self.loss.value(0 * x, m)
        return self.loss.value(x, m) - at_zero

    def gradient(self, x: Array, m: Array) -> Array:
        return self.derivatives(x, m)[0]

    def derivatives(self, x: Array, m: Array) -> tuple[Array, Array]:
        slopes, bends = self.loss.derivatives(x, m)
        if self.loss.linear_at_zero:
            return slopes - 1, bends
        at_zero = self.loss.derivatives(0 * x, m)
        return slopes - at_zero[0], bends - at_zero[1]
