"""What the results of validation share: plain values for JSON, and tables."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

BULKY = {"bulky": True}
"""The metadata of a field that `to_dict` leaves out, such as a model."""


class Result:
    """A dataclass of findings."""

    def to_dict(self) -> dict[str, Any]:
        """The findings as plain values, ready for JSON. What is undefined is None."""
        assert is_dataclass(self)
        names = [entry.name for entry in fields(self) if not entry.metadata]
        return {name: _plain(getattr(self, name)) for name in names}


def _plain(value: Any) -> Any:
    if isinstance(value, Result):
        return value.to_dict()
    if isinstance(value, np.ndarray | np.generic):
        return _plain((value.astype(str) if value.dtype.kind in "MmS" else value).tolist())
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [_plain(item) for item in value]
    if isinstance(value, complex):
        return _plain([value.real, value.imag])
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, int) else str(value)


def plotted(name: str, *arguments: Any) -> Any:
    """What that function of `tc.plot` draws, in a figure of pyplot's like that of a model."""
    from .. import plot
    from ..plot.figure import pyplot_figure

    return getattr(plot, name)(*arguments, figure=pyplot_figure())


def tabulate(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    """Aligned columns; the last, which is for words, to the left."""
    lines = [[str(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(
        "  ".join([*map(str.rjust, line[:-1], widths), line[-1]]).rstrip() for line in lines
    )
