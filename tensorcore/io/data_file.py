"""`load`: from a file's suffix to its reader, and from its arrays to the one that is meant."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module

import numpy as np

from tensorcore_backends import Array

from .files import FilePath, as_path, reading
from .variable import Variable, Variables, format_shape

READERS = {".npy": "npy", ".npz": "npz", ".mat": "matlab"}
"""By suffix, the module whose context `variables(path)` gives the numeric arrays of a file."""

_MOST_LISTED = 20
_NUMBERED = re.compile(r"(.*?)[_\[]?(\d+)\]?")


def load(path: FilePath, name: str | None = None) -> Array:
    """The array called `name` in an .npy, .npz or .mat file.

    Without a name, the file's only multiway array, or else its only matrix.
    """
    with _opened(path, name) as variables:
        return _read_chosen(variables, name)


def load_slices(path: FilePath, name: str | None = None) -> Array | list[Array]:
    """As `load`, or the list of matrices in a MATLAB cell array or in numbered arrays.

    Those are called `name_0`, `name_1`, … or `name0`, `name1`, ….
    """
    with _opened(path, name) as variables:
        lists = _numbered_matrices(variables)
        multiway = [key for key, found in variables.items() if len(found.shape) > 2]
        if name is None and lists and not multiway:
            if len(lists) > 1:
                raise ValueError(f"it holds several lists; name one of {', '.join(lists)}")
            [name] = lists
        if name in lists and name not in multiway:
            return [_read(matrix) for matrix in lists[name]]
        return _read_chosen(variables, name)


@contextmanager
def _opened(path: FilePath, name: str | None) -> Iterator[Variables]:
    path = as_path(path)
    if not isinstance(name, str | None):
        raise TypeError(f"name must be a string or None, got {name!r}")
    with reading(path):
        if path.suffix.lower() not in READERS:
            raise ValueError(f"its name must end in one of {', '.join(READERS)}")
        reader = import_module(f".{READERS[path.suffix.lower()]}", __package__)
        with reader.variables(path) as variables:
            yield variables


def _read(variable: Variable) -> Array:
    array = variable.read()
    return np.asarray(array, array.dtype.newbyteorder("="))


def _read_chosen(variables: Variables, name: str | None) -> Array:
    """A cell is taken only by its name."""
    offered = {key: found for key, found in variables.items() if key == name or "[" not in key}
    return _read(offered[_choose(offered, name)])


def _numbered_matrices(variables: Variables) -> dict[str, list[Variable]]:
    numbered = [
        (match[1], int(match[2]), key)
        for key, found in variables.items()
        if len(found.shape) == 2 and (match := _NUMBERED.fullmatch(key))
    ]
    lists: dict[str, list[Variable]] = {}
    for stem, _, key in sorted(numbered):
        lists.setdefault(stem, []).append(variables[key])
    return lists


def _choose(variables: Variables, name: str | None) -> str:
    if not variables:
        raise ValueError("it holds no dense array of numbers")
    if name is None:
        return _only_candidate(variables)
    if name not in variables:
        raise ValueError(f"it has no numeric array named {name!r}, only {_listing(variables)}")
    return name


def _only_candidate(variables: Variables) -> str:
    multiway = {name: found for name, found in variables.items() if len(found.shape) > 2}
    # MATLAB stores scalars and vectors as matrices.
    matrices = {
        name: found
        for name, found in variables.items()
        if len(found.shape) == 2 and min(found.shape) > 1
    }
    candidates = multiway or matrices or variables
    if len(candidates) > 1:
        raise ValueError(f"it holds several arrays; name one of {_listing(candidates)}")
    return next(iter(candidates))


def _listing(variables: Variables) -> str:
    entries = [f"{name} ({format_shape(found.shape)})" for name, found in variables.items()]
    unlisted = len(entries) - _MOST_LISTED
    return ", ".join(entries[:_MOST_LISTED]) + (f" and {unlisted} more" if unlisted > 0 else "")
