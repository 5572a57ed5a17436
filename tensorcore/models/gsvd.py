"""The generalized singular value decomposition."""

from dataclasses import dataclass
from typing import Any

from tensorcore_backends import Array, namespace

from ..algebra.operands import as_array, operands
from ..algebra.products import check_columns
from .base import Model


@dataclass(frozen=True, eq=False, repr=False)
class GSVD(Model):
    """Matrix n is `left[n] @ diag(values[n]) @ right.T`."""

    array_fields = ("left", "values", "right")

    left: tuple[Array, ...]
    values: Array
    """Matrices × rank."""
    right: Array

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.values, list | tuple):
            with operands({f"values[{n}]": row for n, row in enumerate(self.values)}) as rows:
                vars(self)["values"] = namespace(rows[0]).stack(rows)
        named = {name: as_array(name, value) for name, value in self.named_arrays().items()}
        check_columns(named)
        values, right, *left = named.values()
        if values.shape[0] != len(left):
            raise ValueError(f"values has {values.shape[0]} rows for {len(left)} left factors")
        vars(self).update(left=tuple(left), values=values, right=right)

    @property
    def shape(self) -> tuple[Any, ...]:
        """The shape of each matrix."""
        return tuple((left.shape[0], self.right.shape[0]) for left in self.left)

    @property
    def rank(self) -> int:
        """That of all the matrices stacked."""
        return int(self.right.shape[1])

    @property
    def _sample(self) -> Array:
        return self.right

    def _size(self) -> str:
        return f"rank={self.rank}"

    def named_arrays(self) -> dict[str, Array]:
        left = {f"left[{n}]": factor for n, factor in enumerate(self.left)}
        return {"values": self.values, "right": self.right, **left}

    def full(self) -> list[Array]:
        """The matrices that the model stands for."""
        with operands(self.named_arrays()) as (values, right, *lefts):
            return [(left * values[n, :]) @ right.mT for n, left in enumerate(lefts)]

    def plot(self) -> Any:
        """A matplotlib figure with a panel for each factor, and one for the values."""
        from ..plot.several import plot_gsvd

        return plot_gsvd(self)
