"""The objective of an unconstrained Tucker model on complete data: orthogonal iteration."""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from tensorcore_backends import Array, namespace

from ..algebra.arrays import Factors, adjoint, conj, dot, per_member
from ..algebra.subspace import exact_lines, improved_lines, orthonormal, power_step
from ..data.form import DataForm
from .als import ALS
from .tucker_point import join, split


@dataclass(frozen=True)
class HOOI(ALS):
    """Higher-order orthogonal iteration, which takes far fewer sweeps than ALS does for CP."""

    name: ClassVar[str] = "hooi"
    patience: ClassVar[int] = 2
    most_iterations: ClassVar[int] = 500


class OrthogonalTucker(NamedTuple):
    """Each factor in turn becomes the leading subspace of the data projected on the others."""

    data: DataForm
    modes: tuple[int, ...]
    """Those that have a factor."""
    exact: bool = False
    descends: bool = True

    def begin(self, point: Factors) -> tuple[Factors, Any, Array]:
        """The core must be the data's projection on the factors, or zero."""
        return point, (), self._objective(point)

    def sweep(self, point: Factors, memory: Any) -> tuple[Factors, Any, Array]:
        _, factors = split(point, self.modes)
        for mode, reduced in self.data.projections(factors):
            factors[mode] = _update(reduced.operand(mode), factors[mode], self.exact)
        point = join(reduced.multiply(conj(factors[mode]), mode), factors)
        return point, memory, self._objective(point)

    def extrapolate(self, point: Factors, previous: Factors, momentum: Array) -> Factors:
        """Away from the previous subspaces, whatever bases they had."""
        ahead = (
            orthonormal(now + per_member(momentum, now) * (now - now @ adjoint(old) @ old))
            for now, old in zip(point[:-1], previous, strict=False)
        )
        return (*ahead, point[-1])

    def loss(self, point: Factors) -> Array:
        return self.data.tucker_loss(*split(point, self.modes))

    def penalty(self, point: Factors) -> int:
        return 0

    def term_sizes(self, point: Factors) -> Array:
        return dot(point[-1], point[-1])

    def _objective(self, point: Factors) -> Array:
        return self.loss(point) if self.exact else self.data.norm_squared - self.term_sizes(point)


def _update(matrix: Array, lines: Array, exact: bool) -> Array:
    """Better lines, by as much work as pays while the other modes still move."""
    rank, shorter = lines.shape[1], min(matrix.shape[-2:])
    if shorter <= 48:
        # With one factor, all members have the same matrix.
        lines = namespace(lines).broadcast_to(exact_lines(matrix, rank), lines.shape)
    elif shorter > 3 * rank:
        lines = improved_lines(matrix, lines)
    else:  # a Krylov space would be nearly everything, and its eigenvectors as dear
        return power_step(matrix, lines)
    return power_step(matrix, lines) if exact else lines
