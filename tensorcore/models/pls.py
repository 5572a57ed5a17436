"""A fitted multilinear partial least squares regression."""

from dataclasses import dataclass
from typing import Any

from tensorcore_backends import Array, namespace

from ..algebra.operands import operands
from .base import Model


@dataclass(frozen=True, eq=False, repr=False)
class NPLSModel(Model):
    """What `NPLS.fit` learns. As a tensor it stands for the part of X that the scores explain.

    Components lie along the last axis of every array that has them.
    """

    array_fields = (
        "x_mean",
        "y_mean",
        "factors",
        "rotations",
        "x_loadings",
        "y_loadings",
        "patterns",
        "noise",
    )

    x_mean: Array
    """Shaped like one sample."""
    y_mean: Array
    """Shaped like one sample's responses."""
    factors: tuple[Array, ...]
    """The training samples' orthogonal scores, then the unit weight vectors of each other mode."""
    rotations: Array
    """A centred sample's scores are its inner products with these, unconjugated."""
    x_loadings: Array
    """A centred sample is about these times its scores."""
    y_loadings: Array
    """The centred prediction is these times the scores."""
    patterns: Array
    """What fills missing entries: a centred sample is about these times scores of variance 1."""
    noise: Array
    """The root mean square of what the patterns leave. It damps what fills missing entries."""

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(factor.shape[0] for factor in self.factors)

    @property
    def n_components(self) -> int:
        return int(self.factors[0].shape[1])

    def _size(self) -> str:
        return f"n_components={self.n_components}"

    def full(self) -> Array:
        named = {"x_mean": self.x_mean, "scores": self.factors[0], "x_loadings": self.x_loadings}
        with operands(named) as (mean, scores, loadings):
            return mean + namespace(mean).tensordot(scores, loadings, axes=([1], [mean.ndim]))

    @property
    def coefficients(self) -> Array:
        """What multiplies each entry of a sample; for several responses, stacked along axis 0."""
        with operands({"y_loadings": self.y_loadings, "rotations": self.rotations}) as (q, r):
            return namespace(r).tensordot(q, r, axes=([q.ndim - 1], [r.ndim - 1]))

    @property
    def intercept(self) -> Array:
        """The prediction for a sample of zeros."""
        named = {"y_mean": self.y_mean, "x_mean": self.x_mean, "coefficients": self.coefficients}
        with operands(named) as (y_mean, x_mean, coefficients):
            return y_mean - namespace(x_mean).tensordot(coefficients, x_mean, axes=x_mean.ndim)

    def predict(self, X: Any) -> Array:
        """The responses of the samples along axis 0 of `X`, in its library and on its device."""
        from ..regression.prediction import predict

        return predict(self, X)

    def transform(self, X: Any) -> Array:
        """The scores of the samples along axis 0 of `X`."""
        from ..regression.prediction import transform

        return transform(self, X)
