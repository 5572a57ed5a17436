"""Finding backends by name, by array and by device, importing each on first use."""

import sys
from functools import cache
from importlib import import_module
from typing import Any

from .numpy_backend import NumpyBackend
from .protocol import Array, Backend
from .tracing import untraced

ENTRY_POINT_GROUP = "tensorcore.backends"
HOST = NumpyBackend()

_OPTIONAL = {"torch": "TorchBackend", "cupy": "CupyBackend", "jax": "JaxBackend"}
"""Backends named after their library, in the order in which a GPU is sought."""

_by_name: dict[str, Backend] = {"numpy": HOST}
_by_type: dict[type, Backend] = {}


@cache
def _plugins() -> dict[str, Any]:
    from importlib.metadata import entry_points

    return {entry.name: entry for entry in entry_points(group=ENTRY_POINT_GROUP)}


def backend_names() -> list[str]:
    """Every backend that can be asked for, installed or not."""
    return ["numpy", *_OPTIONAL, *_plugins()]


def _load(name: str) -> Backend:
    if name in _OPTIONAL:
        kind = getattr(import_module(f".{name}_backend", __package__), _OPTIONAL[name])
    elif name in _plugins():
        kind = _plugins()[name].load()
    else:
        raise ValueError(f"backend={name!r} is unknown; choose one of {', '.join(backend_names())}")
    backend: Backend = kind()
    return backend


def get_backend(name: str) -> Backend:
    """The backend called `name`."""
    if not isinstance(name, str):
        raise TypeError(f"backend must be a name such as 'torch', got {name!r}")
    if name not in _by_name:
        try:
            _by_name.setdefault(name, _load(name))
        except ImportError as error:
            package = "cupy-cuda12x (or cupy-cuda13x)" if name == "cupy" else error.name or name
            raise ValueError(
                f"backend={name!r} cannot be imported ({error}); install it: pip install {package}"
            ) from error
    return _by_name[name]


def _installed(names: list[str]) -> list[Backend]:
    found = []
    for name in names:
        try:
            found.append(get_backend(name))
        except ValueError:
            continue
    return found


def available_backends() -> dict[str, tuple[str, ...]]:
    """The devices of each backend that can run here, by name. This imports their libraries."""
    return {found.name: found.devices() for found in _installed(backend_names()) if found.devices()}


def imported_backends() -> list[Backend]:
    """The built-in backends whose libraries the program has imported."""
    return _installed(["numpy", *(name for name in _OPTIONAL if sys.modules.get(name))])


@untraced
def _know_torch_types() -> None:
    """Ahead of any search, since `torch.compile` cannot follow the import of a backend."""
    torch = sys.modules.get("torch")
    if torch is not None and torch.nn.Parameter not in _by_type:
        _by_type.update(dict.fromkeys((torch.Tensor, torch.nn.Parameter), get_backend("torch")))


def find_backend(array: object) -> Backend | None:
    """The backend that owns `array`, if any."""
    _know_torch_types()
    if known := _by_type.get(type(array)):
        return known
    if not hasattr(array, "dtype"):
        return None
    for candidates in (imported_backends, lambda: _installed(list(_plugins()))):
        for backend in candidates():
            if backend.owns(array):
                return _by_type.setdefault(type(array), backend)
    return None


def backend_of(array: Array) -> Backend:
    backend = _by_type.get(type(array)) or find_backend(array)
    if backend is None:
        raise TypeError(f"no backend owns an array of type {type(array).__name__}")
    return backend


def namespace(array: Array) -> Any:
    """The array API namespace of `array`."""
    return (_by_type.get(type(array)) or backend_of(array)).xp


def _find_device(backend: Backend, wanted: str) -> str | None:
    return next((d for d in backend.devices() if wanted in (d, d.partition(":")[0])), None)


def resolve_placement(
    home: Backend, home_device: str, backend: str | None, device: object
) -> tuple[Backend, str]:
    """Where to compute on data that live at `home`, given a call's `backend=` and `device=`."""
    chosen = home if backend is None else get_backend(backend)
    if device is None and (chosen is home or home_device in chosen.devices()):
        return chosen, home_device
    if device is None and chosen.devices():
        return chosen, chosen.devices()[0]
    wanted = "cuda" if device is None else str(device)
    if chosen is home and home_device.partition(":")[0] == wanted:
        return home, home_device
    for name in [chosen.name] if backend else [home.name, "numpy", *_OPTIONAL]:
        for candidate in _installed([name]):
            if found := _find_device(candidate, wanted):
                return candidate, found
    offered = {chosen.name: chosen.devices()} if backend else available_backends()
    listing = "; ".join(f"{name}: {', '.join(has) or 'none'}" for name, has in offered.items())
    raise ValueError(
        f"device={wanted!r} is not available (devices of {listing}). A GPU needs an NVIDIA driver "
        "and a CUDA build of torch, jax[cuda12] or cupy-cuda12x"
    )


def transfer(array: Array, backend: Backend, device: str) -> Array:
    """`array` in the library of `backend`, on `device`. Memory is shared where that is possible."""
    source = backend_of(array)
    origin = source.device_of(array)
    if source is backend:
        return array if origin == device else backend.move(array, device)
    if origin == device != "cpu":
        with source.computing(device), backend.computing(device):
            # Not every library takes every stride through DLPack.
            return backend.xp.from_dlpack(source.contiguous(source.detach(array)))
    return backend.from_host(source.to_host(array), device)
