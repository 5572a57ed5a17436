"""Benchmarks and comparisons as aligned text."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ..io.variable import format_shape

if TYPE_CHECKING:
    from .comparison import Comparison
    from .results import Benchmark, Row, Setup

_COLUMNS = ("task", "warm-up", "steady", "spread", "GFLOP/s", "GB/s", "roofline", "check")


def format_seconds(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "us")
    return f"{_three_digits(scale * seconds)} {unit}"


def problem_title(results: "Benchmark") -> str:
    return f"{format_shape((results.size,) * 3)} at rank {results.rank}"


def benchmark_table(results: "Benchmark") -> str:
    machine = ", ".join(f"{name} {value}" for name, value in results.machine.items())
    lines = [f"Benchmark of {problem_title(results)}", machine]
    setups = {setup.place: setup for setup in results.setups}
    for place in dict.fromkeys(row.place for row in results.rows):
        rows = [_cells(row) for row in results.rows if row.place == place]
        heading = _setup_lines(setups[place]) if place in setups else [str(place)]
        lines += ["", *heading, *_aligned([_COLUMNS, *rows], names=1)]
    return "\n".join(lines)


def comparison_table(comparison: "Comparison") -> str:
    header = ("", "task", "A", "B", "speed-up", "B is")
    rows = [
        (
            row.place,
            row.task,
            format_seconds(row.seconds_a),
            format_seconds(row.seconds_b),
            "-" if row.speedup is None else f"{row.speedup:.2f}x",
            row.verdict,
        )
        for row in comparison.rows
    ]
    heading = [
        f"Steady times for {problem_title(comparison.a)}",
        f"A: {_origin(comparison.a)}",
        f"B: {_origin(comparison.b)}",
    ]
    return "\n".join([*heading, "", *_aligned([header, *rows], names=2)])


def _origin(results: "Benchmark") -> str:
    used = dict.fromkeys(f"{setup.backend} on {setup.hardware}" for setup in results.setups)
    return ", ".join([results.created, *used])


def _setup_lines(setup: "Setup") -> list[str]:
    versions = ", ".join(f"{name} {version}" for name, version in setup.versions.items())
    return [
        f"{setup.place} on {setup.hardware} ({versions})",
        f"  roofline {_three_digits(setup.peak_gflops)} GFLOP/s and "
        f"{_three_digits(setup.peak_gbytes)} GB/s, "
        f"transfer {format_seconds(setup.transfer_seconds)}",
    ]


def _cells(row: "Row") -> tuple[str, ...]:
    return (
        row.task,
        format_seconds(row.warm_up_seconds),
        format_seconds(row.seconds),
        _percent(row.spread),
        _three_digits(row.gflops),
        _three_digits(row.gbytes),
        _percent(row.roofline_share),
        f"{row.status}: {row.message}" if row.message else row.status,
    )


def _three_digits(value: float | None) -> str:
    return "-" if value is None else f"{value:,.{(value < 100) + (value < 10)}f}"


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.0%}"


def _aligned(rows: Sequence[Sequence[str]], names: int) -> list[str]:
    """The first `names` columns flush left, then numbers flush right, then a remark."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    specs = [f"{'<' if index < names else '>'}{width}" for index, width in enumerate(widths[:-1])]
    return ["  " + "  ".join(map(format, row, [*specs, ""])) for row in rows]
