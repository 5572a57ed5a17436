"""`load`: from a file's suffix to its reader, and from its arrays to the one that is meant."""

from importlib import import_module

import numpy as np

from tensorcore_backends import Array

from .files import FilePath, as_path, reading
from .variable import Variables, format_shape

READERS = {".npy": "npy", ".npz": "npz", ".mat": "matlab"}
"""By suffix, the module whose context `variables(path)` gives the numeric arrays of a file."""

_MOST_LISTED = 20


def load(path: FilePath, name: str | None = None) -> Array:
    """The array called `name` in an .npy, .npz or .mat file.

    Without a name, the file's only multiway array, or else its only matrix.
    """
    path = as_path(path)
    if not isinstance(name, str | None):
        raise TypeError(f"name must be a string or None, got {name!r}")
    with reading(path):
        if path.suffix.lower() not in READERS:
            raise ValueError(f"its name must end in one of {', '.join(READERS)}")
        reader = import_module(f".{READERS[path.suffix.lower()]}", __package__)
        with reader.variables(path) as variables:
            array = variables[_choose(variables, name)].read()
    return np.asarray(array, array.dtype.newbyteorder("="))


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
