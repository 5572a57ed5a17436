"""JAX."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import cache, lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .protocol import Array, Backend, P, Precision, T
from .trees import flatten, map_arrays, unflatten

_ALIGNMENT = 64
"""JAX adopts host memory that starts at a multiple of this, and copies any other, slowly."""


@jax.tree_util.register_pytree_node_class
class _Box:
    """Shows JAX one of our trees: its arrays and floats are traced, the rest is static."""

    def __init__(self, content: Any) -> None:
        self.content = content

    def tree_flatten(self) -> tuple[list[Any], Hashable]:
        numbers: list[Any] = []
        return numbers, flatten(self.content, numbers)

    @classmethod
    def tree_unflatten(cls, skeleton: Hashable, numbers: Any) -> "_Box":
        return cls(unflatten(skeleton, iter(numbers)))


@lru_cache(maxsize=256)
def _compile(function: Callable[..., T]) -> Callable[..., T]:
    jitted = jax.jit(lambda arguments: _Box(function(*arguments.content)))
    return lambda *arguments: jitted(_Box(arguments)).content


@cache
def _devices() -> dict[str, Any]:
    gpus = [device for device in jax.local_devices() if device.platform == "gpu"]
    named = {f"cuda:{index}": device for index, device in enumerate(gpus)}
    with suppress(RuntimeError):  # JAX_PLATFORMS=cuda leaves no CPU
        named["cpu"] = jax.local_devices(backend="cpu")[0]
    return named


def _aligned(array: Array) -> Array:
    if array.flags.c_contiguous and array.ctypes.data % _ALIGNMENT == 0:
        return array
    memory = np.empty(array.nbytes + _ALIGNMENT, np.uint8)
    copy = np.ndarray(array.shape, array.dtype, memory, -memory.ctypes.data % _ALIGNMENT)
    copy[...] = array
    return copy


def _as_words(array: Array) -> Array:
    """A flat 32-bit view. Callbacks may run on threads where JAX would cut 64-bit values."""
    if array.dtype.itemsize <= 4:
        return array
    return array.reshape(-1).view(np.uint32)


def _from_words(words: Array, like: Array) -> Array:
    return words.view(like.dtype).reshape(like.shape)


class JaxBackend(Backend):
    name = opt_einsum_name = "jax"
    xp = jnp
    compiles = True

    def __init__(self) -> None:
        self._containers: dict[type, object] = {}

    def owns(self, array: object) -> bool:
        return isinstance(array, (jax.Array, jax.core.Tracer))

    def devices(self) -> tuple[str, ...]:
        return tuple(_devices())

    def free_memory(self, device: str) -> int | None:
        usage = _devices()[device].memory_stats() or {}
        return usage["bytes_limit"] - usage["bytes_in_use"] if usage.get("bytes_limit") else None

    def device_of(self, array: Array) -> str:
        used = () if self.is_traced(array) else array.devices()
        names = (name for name, device in _devices().items() if device in used)
        return next(names, self.devices()[0])

    def from_host(self, array: Array, device: str) -> Array:
        array = np.asarray(array)
        with jax.enable_x64(True):
            return jax.device_put(_aligned(array) if device == "cpu" else array, _devices()[device])

    def to_host(self, array: Array) -> Array:
        return np.asarray(array)

    def move(self, array: Array, device: str) -> Array:
        with jax.enable_x64(True):
            return jax.device_put(array, _devices()[device])

    def is_traced(self, array: Array) -> bool:
        return isinstance(array, jax.core.Tracer)

    def register_container(
        self, kind: type[T], split: Callable[[T], tuple[Any, Any]], join: Callable[[Any, Any], T]
    ) -> None:
        claim = object()  # of several threads, exactly one finds its own claim stored
        if self._containers.setdefault(kind, claim) is claim:
            jax.tree_util.register_pytree_node(kind, split, join)

    def matmul(self, left: Array, right: Array) -> Array:
        # Left to itself, JAX merges the stack into one product, by transposing all of `right`.
        stack = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
        return jnp.broadcast_to(left, (*stack, *left.shape[-2:])) @ right

    def add_segments(self, total: Array, rows: Array, terms: Array) -> Array:
        return total.at[rows].add(terms, indices_are_sorted=True)

    def is_on_host(self, array: Array) -> bool:
        return not self.is_traced(array) and self.device_of(array) == "cpu"

    def compile(self, function: Callable[P, T]) -> Callable[P, T]:
        return _compile(function)

    def repeat(self, body: Callable[[T], T], state: T, limit: int, done: Callable[[T], Array]) -> T:
        def unfinished(carry: tuple[Array, _Box]) -> Array:
            count, box = carry
            return (count == 0) | ((count < limit) & ~jnp.all(done(box.content)))

        def advance(carry: tuple[Array, _Box]) -> tuple[Array, _Box]:
            return carry[0] + 1, _Box(body(carry[1].content))

        final: T = jax.lax.while_loop(unfinished, advance, (0, _Box(state)))[1].content
        return final

    def call_on_host(self, function: Callable[..., T], like: T, *arguments: Any) -> T:
        def outline(array: Array) -> Array:
            return jax.ShapeDtypeStruct(array.shape, array.dtype)  # type: ignore[no-untyped-call]

        def callback(words: _Box) -> _Box:
            given = map_arrays(_from_words, map_arrays(np.asarray, words.content), argument_types)
            result = map_arrays(lambda new, old: np.array(new, old.dtype), function(*given), types)
            return _Box(map_arrays(_as_words, result))

        argument_types, types = map_arrays(outline, (arguments, like))
        expected = _Box(map_arrays(lambda array: outline(_as_words(array)), like))
        words = jax.pure_callback(callback, expected, _Box(map_arrays(_as_words, arguments)))
        result: T = map_arrays(_from_words, words.content, like)
        return result

    def synchronize(self, array: Array) -> None:
        jax.block_until_ready(array)  # type: ignore[no-untyped-call]

    @contextmanager
    def computing(
        self, device: str, precision: Precision = "highest", *, double: bool = True
    ) -> Iterator[None]:
        products = "highest" if precision == "highest" else "tensorfloat32"
        with (
            jax.enable_x64(True) if double else nullcontext(),
            jax.default_matmul_precision(products),
        ):
            yield
