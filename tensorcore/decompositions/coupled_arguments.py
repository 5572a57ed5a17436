"""Reading the arguments that say how data sets are coupled."""

from collections import Counter
from collections.abc import Mapping, Sequence
from string import ascii_lowercase, ascii_uppercase
from typing import Any, NamedTuple

import numpy as np

from tensorcore_backends import Array

from ..algebra.operands import as_array, on_host
from ..constraints import Constraint
from ..constraints.parsing import parse_entry
from ..data.source import Source
from ..errors import check_integer, check_nonnegative
from .several import per_dataset

Slot = tuple[int, int]
"""A data set and one of its modes."""
_LETTERS = ascii_lowercase[8:] + ascii_lowercase[:8] + ascii_uppercase


class LetterSpec(NamedTuple):
    """All that the caller says about one letter. Its tuples follow `slots`."""

    name: str
    slots: tuple[Slot, ...]
    rows: int
    maps: tuple[Array | None, ...]
    shared: int
    slack: tuple[float, ...]
    constraints: tuple[Constraint, ...]

    @property
    def is_soft(self) -> bool:
        return self.shared > 0 and any(self.slack)


def read_modes(modes: Any, sources: Sequence[Source]) -> tuple[str, ...]:
    if modes is None:
        return _natural_modes(sources)
    if isinstance(modes, str):
        modes = modes.replace(",", " ").split()
    if not isinstance(modes, list | tuple) or not all(isinstance(item, str) for item in modes):
        raise TypeError(f"modes must be a list of strings such as ['ijk', 'il'], got {modes!r}")
    per_dataset("modes", modes, len(sources))
    for n, (letters, source) in enumerate(zip(modes, sources, strict=True)):
        if not len(set(letters)) == len(letters) == len(source.shape):
            raise ValueError(
                f"modes[{n}] is {letters!r}, but datasets[{n}] has shape {source.shape}; "
                "give a different letter for each of its modes"
            )
    if len(modes) > 1 and max(Counter("".join(modes)).values()) == 1:
        raise ValueError(f"modes {list(modes)} couple nothing; repeat a letter to share a factor")
    return tuple(modes)


def _natural_modes(sources: Sequence[Source]) -> tuple[str, ...]:
    """Labelled data share the modes of equal name, and other data their first."""
    names: list[list[Any]] = [list(source.labels or ()) for source in sources]
    if not all(names) or max(Counter(name for own in names for name in own).values()) == 1:
        names = [[0, *((n, m) for m in range(1, len(s.shape)))] for n, s in enumerate(sources)]
    distinct = dict.fromkeys(name for own in names for name in own)
    # Past the Latin letters, any will do.
    letters = {key: _LETTERS[n : n + 1] or chr(0x100 + n) for n, key in enumerate(distinct)}
    return tuple("".join(letters[name] for name in own) for own in names)


def read_numbers(name: str, value: Any, count: int, default: float) -> list[float]:
    return [check_nonnegative(name, item) for item in per_dataset(name, value, count, default)]


def read_noise(noise: Any, count: int) -> list[float]:
    levels = read_numbers("noise", noise, count, 1.0)
    if not all(levels):
        raise ValueError(f"noise must hold standard deviations above 0, got {levels}")
    return levels


class Spelling:
    """The letters of a fit, by which its other arguments are read."""

    def __init__(self, sources: Sequence[Source], modes: Sequence[str]) -> None:
        self._sources, self._count = sources, len(sources)
        self._slots: dict[str, list[Slot]] = {}
        self._aliases: dict[str, str] = {}
        for n, letters in enumerate(modes):
            self._aliases.update(zip(sources[n].labels or (), letters, strict=False))
            for mode, letter in enumerate(letters):
                self._slots.setdefault(letter, []).append((n, mode))
        self._coupled = [letter for letter, slots in self._slots.items() if len(slots) > 1]

    def specs(
        self, rank: int, slack: Any, maps: Any, shared: Any, constraints: Any
    ) -> list[LetterSpec]:
        slacks = self._by_letter("slack", slack, self._coupled)
        counts = self._by_letter("shared", shared, self._coupled)
        rules = self._by_letter("constraints", constraints, list(self._slots))
        matrices = self._maps(maps)
        found = []
        for letter, slots in self._slots.items():
            own = tuple(matrices.get(slot) for slot in slots)
            count = check_integer("shared", counts.get(letter, rank), minimum=0)
            if count > rank:
                raise ValueError(f"shared must be at most the rank, {rank}; got {count}")
            rows, loose = self._rows(letter, own), self._slack(letter, slacks.get(letter))
            entry = parse_entry(rules.get(letter))
            found.append(LetterSpec(letter, tuple(slots), rows, own, count, loose, entry))
        return found

    def _letter(self, name: str, key: Any, allowed: Sequence[str]) -> str:
        letter = key if key in self._slots else self._aliases.get(key)
        if letter is None or letter not in allowed:
            raise ValueError(f"{name} has the key {key!r}; use one of the letters {list(allowed)}")
        return letter

    def _by_letter(self, name: str, value: Any, allowed: Sequence[str]) -> dict[str, Any]:
        if not isinstance(value, Mapping):
            return {} if value is None else dict.fromkeys(allowed, value)
        return {self._letter(name, key, allowed): item for key, item in value.items()}

    def _for_slots(self, name: str, letter: str, value: Any) -> list[Any]:
        """From one value for each data set, or for each that has the letter."""
        slots = self._slots[letter]
        if isinstance(value, list | tuple) and len(value) == len(slots):
            return list(value)
        values = per_dataset(name, value, self._count)
        return [values[n] for n, _ in slots]

    def _slack(self, letter: str, value: Any) -> tuple[float, ...]:
        values = self._for_slots("slack", letter, value)
        return tuple(read_numbers("slack", values, len(values), 0.0))

    def _size(self, slot: Slot) -> int:
        return self._sources[slot[0]].shape[slot[1]]

    def _maps(self, maps: Any) -> dict[Slot, Array]:
        if maps is None:
            return {}
        if _is_matrix(maps):
            maps = {self._only(self._coupled, "maps"): maps}
        elif not isinstance(maps, Mapping):
            maps = dict(enumerate(per_dataset("maps", maps, self._count)))
        found: dict[Slot, Array] = {}
        for key, value in maps.items():
            if value is not None:
                found.update(self._map_entry(key, value))
        return found

    def _map_entry(self, key: Any, value: Any) -> dict[Slot, Array]:
        if isinstance(key, int):
            own = [name for name in self._coupled if key in dict(self._slots[name])]
            key = key, self._only(own, f"maps[{key}]")
        if isinstance(key, tuple) and len(key) == 2:
            dataset, key = sorted(key, key=lambda part: isinstance(part, str))
            value = {dataset: value}
        letter = self._letter("maps", key, list(self._slots))
        slots = self._slots[letter]
        if _is_matrix(value):
            matrix = self._matrix(value)
            mapped = [slot for slot in slots if self._size(slot) == len(matrix)]
            if not mapped or len(mapped) == len(slots) > 1:
                raise ValueError(
                    f"maps: the shape {matrix.shape} does not tell which data set reads {letter!r} "
                    "through it; give a list with None or a matrix for each data set"
                )
            return dict.fromkeys(mapped, matrix)
        if isinstance(value, Mapping) and not set(value) <= set(dict(slots)):
            raise ValueError(f"maps: only the data sets {list(dict(slots))} have {letter!r}")
        pairs = zip(slots, self._for_slots("maps", letter, value), strict=True)
        return {slot: self._matrix(item) for slot, item in pairs if item is not None}

    @staticmethod
    def _only(letters: Sequence[str], name: str) -> str:
        if len(letters) != 1:
            raise ValueError(
                f"{name} must concern one shared letter, but concerns {list(letters)}; "
                "give {letter: [None or a matrix for each data set]}"
            )
        return letters[0]

    def _matrix(self, value: Any) -> Array:
        matrix = on_host(as_array("maps", value)) * 1.0
        if matrix.ndim != 2 or not (np.isfinite(matrix).all() and matrix.any()):
            raise ValueError(f"maps must hold finite, nonzero matrices; got shape {matrix.shape}")
        if np.iscomplexobj(matrix) and not self._sources[0].dtype.startswith("complex"):
            raise ValueError("maps is complex but the data are real; fit with a complex dtype")
        return matrix

    def _rows(self, letter: str, maps: Sequence[Array | None]) -> int:
        """The length of the letter's common factor."""
        lengths, unmapped = {}, []
        for slot, matrix in zip(self._slots[letter], maps, strict=True):
            size = self._size(slot)
            if matrix is None:
                unmapped.append(slot)
            elif len(matrix) != size:
                raise ValueError(
                    f"maps: the matrix for datasets[{slot[0]}] has shape {matrix.shape}, but must "
                    f"have a row for each of the {size} indices of its mode {letter!r}"
                )
            lengths[slot[0]] = size if matrix is None else matrix.shape[1]
        if len(set(lengths.values())) > 1:
            raise ValueError(
                f"modes: the letter {letter!r} has different lengths, by data set {lengths}; "
                "use different letters, or maps from one common sampling"
            )
        self._check_axis_values(letter, unmapped)
        return int(next(iter(lengths.values())))

    def _check_axis_values(self, letter: str, slots: Sequence[Slot]) -> None:
        """The same labels in another order would couple the wrong rows."""
        labelled = [(self._sources[n].labels, mode) for n, mode in slots]
        axes = [list(labels.values())[mode] for labels, mode in labelled if labels]
        lists = [axis.tolist() for axis in axes if axis is not None]
        if any(other != lists[0] and set(other) == set(lists[0]) for other in lists):
            raise ValueError(
                f"datasets: the labels of {letter!r} are in different orders; sort them alike"
            )


def _is_matrix(value: Any) -> bool:
    """As against a list of matrices."""
    if isinstance(value, list | tuple):
        return bool(value) and isinstance(value[0], list | tuple) and np.ndim(value[0]) == 1
    return hasattr(value, "shape")
