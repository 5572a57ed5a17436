"""From a caller's list of matrices, or 3-way array, to the form `Slices`."""

from typing import Any, NamedTuple

import numpy as np

from tensorcore_backends import HOST, Array, Backend, backend_of, transfer

from ..algebra.operands import as_array, is_labelled, moved_to, working_dtype
from ..algebra.stored import Stored
from ..models import Labels, Parafac2
from .intake import prepare, read_source
from .slices import Slices
from .source import Prepared, Source
from .weighted import Weighted


class Ragged(NamedTuple):
    """A caller's slices, checked and padded to one length."""

    source: Source
    lengths: tuple[int, ...]

    def spans(self, rank: int) -> Array:
        """How many rows each slice's profiles have during a fit.

        One shorter than the rank gets as many unobserved rows as any cross-product could need.
        """
        lengths = np.array(self.lengths)
        return np.where(lengths < rank, np.minimum(lengths + rank, self.source.shape[1]), lengths)


def read_slices(slices: Any, dtype: Any = None, least_rows: int = 1) -> Ragged:
    """Slices from a sequence are padded to at least `least_rows`."""
    if isinstance(slices, Parafac2):
        source, lengths = read_slices(slices.full(), dtype, least_rows)
        return Ragged(source._replace(labels=slices.labels), lengths)
    if isinstance(slices, np.ndarray) and slices.dtype.hasobject:
        slices = list(slices.flat)
    if isinstance(slices, (list, tuple)):
        return _from_sequence(list(slices), dtype, least_rows)
    source = read_source(slices, dtype=dtype, name="slices")
    if len(source.shape) != 3:
        raise ValueError(
            f"slices must be a list of matrices or an array with 3 modes, got shape {source.shape}"
        )
    count, rows, _ = source.shape
    if rows < least_rows:
        return _from_sequence([source.array[k, ...] for k in range(count)], dtype, least_rows)
    return Ragged(source, (rows,) * count)


def _from_sequence(items: list[Any], dtype: Any, least_rows: int) -> Ragged:
    matrices = [as_array(f"slices[{k}]", item) for k, item in enumerate(items)]
    _check_matrices(matrices)
    home = backend_of(matrices[0])
    padded = _padded([transfer(backend_of(m).detach(m), HOST, "cpu") for m in matrices], least_rows)
    source = read_source(transfer(padded, home, home.device_of(matrices[0])), dtype=dtype)
    return Ragged(source._replace(labels=_labels(items)), tuple(m.shape[0] for m in matrices))


def _check_matrices(matrices: list[Array]) -> None:
    if not matrices:
        raise ValueError("slices is empty; give at least one matrix")
    for k, matrix in enumerate(matrices):
        if matrix.ndim != 2 or 0 in matrix.shape:
            raise ValueError(
                f"slices[{k}] must be a matrix with rows and columns, "
                f"got shape {tuple(matrix.shape)}"
            )
        if matrix.shape[1] != matrices[0].shape[1]:
            raise ValueError(
                f"slices[{k}] has {matrix.shape[1]} columns but slices[0] has "
                f"{matrices[0].shape[1]}; only the rows may differ in number"
            )


def _padded(matrices: list[Array], least_rows: int) -> Array:
    rows = max(least_rows, *map(len, matrices))
    # Zeros keep complete data complete, but would hide that a slice has no observed entry.
    padding = np.nan if any(np.isnan(matrix).any() for matrix in matrices) else 0
    shape = (len(matrices), rows, matrices[0].shape[1])
    padded = np.full(shape, padding, working_dtype(*matrices))
    for k, matrix in enumerate(matrices):
        padded[k, : len(matrix)] = matrix
    return padded


def _labels(items: list[Any]) -> Labels | None:
    """The mode names and the column labels that labelled matrices share."""
    if not all(map(is_labelled, items)):
        return None
    first = items[0]
    rows, columns = first.dims
    for k, item in enumerate(items):
        if item.dims != first.dims or not np.array_equal(item[columns], first[columns]):
            raise ValueError(f"the labels of slices[{k}] do not match those of slices[0]")
    values = np.array(first[columns].values) if columns in first.coords else None
    return {"slices" if "slice" in first.dims else "slice": None, rows: None, columns: values}


def prepare_slices(
    ragged: Ragged, backend: Backend, device: str, rank: int
) -> tuple[Slices, Prepared]:
    """The form, and the padded tensor with the unit that its values were divided by."""
    prepared = prepare(ragged.source, backend, device, None)
    form, rows = prepared.form, np.arange(ragged.source.shape[1])[:, None]
    values = backend.contiguous(form.tensor.arranged()[0, ...])
    spanned = rows < ragged.spans(rank)[:, None, None]
    added = spanned & (rows >= np.array(ragged.lengths)[:, None, None])
    missing = moved_to(added, values) if added.any() else None
    if isinstance(form, Weighted):
        observed = Stored(form.weights, form.tensor.axes).arranged()[0, ...]
        holes = ~observed & moved_to(spanned, values)
        missing = backend.contiguous(backend.xp.broadcast_to(holes, form.shape))
    return Slices(values, missing, float(form.norm_squared)), prepared
