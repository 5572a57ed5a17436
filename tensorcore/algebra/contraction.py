"""Einstein summation, ordered by opt_einsum."""

from functools import lru_cache
from typing import Any

from tensorcore_backends import Array, backend_of

from .operands import operands


@lru_cache(maxsize=512)
def _plan(subscripts: str, shapes: tuple[tuple[int, ...], ...]) -> Any:
    import opt_einsum

    try:
        return opt_einsum.contract_expression(subscripts, *shapes, optimize="auto-hq")
    except (ValueError, IndexError) as error:
        raise ValueError(
            f"subscripts {subscripts!r} do not fit operands of shapes {shapes}: {error}"
        ) from error


def _execute(subscripts: str, arrays: list[Array]) -> Array:
    plan = _plan(subscripts, tuple(tuple(array.shape) for array in arrays))
    return plan(*arrays, backend=backend_of(arrays[0]).opt_einsum_name)


def contract(subscripts: str, *tensors: Any) -> Array:
    """`einsum`, in a good order of pairwise products. The order is cached for these shapes."""
    if not isinstance(subscripts, str):
        raise TypeError(f"subscripts must be a string such as 'ij,jk->ik', got {subscripts!r}")
    if not tensors:
        raise ValueError("contract needs at least one operand after the subscripts")
    with operands({f"operand {place}": tensor for place, tensor in enumerate(tensors)}) as arrays:
        backend = backend_of(arrays[0])
        if not hasattr(backend.xp, "einsum"):
            raise TypeError(
                f"contract needs einsum, which the {backend.name} backend lacks; use "
                "multilinear_product or mttkrp, or pass NumPy arrays"
            )
        if backend.opt_einsum_name is None or backend.is_traced(arrays[0]):
            # Traced sizes may be symbols, and libraries that trace consult opt_einsum themselves.
            return backend.xp.einsum(subscripts, *arrays)
        return backend.compile(_execute)(subscripts, arrays)
