"""Running a generator in a fresh interpreter, which may crash, hang or exhaust its memory.

`multiprocessing` would not do: a fork inherits the caller's CUDA state, and a spawn runs the
caller's script again.
"""

import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple, NoReturn

_SHORTAGE_SIGNS = ("memoryerror", "out of memory", "resource_exhausted", "can't allocate memory")
"""Each library has an exception of its own for this; these are their words."""


class Failure(NamedTuple):
    status: str
    message: str

    @classmethod
    def of(cls, error: Exception) -> "Failure":
        message = " ".join(f"{type(error).__name__}: {error}".split())
        short = any(sign in message.lower() for sign in _SHORTAGE_SIGNS)
        return cls("out of memory" if short else "failed", message)


class Outcome(NamedTuple):
    items: list[Any]
    """All that the generator yielded, even if it did not reach its end."""
    failure: Failure | None


def isolated(generator: Callable[..., Iterator[Any]], *arguments: Any, timeout: float) -> Outcome:
    """Exhaust `generator(*arguments)` in a new process. It must be importable by its name."""
    with TemporaryDirectory(prefix="tensorcore-") as name:
        folder = Path(name)
        (folder / "call").write_bytes(pickle.dumps((generator, arguments)))
        (folder / "items").touch()
        failure = _supervise(folder, timeout)
        items = list(_read_items(folder / "items"))
    if items and isinstance(items[-1], Failure):
        failure = items.pop()
    return Outcome(items, failure)


def child_environment() -> dict[str, str]:
    """The caller's environment and import path, for a process that shares the GPU."""
    path = os.pathsep.join(map(os.path.abspath, sys.path))
    # JAX would claim most of the GPU's memory at its first use.
    return {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", **os.environ, "PYTHONPATH": path}


def _supervise(folder: Path, timeout: float) -> Failure | None:
    command = [sys.executable, "-P", "-c", f"from {__name__} import _serve; _serve()", str(folder)]
    with (
        (folder / "log").open("wb") as log,
        subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=log, stderr=log, env=child_environment()
        ) as child,
    ):
        try:
            status = child.wait(timeout)
        except subprocess.TimeoutExpired:
            return Failure("timed out", f"the worker was stopped after {timeout:.3g} s")
        finally:
            child.kill()
            child.wait()
    return _crash(status, (folder / "log").read_text(errors="replace")) if status else None


def _crash(status: int, log: str) -> Failure:
    if status == -9:
        return Failure("failed", "the worker was killed, as happens when memory runs out")
    cause = signal.strsignal(-status) if status < 0 else f"status {status}"
    last_words = log.strip().splitlines()[-1:]
    return Failure("failed", ": ".join([f"the worker ended with {cause}", *last_words]))


def _read_items(path: Path) -> Iterator[Any]:
    with path.open("rb") as stream, suppress(EOFError, pickle.UnpicklingError):
        while True:
            yield pickle.load(stream)


def _serve() -> NoReturn:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    folder = Path(sys.argv[1])
    generator, arguments = pickle.loads((folder / "call").read_bytes())
    with (folder / "items").open("wb", buffering=0) as stream:
        try:
            for item in generator(*arguments):
                stream.write(pickle.dumps(item))
        except Exception as error:
            stream.write(pickle.dumps(Failure.of(error)))
    os._exit(0)  # unloading the libraries takes long, and nothing is left to save


def _end_with_parent() -> None:
    """Standard input closes however the parent ends, even if it has no time to kill us."""
    os.read(0, 1)
    os._exit(1)
