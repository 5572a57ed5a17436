"""What became of each layer."""

from dataclasses import dataclass
from typing import TypeAlias

Rank: TypeAlias = int | tuple[int, int]
"""A pair is (outputs, inputs), in the order of the weight's modes."""


@dataclass(frozen=True)
class LayerReport:
    """One layer's weights and bias, before and after."""

    parameters_before: int
    parameters_after: int
    rank: Rank | None = None
    """None for a layer that was left as it is."""
    relative_error: float = 0.0
    """‖W − reconstruction‖ / ‖W‖, after rounding to the layer's dtype."""
    reason: str | None = None
    """Why the layer was left, if it was."""


@dataclass(frozen=True, repr=False)
class CompressionReport:
    """Every linear and convolutional layer by name, and the parameters of the whole module."""

    layers: dict[str, LayerReport]
    parameters_before: int
    parameters_after: int

    @property
    def ranks(self) -> dict[str, Rank]:
        """Given to `compress` as `rank`, these build the same architecture again."""
        return {name: row.rank for name, row in self.layers.items() if row.rank is not None}

    @property
    def skipped(self) -> dict[str, str]:
        """The layers that were left as they are, each with the reason."""
        return {name: row.reason for name, row in self.layers.items() if row.reason}

    def __repr__(self) -> str:
        rows = [
            ("layer", "rank", "before", "after", "error", ""),
            *(_cells(name, row) for name, row in self.layers.items()),
            (
                "whole module",
                "",
                f"{self.parameters_before:,}",
                f"{self.parameters_after:,}",
                "",
                "",
            ),
        ]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join(
            "  ".join(map("{:{}{}}".format, row, "<>>>><", widths)).rstrip() for row in rows
        )


def _cells(name: str, row: LayerReport) -> tuple[str, ...]:
    counts = f"{row.parameters_before:,}", f"{row.parameters_after:,}"
    name = name or "(the layer)"
    if row.reason:
        return name, "", *counts, "", f"left: {row.reason}"
    rank = "×".join(map(str, row.rank)) if isinstance(row.rank, tuple) else str(row.rank)
    return name, rank, *counts, f"{row.relative_error:.4f}", ""
