"""A Tucker model as a solver's point: the lines of the modes that have a factor, then the core."""

from collections.abc import Sequence

from tensorcore_backends import Array

from ..algebra.arrays import Factors
from ..algebra.stored import Stored
from ..data.form import TuckerFactors


def split(point: Factors, modes: Sequence[int]) -> tuple[Stored, list[Array]]:
    """The core, and for every mode its lines or None."""
    *lines, core = point
    axes = tuple(range(core.ndim - 1))
    by_mode = dict(zip(modes, lines, strict=True))
    return Stored(core, axes), [by_mode.get(mode) for mode in axes]


def join(core: Stored, factors: TuckerFactors) -> Factors:
    return (*(factor for factor in factors if factor is not None), core.arranged())
