"""The PARAFAC2 model."""

from dataclasses import dataclass, field
from typing import Any

from tensorcore_backends import Array

from ..algebra.operands import as_array, operands
from ..algebra.products import check_columns
from .base import Model
from .cp import RowConstraint


@dataclass(frozen=True, eq=False, repr=False)
class Parafac2(Model):
    """Slice k is `profiles[k] @ diag(scores[k]) @ loadings.T`.

    In a fitted model the profiles of all slices have the same cross-product.
    """

    array_fields = ("scores", "profiles", "loadings")

    scores: Array
    profiles: tuple[Array, ...]
    loadings: Array
    score_constraints: tuple[RowConstraint, ...] = field(default=(), kw_only=True)
    """The constraints of the fit that `transform` applies."""

    def __post_init__(self) -> None:
        super().__post_init__()
        named = {name: as_array(name, value) for name, value in self.named_arrays().items()}
        check_columns(named)
        scores, loadings, *profiles = named.values()
        if not 0 < len(profiles) == scores.shape[0]:
            raise ValueError(
                f"profiles must hold one matrix for each of the {scores.shape[0]} rows of scores, "
                f"got {len(profiles)}"
            )
        vars(self).update(scores=scores, profiles=tuple(profiles), loadings=loadings)

    @property
    def lengths(self) -> tuple[int, ...]:
        """The number of rows of each slice."""
        return tuple(profile.shape[0] for profile in self.profiles)

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of slices, the rows of the longest, and the columns."""
        return len(self.profiles), max(self.lengths), self.loadings.shape[0]

    @property
    def rank(self) -> int:
        return int(self.scores.shape[1])

    def _size(self) -> str:
        return f"rank={self.rank}"

    def named_arrays(self) -> dict[str, Array]:
        profiles = {f"profiles[{k}]": profile for k, profile in enumerate(self.profiles)}
        return {"scores": self.scores, "loadings": self.loadings, **profiles}

    def full(self) -> list[Array]:
        """The slices that the model stands for."""
        with operands(self.named_arrays()) as (scores, loadings, *profiles):
            return [(profile * scores[k, :]) @ loadings.mT for k, profile in enumerate(profiles)]

    def transform(self, new_slices: Any, **options: Any) -> Array:
        """The scores of new slices of any lengths, given the loadings and the cross-product.

        Missing entries and the scores' row-wise constraints are honoured. The options are
        `constraints` (on the scores, in place of the fit's), `backend`, `device` and `precision`.
        """
        from ..decompositions.parafac2_transform import transform

        return transform(self, new_slices, **options)
