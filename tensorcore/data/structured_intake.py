"""Recognizing a model that stands for its tensor."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorcore_backends import Array, Backend, map_arrays, namespace, transfer

from ..algebra.operands import cast, operands
from ..models import CP, TensorTrain, Tucker
from .dense import Dense
from .dense_intake import in_range, prepare_dense
from .holding import MOST_MODES, check_holdable
from .reduction import SMALL_CORE, Factorization, reduce_model, scaled_core
from .source import Implicit, Prepared, Source
from .structured import Structured

_TENSORLY = {"CPTensor": "CP(*{})", "TuckerTensor": "Tucker(*{})", "TTTensor": "TensorTrain({})"}


def recognize(data: Any) -> Implicit | None:
    if type(data).__module__.startswith("tensorly") and type(data).__name__ in _TENSORLY:
        kind = type(data).__name__
        call = _TENSORLY[kind].format("data")
        raise TypeError(f"data is a TensorLy {kind}; pass tensorcore.{call}")
    return ModelTensor(data) if isinstance(data, Factorization) else None


@dataclass(frozen=True)
class ModelTensor(Implicit):
    model: Factorization

    @property
    def shape(self) -> tuple[int, ...]:
        return self.model.shape

    @property
    def sample(self) -> Array:
        with operands(self.model.named_arrays()) as arrays:
            return arrays[0]

    def prepare(self, source: Source, backend: Backend, device: str, rank: int | None) -> Prepared:
        small = math.prod(self.shape) <= SMALL_CORE and len(self.shape) <= MOST_MODES
        if small or source.weights is not None:
            return prepare_dense(source.expanded(), backend, device, rank)
        form, exponent = reduce_model(self.model)
        core = form.core
        if abs(exponent) > 1020:
            raise ValueError(
                f"data is a model whose norm, about 1e{exponent * math.log10(2):.0f}, is beyond "
                "the range of floats; rescale it"
            )
        precision = np.zeros(0, source.dtype)
        if abs(exponent) < 200 and in_range(math.ldexp(core.norm_squared, 2 * exponent), precision):
            core, exponent = scaled_core(core, exponent), 0
        core, bases = map_arrays(
            lambda array: transfer(cast(array, source.dtype), backend, device), (core, form.bases)
        )
        core = Dense.of(core.tensor) if isinstance(core, Dense) else core
        return Prepared(Structured(core, bases, core.norm_squared), 2.0**exponent)

    def expanded(self) -> Array:
        advice = "cpd, tucker, mlsvd and tensor_train take it as it is, without entry_weights"
        check_holdable("the model's tensor", self.shape, advice)
        return self.model.full()

    def with_trailing_mode(self) -> "ModelTensor":
        model = self.model
        with operands(model.named_arrays()) as (first, *rest):
            xp = namespace(first)
            one = xp.ones_like(xp.reshape(first, (-1,))[:1])
            if isinstance(model, CP):
                return ModelTensor(CP(first, (*rest, xp.ones_like(first)[None, :])))
            if isinstance(model, Tucker):
                return ModelTensor(Tucker(first[..., None], (*rest, one[None, :])))
            return ModelTensor(TensorTrain((first, *rest, one[None, None, :])))
