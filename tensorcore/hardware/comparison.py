"""Two benchmarks side by side."""

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

from ..files import FilePath
from .results import VERSION, Benchmark, Row, write_json
from .text import comparison_table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_LEAST_NOISE = 0.05
"""Runs differ by more than the repeats within one do."""


@dataclass(frozen=True)
class Change:
    """One task in both benchmarks."""

    place: str
    task: str
    seconds_a: float | None
    seconds_b: float | None
    speedup: float | None
    """A's time over B's."""
    verdict: str
    """Of B: "faster", "slower" or "same"; or why the two cannot be compared."""


@dataclass(frozen=True, repr=False)
class Comparison:
    """The result of `compare`. It prints as a table."""

    a: Benchmark
    b: Benchmark
    rows: tuple[Change, ...]

    def to_dict(self) -> dict[str, Any]:
        """The comparison as plain values, ready for JSON."""
        both = {"a": self.a.to_dict(), "b": self.b.to_dict()}
        rows = [asdict(row) for row in self.rows]
        return {"format": "tensorcore-comparison", "version": VERSION, "rows": rows, **both}

    def save(self, path: FilePath) -> None:
        """Write the comparison as JSON."""
        write_json(path, self.to_dict())

    def plot(self) -> "Figure":
        """A chart of the speed-ups."""
        from ..plot.benchmark import plot_comparison

        return plot_comparison(self)

    def __repr__(self) -> str:
        return comparison_table(self)


def compare(a: Benchmark | FilePath, b: Benchmark | FilePath) -> Comparison:
    """How much faster `b` is than `a`: two results of `benchmark`, or their JSON files.

    Rows are paired by backend, device, dtype and task. If each side has just one backend and
    device, those may differ: that compares NumPy with PyTorch, or a CPU with a GPU.
    """
    a, b = (side if isinstance(side, Benchmark) else Benchmark.load(side) for side in (a, b))
    if (a.size, a.rank) != (b.size, b.rank):
        raise ValueError(
            f"the benchmarks solve different problems: size {a.size} at rank {a.rank}, and size "
            f"{b.size} at rank {b.rank}; run both with the same size and rank"
        )
    across = all(len({(row.backend, row.device) for row in side.rows}) == 1 for side in (a, b))
    rows_a, rows_b = (
        {(row.dtype if across else str(row.place), row.task): row for row in side.rows}
        for side in (a, b)
    )
    if not rows_a.keys() & rows_b.keys():
        raise ValueError("the benchmarks have no backend, device, dtype and task in common")
    changes = (_change(*key, rows_a.get(key), rows_b.get(key)) for key in rows_a | rows_b)
    return Comparison(a, b, tuple(changes))


def _change(place: str, task: str, a: Row | None, b: Row | None) -> Change:
    seconds = (a.seconds if a else None, b.seconds if b else None)
    if not (a and b and a.seconds and b.seconds):
        sides = {"A": a, "B": b}.items()
        reasons = [
            f"{row.status if row else 'not'} in {name}"
            for name, row in sides
            if not (row and row.seconds)
        ]
        return Change(place, task, *seconds, None, ", ".join(reasons))
    speedup = a.seconds / b.seconds
    noise = 1 + max((a.spread or 0) + (b.spread or 0), _LEAST_NOISE)
    verdict = "faster" if speedup > noise else "slower" if speedup < 1 / noise else "same"
    return Change(place, task, *seconds, speedup, verdict)
