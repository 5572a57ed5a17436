"""Complete tensors that are held as a train or as rank-one terms, being too large as an array."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from tensorcore_backends import Array, namespace

from ..algebra.arrays import (
    Factors,
    adjoint,
    conj,
    dot,
    gram,
    outer_lines,
    product,
    unit_lines,
)
from ..algebra.stored import Stored
from ..algebra.trains import (
    Rounding,
    ScaledTrain,
    centred,
    joined,
    rounded,
    train_mttkrps,
    train_shape,
)
from ..models.cp import cp_entries
from .complete import Complete
from .compressed import at_most, later_grams, summed
from .form import TuckerFactors, each, present
from .holding import check_holdable

FINEST_BY_GRAM = 1e-6


@dataclass(frozen=True)
class Network(Complete, ABC):
    """Stands where a `Dense` core would. Losses from inner products are good to about √eps."""

    parts: Factors
    """One array for each mode, whose axis 1 runs along it."""
    norm_squared: float

    @property
    def shape(self) -> tuple[int, ...]:
        return train_shape(self.parts)

    @property
    def template(self) -> Array:
        return self.parts[0]

    @abstractmethod
    def mttkrps(self, lines_of: Callable[[int], Array]) -> Iterator[tuple[int, Array]]:
        """As `dimension_tree.mttkrps`."""

    @abstractmethod
    def cp_loss(self, factors: Factors) -> Array: ...

    @abstractmethod
    def multiplied(self, matrices: Sequence[Array | None]) -> Stored:
        """The tensor after its mode products with (members, new rows, rows) matrices."""

    @abstractmethod
    def fibres(self, mode: int) -> Array:
        """A NumPy matrix with the unfolding's singular values and left singular vectors."""

    @abstractmethod
    def shortened(self, mode: int, lines: Array) -> Self:
        """In the coordinates of orthonormal `lines`, to be shortened further or multiplied out."""

    @abstractmethod
    def rounded(self, ranks: Sequence[int] | None, error: float = 0.0) -> ScaledTrain:
        """The TT-SVD of a NumPy tensor, to at most `ranks` or within `error`."""

    def projections(self, factors: TuckerFactors) -> Iterator[tuple[int, Stored]]:
        for mode in present(factors):
            yield mode, self.multiplied(each(conj, factors, but=mode))

    def tucker_loss(self, core: Stored, factors: TuckerFactors) -> Array:
        projected = self.multiplied(each(conj, factors)).arranged()
        image = self.core_curvature(core, factors).arranged()
        return abs(self.norm_squared + dot(core.arranged(), image - 2 * projected))

    def _with(self, mode: int, part: Array) -> Self:
        return type(self)((*self.parts[:mode], part, *self.parts[mode + 1 :]), self.norm_squared)


class Train(Network):
    """All cores but the last have orthonormal columns."""

    def mttkrps(self, lines_of: Callable[[int], Array]) -> Iterator[tuple[int, Array]]:
        return train_mttkrps(self.parts, lines_of)

    def cp_loss(self, factors: Factors) -> Array:
        """Core by core, the model sheds what lies outside the train's span; nothing cancels."""
        xp = namespace(self.template)
        inside, loss = xp.ones_like(factors[0][..., :1]), 0.0
        for core, factor, later in zip(
            self.parts[:-1], factors, later_grams(factors), strict=False
        ):
            basis = xp.reshape(core, (-1, core.shape[2]))
            lines = outer_lines([inside, factor])
            inside = lines @ conj(basis)
            loss = loss + at_most(gram(lines - inside @ basis.mT) * later)
        residual = inside.mT @ factors[-1] - self.parts[-1][..., 0]
        return loss + dot(residual, residual)

    def multiplied(self, matrices: Sequence[Array | None]) -> Stored:
        pairs = zip(self.parts, matrices, strict=True)
        cores = [core[None, ...] if m is None else m[:, None, ...] @ core for core, m in pairs]
        values, shape = joined(cores), [core.shape[2] for core in cores]
        return _in_order(namespace(values).reshape(values, (-1, *shape)))

    def fibres(self, mode: int) -> Array:
        return np.hstack(centred(self.parts, mode)[mode])

    def shortened(self, mode: int, lines: Array) -> Self:
        return self._with(mode, conj(lines) @ self.parts[mode])

    def rounded(self, ranks: Sequence[int] | None, error: float = 0.0) -> ScaledTrain:
        return rounded(self.parts, ranks, error)


class Terms(Network):
    """The parts are the (rank, rows) lines of a CP model."""

    def mttkrps(self, lines_of: Callable[[int], Array]) -> Iterator[tuple[int, Array]]:
        modes = range(len(self.parts))
        overlaps = [lines_of(mode) @ self.parts[mode].mT for mode in modes]
        for mode, own in enumerate(self.parts):
            yield mode, product([overlaps[other] for other in modes if other != mode]) @ own
            overlaps[mode] = lines_of(mode) @ own.mT

    def cp_loss(self, factors: Factors) -> Array:
        shared = product([conj(f) @ own.mT for f, own in zip(factors, self.parts, strict=True)])
        size = summed(product([gram(factor) for factor in factors]))
        return abs(self.norm_squared - 2 * summed(shared) + size)

    def multiplied(self, matrices: Sequence[Array | None]) -> Stored:
        xp = namespace(self.template)
        members = max((m.shape[0] for m in matrices if m is not None), default=1)
        pairs = zip(self.parts, matrices, strict=True)
        factors = [own.mT if m is None else m @ own.mT for own, m in pairs]
        ones = xp.broadcast_to(xp.ones_like(self.template[:, 0]), (members, self.template.shape[0]))
        return _in_order(cp_entries(ones, factors))

    def fibres(self, mode: int) -> Array:
        return self.parts[mode].T @ _coordinates(self.parts[:mode] + self.parts[mode + 1 :])

    def shortened(self, mode: int, lines: Array) -> Self:
        return self._with(mode, self.parts[mode] @ adjoint(lines))

    def rounded(self, ranks: Sequence[int] | None, error: float = 0.0) -> ScaledTrain:
        """Gram matrices spare the exact train's rank³ entries, but blur what is below √eps."""
        if not ranks and error < FINEST_BY_GRAM:
            return rounded(self.cores(), ranks, error)
        rounding = Rounding(len(self.parts) - 1, ranks, error, self.norm_squared)
        inside = np.ones((len(self.template), 1))
        for mode, own in enumerate(self.parts[:-1]):
            lines = outer_lines([inside, own])
            block = lines.T @ _coordinates(self.parts[mode + 1 :])
            inside = lines @ conj(rounding.next_core(block.reshape(-1, own.shape[1], len(own))))
        return rounding.finished((inside.T @ self.parts[-1])[..., None])

    def cores(self) -> Factors:
        """The exact train, built from both ends so that ranks stay low near them."""
        middle, rank = len(self.parts) // 2, len(self.template)
        check_holdable(
            "the exact train", (rank, max(self.shape), 4 * rank), "give ranks or max_error"
        )
        before, left = _spanning_cores(self.parts[:middle], rank)
        after, right = _spanning_cores(self.parts[:middle:-1], rank)
        centre = outer_lines([left, self.parts[middle]]).T @ right
        return (
            *before,
            centre.reshape(left.shape[1], -1, right.shape[1]),
            *(c.T for c in after[::-1]),
        )


def _coordinates(parts: Sequence[Array]) -> Array:
    """The lines of the parts' Khatri-Rao product, in some orthonormal basis.

    Their sizes stay out of the Gram matrix, which would blur the small ones.
    """
    sizes = product([np.linalg.norm(own, axis=1, keepdims=True) for own in parts])
    energies, vectors = np.linalg.eigh(product([gram(unit_lines(own)) for own in parts]))
    return sizes * conj(vectors) * np.sqrt(np.abs(energies))


def _spanning_cores(parts: Sequence[Array], rank: int) -> tuple[list[Array], Array]:
    """Orthonormal cores that span the parts' Khatri-Rao product, and its lines in their terms."""
    cores, inside = [], np.ones((rank, 1))
    for own in parts:
        basis, triangle = np.linalg.qr(outer_lines([inside, own]).T)
        cores.append(basis.reshape(inside.shape[1], own.shape[1], -1))
        inside = triangle.T
    return cores, inside


def _in_order(values: Array) -> Stored:
    return Stored(values, tuple(range(values.ndim - 1)))
