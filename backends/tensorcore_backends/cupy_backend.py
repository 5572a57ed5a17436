"""CuPy."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import array_api_compat.cupy
import cupy
import cupyx
import numpy as np
from cupy._core import _routines_linalg as products

from .protocol import Array, Backend, Precision
from .shared_setting import SharedSetting


@contextmanager
def _float32_products(exact: int) -> Iterator[None]:
    # CuPy's only documented switch is the variable CUPY_TF32, read at import into this setting.
    wanted = products.COMPUTE_TYPE_DEFAULT if exact else products.COMPUTE_TYPE_TF32
    with ExitStack() as undo:
        for dtype in (np.float32, np.complex64):
            undo.callback(products.set_compute_type, dtype, products.get_compute_type(dtype))
            products.set_compute_type(dtype, wanted)
        yield


_EXACT_PRODUCTS = SharedSetting(_float32_products)


def _select(device: str) -> cupy.cuda.Device:
    return cupy.cuda.Device(int(device.removeprefix("cuda:")))


class CupyBackend(Backend):
    name = "cupy"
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
        return cupy.asnumpy(array)

    def move(self, array: Array, device: str) -> Array:
        with _select(device):
            return array.copy()

    def strides(self, array: Array) -> tuple[int, ...]:
        return tuple(array.strides)

    def contiguous(self, array: Array) -> Array:
        return cupy.ascontiguousarray(array)

    def inner(self, left: Array, right: Array) -> Array:
        # `vecdot` would conjugate, and so copy, even a real operand.
        left = left.conj() if left.dtype.kind == "c" else left
        return (left[..., None, :] @ right[..., None])[..., 0, 0]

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
