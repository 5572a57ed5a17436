"""Moving each CP component's scale between its modes, to where the penalties are least.

The loss does not see this move, so alternating updates make it only at the pace of the penalties.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tensorcore_backends import Array, namespace

from ..algebra.arrays import Factors, product, squared_norms
from .binding import BoundMode
from .profiles import Roughness
from .proximal import Proximal


class _Carrier(NamedTuple):
    """A penalized mode whose columns may be rescaled."""

    mode: int
    l1: Array
    ridge: Array
    roughness: Roughness

    def weights(self, factor: Array) -> Array:
        """The w for which scaling a column by s raises its penalty by at most w·(s² − 1)."""
        xp = namespace(factor)
        linear = self.l1 * xp.sum(xp.abs(factor), axis=-1)
        return linear / 2 + self.ridge * squared_norms(factor) + self.roughness.by_line(factor)


@dataclass(frozen=True)
class Balancer:
    """A tree like a rule. It keeps the model and its feasibility, and never raises the penalty."""

    carriers: tuple[_Carrier, ...]
    confined: tuple[int, ...]

    @classmethod
    def of(cls, modes: Sequence[BoundMode]) -> "Balancer":
        carriers = tuple(
            _Carrier(
                position,
                mode.terms.real_array(mode.terms.l1),
                mode.terms.real_array(mode.terms.ridge),
                Roughness.of(mode.terms),
            )
            for position, mode in enumerate(modes)
            if mode.traits.penalized
            and not (mode.traits.fixes_scale or isinstance(mode.structure, Proximal))
        )
        return cls(carriers, tuple(m for m, mode in enumerate(modes) if mode.confined))

    def apply(self, factors: Factors) -> Factors:
        """The same models, with confined columns at norm 1 and the carriers' penalties evened."""
        if not self.carriers:
            return factors
        scaled = list(factors)
        for mode, scales in self.scales(self.sizes(factors)).items():
            scaled[mode] = factors[mode] * scales[..., None]
        return tuple(scaled)

    def sizes(self, factors: Factors) -> dict[int, Array]:
        """By mode, the squared norms of confined columns and the weights of penalized ones."""
        sizes = {mode: squared_norms(factors[mode]) for mode in self.confined}
        return sizes | {each.mode: each.weights(factors[each.mode]) for each in self.carriers}

    def scales(self, sizes: dict[int, Array]) -> dict[int, Array]:
        """By mode, what components of these sizes are multiplied by. The product is one."""
        xp, root = namespace(sizes[self.carriers[0].mode]), 1 / len(self.carriers)
        present = product([xp.astype(size > 0, size.dtype) for size in sizes.values()]) > 0
        lengths = {mode: xp.sqrt(xp.where(present, size, 1.0)) for mode, size in sizes.items()}
        even = product([length**root for length in lengths.values()])
        return {m: (1 if m in self.confined else even) / length for m, length in lengths.items()}
