"""A dense tensor with missing entries or entry weights."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tensorcore_backends import Array, namespace

from ..algebra.arrays import Factors, conj, identity, matmul, split_rows
from ..algebra.dimension_tree import mttkrps, projections
from ..algebra.equations import NormalEquations
from ..algebra.krylov import conjugate_gradient
from ..algebra.stored import Stored, block_count, spans
from .complete import Complete, shared_grams
from .form import TuckerFactors, Uneven, each, present
from .gramian import Gramian
from .residual import Halves
from .row_grams import FromHoles, FromWeights, column_pairs, unpack_pairs


@dataclass(frozen=True)
class Weighted(Uneven):
    tensor: Stored
    """The values, with zero where they are missing."""
    weighted: Stored
    """The values times their weights."""
    weights: Array
    """Booleans or reals, in the memory order of the values, and broadcasting to them."""
    row_grams: FromWeights | FromHoles
    row_scales: Factors
    """A vector per mode whose outer product is near the weights' square root."""
    norm_squared: float | Array
    mean_weight: float
    observations: float
    shrinkage: float | None = None
    """Relative to the mean weight, a penalty in the equations on the size of the model's terms."""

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

    def cp_equations(self, factors: Sequence[Array]) -> Iterator[tuple[int, NormalEquations]]:
        grams = self.row_grams.grams(factors)
        for mode, rhs in mttkrps(self.weighted, lambda other: conj(factors[other])):
            gram = grams(mode)
            if self.shrinkage is not None:
                sizes = shared_grams(factors)(mode) * identity(rhs.shape[1], rhs)[..., None]
                gram = gram + self.shrinkage * self.mean_weight * sizes
            yield mode, NormalEquations(gram, rhs)

    def cp_loss(self, factors: Factors) -> Array:
        return Halves.of_cp(factors, self.tensor).loss(self.tensor, self.weights)

    def gauss_newton_step(
        self, factors: Factors, descents: Factors, damping: Array, inner: int, outer: int
    ) -> Factors:
        """Conjugate gradients, preconditioned by the solution for weights of rank one.

        For such weights the system is that of complete data, with the factors' rows rescaled.
        """
        xp, scales = namespace(self.template), self.row_scales
        nearby = Gramian.at(tuple(f * s for f, s in zip(factors, scales, strict=True)), damping)
        scale, rhs = xp.concat(scales, axis=-1), xp.concat(descents, axis=2)

        def precondition(residual: Array) -> Array:
            steps = nearby.solve(split_rows(residual / scale, factors), inner)
            return xp.concat(steps, axis=2) / scale

        def apply(joined: Array) -> Array:
            steps = split_rows(joined, factors)
            change = Halves.of_cp(_tangent(factors, steps), self.tensor).expand(self.tensor)
            images = dict(mttkrps(self.weigh(change), lambda other: conj(factors[other])))
            damped = [
                images[mode] + nearby.shift[:, mode, :, None] * scales[mode] ** 2 * step
                for mode, step in enumerate(steps)
            ]
            return xp.concat(damped, axis=2)

        if outer == 0:
            return split_rows(precondition(rhs), factors)
        return split_rows(conjugate_gradient(apply, precondition, rhs, outer, 0.1), factors)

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
        gram = unpack_pairs(sums, rank)
        if self.shrinkage is None:
            return gram
        return gram + self.shrinkage * self.mean_weight * Complete().tucker_gram(
            core, factors, mode
        )

    def core_curvature(self, core: Stored, factors: TuckerFactors) -> Stored:
        model = Halves.of_tucker(core, factors, self.tensor).expand(self.tensor)
        weighted = self.weigh(model)
        if self.shrinkage is not None:
            extra = self.shrinkage * self.mean_weight * model.values
            weighted = Stored(weighted.values + extra, model.axes)
        return weighted.multiply_all(each(conj, factors))

    def tucker_loss(self, core: Stored, factors: TuckerFactors) -> Array:
        return Halves.of_tucker(core, factors, self.tensor).loss(self.tensor, self.weights)


def _tangent(factors: Factors, steps: Factors) -> Factors:
    """The model's first-order change, as a CP model with one block of components per mode."""
    xp, modes = namespace(factors[0]), range(len(factors))
    return tuple(
        xp.concat([steps[mode] if moved == mode else factors[mode] for moved in modes], axis=1)
        for mode in modes
    )
