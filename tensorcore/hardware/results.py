"""What a benchmark found, and its JSON file."""

import json
import math
from dataclasses import asdict, dataclass, fields
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, get_origin

from ..files import FilePath, as_path, reading, replacing
from .text import benchmark_table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

T = TypeVar("T")

FORMAT, VERSION = "tensorcore-benchmark", 1
OK = "ok"


class Place(NamedTuple):
    backend: str
    device: str
    dtype: str

    def __str__(self) -> str:
        return " ".join(self)


@dataclass(frozen=True)
class _Placed:
    backend: str
    device: str
    dtype: str

    @property
    def place(self) -> Place:
        return Place(self.backend, self.device, self.dtype)


@dataclass(frozen=True)
class Setup(_Placed):
    """What one worker ran on, and the ceilings that it measured there."""

    hardware: str
    peak_gflops: float
    peak_gbytes: float
    transfer_seconds: float
    """For the tensor to pass from NumPy to the device. Next to none where they share memory."""
    versions: dict[str, str]


@dataclass(frozen=True)
class Row(_Placed):
    """One task in one place. Only a result that passed its check has times."""

    task: str
    status: str
    """One of "ok", "wrong", "failed", "out of memory" and "timed out"."""
    message: str = ""
    error: float | None = None
    first_seconds: float | None = None
    warm_up_seconds: float | None = None
    """What the first call took beyond a later one."""
    seconds: float | None = None
    """The median of the warm repeats."""
    spread: float | None = None
    """Their interquartile range, as a share of the median."""
    repeats: int | None = None
    flops: int | None = None
    bytes: int | None = None
    gflops: float | None = None
    gbytes: float | None = None
    roofline_share: float | None = None


@dataclass(frozen=True, repr=False)
class Benchmark:
    """The result of `benchmark`. It prints as a table."""

    created: str
    machine: dict[str, str]
    size: int
    rank: int
    setups: tuple[Setup, ...]
    rows: tuple[Row, ...]

    @property
    def failures(self) -> tuple[Row, ...]:
        return tuple(row for row in self.rows if row.status != OK)

    def to_dict(self) -> dict[str, Any]:
        """The results as plain values, ready for JSON."""
        return {"format": FORMAT, "version": VERSION, **asdict(self)}

    def save(self, path: FilePath) -> None:
        """Write the results as JSON."""
        write_json(path, self.to_dict())

    @classmethod
    def load(cls, path: FilePath) -> "Benchmark":
        """Read a file written by `save` or by `tensorcore bench`."""
        path = as_path(path)
        with reading(path):
            content = _parse(path.read_bytes())
            setups = tuple(_record(Setup, entry) for entry in content["setups"])
            rows = tuple(_record(Row, entry) for entry in content["rows"])
            return _record(cls, {**content, "setups": setups, "rows": rows})

    def plot(self) -> "Figure":
        """A chart of each task's times, and of the shares of the roofline."""
        from ..plot.benchmark import plot_benchmark

        return plot_benchmark(self)

    def __repr__(self) -> str:
        return benchmark_table(self)


def write_json(path: FilePath, content: dict[str, Any]) -> None:
    with replacing(as_path(path)) as stream:
        stream.write(json.dumps(content, indent=2, allow_nan=False).encode() + b"\n")


def _parse(text: bytes) -> dict[str, Any]:
    try:
        content = json.loads(text)
    except ValueError as error:
        raise ValueError(f"it is not JSON ({error})") from error
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise ValueError("it is not a benchmark; write one with 'tensorcore bench -o FILE'")
    if content.get("version") != VERSION:
        raise ValueError(
            f"it has version {content.get('version')!r}, and this release reads version {VERSION}"
        )
    return content


def _record(kind: type[T], entry: dict[str, Any]) -> T:
    """Unknown keys are ignored, so that a later release may add some within a version."""
    values = {}
    for field in fields(kind):  # type: ignore[arg-type]
        value = values[field.name] = entry.get(field.name)
        if not _fits(value, field.type):
            raise ValueError(f"{field.name!r} is missing or invalid: {value!r}")
    return kind(**values)


def _fits(value: Any, annotation: Any) -> bool:
    if isinstance(value, (int, float)):
        # Other JSON tools write 2.0 as 2.
        return 0 <= value < math.inf and any(isinstance(v, annotation) for v in (value, 0.0))
    container = get_origin(annotation)
    return isinstance(value, container if container in (dict, tuple) else annotation)
