"""The Tucker model."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from tensorcore_backends import Array

from ..algebra.dimension_tree import mttkrps
from ..algebra.operands import as_array
from ..algebra.products import multilinear_product
from ..algebra.stored import Stored
from .factored import Factored


@dataclass(frozen=True, eq=False, repr=False)
class Tucker(Factored):
    """A core tensor multiplied by one factor in each mode."""

    array_fields = ("core", "factors")
    derived_fields = ("singular_values",)

    core: Array
    factors: tuple[Array, ...]
    singular_values: tuple[Array, ...] | None = field(default=None, kw_only=True)
    """From `mlsvd`: for each mode, the norms of the core's slices, descending."""

    def __post_init__(self) -> None:
        super().__post_init__()
        core = as_array("core", self.core)
        factors = tuple(as_array(f"factors[{m}]", f) for m, f in enumerate(self.factors))
        shapes = [tuple(factor.shape) for factor in factors]
        if [shape[1:] for shape in shapes] != [(size,) for size in core.shape]:
            raise ValueError(
                f"a core of shape {tuple(core.shape)} needs one factor per mode with that many "
                f"columns, got factors of shapes {shapes}"
            )
        vars(self).update(core=core, factors=factors)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(factor.shape[0] for factor in self.factors)

    @property
    def ranks(self) -> tuple[int, ...]:
        return tuple(self.core.shape)

    def _size(self) -> str:
        return f"ranks={self.ranks}"

    def named_arrays(self) -> dict[str, Array]:
        return {"core": self.core, **{f"factors[{m}]": f for m, f in enumerate(self.factors)}}

    @staticmethod
    def _contracted(arrays: Sequence[Array], matrices: Sequence[Array], mode: int) -> Array:
        core, *factors = arrays
        inside = mttkrps(Stored.of(core), lambda m: matrices[m].mT[None, ...] @ factors[m], [mode])
        return factors[mode] @ next(inside)[1][0, ...].mT

    def full(self) -> Array:
        return multilinear_product(self.core, self.factors)

    def rotate(self, modes: Any = None) -> "Tucker":
        """The same tensor, with `modes` (by default all) rotated toward a simple core."""
        from ..decompositions.rotation import rotate

        return rotate(self, modes)
