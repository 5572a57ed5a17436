"""What tensorcore needs from an array library beyond the array API standard."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Literal, ParamSpec, TypeAlias, TypeVar

from .gathering import EntrySums
from .trees import map_arrays

Array: TypeAlias = Any
Precision: TypeAlias = Literal["highest", "fast"]

P = ParamSpec("P")
T = TypeVar("T")


class Backend(ABC):
    """An array library. Subclasses name it, move arrays, and override what it does its own way.

    Devices are strings: "cpu", "cuda:0", "cuda:1".
    """

    name: str
    xp: Any
    """The library's array API namespace."""
    compiles = False
    """Whether each new shape costs a compilation, so that shapes should be kept fixed."""
    opt_einsum_name: str | None = None
    """What opt_einsum calls the library. Without it, `contract` uses `xp.einsum` alone."""

    @abstractmethod
    def owns(self, array: object) -> bool:
        """Whether `array` is one of this library's arrays."""

    @abstractmethod
    def from_host(self, array: Array, device: str) -> Array:
        """A NumPy array on `device`, with its dtype. The result may share its memory."""

    @abstractmethod
    def to_host(self, array: Array) -> Array:
        """`array` as a NumPy array, which may share its memory."""

    def devices(self) -> tuple[str, ...]:
        """The devices that can be used now, the default first."""
        return ("cpu",)

    def free_memory(self, device: str) -> int | None:
        """The bytes that an accelerator can still allocate; None where that is unknown."""
        return None

    def device_of(self, array: Array) -> str:
        return "cpu"

    def move(self, array: Array, device: str) -> Array:
        """`array` on another of this library's devices."""
        return self.from_host(self.to_host(array), device)

    def detach(self, array: Array) -> Array:
        """The plain values of `array`, without its autograd history or lazy conjugation."""
        return array

    def is_traced(self, array: Array) -> bool:
        """Whether `array` only stands for values, as inside a caller's compiled function."""
        return False

    def register_container(
        self, kind: type[T], split: Callable[[T], tuple[Any, Any]], join: Callable[[Any, Any], T]
    ) -> None:
        """Let the library's transformations look inside objects of `kind`.

        `split` gives an object's arrays and its hashable settings; `join` takes the settings first.
        """
        return

    def strides(self, array: Array) -> tuple[int, ...] | None:
        """The step in memory along each axis, or None where the library hides its layout."""
        return None

    def contiguous(self, array: Array) -> Array:
        """`array` in row-major memory, copied only if it is not there yet."""
        return array

    def inner(self, left: Array, right: Array) -> Array:
        """Σ conj(left)·right along the last axis, without a temporary of the operands' size."""
        return self.xp.vecdot(left, right)

    def matmul(self, left: Array, right: Array) -> Array:
        """`left @ right` for stacks of matrices that may be large."""
        return left @ right

    def solve(self, matrices: Array, rhs: Array) -> Array:
        """Solve (…, n, n) systems for (…, n, k) right-hand sides with equal leading axes.

        A singular system must give non-finite values for that system alone: it neither raises
        nor waits for the device.
        """
        return self.xp.linalg.solve(matrices, rhs)

    def invert(self, matrices: Array) -> Array:
        """Invert (…, n, n) matrices, failing as `solve` does."""
        return self.xp.linalg.inv(matrices)

    def triangle(self, matrices: Array) -> Array:
        """The R of each QR decomposition. The standard has no way to skip Q."""
        return self.xp.linalg.qr(matrices)[1]

    def eigenvectors(self, matrices: Array) -> Array:
        """Those of Hermitian matrices, as columns, by ascending eigenvalue."""
        return self.xp.linalg.eigh(matrices)[1]

    def add_segments(self, total: Array, rows: Array, terms: Array) -> Array:
        """`total` with each of `terms` added to its row. The rows ascend; `total` may be reused."""
        xp, count, shift = self.xp, rows.shape[0], 1
        spread = (slice(None), *(None,) * (terms.ndim - 1))
        # The standard has no scatter, and differences of one running sum would cancel.
        while shift < count:
            same = (rows[shift:] == rows[:-shift])[spread]
            joined = terms[shift:, ...] + xp.where(same, terms[:-shift, ...], 0.0)
            terms, shift = xp.concat([terms[:shift, ...], joined]), 2 * shift
        every = xp.arange(total.shape[0], dtype=rows.dtype, device=rows.device)
        last = xp.clip(xp.searchsorted(rows, every, side="right") - 1, 0, None)
        met = (xp.take(rows, last) == every)[spread]
        return total + xp.where(met, xp.take(terms, last, axis=0), 0.0)

    def entry_sums(self) -> EntrySums:
        """The products of coordinate data."""
        return EntrySums(self)

    def is_on_host(self, array: Array) -> bool:
        """Whether NumPy may work on `array` in its stead: at no cost, and losing no derivative."""
        return False

    def compile(self, function: Callable[P, T]) -> Callable[P, T]:
        """A faster equivalent of a pure function of positional trees (see `trees`).

        Arrays and floats may change from call to call; the function must not branch on them.
        """
        return function

    def replayed(self, step: Callable[[T], T], template: Array, unknowns: int) -> Callable[[T], T]:
        """An equivalent of a pure `step` on data like `template`, made for many calls in a row.

        The step never involves the host, and its only factorizations are `solve` and `invert`, of
        systems with so many `unknowns`.
        """
        return step

    def repeat(self, body: Callable[[T], T], state: T, limit: int, done: Callable[[T], Array]) -> T:
        """Apply `body` once, then until `done(state)` is all true, at most `limit` times in all.

        On an accelerator all `limit` rounds run, since reading `done` would stall its queue.
        Extra rounds must therefore be harmless.
        """
        for _ in range(limit):
            state = body(state)
            finished = done(state)
            if self.device_of(finished) == "cpu" and self.xp.all(finished):
                break
        return state

    def call_on_host(self, function: Callable[..., T], like: T, *arguments: Any) -> T:
        """Run NumPy code inside a step. Its result has the shapes and dtypes of the tree `like`.

        `function` is hashable and the same from call to call, so that compiled steps are reused.
        """
        result = function(*map_arrays(self.to_host, arguments))
        placed: T = map_arrays(
            lambda new, old: self.from_host(new, self.device_of(old)), result, like
        )
        return placed

    def synchronize(self, array: Array) -> None:
        """Wait until `array` has been computed."""
        return

    def computing(
        self, device: str, precision: Precision = "highest", *, double: bool = True
    ) -> AbstractContextManager[object]:
        """A context in which arithmetic on `device` keeps the precision of its operands.

        `double` says whether 64-bit types are needed. Every setting is restored on leaving.
        """
        return nullcontext()
