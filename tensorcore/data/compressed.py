"""A tensor held as a small core and orthonormal bases."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from operator import mul
from typing import Any

from tensorcore_backends import Array, namespace

from ..algebra.arrays import Factors, adjoint, conj, dot, epsilon, gram, real
from ..algebra.dimension_tree import mttkrps
from ..algebra.equations import NormalEquations
from ..algebra.stored import Stored
from .complete import Complete, shared_grams
from .dense import Dense
from .form import TuckerFactors, each, tracking


@dataclass(frozen=True)
class Compressed(Complete):
    """Stands for the expanded tensor, so that factors of full length can meet their constraints.

    Products pass through the core (Cohen, Bro and Comon, equation 6.69).
    """

    core: Dense
    bases: tuple[Array | None, ...]
    """Orthonormal lines (1, core size, rows) for each mode; None where it is not compressed."""
    norm_squared: float
    """That of the original tensor, so that losses count what the compression discarded."""

    @property
    def shape(self) -> tuple[int, ...]:
        sizes = zip(self.core.shape, self.bases, strict=True)
        return tuple(size if basis is None else basis.shape[2] for size, basis in sizes)

    @property
    def template(self) -> Array:
        return self.core.template

    @property
    def discarded(self) -> float:
        return self.norm_squared - self.core.norm_squared

    def project(self, mode: int, factor: Array) -> Array:
        basis = self.bases[mode]
        return factor if basis is None else factor @ adjoint(basis)

    def expand(self, mode: int, factor: Array) -> Array:
        basis = self.bases[mode]
        return factor if basis is None else factor @ basis

    def project_all(self, factors: TuckerFactors) -> Factors:
        return tuple(map(self.project, range(len(factors)), factors))

    def expand_all(self, factors: Factors) -> Factors:
        return tuple(map(self.expand, range(len(factors)), factors))

    def holding(self, core: Dense, bases: Sequence[Array | None]) -> "Compressed":
        """A further compression of the core, as one of the tensor."""
        return Compressed(core, composed(bases, self.bases), self.norm_squared)

    def core_mttkrps(self, lines_of: Callable[[int], Array]) -> Iterator[tuple[int, Array]]:
        return mttkrps(self.core.tensor, lines_of)

    def cp_equations(self, factors: Sequence[Array]) -> Iterator[tuple[int, NormalEquations]]:
        gram_of = shared_grams(factors)
        lines_of = tracking(factors, lambda mode, factor: conj(self.project(mode, factor)))
        for mode, rhs in self.core_mttkrps(lines_of):
            yield mode, NormalEquations(gram_of(mode), self.expand(mode, rhs))

    def cp_loss(self, factors: Factors) -> Array:
        """Mode by mode, the model sheds what lies outside the basis, so that nothing cancels."""
        inside = self.project_all(factors)
        loss, earlier = self.core.cp_loss(inside) + self.discarded, 1.0
        for mode, later in enumerate(later_grams(factors)):
            if self.bases[mode] is not None:
                outside = factors[mode] - self.expand(mode, inside[mode])
                loss = loss + at_most(earlier * gram(outside) * later)
            earlier = earlier * gram(inside[mode])
        return loss

    def projections(self, factors: TuckerFactors) -> Iterator[tuple[int, Stored]]:
        for mode, reduced in self.core.projections(_Projected(self, factors)):
            kept = (m == mode or factor is None for m, factor in enumerate(factors))
            bases = [basis if keep else None for basis, keep in zip(self.bases, kept, strict=True)]
            yield mode, reduced.multiply_all(each(lambda basis: basis.mT, bases))

    def tucker_loss(self, core: Stored, factors: TuckerFactors) -> Array:
        """As `cp_loss`. Where a mode is left whole, it is the model's core that sheds."""
        lines, beyond = list(factors), self.discarded
        for mode, basis in enumerate(self.bases):
            if basis is None:
                continue
            outer, rest = list(lines), core
            if (factor := lines[mode]) is None:
                core = core.multiply(conj(basis), mode)
                values = rest.arranged() - core.multiply(basis.mT, mode).arranged()
                rest = Stored(values, tuple(range(len(lines))))
            else:
                lines[mode] = self.project(mode, factor)
                outer[mode] = factor - self.expand(mode, lines[mode])
            beyond = beyond + abs(dot(rest.arranged(), self.core_curvature(rest, outer).arranged()))
        return self.core.tucker_loss(core, lines) + beyond


class _Projected(Sequence[Array | None]):
    """A live view of a Tucker model's factors, which a sweep replaces, in the core's terms."""

    def __init__(self, data: Compressed, factors: TuckerFactors) -> None:
        self._count = len(factors)
        self._lines = tracking(factors, lambda m, f: None if f is None else data.project(m, f))

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, mode: Any) -> Any:
        return self._lines(mode)


def composed(inner: TuckerFactors, outer: TuckerFactors) -> tuple[Array | None, ...]:
    """The bases of a core's own compression, at the tensor's lengths."""
    pairs = zip(inner, outer, strict=True)
    return tuple(b if a is None else a if b is None else a @ b for a, b in pairs)


def later_grams(factors: Factors) -> list[Array]:
    """For each mode, the product of the Gram matrices of all the modes after it."""
    return list(accumulate(map(gram, factors[:0:-1]), mul, initial=1.0))[::-1]


def at_most(grams: Array) -> Array:
    """`summed`, plus its rounding error, so that a fit gains nothing by terms that cancel."""
    xp = namespace(grams)
    return xp.abs(summed(grams)) + epsilon(grams) * xp.sum(real(xp.linalg.diagonal(grams)), axis=1)


def summed(grams: Array) -> Array:
    """For each member, the squared norm of the sum of terms that have these inner products."""
    return namespace(grams).sum(real(grams), axis=(1, 2))
