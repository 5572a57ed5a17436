"""Small operations that read the same on every backend.

Solvers hold a factor as (members, rank, rows): a leading axis for concurrent starts, then one
contiguous line per component.
"""

from collections.abc import Sequence
from functools import cache, reduce
from itertools import accumulate, pairwise
from operator import mul
from typing import Any, TypeVar

from tensorcore_backends import Array, backend_of, map_arrays, namespace

T = TypeVar("T")
Factors = tuple[Array, ...]

DTYPES = ("float32", "float64", "complex64", "complex128")


@cache
def _traits(xp: Any, dtype: Any) -> tuple[str, float, float]:
    name = next(name for name in DTYPES if dtype == getattr(xp, name))
    limits = xp.finfo(dtype)
    return name, float(limits.eps), float(limits.smallest_normal)


def dtype_name(array: Array) -> str:
    """Which of `DTYPES` the array has."""
    return _traits(namespace(array), array.dtype)[0]


def is_complex(array: Array) -> bool:
    return dtype_name(array)[0] == "c"


def epsilon(array: Array) -> float:
    return _traits(namespace(array), array.dtype)[1]


def tiny(array: Array) -> float:
    """A guard against division by zero: far below any data, far enough above underflow."""
    _, eps, smallest = _traits(namespace(array), array.dtype)
    return smallest / eps


def conj(array: Array) -> Array:
    return namespace(array).conj(array) if is_complex(array) else array


def real(array: Array) -> Array:
    return namespace(array).real(array) if is_complex(array) else array


def adjoint(matrices: Array) -> Array:
    return conj(matrices).mT


def like(array: Array) -> dict[str, Any]:
    """The keywords that make a creation function match `array`."""
    return {"dtype": array.dtype, "device": getattr(array, "device", None)}


def identity(size: int, template: Array) -> Array:
    return namespace(template).eye(size, **like(template))


def at_least(array: Array, floor: Array | float) -> Array:
    return namespace(array).where(array > floor, array, floor)


def squared_norms(array: Array) -> Array:
    """Σ|x|² along the last axis."""
    return real(backend_of(array).inner(array, array))


def dot(left: Array, right: Array) -> Array:
    """Re⟨left, right⟩ for each member."""
    backend = backend_of(left)
    flat = backend.xp.reshape(left, (left.shape[0], -1))
    other = flat if right is left else backend.xp.reshape(right, (right.shape[0], -1))
    return real(backend.inner(flat, other))


def dot_all(lefts: Sequence[Array], rights: Sequence[Array]) -> Array:
    """`dot`, summed over the modes."""
    products = [dot(left, right) for left, right in zip(lefts, rights, strict=True)]
    return sum(products[1:], products[0])


def per_member(values: Array, template: Array) -> Array:
    """One value per member, shaped to broadcast against `template`."""
    return values[(slice(None), *(None,) * (template.ndim - 1))]


def choose(mask: Array, chosen: T, otherwise: T) -> T:
    """Member by member, the tree `chosen` where `mask` holds and the tree `otherwise` elsewhere."""
    backend = backend_of(mask)
    if not backend.compiles and backend.device_of(mask) == "cpu" and backend.xp.all(mask):
        return chosen
    mixed: T = map_arrays(
        lambda new, old: backend.xp.where(per_member(mask, new), new, old), chosen, otherwise
    )
    return mixed


def split_rows(joined: Array, templates: Sequence[Array]) -> Factors:
    """Undo the joining of arrays like `templates` along their last axis."""
    edges = accumulate((template.shape[-1] for template in templates), initial=0)
    return tuple(joined[..., start:stop] for start, stop in pairwise(edges))


def gram(factor: Array) -> Array:
    """Inner products between components: entry (r, s) is ⟨a_r, a_s⟩."""
    return conj(factor) @ factor.mT


def product(arrays: Sequence[Array]) -> Array:
    """The entrywise product."""
    return reduce(mul, arrays)


def product_without(arrays: Sequence[Array], *skipped: int) -> Array:
    kept = [array for position, array in enumerate(arrays) if position not in skipped]
    return product(kept) if kept else namespace(arrays[0]).ones_like(arrays[0])


def outer_lines(factors: Sequence[Array]) -> Array:
    """The Khatri-Rao product of (…, rank, rows) factors, in the same layout."""
    xp = namespace(factors[0])
    result = factors[-1]
    for factor in reversed(factors[:-1]):
        outer = factor[..., :, None] * result[..., None, :]
        result = xp.reshape(outer, (*outer.shape[:-2], -1))
    return result
