"""What a data file holds, as plain values."""

from math import prod
from typing import Any

import numpy as np

from ..algebra.operands import is_labelled
from ..files import FilePath
from ..models import Labels, Model
from .data_file import choose, opened
from .labelled import include_lists
from .variable import Variable, fits_in_memory


def survey(path: FilePath, name: str | None = None, modes: Any = None) -> dict[str, Any]:
    """The facts of each variable, or of the one named, and which of them `load` would take."""
    with opened(path, name, modes) as variables:
        try:
            default = choose(variables, name)
        except ValueError:
            if name or not variables:
                raise
            default = None
        listed = [default] if name and default else list(variables)
        return {"default": default, "variables": {key: _facts(variables[key]) for key in listed}}


def _facts(variable: Variable) -> dict[str, Any]:
    """An array too large for memory is not read, so that its missing share is unknown."""
    facts: dict[str, Any] = {"kind": "array", "shape": variable.shape, "dtype": variable.dtype.name}
    if not variable.dense:
        data = variable.read()
        size = {} if isinstance(data, Model) else {"entries": data.nnz}
        return facts | {"kind": type(data).__name__, **size}
    if variable.open and not fits_in_memory(variable.nbytes):
        data, missing = variable.open(), None
    else:
        data = variable.read()
        missing = np.count_nonzero(np.isnan(np.asarray(data))) / max(prod(variable.shape), 1)
    facts["missing"] = missing
    if is_labelled(data):
        labels = {str(d): data[d].values if d in data.coords else None for d in data.dims}
        excluded = {m: np.flatnonzero(~kept).tolist() for m, kept in include_lists(data).items()}
        facts |= {"labels": plain_labels(labels), "excluded": excluded}
    return facts


def plain_labels(labels: Labels) -> dict[str, list[Any] | None]:
    """Numbers stay numbers, and all else becomes text."""
    return {
        mode: None if v is None else v.tolist() if v.dtype.kind in "biuf" else list(map(str, v))
        for mode, v in labels.items()
    }
