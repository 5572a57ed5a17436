"""Models as .npz archives with a JSON header. docs/files.md describes the format.

Saved files outlive releases: a record or field may be added (a field with a default), but one that
is renamed or changes its meaning needs a new `VERSION` and a translation of the older ones.
"""

import json
import math
import zipfile
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tensorcore_backends import HOST, Array, find_backend, transfer

from .. import models
from ..files import FilePath, as_path, reading, replacing
from ..models import Model
from ..models.batch import Batch

VERSION = 1
HEADER = "tensorcore_model"
"""The name of the archive's member that holds the header."""

_NEWER = "it was saved by a newer tensorcore; upgrade to open it"


def save_model(model: Model | Batch[Any], path: FilePath) -> None:
    """Write `model` to exactly `path`. If that fails, a file already there stays as it was."""
    if not isinstance(model, Model | Batch):
        raise TypeError(f"model must be a tensorcore model, got {type(model).__name__}")
    arrays: dict[str, Any] = {}
    header = {"version": VERSION, "model": _encode(model, "model", arrays)}
    arrays[HEADER] = np.array(json.dumps(header, allow_nan=False), dtype=bytes)
    with replacing(as_path(path)) as stream:
        np.savez(stream, allow_pickle=False, **arrays)


def load_model(path: FilePath) -> Any:
    """The model that `model.save(path)` wrote, with NumPy arrays."""
    path = as_path(path)
    with reading(path), path.open("rb") as stream, np.lib.npyio.NpzFile(stream) as archive:
        if HEADER not in archive:
            raise ValueError("it is not a saved tensorcore model; data files open with load")
        assert archive.zip is not None
        if damaged := archive.zip.testzip():
            raise ValueError(f"it is damaged: the checksum of {damaged} is wrong")
        header = json.loads(archive[HEADER].item())
        if header["version"] > VERSION:
            raise ValueError(f"{_NEWER} (format version {header['version']}, not {VERSION})")
        model = _decode(header["model"], archive)
        if not isinstance(model, Model | Batch):
            raise ValueError("it is damaged: its header describes no model")
    return model


def is_model_file(path: Path) -> bool:
    """Whatever its suffix."""
    if not zipfile.is_zipfile(path):
        return False
    with reading(path), zipfile.ZipFile(path) as archive:
        return f"{HEADER}.npy" in archive.namelist()


def _record_fields(kind: Any) -> tuple[str, ...]:
    """The fields of a dataclass or named tuple of `tensorcore.models`; of anything else, none."""
    if not isinstance(kind, type) or getattr(models, kind.__name__, None) is not kind:
        return ()
    if is_dataclass(kind):
        return tuple(field.name for field in fields(kind))
    return getattr(kind, "_fields", ())


def _encode(value: Any, place: str, arrays: dict[str, Array]) -> Any:
    """`value` as JSON. Its arrays go into `arrays`, named by their `place` in the model."""
    if isinstance(value, np.generic) and value.dtype.kind in "biuf":
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if isinstance(value, (str, int, float, type(None))):
        return value
    if names := _record_fields(type(value)):
        content = {name: _encode(getattr(value, name), f"{place}.{name}", arrays) for name in names}
        return {"record": type(value).__name__, "fields": content}
    if isinstance(value, (tuple, list)):
        return [_encode(item, f"{place}.{index}", arrays) for index, item in enumerate(value)]
    if isinstance(value, dict):
        return {"dict": _encode(list(value.items()), place, arrays)}
    if find_backend(value):
        return _encode_array(np.asarray(transfer(value, HOST, "cpu")), place, arrays)
    raise TypeError(f"cannot save {place}: a model file has no form for {type(value).__name__}")


def _encode_array(array: Array, place: str, arrays: dict[str, Array]) -> Any:
    if array.dtype.kind == "V":
        raise TypeError(f"cannot save {place}: a model file has no form for {array.dtype}")
    if not array.dtype.hasobject:
        arrays[place] = array
        return {"array": place}
    # NumPy would pickle these.
    items = _encode([_plain_label(item) for item in array.flat], place, arrays)
    return {"objects": items, "shape": array.shape, "dtype": array.dtype.char}


def _plain_label(item: Any) -> Any:
    if isinstance(item, tuple):
        return tuple(map(_plain_label, item))
    return item if isinstance(item, (str, int, float, np.generic, type(None))) else str(item)


def _decode(node: Any, arrays: Mapping[str, Array]) -> Any:
    match node:
        case list():
            return tuple(_decode(item, arrays) for item in node)
        case {"float": text}:
            return float(text)
        case {"dict": pairs}:
            return dict(_decode(pairs, arrays))
        case {"array": name}:
            return arrays[name]
        case {"objects": items, "shape": shape, "dtype": dtype}:
            return np.fromiter(_decode(items, arrays), object).astype(dtype).reshape(shape)
        case {"record": name, "fields": content}:
            return _decode_record(name, content, arrays)
        case dict():
            raise ValueError(f"{_NEWER} (unknown entry {', '.join(node)})")
    return node


def _decode_record(name: str, content: dict[str, Any], arrays: Mapping[str, Array]) -> Any:
    kind: Any = getattr(models, name, None)
    known = _record_fields(kind)
    if not known or not set(content) <= set(known):
        raise ValueError(f"{_NEWER} (unknown {name} with {', '.join(content)})")
    return kind(**{field: _decode(node, arrays) for field, node in content.items()})
