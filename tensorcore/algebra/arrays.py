"""Small operations that read the same on every backend.

Solvers hold a factor as (members, rank, rows): a leading axis for concurrent starts, then one
contiguous line per component.
"""

from collections.abc import Sequence
from functools import lru_cache, reduce
from itertools import accumulate, pairwise
from operator import mul
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tensorcore_backends import Array, backend_of, map_arrays, namespace

T = TypeVar("T")
Factors = tuple[Array, ...]

DTYPES = ("float32", "float64", "complex64", "complex128")


class _Precision(NamedTuple):
    name: str
    complex_: bool
    epsilon: float
    tiny: float


_precisions: dict[tuple[type, Any], _Precision] = {}


def _precision(array: Array) -> _Precision:
    key = type(array), array.dtype
    if (known := _precisions.get(key)) is None:
        xp = namespace(array)
        name = next(name for name in DTYPES if array.dtype == getattr(xp, name))
        limits = np.finfo(name)
        eps, smallest = float(limits.eps), float(limits.smallest_normal)
        known = _precisions[key] = _Precision(name, name.startswith("complex"), eps, smallest / eps)
    return known


def dtype_name(array: Array) -> str:
    """Which of `DTYPES` the array has."""
    return _precision(array).name


def is_complex(array: Array) -> bool:
    return _precision(array).complex_


def epsilon(array: Array) -> float:
    return _precision(array).epsilon


def tiny(array: Array) -> float:
    """A guard against division by zero: far below any data, far enough above underflow."""
    return _precision(array).tiny


def conj(array: Array) -> Array:
    return namespace(array).conj(array) if _precision(array).complex_ else array


def real(array: Array) -> Array:
    return namespace(array).real(array) if _precision(array).complex_ else array


def adjoint(matrices: Array) -> Array:
    return conj(matrices).mT


def like(array: Array) -> dict[str, Any]:
    """The keywords that make a creation function match `array`."""
    return {"dtype": array.dtype, "device": getattr(array, "device", None)}


def identity(size: int, template: Array) -> Array:
    if type(template) is np.ndarray and size <= 256:
        return _host_identity(size, template.dtype)
    return namespace(template).eye(size, **like(template))


@lru_cache(maxsize=32)
def _host_identity(size: int, dtype: Any) -> Array:
    return np.broadcast_to(np.eye(size, dtype=dtype), (size, size))  # read-only, as it is shared


def at_least(array: Array, floor: Array | float) -> Array:
    return namespace(array).where(array > floor, array, floor)


def squared_norms(array: Array) -> Array:
    """Σ|x|² along the last axis."""
    return real(backend_of(array).inner(array, array))


def unit_lines(lines: Array) -> Array:
    """Each line at norm 1, however large or small it was. Zero lines stay zero."""
    xp = namespace(lines)
    peaks = xp.max(xp.abs(lines), axis=-1, keepdims=True)
    level = lines / xp.where(peaks > 0, peaks, 1.0)
    return level / xp.sqrt(at_least(squared_norms(level), 1.0))[..., None]


def dot(left: Array, right: Array) -> Array:
    """Re⟨left, right⟩ for each member."""
    backend = backend_of(left)
    flat = backend.xp.reshape(left, (left.shape[0], -1))
    other = flat if right is left else backend.xp.reshape(right, (right.shape[0], -1))
    return real(backend.inner(flat, other))


def dot_all(lefts: Sequence[Array], rights: Sequence[Array]) -> Array:
    """`dot`, summed over the modes."""
    return total([dot(left, right) for left, right in zip(lefts, rights, strict=True)])


def per_member(values: Array, template: Array) -> Array:
    """One value per member, shaped to broadcast against `template`."""
    return values[(slice(None), *(None,) * (template.ndim - 1))]


def is_eager_on_cpu(array: Array) -> bool:
    """Whether reading the array neither stalls a device nor breaks a compiler's trace."""
    backend = backend_of(array)
    return not backend.compiles and backend.device_of(array) == "cpu"


def choose(mask: Array, chosen: T, otherwise: T) -> T:
    """Member by member, the tree `chosen` where `mask` holds and the tree `otherwise` elsewhere."""
    backend = backend_of(mask)
    if is_eager_on_cpu(mask) and backend.xp.all(mask):
        return chosen
    mixed: T = map_arrays(
        lambda new, old: backend.xp.where(per_member(mask, new), new, old), chosen, otherwise
    )
    return mixed


def split_rows(joined: Array, templates: Sequence[Array]) -> Factors:
    """Undo the joining of arrays like `templates` along their last axis."""
    edges = accumulate((template.shape[-1] for template in templates), initial=0)
    return tuple(joined[..., start:stop] for start, stop in pairwise(edges))


def matmul(left: Array, right: Array) -> Array:
    """`left @ right` where one may be as large as the data. All members read a matrix together."""
    backend = backend_of(left)
    if left.ndim != 3 or right.ndim != 2:
        return backend.matmul(left, right)
    stacked = backend.matmul(backend.xp.reshape(left, (-1, left.shape[2])), right)
    return backend.xp.reshape(stacked, (*left.shape[:2], right.shape[1]))


def gram(factor: Array) -> Array:
    """Inner products between components: entry (r, s) is ⟨a_r, a_s⟩."""
    return conj(factor) @ factor.mT


def total(arrays: Sequence[Array]) -> Array:
    """The entrywise sum."""
    return sum(arrays[1:], arrays[0])


def product(arrays: Sequence[Array]) -> Array:
    """The entrywise product."""
    return reduce(mul, arrays)


def product_without(arrays: Sequence[Array], *skipped: int) -> Array:
    kept = [array for position, array in enumerate(arrays) if position not in skipped]
    return product(kept) if kept else namespace(arrays[0]).ones_like(arrays[0])


def term_sizes(factors: Sequence[Array]) -> Array:
    """For each member, the sum of the squared norms of a CP model's terms."""
    return namespace(factors[0]).sum(product([squared_norms(f) for f in factors]), axis=1)


def outer_lines(factors: Sequence[Array]) -> Array:
    """The Khatri-Rao product of (…, rank, rows) factors, in the same layout."""
    xp = namespace(factors[0])
    result = factors[-1]
    for factor in reversed(factors[:-1]):
        outer = factor[..., :, None] * result[..., None, :]
        result = xp.reshape(outer, (*outer.shape[:-2], -1))
    return result
