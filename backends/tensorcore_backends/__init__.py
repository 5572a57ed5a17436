"""The array libraries that tensorcore computes on, behind one protocol."""

from .gathering import Picked
from .protocol import Array, Backend, Precision
from .registry import (
    HOST,
    available_backends,
    backend_names,
    backend_of,
    find_backend,
    get_backend,
    imported_backends,
    namespace,
    resolve_placement,
    transfer,
)
from .tracing import untraced
from .trees import map_arrays

__all__ = [
    "HOST",
    "Array",
    "Backend",
    "Picked",
    "Precision",
    "available_backends",
    "backend_names",
    "backend_of",
    "find_backend",
    "get_backend",
    "imported_backends",
    "map_arrays",
    "namespace",
    "resolve_placement",
    "transfer",
    "untraced",
]
