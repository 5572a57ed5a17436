"""A tensor held as a small core and orthonormal bases."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tensorcore_backends import Array, namespace

from ..algebra.arrays import Factors, adjoint, conj, dot, gram, product, real
from ..algebra.dimension_tree import mttkrps, projections
from ..algebra.equations import NormalEquations
from ..algebra.stored import Stored
from .complete import Complete, shared_grams
from .dense import Dense
from .form import TuckerFactors, present, tracking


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

    def cp_equations(self, factors: Sequence[Array]) -> Iterator[tuple[int, NormalEquations]]:
        gram_of = shared_grams(factors)
        lines_of = tracking(factors, lambda mode, factor: conj(self.project(mode, factor)))
        for mode, rhs in mttkrps(self.core.tensor, lines_of):
            yield mode, NormalEquations(gram_of(mode), self.expand(mode, rhs))

    def cp_loss(self, factors: Factors) -> Array:
        inside = self.project_all(factors)
        outside = real(product([gram(f) for f in factors]) - product([gram(f) for f in inside]))
        beyond = namespace(outside).sum(outside, axis=(1, 2))
        return self.core.cp_loss(inside) + beyond + self.discarded

    def projections(self, factors: TuckerFactors) -> Iterator[tuple[int, Stored]]:
        lines_of = tracking(factors, lambda mode, factor: conj(self.project(mode, factor)))
        for mode, reduced in projections(self.core.tensor, lines_of, present(factors)):
            basis = self.bases[mode]
            yield mode, reduced if basis is None else reduced.multiply(basis.mT, mode)

    def tucker_loss(self, core: Stored, factors: TuckerFactors) -> Array:
        inside = self.project_all(factors)
        whole, kept = (self.core_curvature(core, f).arranged() for f in (factors, inside))
        beyond = dot(core.arranged(), whole - kept)
        return self.core.tucker_loss(core, inside) + beyond + self.discarded
