"""The modes of a model or of data: their axes, and what they stand for."""

from typing import NamedTuple

import numpy as np

from tensorcore_backends import Array

from ..errors import check_mode
from ..models import Labels


class Axis(NamedTuple):
    name: str
    values: Array | None
    size: int

    @property
    def labels(self) -> Array:
        return np.arange(self.size) if self.values is None else np.asarray(self.values)


def axes_of(labels: Labels | None, shape: tuple[int, ...]) -> list[Axis]:
    named = labels or {f"mode {mode}": None for mode in range(len(shape))}
    return [Axis(*item, size) for item, size in zip(named.items(), shape, strict=True)]


def evenly_spaced(count: int, most: int) -> Array:
    """Up to `most` of `count` positions, from the first to the last."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)


def spectral_modes(labels: Labels | None) -> list[int]:
    """The modes of emission and excitation, if the labels are those of fluorescence."""
    if not labels or len(labels) != 3:
        return []
    from ..eem.axes import find_mode

    try:
        return [list(labels).index(find_mode(k, labels, "")) for k in ("emission", "excitation")]
    except ValueError:
        return []


def sample_mode(labels: Labels | None, order: int, mode: int | str | None) -> int:
    """By default the first that holds no wavelengths."""
    if mode is None:
        return min(set(range(order)) - set(spectral_modes(labels)))
    return check_mode(mode, order, labels)
