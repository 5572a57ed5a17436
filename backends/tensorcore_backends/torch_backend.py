"""PyTorch."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any

import array_api_compat.torch
import numpy as np
import torch

from .cuda_graph import Replayed, suits_a_graph
from .protocol import Array, Backend, Precision, T
from .shared_setting import SharedSetting


def _restore_precision(settings: Any, before: str) -> None:
    # "none" inherits from torch.backends, and reads as the inherited value, which must not stick.
    settings.fp32_precision = "none"
    if settings.fp32_precision != before:
        settings.fp32_precision = before


@contextmanager
def _float32_products(exact: int) -> Iterator[None]:
    cuda: Any = torch.backends.cuda.matmul
    cpu: Any = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    with ExitStack() as undo:
        for settings, lower in ((cuda, not exact), (cpu, False)):
            before = settings.fp32_precision
            if lower or before not in ("none", "ieee"):
                undo.callback(_restore_precision, settings, before)
                settings.fp32_precision = "tf32" if lower else "ieee"
        yield


_EXACT_PRODUCTS = SharedSetting(_float32_products)


def _nan_where_failed(result: Array, status: Array) -> Array:
    return torch.where((status == 0)[..., None, None], result, torch.nan)


class TorchBackend(Backend):
    name = opt_einsum_name = "torch"
    xp = array_api_compat.torch

    def owns(self, array: object) -> bool:
        return isinstance(array, torch.Tensor)

    def devices(self) -> tuple[str, ...]:
        return ("cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count())))

    def free_memory(self, device: str) -> int | None:
        if not device.startswith("cuda"):
            return None
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached

    def device_of(self, array: Array) -> str:
        return str(array.device)

    def from_host(self, array: Array, device: str) -> Array:
        array = np.asarray(array)
        if any(stride < 0 for stride in array.strides):
            array = array.copy()
        if array.flags.writeable:
            return torch.from_numpy(array).to(device)
        # PyTorch warns that it could write to read-only memory; tensorcore never does.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            return torch.from_numpy(array).to(device)

    def to_host(self, array: Array) -> Array:
        return (array.float() if array.dtype == torch.bfloat16 else array).numpy(force=True)

    def move(self, array: Array, device: str) -> Array:
        return array.to(device)

    def detach(self, array: Array) -> Array:
        return array.detach().resolve_conj().resolve_neg()

    def is_traced(self, array: Array) -> bool:
        return torch.compiler.is_compiling()

    def strides(self, array: Array) -> tuple[int, ...]:
        return tuple(array.stride())

    def contiguous(self, array: Array) -> Array:
        return array.contiguous()

    def inner(self, left: Array, right: Array) -> Array:
        if left is right:
            return torch.linalg.vector_norm(left, dim=-1).square()
        return torch.linalg.vecdot(left, right)

    def matmul(self, left: Array, right: Array) -> Array:
        if left.ndim == right.ndim == 4 and right.shape[0] == 1 < left.shape[0]:
            # Broadcasting along one of two stack axes would copy `right` for each member.
            return torch.stack([member @ right[0] for member in left])
        rows, spare = left.shape[-2], -left.shape[-2] % 4
        if not (
            spare and left.is_cpu and 2 < rows < 32 and right.numel() > 2**17 and right.ndim == 2
        ):
            return left @ right
        # MKL's kernels for the last few rows are slow enough that padding saves up to 40%.
        return (torch.nn.functional.pad(left, (0, 0, 0, spare)) @ right)[..., :rows, :]

    def solve(self, matrices: Array, rhs: Array) -> Array:
        return _nan_where_failed(*torch.linalg.solve_ex(matrices, rhs))

    def invert(self, matrices: Array) -> Array:
        return _nan_where_failed(*torch.linalg.inv_ex(matrices))

    def triangle(self, matrices: Array) -> Array:
        return torch.linalg.qr(matrices, mode="r")[1]

    def add_segments(self, total: Array, rows: Array, terms: Array) -> Array:
        return total.index_add(0, rows, terms)

    def is_on_host(self, array: Array) -> bool:
        forward: Any = torch.autograd.forward_ad
        if self.is_traced(array) or forward.unpack_dual(array).tangent is not None:
            return False
        try:
            array.numpy()
        except (RuntimeError, TypeError):  # on a GPU, under autograd or under vmap
            return False
        return True

    def replayed(self, step: Callable[[T], T], template: Array, unknowns: int) -> Callable[[T], T]:
        wanted = template.is_cuda and suits_a_graph(template.numel(), unknowns)
        return Replayed(step, template.device) if wanted else step

    def synchronize(self, array: Array) -> None:
        if array.is_cuda:
            torch.cuda.current_stream(array.device).synchronize()

    @contextmanager
    def computing(
        self, device: str, precision: Precision = "highest", *, double: bool = True
    ) -> Iterator[None]:
        kind = "cuda" if device.startswith("cuda") else "cpu"
        # A compiled graph runs later, under whatever its caller has set.
        traced = torch.compiler.is_compiling()
        products = nullcontext() if traced else _EXACT_PRODUCTS.hold(precision == "highest")
        # DLPack exports from the current device only.
        current = torch.cuda.device(device) if kind == "cuda" and not traced else nullcontext()
        with current, products, torch.autocast(kind, enabled=False):
            yield
