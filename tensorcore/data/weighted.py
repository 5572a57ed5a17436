"""A dense tensor with missing entries or entry weights."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tensorcore_backends import Array, backend_of, namespace

from ..algebra.arrays import Factors, conj, matmul
from ..algebra.dimension_tree import mttkrps, projections
from ..algebra.equations import NormalEquations
from ..algebra.operands import placed_like
from ..algebra.stored import Stored, block_count, spans
from .dense import Dense
from .form import TuckerFactors, each, present
from .residual import Halves
from .row_grams import FromHoles, FromWeights, column_pairs, unpack_pairs
from .uneven import Filling, Shrinkable, tangent


@dataclass(frozen=True)
class Weighted(Shrinkable):
    tensor: Stored
    """The values, with zero where they are missing."""
    weighted: Stored
    """The values times their weights."""
    weights: Array
    """Booleans or reals, in the memory order of the values, and broadcasting to them."""
    row_grams: FromWeights | FromHoles
    row_scales: Factors
    norm_squared: float | Array
    mean_weight: float
    observations: float
    shrinkage: float | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.tensor.shape

    @property
    def template(self) -> Array:
        return self.tensor.values

    @property
    def is_binary(self) -> bool:
        """Whether each entry is simply observed or missing."""
        return self.weighted is self.tensor

    def weigh(self, model: Stored) -> Stored:
        """A tensor that is laid out like the values, times the weights."""
        weights = namespace(self.weights).astype(self.weights, model.values.dtype, copy=False)
        return Stored(model.values * weights, model.axes)

    @property
    def is_fibrewise(self) -> bool:
        """Whether the weights are the same all along some mode."""
        return tuple(self.weights.shape) != self.tensor.lengths

    def filled(self, filling: Filling) -> Dense:
        if not filling.model:
            return Dense.of(self.weighted if filling.weighted else self.tensor)
        model, compute = (
            placed_like(filling.model, self.template),
            backend_of(self.template).compile,
        )
        return Dense.of(compute(Weighted._residual)(self, model, filling.plus_model))

    def _residual(self, point: Factors, plus_model: bool) -> Stored:
        model = Halves.of_cp(point, self.tensor).expand(self.tensor)
        residual = (self.weighted.values - self.weigh(model).values[0, ...]) / self.mean_weight
        return Stored(residual + model.values[0, ...] if plus_model else residual, model.axes)

    def cp_equations(self, factors: Sequence[Array]) -> Iterator[tuple[int, NormalEquations]]:
        grams = self.row_grams.grams(factors)
        for mode, rhs in mttkrps(self.weighted, lambda other: conj(factors[other])):
            yield mode, NormalEquations(self._shrunk_cp(grams(mode), factors, mode), rhs)

    def cp_loss(self, factors: Factors) -> Array:
        return Halves.of_cp(factors, self.tensor).loss(self.tensor, self.weights)

    def cp_curvature(self, factors: Factors, steps: Factors) -> Factors:
        change = Halves.of_cp(tangent(factors, steps), self.tensor).expand(self.tensor)
        images = dict(mttkrps(self.weigh(change), lambda other: conj(factors[other])))
        return tuple(images[mode] for mode in range(len(factors)))

    def projections(self, factors: TuckerFactors) -> Iterator[tuple[int, Stored]]:
        return projections(self.weighted, lambda mode: conj(factors[mode]), present(factors))

    def tucker_gram(self, core: Stored, factors: TuckerFactors, mode: int) -> Array:
        xp, axes = namespace(self.template), self.tensor.axes
        regressors = core.multiply_all(each(lambda f: f.mT, factors, but=mode)).matrix(mode, axes)
        members, rank, fibres = regressors.shape
        lengths, axis = list(self.tensor.values.shape), axes.index(mode) - len(axes)
        lengths[axis] = self.weights.shape[axis]
        spread = Stored(xp.broadcast_to(self.weights, tuple(lengths)), axes)
        weights = xp.astype(spread.unfolding(mode), regressors.dtype, copy=False)
        sums = sum(
            matmul(column_pairs(regressors[..., block]), weights[..., block].mT)
            for block in spans(fibres, block_count(members * rank * rank * fibres))
        )
        return self._shrunk_tucker(unpack_pairs(sums, rank), core, factors, mode)

    def core_curvature(self, core: Stored, factors: TuckerFactors) -> Stored:
        model = Halves.of_tucker(core, factors, self.tensor).expand(self.tensor)
        return self._shrunk_core(self.weigh(model).multiply_all(each(conj, factors)), core, factors)

    def tucker_loss(self, core: Stored, factors: TuckerFactors) -> Array:
        return Halves.of_tucker(core, factors, self.tensor).loss(self.tensor, self.weights)
