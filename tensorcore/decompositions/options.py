"""The options that fits share, and the context in which they compute."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from numbers import Integral
from typing import Any, Literal, NamedTuple

import numpy as np

from tensorcore_backends import HOST, Array, Backend, Precision, map_arrays, resolve_placement

from ..algebra.operands import on_host, working_dtype
from ..data.source import Source
from ..errors import check_choice, check_integer, check_nonnegative
from ..files import as_path, check_writable
from ..models import Model
from ..solvers.monitor import Info
from .checkpoint import Checkpoint

Callback = Callable[[Info], object]
Starts = int | Literal["auto"]
Seed = int | np.random.Generator | None


class Options(NamedTuple):
    """How an iterative fit starts and stops, and whom it tells."""

    starts: int | None
    """None leaves the number to the plan."""
    init: Any
    """One of "auto", "random" or a model."""
    tol: float | None
    max_iter: int | None
    rng: np.random.Generator
    precision: Precision
    progress: bool | None
    callback: Callback | None
    checkpoint: Checkpoint | None = None


def check_options(
    kinds: tuple[type, ...],
    starts: Any = "auto",
    init: Any = "auto",
    tol: Any = None,
    max_iter: Any = None,
    seed: Any = 0,
    precision: Precision = "highest",
    progress: Any = None,
    callback: Any = None,
    checkpoint: Any = None,
) -> Options:
    """`kinds` are the models that `init` may be."""
    if isinstance(starts, str) and starts != "auto":
        raise ValueError(f"starts must be 'auto' or a positive integer, got {starts!r}")
    if isinstance(init, str):
        check_choice("init", init, ("auto", "random"))
    elif not isinstance(init, kinds):
        kind = kinds[0].__name__
        pair = kind in ("CP", "Tucker") and hasattr(init, "__len__") and len(init) == 2
        raise TypeError(
            f"init must be 'auto', 'random' or a {kind} model, got {type(init).__name__}"
            + (f"; for a pair or a TensorLy model, pass tensorcore.{kind}(*init)" if pair else "")
        )
    if progress not in (None, True, False):
        raise TypeError(f"progress must be True, False or None, got {progress!r}")
    if callback is not None and not callable(callback):
        raise TypeError(f"callback must be a function of one argument, got {callback!r}")
    return Options(
        None if isinstance(starts, str) else check_integer("starts", starts),
        init,
        None if tol is None else check_nonnegative("tol", tol),
        None if max_iter is None else check_integer("max_iter", max_iter),
        generator(seed),
        precision,
        progress,
        callback,
        None if checkpoint is None else _checkpoint(checkpoint, seed),
    )


def _checkpoint(path: Any, seed: Any) -> Checkpoint:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"checkpoint must be the name of a file, got {type(path).__name__}")
    check_writable(as_path(path))
    return Checkpoint(as_path(path), int(seed) if isinstance(seed, Integral) else None)


def check_init(source: Source, init: Model, sizes: object, wanted: object) -> None:
    """Check a model to continue from, whose rank or ranks are `sizes`."""
    if (init.shape, sizes) != (source.shape, wanted):
        raise ValueError(
            f"init has shape {init.shape} and rank {sizes}, but this fit has shape "
            f"{source.shape} and rank {wanted}"
        )
    arrays: list[Array] = []
    map_arrays(arrays.append, on_host(tuple(init)))
    if not all(np.isfinite(array).all() for array in arrays):
        raise ValueError("init holds NaN or infinity; give a finite model")
    if working_dtype(*arrays) == "complex128" and not source.dtype.startswith("complex"):
        raise ValueError("init is complex but the fit is real; pass dtype='complex128'")


def generator(seed: Any) -> np.random.Generator:
    if seed is not None and not isinstance(seed, np.random.Generator):
        seed = check_integer("seed", seed, minimum=0)
    return np.random.default_rng(seed)


@contextmanager
def computing(
    source: Source, backend: str | None, device: Any, precision: Precision
) -> Iterator[tuple[Backend, str]]:
    """Choose where to compute, and hold that backend and the host to the wanted precision."""
    check_choice("precision", precision, ("highest", "fast"))
    chosen, place = resolve_placement(*source.home, backend, device)
    with ExitStack() as contexts:
        contexts.enter_context(HOST.computing("cpu"))
        contexts.enter_context(HOST.fitting(aside=chosen is not HOST and place == "cpu"))
        if chosen is not HOST:
            contexts.enter_context(chosen.computing(place, precision))
        yield chosen, place
