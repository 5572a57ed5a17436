"""From NumPy cores to a tensor train in its standard form."""

import sys
from collections.abc import Sequence

import numpy as np

from tensorcore_backends import Array

from ..algebra.subspace import leading_phases
from ..algebra.trains import ScaledTrain, levelled, times_two_to
from ..data.source import Source
from ..models import TensorTrain
from ..solvers.monitor import Monitor
from .delivery import deliver
from .reporting import make_report, share_of


def build_train(
    source: Source, train: ScaledTrain, monitor: Monitor, converged: bool = True
) -> TensorTrain:
    objective = min(float(np.ldexp(train.loss, 2 * train.exponent)), sys.float_info.max)
    relative = share_of(train.loss, train.norm_squared)
    report = make_report(monitor, relative, objective, converged, (), [objective])
    cores = deliver(source, delivered_cores(train, source.dtype))
    return TensorTrain(cores, report=report, labels=source.labels)


def within_bases(train: ScaledTrain, bases: Sequence[Array | None]) -> ScaledTrain:
    """From the train of a Tucker model's core to that of the model."""
    pairs = zip(train.cores, bases, strict=True)
    return train._replace(cores=tuple(part if b is None else b.mT @ part for part, b in pairs))


def delivered_cores(train: ScaledTrain, dtype: str) -> tuple[Array, ...]:
    """The last core carries the norm. One that it could not hold is shared by all."""
    *cores, last = _signed(train.cores)
    last, exponent = levelled(last)
    exponent += train.exponent
    each = 0 if abs(exponent) < np.finfo(dtype).maxexp - 32 else exponent // len(train.cores)
    last = times_two_to(exponent - each * len(cores), last)
    return *(times_two_to(each, core) for core in cores), last


def _signed(cores: Sequence[Array]) -> list[Array]:
    """The largest entry of each orthonormal column becomes positive."""
    signed = list(cores)
    for bond in range(len(cores) - 1):
        phases = leading_phases(signed[bond].reshape(-1, signed[bond].shape[2]).T)
        signed[bond] = signed[bond] * phases.conj().T
        signed[bond + 1] = signed[bond + 1] * phases[..., None]
    return signed
