"""A tree of a fit's internals as an .npz archive, which only this release reads back."""

import json
import sys
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tensorcore_backends.trees import flatten, unflatten

from ..files import reading, replacing

HEADER = "tensorcore_checkpoint"


def write_tree(path: Path, tree: Any) -> None:
    """Its arrays are NumPy's. A write that is cut short leaves the earlier file."""
    numbers: list[Any] = []
    skeleton = json.dumps(flatten(tree, numbers), default=_class_name)
    header = {"skeleton": skeleton, "numbers": [n if type(n) is float else None for n in numbers]}
    arrays = {str(place): n for place, n in enumerate(numbers) if type(n) is not float}
    arrays[HEADER] = np.array(json.dumps(header), dtype=bytes)
    with replacing(path) as stream:
        np.savez(stream, allow_pickle=False, **arrays)


def read_tree(path: Path) -> Any:
    with reading(path), path.open("rb") as stream, np.lib.npyio.NpzFile(stream) as archive:
        if HEADER not in archive:
            raise ValueError("it is not a checkpoint; give checkpoint= another path")
        header = json.loads(archive[HEADER].item())
        listed = enumerate(header["numbers"])
        numbers = (archive[str(place)][()] if n is None else n for place, n in listed)
        return unflatten(json.loads(header["skeleton"], object_hook=_named_class), numbers)


def _class_name(kind: type) -> dict[str, str]:
    return {"module": kind.__module__, "name": kind.__name__}


def _named_class(entry: dict[str, str]) -> type:
    """Only containers, and only this package's: a file must not be able to call anything."""
    module, name = entry["module"], entry["name"]
    kind: Any = getattr(sys.modules.get(module), name, None)
    ours = module.startswith("tensorcore.") and getattr(kind, "__module__", None) == module
    if kind in (tuple, list) or (ours and (is_dataclass(kind) or hasattr(kind, "_fields"))):
        container: type = kind
        return container
    raise ValueError("it belongs to another fit or release; delete it, or give another path")
