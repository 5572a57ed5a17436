"""Resuming a fit that was killed.

A fit is deterministic, so it is resumed by following its plan again, with each run of the driver
taken up at the iteration that was last saved. Runs that had finished then end at once.
"""

import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tensorcore_backends import backend_of, find_backend, map_arrays
from tensorcore_backends.trees import flatten

from ..algebra.operands import on_host
from .checkpoint_file import read_tree, write_tree

T = TypeVar("T")

FREE_SECONDS = 0.5
TIME_SHARE = 0.05
"""Every iteration is saved while that has taken less than `FREE_SECONDS` plus this share."""


class Identity(NamedTuple):
    """What tells one fit from another."""

    text: str
    numbers: Any

    @classmethod
    def of(cls, tree: Any) -> "Identity":
        from importlib.metadata import version  # slow to import

        leaves: list[Any] = []
        words = [version("tensorcore"), *_words(flatten(tree, leaves))]
        return cls(" ".join(words), np.array([_digest(leaf) for leaf in leaves]))

    def matches(self, other: "Identity", rounding: float) -> bool:
        return self.text == other.text and np.allclose(self.numbers, other.numbers, rounding, 0)


def _words(skeleton: Any) -> list[str]:
    if skeleton is None:
        return ["number"]
    kind, content = skeleton
    if kind is not None:
        return [kind.__name__, *(word for child in content for word in _words(child))]
    plain = isinstance(content, str | int | None)
    return [str(content) if plain else getattr(content, "__name__", type(content).__name__)]


def _digest(leaf: Any) -> float:
    """A sum that depends on where each entry lies, and in which nothing cancels."""
    values = np.ravel(on_host(leaf) if find_backend(leaf) else leaf if type(leaf) is float else 0)
    sizes = np.nan_to_num(np.abs(values) + np.abs(values + np.abs(values)), posinf=1e30)
    return float(sizes @ np.linspace(1, 2, len(sizes)))


def _generator_state(rng: np.random.Generator) -> str:
    return json.dumps(rng.bit_generator.state, default=np.ndarray.tolist)


class _Saved(NamedTuple):
    identity: Identity
    generator: str
    entries: list[tuple[str, Any]]


class Checkpoint:
    """The entries of a fit in the order in which its plan makes them, each under a key."""

    def __init__(self, path: Path, seed: int | None) -> None:
        self.path, self.seed = path, seed
        self.entries: list[tuple[str, Any]] = []
        self._position, self._unsaved = -1, False
        self._pending: Callable[[], Any] | None = None
        self._opened, self._spent, self._slowest = time.perf_counter(), 0.0, 0.0

    def open(self, identity: Identity, rounding: float, rng: np.random.Generator) -> None:
        """Read what an earlier call left, and take over its random draws."""
        self._identity, self._generator = identity, _generator_state(rng)
        if not (self.path.exists() and self.path.stat().st_size):
            return
        saved: _Saved = read_tree(self.path)
        if not identity.matches(saved.identity, rounding):
            raise self.mismatch()
        self._generator, self.entries = saved.generator, saved.entries
        rng.bit_generator.state = json.loads(saved.generator)

    def mismatch(self) -> ValueError:
        return ValueError(
            f"the checkpoint {self.path} belongs to another fit: the data, the model, the options "
            "or the release differ. Delete it, or give checkpoint= another path"
        )

    def next(self, key: str) -> Any:
        """Move on to an entry, and return what it held when the file was written, or None."""
        self._settle()
        self._position, self._key = self._position + 1, key
        if self._position < len(self.entries) and self.entries[self._position][0] == key:
            return self.entries[self._position][1]
        if self._position == 0 and self.entries:
            raise self.mismatch()
        return None

    @property
    def is_at_the_end(self) -> bool:
        return self._position == len(self.entries) - 1

    def keep(self, content: Callable[[], Any]) -> None:
        """Set the present entry, which is fetched only if it is still wanted when saving."""
        self._pending, self._unsaved = content, True
        if self._spent < FREE_SECONDS + TIME_SHARE * (time.perf_counter() - self._opened):
            self.save()

    def remembered(self, key: str, compute: Callable[[], T], rng: np.random.Generator) -> T:
        """The next entry, computed unless it was saved. Either way `rng` moves on alike."""
        if saved := self.next(key):
            rng.bit_generator.state = json.loads(saved[1])
        else:
            saved = compute(), _generator_state(rng)
            self.keep(lambda: saved)
        result: T = saved[0]
        return result

    def save(self) -> None:
        if self._unsaved:
            started = time.perf_counter()
            self._settle()
            write_tree(self.path, _Saved(self._identity, self._generator, self.entries))
            # The slowest is not counted: one stall of the disk must not suspend saving for long.
            counted, self._slowest = sorted((time.perf_counter() - started, self._slowest))
            self._unsaved, self._spent = False, self._spent + counted

    def _settle(self) -> None:
        """Later entries go: they followed from what this one held before."""
        if self._pending is not None:
            content = map_arrays(lambda array: backend_of(array).to_host(array), self._pending())
            self.entries[self._position :], self._pending = [(self._key, content)], None
