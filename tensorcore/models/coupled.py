"""CP models of several data sets that share factors."""

from dataclasses import dataclass
from typing import Any

from tensorcore_backends import Array, namespace

from ..algebra.operands import keeping_dtype
from .base import Model
from .cp import CP


@dataclass(frozen=True, eq=False, repr=False)
class Coupled(Model):
    """One CP model for each data set. A shared component has the same position in all of them."""

    array_fields = ("models",)
    static_fields = ("modes",)

    models: tuple[CP, ...]
    modes: tuple[str, ...]
    """A letter for each mode of each model. Equal letters are coupled."""

    def __post_init__(self) -> None:
        super().__post_init__()
        models, modes = tuple(self.models), tuple(self.modes)
        if not models or not all(isinstance(model, CP) for model in models):
            raise TypeError("models must be a list of one or more CP models")
        Model.__post_init__(models[0])  # tells JAX of CP: `to` copies them past the constructor
        if len(ranks := {model.rank for model in models}) > 1:
            raise ValueError(f"models must have one rank, got {sorted(ranks)}")
        if list(map(len, modes)) != [len(model.factors) for model in models]:
            raise ValueError(f"modes must have a letter for each mode of each model, got {modes}")
        vars(self).update(models=models, modes=modes)

    @property
    def shape(self) -> tuple[Any, ...]:
        """The shape of each data set."""
        return tuple(model.shape for model in self.models)

    @property
    def rank(self) -> int:
        return self.models[0].rank

    @property
    def weights(self) -> Array:
        """Data sets × rank: the size of each component in each data set."""
        with keeping_dtype(self._sample):
            return namespace(self._sample).stack([model.weights for model in self.models])

    @property
    def holds(self) -> Array:
        """Data sets × rank, true where a data set holds a component: its weight is not zero."""
        with keeping_dtype(self._sample):
            return self.weights != 0

    @property
    def _sample(self) -> Array:
        return self.models[0].weights

    def _size(self) -> str:
        return f"modes={','.join(self.modes)}, rank={self.rank}"

    def full(self) -> list[Array]:
        """The data sets that the models stand for."""
        return [model.full() for model in self.models]

    def plot(self) -> Any:
        """A matplotlib figure with a panel for each distinct factor, and one for the weights."""
        from ..plot.several import plot_coupled

        return plot_coupled(self)
