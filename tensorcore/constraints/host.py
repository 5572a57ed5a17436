"""Running a rule in NumPy, because it is sequential or calls the user's code."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorcore_backends import Array, backend_of, map_arrays, namespace

from ..algebra.equations import NormalEquations
from .rule import Rule, Unpenalized


@dataclass(frozen=True)
class OnHost(Unpenalized):
    """Makes a rule written for NumPy in double precision serve every backend and precision.

    That rule may branch on values, and is given finite, writable arrays of its own.
    """

    rule: Rule
    memory: tuple[Array, ...] = ()
    """Arrays with the shapes and dtypes of one member's memory."""
    penalized: bool = False

    def begin(self, factor: Array) -> tuple[Array, Any]:
        xp = namespace(factor)
        memory = tuple(xp.broadcast_to(a, (factor.shape[0], *a.shape)) for a in self.memory)
        return backend_of(factor).call_on_host(_run, (factor, memory), "begin", self.rule, factor)

    def update(self, equations: NormalEquations, factor: Array, memory: Any) -> tuple[Array, Any]:
        return backend_of(factor).call_on_host(
            _run, (factor, memory), "update", self.rule, equations, factor, memory
        )

    def penalty(self, factor: Array) -> Array:
        zeros = super().penalty(factor)
        if not self.penalized:
            return zeros
        return backend_of(factor).call_on_host(_run, zeros, "penalty", self.rule, factor)


def _run(method: str, rule: Rule, *arguments: Any) -> Any:
    leading = arguments[0].rhs if method == "update" else arguments[0]
    with np.errstate(all="ignore"):
        result = getattr(in_double(rule), method)(*map_arrays(_finite_copy, arguments))
        return result if np.finfo(leading.dtype).bits == 64 else map_arrays(_to_single, result)


def in_double(tree: Any) -> Any:
    """A copy of `tree` with its floating-point arrays in double precision."""
    return map_arrays(_to_double, tree)


def _to_double(array: Array) -> Array:
    return np.array(array, {"f": float, "c": complex}.get(array.dtype.kind), order="C")


def _to_single(array: Array) -> Array:
    return array.astype(np.complex64 if array.dtype.kind == "c" else np.float32)


def _finite_copy(array: Array) -> Array:
    # A trial sweep may have overflowed in another mode. It will be rejected, but must not raise.
    copy = _to_double(array)
    copy[~np.isfinite(copy)] = 0
    return copy


class Callback:
    """A user's function as a leaf of a tree: never looked into, and hashable whatever it is."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Callback) and bool(other.function == self.function)

    def __hash__(self) -> int:
        return hash(type(self.function))
