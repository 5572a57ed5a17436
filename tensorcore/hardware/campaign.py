"""Choosing what to measure, and sending one worker after another to measure it."""

from collections.abc import Collection, Iterable, Iterator
from datetime import UTC, datetime
from typing import Any

from tensorcore_backends import backend_names

from ..algebra.arrays import DTYPES
from ..errors import check_choice, check_integer, check_nonnegative
from .isolation import Failure, Outcome, isolated
from .machine import describe_machine
from .results import Benchmark, Place, Row, Setup
from .tasks import TASKS
from .worker import Workload, list_devices, measure

Names = str | Iterable[str] | None

SIZE, QUICK_SIZE, RANK, TIMEOUT = 256, 64, 16, 300.0
_DEFAULT_DTYPES = ("float32", "float64")
_UNKNOWN_DEVICE = "?"
_IMPORT_SECONDS = 60.0
"""Allowed for listing a backend's devices, however short the limit on measuring them."""


def benchmark(
    *,
    backends: Names = None,
    devices: Names = None,
    dtypes: Names = None,
    tasks: Names = None,
    size: int | None = None,
    rank: int | None = None,
    quick: bool = False,
    timeout: float = TIMEOUT,
    progress: bool | None = None,
) -> Benchmark:
    """Time and verify tensor work on each backend, device and dtype, each in its own process.

    Args:
        backends: One name or several; by default all that are installed.
        devices: "cpu", "cuda" (every GPU) or "cuda:1"; by default all of each backend.
        dtypes: By default "float32" and "float64". Complex ones work too.
        tasks: Any of "contraction", "mttkrp", "sweep", "cpd" and "tucker"; by default all.
        size: The length of each of the tensor's three modes: 256, or 64 if `quick`.
        rank: By default an eighth of `size`, and at most 16.
        quick: Repeat each measurement only briefly: a check more than a measurement.
        timeout: The seconds after which a worker is stopped.
        progress: Whether to show a bar. By default one appears on a terminal.

    Returns:
        One row for each backend, device, dtype and task. A task that fails, runs out of memory or
        time, or gives a wrong result has a row that says so.
    """
    from tqdm import tqdm

    workload = _check_workload(size, rank, tasks, quick)
    precisions = _check_names("dtypes", dtypes, DTYPES) or _DEFAULT_DTYPES
    if check_nonnegative("timeout", timeout) == 0:
        raise ValueError("timeout must be a positive number of seconds, got 0")
    found = find_devices(backends, devices, max(timeout, _IMPORT_SECONDS))
    places = [Place(*where, dtype) for where in found for dtype in precisions]
    setups, rows = list[Setup](), list[Row]()
    hidden = None if progress is None else not progress
    for place in tqdm(places, "benchmark", unit="worker", leave=False, disable=hidden):
        failure = found[place.backend, place.device]
        outcome = (
            Outcome([], failure) if failure else isolated(measure, place, workload, timeout=timeout)
        )
        setups += outcome.items[:1]
        rows += _rows(place, workload, outcome)
    created = datetime.now(UTC).isoformat(timespec="seconds")
    return Benchmark(
        created, describe_machine(), workload.size, workload.rank, tuple(setups), tuple(rows)
    )


def find_devices(
    backends: Names, devices: Names, timeout: float
) -> dict[tuple[str, str], Failure | None]:
    """Each wanted backend and device, with the failure of a backend that broke when asked.

    Workers do the asking, since a library that lists its GPUs may take hold of them.
    """
    named, wanted = _check_names("backends", backends, backend_names()), _names("devices", devices)
    found: dict[tuple[str, str], Failure | None] = {}
    for backend in named or backend_names():
        offered, failure = isolated(list_devices, backend, timeout=timeout)
        chosen = [d for d in offered if not wanted or any(_is_called(d, w) for w in wanted)]
        if failure:
            found[backend, _UNKNOWN_DEVICE] = failure
        elif named and not chosen:
            raise ValueError(_no_device(backend, offered, wanted))
        found.update({(backend, device): None for device in chosen})
    for name in wanted:
        if not any(_is_called(device, name) or failure for (_, device), failure in found.items()):
            raise ValueError(f"devices: {name!r} is not available; see 'tensorcore backends'")
    return found


def _is_called(device: str, name: str) -> bool:
    return name in (device, device.partition(":")[0])


def _no_device(backend: str, offered: list[str], wanted: tuple[str, ...]) -> str:
    if offered:
        return f"devices: {backend} has {', '.join(offered)}, but not {' or '.join(wanted)}"
    return f"backends: {backend} is not installed, or finds no device; see 'tensorcore backends'"


def _rows(place: Place, workload: Workload, outcome: Outcome) -> Iterator[Row]:
    """The rows that the worker sent, then one with its failure for each task that it left."""
    finished = outcome.items[1:]
    yield from finished
    failure = outcome.failure or Failure("failed", "the worker ended early")
    yield from (Row(*place, task, *failure) for task in workload.tasks[len(finished) :])


def _check_workload(size: Any, rank: Any, tasks: Names, quick: bool) -> Workload:
    size = (QUICK_SIZE if quick else SIZE) if size is None else check_integer("size", size, 8)
    rank = min(size // 8, RANK) if rank is None else check_integer("rank", rank)
    if rank > size:
        raise ValueError(f"rank must be at most the size, {size}; got {rank}")
    return Workload(size, rank, _check_names("tasks", tasks, TASKS) or tuple(TASKS), bool(quick))


def _check_names(argument: str, given: Names, choices: Collection[str]) -> tuple[str, ...]:
    return tuple(check_choice(argument, name, choices) for name in _names(argument, given))


def _names(argument: str, given: Any) -> tuple[str, ...]:
    """The distinct names in `given`; none where the default is wanted."""
    if given is None:
        return ()
    names = [given] if isinstance(given, str) or not isinstance(given, Iterable) else list(given)
    if not all(isinstance(name, str) for name in names):
        raise TypeError(f"{argument} must be a name or a list of names, got {given!r}")
    if not names:
        raise ValueError(f"{argument} is empty; name at least one, or leave it out")
    return tuple(dict.fromkeys(names))
