"""CuPy."""

from collections.abc import Iterator
from contextlib import contextmanager

import array_api_compat.cupy
import cupy
import cupyx
import numpy as np
from cupy._core import _routines_linalg as products

from .protocol import Array, Backend, Precision
from .shared_setting import SharedSetting

_LONGEST_LINE = 2**30
"""cuBLAS counts in 32 bits."""


@contextmanager
def _float32_products(exact: int) -> Iterator[None]:
    # CuPy's only documented switch is the variable CUPY_TF32, read at import into this setting.
    wanted = products.COMPUTE_TYPE_DEFAULT if exact else products.COMPUTE_TYPE_TF32
    before = products.get_compute_type(np.float32)  # complex64 shares it
    products.set_compute_type(np.float32, wanted)
    try:
        yield
    finally:
        products.set_compute_type(np.float32, before)


_EXACT_PRODUCTS = SharedSetting(_float32_products)


def _select(device: str) -> cupy.cuda.Device:
    return cupy.cuda.Device(int(device.removeprefix("cuda:")))


def _is_single(matrices: Array) -> bool:
    return all(size == 1 for size in matrices.shape[:-2])


def _unstacked(single: Array) -> Array:
    return single[(0,) * (single.ndim - 2)]


def _is_transposed(matrices: Array) -> bool:
    return bool(matrices.mT.flags.c_contiguous and not matrices.flags.c_contiguous)


def _line_products(left: Array, right: Array) -> Array:
    # As a stack even for one line, which would otherwise be multiplied entry by entry into a copy.
    return (left[None, ..., None, :] @ right[None, ..., None])[0, ..., 0, 0]


class CupyBackend(Backend):
    name = opt_einsum_name = "cupy"
    xp = array_api_compat.cupy

    def owns(self, array: object) -> bool:
        return isinstance(array, cupy.ndarray)

    def devices(self) -> tuple[str, ...]:
        try:
            count = cupy.cuda.runtime.getDeviceCount()
        except RuntimeError:  # no driver, or no card
            count = 0
        return tuple(f"cuda:{index}" for index in range(count))

    def free_memory(self, device: str) -> int | None:
        with _select(device) as selected:
            return int(selected.mem_info[0] + cupy.get_default_memory_pool().free_bytes())

    def device_of(self, array: Array) -> str:
        return f"cuda:{array.device.id}"

    def from_host(self, array: Array, device: str) -> Array:
        with _select(device):
            return cupy.asarray(array)

    def to_host(self, array: Array) -> Array:
        with array.device:
            return cupy.asnumpy(array)

    def move(self, array: Array, device: str) -> Array:
        with _select(device):
            return array.copy()

    def strides(self, array: Array) -> tuple[int, ...]:
        return tuple(array.strides)

    def contiguous(self, array: Array) -> Array:
        with array.device:
            return array if array.flags.c_contiguous else array.copy(order="C")

    def inner(self, left: Array, right: Array) -> Array:
        # `vecdot` would conjugate, and so copy, even a real operand.
        if left.dtype.kind == "c" and left is right:
            left = right = self.contiguous(left).view(left.real.dtype)
        elif left.dtype.kind == "c":
            left = left.conj()
        starts = range(0, max(left.shape[-1], 1), _LONGEST_LINE)
        parts = [(..., slice(start, start + _LONGEST_LINE)) for start in starts]
        first, *others = (_line_products(left[part], right[part]) for part in parts)
        return sum(others, first)

    def matmul(self, left: Array, right: Array) -> Array:
        # A product of stacks first copies each operand that is not row-major; a plain one does not.
        if _is_single(left) and _is_single(right):
            stack = (None,) * (max(left.ndim, right.ndim) - 2)
            return (_unstacked(left) @ _unstacked(right))[stack]
        if right.size > left.size and _is_transposed(right):
            return (right.mT @ left.mT).mT
        return left @ right

    def triangle(self, matrices: Array) -> Array:
        return cupy.linalg.qr(matrices, mode="r")

    def eigenvectors(self, matrices: Array) -> Array:
        # Any stack, even of one, gets the Jacobi method that is meant for small matrices.
        given = _unstacked(matrices) if _is_single(matrices) else matrices
        return cupy.linalg.eigh(given)[1].reshape(matrices.shape)

    def add_segments(self, total: Array, rows: Array, terms: Array) -> Array:
        parts = terms.real.dtype  # atomic additions take no complex numbers
        cupy.add.at(total.view(parts), rows, cupy.ascontiguousarray(terms).view(parts))
        return total

    def synchronize(self, array: Array) -> None:
        with array.device:
            cupy.cuda.get_current_stream().synchronize()

    @contextmanager
    def computing(
        self, device: str, precision: Precision = "highest", *, double: bool = True
    ) -> Iterator[None]:
        # With the status ignored, a zero pivot gives infinities and nothing waits for the device.
        with (
            _select(device),
            cupyx.errstate(linalg="ignore"),
            _EXACT_PRODUCTS.hold(precision == "highest"),
        ):
            yield
