"""The public unfoldings and products. All are row-major and differentiable."""

from collections.abc import Iterable, Sequence
from functools import reduce
from math import prod
from typing import Any

from tensorcore_backends import Array, backend_of, namespace

from ..errors import check_integer, check_mode
from .arrays import conj, outer_lines
from .dimension_tree import mttkrps
from .entries import listed_mttkrp
from .foreign import listing_of
from .operands import as_array, is_labelled, keeping_dtype, operands
from .pattern import Pattern, checked_coordinates
from .stored import Stored


def unfold(X: Any, mode: int | str) -> Array:
    """The matrix whose rows are `mode`; along its columns the last other mode varies fastest."""
    array = as_array("X", X)
    axis = _mode_of(X, mode, array.ndim)
    others = [other for other in range(array.ndim) if other != axis]
    with keeping_dtype(array):
        xp = namespace(array)
        columns = prod([array.shape[other] for other in others])
        return xp.reshape(xp.permute_dims(array, (axis, *others)), (array.shape[axis], columns))


def fold(matrix: Any, mode: int, shape: Sequence[int]) -> Array:
    """The tensor of the given shape whose unfolding in `mode` is `matrix`."""
    array = as_array("matrix", matrix)
    others = [check_integer("each size in shape", size, minimum=0) for size in shape]
    axis = check_mode(mode, len(others))
    rows = others.pop(axis)
    if tuple(array.shape) != (rows, prod(others)):
        raise ValueError(
            f"matrix has shape {tuple(array.shape)}, but mode {mode} of shape {tuple(shape)} "
            f"unfolds to {(rows, prod(others))}"
        )
    with keeping_dtype(array):
        xp = namespace(array)
        # Not moveaxis, which torch.vmap cannot batch.
        order = (*range(1, axis + 1), 0, *range(axis + 1, len(others) + 1))
        return xp.permute_dims(xp.reshape(array, (rows, *others)), order)


def khatri_rao(matrices: Iterable[Any]) -> Array:
    """The column-wise Kronecker product of matrices with equally many columns."""
    named = _named("matrices", matrices)
    with operands(named) as arrays:
        check_columns(dict(zip(named, arrays, strict=True)))
        return outer_lines([array.mT for array in arrays]).mT


def kron(*matrices: Any) -> Array:
    """The Kronecker product of vectors or of matrices, given one by one or as one list."""
    listed = len(matrices) == 1 and isinstance(matrices[0], (list, tuple))
    with operands(_named("matrices", matrices[0] if listed else matrices)) as arrays:
        if any(array.ndim not in (1, 2) for array in arrays):
            shapes = ", ".join(str(tuple(array.shape)) for array in arrays)
            raise ValueError(f"kron takes vectors and matrices, got shapes {shapes}")
        xp = namespace(arrays[0])

        def pair(left: Array, right: Array) -> Array:
            blocks = left[:, None, :, None] * right[None, :, None, :]
            return xp.reshape(blocks, (left.shape[0] * right.shape[0], -1))

        result = reduce(pair, [xp.reshape(array, (-1, array.shape[-1])) for array in arrays])
        return result[0, :] if all(array.ndim == 1 for array in arrays) else result


def mode_product(X: Any, matrix: Any, mode: int | str) -> Array:
    """The tensor whose unfolding in `mode` is `matrix @ unfold(X, mode)`."""
    with operands({"X": X, "matrix": matrix}) as (tensor, factor):
        return _multiply(tensor, {_mode_of(X, mode, tensor.ndim): ("matrix", factor)})


def multilinear_product(X: Any, matrices: Iterable[Any]) -> Array:
    """`X` multiplied by one matrix in each mode. None leaves a mode as it is."""
    matrices = list(matrices)
    named = {f"matrices[{m}]": matrix for m, matrix in enumerate(matrices) if matrix is not None}
    modes = [mode for mode, matrix in enumerate(matrices) if matrix is not None]
    with operands({"X": X, **named}) as (tensor, *factors):
        check_one_per_mode("matrices", matrices, tensor.ndim)
        pairs = zip(named, factors, strict=True)
        return _multiply(tensor, dict(zip(modes, pairs, strict=True)))


def mttkrp(X: Any, factors: Iterable[Any], mode: int | str) -> Array:
    """`unfold(X, mode) @ conj(khatri_rao(the other factors))`, without forming either.

    `factors` has one entry per mode; the one at `mode` is not read. Of an incomplete tensor, only
    the observed entries count.
    """
    if hasattr(X, "array_fields") and hasattr(X, "mttkrp"):  # such a model is never expanded
        return X.mttkrp(factors, mode)
    factors = list(factors)
    pattern, array = _entries_of(X)
    shape = tuple(array.shape) if pattern is None else pattern.shape
    if len(shape) < 2:
        raise ValueError(f"X must have at least 2 modes, got shape {shape}")
    check_one_per_mode("factors", factors, len(shape))
    target = _mode_of(X, mode, len(shape))
    others = [other for other in range(len(shape)) if other != target]
    named = {f"factors[{other}]": factors[other] for other in others}
    with operands({"X": array, **named}) as (tensor, *matrices):
        check_columns(dict(zip(named, matrices, strict=True)))
        for other, name, matrix in zip(others, named, matrices, strict=True):
            check_length(name, matrix.shape[0], "rows", shape, other)
        if pattern is not None:
            return listed_mttkrp(pattern, tensor, matrices, target)
        by_mode = [*matrices[:target], None, *matrices[target:]]
        return backend_of(tensor).compile(_mttkrp)(Stored.of(tensor), by_mode, target)


def _entries_of(X: Any) -> tuple[Pattern | None, Array]:
    """The pattern and the values of coordinate data, or else None and the array."""
    X = X.data if is_labelled(X) else X
    if listing := listing_of(X):
        pattern = Pattern(tuple(checked_coordinates(listing.coords, X.shape).T), listing.shape)
        values, complete = listing.values, listing.complete
    elif isinstance(getattr(X, "pattern", None), Pattern):
        pattern, values, complete = X.pattern, X.values, X.absent == 0
    else:
        return None, as_array("X", X)
    with operands({"X": values}) as [known]:
        return pattern, values if complete else namespace(known).where(known == known, known, 0.0)


def _mttkrp(tensor: Stored, factors: Sequence[Array], mode: int) -> Array:
    products = mttkrps(tensor, lambda other: conj(factors[other]).mT[None, ...], [mode])
    return next(products)[1][0, ...].mT


def _multiply(tensor: Array, by_mode: dict[int, tuple[str, Array]]) -> Array:
    matrices: list[Array | None] = [None] * tensor.ndim
    for mode, (name, matrix) in by_mode.items():
        check_columns({name: matrix})
        check_length(name, matrix.shape[1], "columns", tensor.shape, mode)
        matrices[mode] = matrix
    return backend_of(tensor).compile(_multiply_stored)(Stored.of(tensor), matrices)


def _multiply_stored(tensor: Stored, matrices: Sequence[Array | None]) -> Array:
    stacks = [None if matrix is None else matrix[None, ...] for matrix in matrices]
    return tensor.multiply_all(stacks).arranged()[0, ...]


def _mode_of(X: Any, mode: int | str, order: int) -> int:
    return check_mode(mode, order, X.dims if is_labelled(X) else None)


def _named(name: str, values: Iterable[Any]) -> dict[str, Any]:
    named = {f"{name}[{position}]": value for position, value in enumerate(values)}
    if not named:
        raise ValueError(f"{name} is empty; give at least one")
    return named


def check_columns(matrices: dict[str, Array]) -> None:
    """Check that the named arrays are matrices with equally many columns."""
    first_name, first = next(iter(matrices.items()))
    for name, matrix in matrices.items():
        if matrix.ndim != 2:
            raise ValueError(f"{name} must be a matrix, got shape {tuple(matrix.shape)}")
        if matrix.shape[1] != first.shape[1]:
            raise ValueError(
                f"{name} has {matrix.shape[1]} columns but {first_name} has {first.shape[1]}"
            )


def check_one_per_mode(name: str, entries: Sequence[Any], order: int) -> None:
    if len(entries) != order:
        raise ValueError(
            f"{name} must have one entry for each of the {order} modes, got {len(entries)}"
        )


def check_length(name: str, length: int, side: str, shape: Sequence[int], mode: int) -> None:
    if length != shape[mode]:
        raise ValueError(
            f"{name} has {length} {side} but mode {mode} of the tensor has size {shape[mode]}"
        )
