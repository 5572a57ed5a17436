"""What all forms with every entry observed share: their curvature depends on the model alone."""

from collections.abc import Callable, Sequence

from tensorcore_backends import Array

from ..algebra.arrays import Factors, conj, gram, product
from ..algebra.stored import Stored
from .form import TuckerFactors, each, tracking
from .gramian import Gramian


class Complete:
    mean_weight = 1.0

    def gauss_newton_step(
        self, factors: Factors, descents: Factors, damping: Array, inner: int, outer: int
    ) -> Factors:
        return Gramian.at(factors, damping).solve(descents, inner)

    def tucker_gram(self, core: Stored, factors: TuckerFactors, mode: int) -> Array:
        image = core.multiply_all(each(gram, factors, but=mode))
        return (conj(core.matrix(mode)) @ image.matrix(mode).mT)[..., None]

    def core_curvature(self, core: Stored, factors: TuckerFactors) -> Stored:
        return core.multiply_all(each(gram, factors))


def shared_grams(factors: Sequence[Array]) -> Callable[[int], Array]:
    """For a mode of a CP model, the Gram matrix that all its rows have in common."""
    own = tracking(factors, lambda _, factor: gram(factor))
    modes = range(len(factors))
    return lambda mode: product([own(other) for other in modes if other != mode])[..., None]
