"""The CP model whose profiles move from sample to sample."""

from dataclasses import dataclass, field
from typing import Any

from tensorcore_backends import Array, namespace

from ..algebra.arrays import real
from ..algebra.operands import as_array, operands, working_dtype
from ..algebra.warping import moved
from ..errors import check_mode
from .base import Model
from .cp import CP, cp_entries


@dataclass(frozen=True, eq=False, repr=False)
class ShiftCP(Model):
    """A CP model in which sample k, of mode 0, has the profile b_r(t − `shifts[k, r]`) in `mode`.

    Here b_r is column r of `factors[mode]`, made periodic and interpolated through the FFT.
    With `stretches`, the profile is b_r(c + (t − c − shift) / stretch), c being the axis' middle.
    """

    array_fields = ("weights", "factors", "shifts", "stretches")
    static_fields = ("mode",)

    weights: Array
    factors: tuple[Array, ...]
    shifts: Array
    """Samples × rank, in steps of the axis."""
    stretches: Array | None = None
    """Samples × rank. Above 1, a profile is wider."""
    mode: int = field(default=1, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        unshifted = CP(self.weights, self.factors)
        mode = check_shifted_mode(self.mode, len(unshifted.factors), self.labels)
        vars(self).update(weights=unshifted.weights, factors=unshifted.factors, mode=mode)
        for name, value in self._motion().items():
            vars(self)[name] = _checked(name, value, (self.shape[0], self.rank))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(factor.shape[0] for factor in self.factors)

    @property
    def rank(self) -> int:
        return int(self.weights.shape[0])

    def _size(self) -> str:
        return f"rank={self.rank}"

    def named_arrays(self) -> dict[str, Array]:
        """The weights, the factors, and last the shifts and any stretches."""
        factors = {f"factors[{m}]": factor for m, factor in enumerate(self.factors)}
        return {"weights": self.weights, **factors, **self._motion()}

    def _motion(self) -> dict[str, Array]:
        stretches = {} if self.stretches is None else {"stretches": self.stretches}
        return {"shifts": self.shifts, **stretches}

    def _moved_lines(self, arrays: list[Array]) -> Array:
        """(rank, samples, length), from the named arrays."""
        shifts, *stretches = (real(array).mT for array in arrays[1 + len(self.factors) :])
        return moved(arrays[1 + self.mode].mT, shifts, stretches[0] if stretches else None)

    def profiles(self) -> Array:
        """Each sample's moved copy of `factors[mode]`: samples × length × rank."""
        with operands(self.named_arrays()) as arrays:
            return namespace(arrays[0]).permute_dims(self._moved_lines(arrays), (1, 2, 0))

    def full(self) -> Array:
        with operands(self.named_arrays()) as arrays:
            weights, scores, *others = arrays[: 1 + len(self.factors)]
            xp, lines = namespace(weights), self._moved_lines(arrays)
            del others[self.mode - 1]
            curves = xp.reshape(scores.mT[..., None] * lines, (self.rank, -1)).mT
            entries = cp_entries(weights, [curves, *others])
            tensor = xp.reshape(entries, (*lines.shape[1:], *entries.shape[1:]))
            return xp.moveaxis(tensor, 1, self.mode)

    def plot(self) -> Any:
        """A matplotlib figure with a panel for each mode, the shifts, and any stretches."""
        from ..plot import plot_model

        return plot_model(self, by_sample=self._motion())


def check_shifted_mode(mode: int | str, order: int, names: dict[str, Array] | None) -> int:
    """The position of the mode along which profiles move."""
    if order < 3:
        raise ValueError(
            f"a shifted model needs at least 3 modes, got {order}; "
            "give a matrix a last mode of size 1"
        )
    position = check_mode(mode, order, names)
    if position == 0:
        raise ValueError(f"mode={mode!r} holds the samples; give the mode along which they shift")
    return position


def _checked(name: str, value: Array, shape: tuple[int, int]) -> Array:
    array = as_array(name, value)
    if tuple(array.shape) != shape:
        raise ValueError(f"{name} must be samples × rank, {shape}, got shape {tuple(array.shape)}")
    if working_dtype(array).startswith("complex"):
        raise TypeError(f"{name} must be real, got {array.dtype}")
    return array
