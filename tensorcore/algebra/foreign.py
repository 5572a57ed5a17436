"""The sparse arrays of other libraries, as lists of entries. None of those is imported here."""

import sys
from typing import Any, NamedTuple

import numpy as np

from tensorcore_backends import HOST, Array, transfer


class Listing(NamedTuple):
    coords: Array
    """A row for each entry. They may repeat, and then add up."""
    values: Array
    shape: tuple[int, ...]
    complete: bool = True
    """Whether what is absent is zero, rather than unknown."""


def listing_of(array: Any) -> Listing | None:
    """None for anything but a sparse array."""
    for module, read in _READERS.items():
        library = sys.modules.get(module)
        if library is not None and (found := read(library, array)):
            return found
    return None


def _scipy(library: Any, array: Any) -> Listing | None:
    if not library.issparse(array):
        return None
    listed = array.tocoo()
    indices = getattr(listed, "coords", None) or (listed.row, listed.col)
    coords = np.stack([transfer(index, HOST, "cpu") for index in indices]).T
    return Listing(coords, listed.data, array.shape)


def _pydata(library: Any, array: Any) -> Listing | None:
    if getattr(library, "SparseArray", None) not in type(array).__mro__:
        return None
    if not (array.fill_value == 0 or np.isnan(array.fill_value)):
        raise ValueError(
            f"the sparse array has fill_value {array.fill_value}; it must be 0, or NaN for entries "
            "that are missing"
        )
    listed = array.asformat("coo")
    return Listing(listed.coords.T, listed.data, array.shape, bool(array.fill_value == 0))


def _torch(library: Any, array: Any) -> Listing | None:
    if not isinstance(array, library.Tensor) or array.layout == library.strided:
        return None
    listed = array.to_sparse_coo().coalesce()
    coords, values = transfer(listed.indices(), HOST, "cpu").T, listed.values()
    if values.ndim > 1:  # each entry is a dense block
        inside = np.argwhere(np.ones(values.shape[1:]))
        coords = np.hstack([coords.repeat(len(inside), 0), np.tile(inside, (len(coords), 1))])
    return Listing(coords, values.reshape(-1), tuple(array.shape))


def _jax(library: Any, array: Any) -> Listing | None:
    if not isinstance(array, library.BCOO | library.BCSR):
        return None
    listed = array.to_bcoo() if isinstance(array, library.BCSR) else array
    listed = listed.update_layout(n_batch=0, n_dense=0)
    coords = np.asarray(listed.indices)
    padding = (coords >= array.shape).any(axis=1)
    values = listed.data[~padding] if padding.any() else listed.data
    return Listing(coords[~padding], values, array.shape)


_READERS = {
    "scipy.sparse": _scipy,
    "cupyx.scipy.sparse": _scipy,
    "sparse": _pydata,
    "torch": _torch,
    "jax.experimental.sparse": _jax,
}
