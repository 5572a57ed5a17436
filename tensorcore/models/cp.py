"""The canonical polyadic model."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tensorcore_backends import Array, namespace

from ..algebra.arrays import outer_lines, product
from ..algebra.dimension_tree import balanced_cut
from ..algebra.operands import as_array, keeping_dtype, operands
from ..algebra.products import check_columns
from .factored import Factored


class RowConstraint(NamedTuple):
    """A constraint that holds row by row, and so for new samples too: its class and arguments."""

    name: str
    arguments: tuple[float, ...] = ()


@dataclass(frozen=True, eq=False, repr=False)
class CP(Factored):
    """The sum over r of `weights[r]` times the outer product of the factors' columns r."""

    array_fields = ("weights", "factors")

    weights: Array
    factors: tuple[Array, ...]
    row_constraints: dict[int, tuple[RowConstraint, ...]] = field(
        default_factory=dict, kw_only=True
    )
    """By mode, the constraints of the fit that `transform` applies."""
    loss: str = field(default="squared", kw_only=True)
    """The name of the fit's loss, or "custom" for an object of the caller's."""
    loss_parameters: tuple[float, ...] = field(default=(), kw_only=True)
    """The arguments of that loss's class in `tc.losses`, such as Huber's threshold."""

    def __post_init__(self) -> None:
        super().__post_init__()
        named = {f"factors[{m}]": as_array(f"factors[{m}]", f) for m, f in enumerate(self.factors)}
        if len(named) < 2:
            raise ValueError(f"factors must hold at least 2 matrices, got {len(named)}")
        check_columns(named)
        first = named["factors[0]"]
        if self.weights is None:
            with keeping_dtype(first):
                weights = namespace(first).ones_like(first[0, :])
        else:
            weights = as_array("weights", self.weights)
        if tuple(weights.shape) != (first.shape[1],):
            raise ValueError(
                f"weights has shape {tuple(weights.shape)} but the factors have "
                f"{first.shape[1]} columns"
            )
        vars(self).update(weights=weights, factors=tuple(named.values()))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(factor.shape[0] for factor in self.factors)

    @property
    def rank(self) -> int:
        return int(self.weights.shape[0])

    def _size(self) -> str:
        return f"rank={self.rank}"

    def named_arrays(self) -> dict[str, Array]:
        return {"weights": self.weights, **{f"factors[{m}]": f for m, f in enumerate(self.factors)}}

    def full(self) -> Array:
        with operands(self.named_arrays()) as (weights, *factors):
            return cp_entries(weights, factors)

    def at(self, coords: Any) -> Array:
        """The entries at `coords`, an array of indices from 0 with one row per entry."""
        with self._indexing(coords) as ((weights, *factors), indices):
            xp = namespace(weights)
            rows = [xp.take(f, indices[:, mode], axis=0) for mode, f in enumerate(factors)]
            return product(rows) @ weights

    @staticmethod
    def _contracted(arrays: Sequence[Array], matrices: Sequence[Array], mode: int) -> Array:
        weights, *factors = arrays
        overlaps = product([f.mT @ matrices[m] for m, f in enumerate(factors) if m != mode])
        return factors[mode] @ (weights[:, None] * overlaps)

    def transform(self, new_data: Any, mode: int | str = 0, **options: Any) -> Array:
        """The rows that new samples would have in `factors[mode]`, with the rest held fixed.

        Missing entries, the fit's loss and the mode's row-wise constraints are honoured. The
        options are `constraints` and `loss` (in place of the fit's), `entry_weights`, `backend`,
        `device` and `precision`.
        """
        from ..decompositions.transform import transform

        return transform(self, new_data, mode, **options)


def cp_entries(weights: Array, factors: Sequence[Array]) -> Array:
    """The tensor of a CP model, or of each in a stack."""
    lines, shape = [factor.mT for factor in factors], [factor.shape[-2] for factor in factors]
    cut = balanced_cut(shape)
    matrix = (outer_lines(lines[:cut]) * weights[..., None]).mT @ outer_lines(lines[cut:])
    return namespace(matrix).reshape(matrix, (*weights.shape[:-1], *shape))
