"""Checking a loss against the data, and the job that fits under it."""

import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import astuple, replace
from functools import partial
from typing import Any

import numpy as np

from tensorcore_backends import backend_of

from ..algebra.arrays import is_complex
from ..algebra.operands import on_host, placed_like
from ..constraints import Constraint, Fixed, Nonnegative
from ..constraints.base import Structure
from ..data.excerpts import Probe, check_explicit, compacted
from ..data.source import Prepared
from ..data.sparse import Sparse
from ..data.weighted import Weighted
from ..errors import check_choice
from ..losses import Absolute, Bernoulli, Gamma, Huber, Loss, Poisson, Squared
from ..models import CP
from ..solvers.cp_problem import CPProblem
from ..solvers.loss_problem import LossProblem
from ..solvers.monitor import Monitor
from ..solvers.outcome import Ending
from ..solvers.own_loss import OwnLoss
from .job import Job
from .options import Options
from .reporting import measure, share_of

LOSSES = {
    kind.__name__.lower(): kind for kind in (Squared, Huber, Absolute, Poisson, Gamma, Bernoulli)
}


def check_loss(loss: Any) -> Any:
    """The loss as an object, or None for least squares."""
    if isinstance(loss, str):
        loss = LOSSES[check_choice("loss", loss, LOSSES)]
    if isinstance(loss, type) and loss in LOSSES.values():
        loss = loss()
    if isinstance(loss, type) or not all(
        callable(getattr(loss, method, None)) for method in ("value", "gradient")
    ):
        raise TypeError(
            "loss must be a name, or an object (not a class) with the methods value(x, m) and "
            f"gradient(x, m); got {loss!r}"
        )
    return None if type(loss) is Squared else loss


def loss_of(model: CP) -> Any:
    """That of its fit, as `check_loss` gives it."""
    if model.loss not in LOSSES:
        raise ValueError(
            "model was fitted under a loss of your own, which it does not keep; pass that as "
            "loss=, or use tc.CP(*model) to treat it as a least-squares fit"
        )
    return check_loss(LOSSES[model.loss](*model.loss_parameters))


def fitted_to(given: Any, prepared: Prepared) -> tuple[Loss, Prepared, Probe]:
    """The loss on the prepared data, those with the unit of its objective, and a probe of them."""
    check_explicit(prepared.form, "a loss other than 'squared'")
    if is_complex(prepared.form.template):
        raise ValueError(
            "losses other than 'squared' are not supported for complex data; fit real values"
        )
    form, unit = compacted(prepared.form), prepared.unit
    probe = Probe.of(form, np.random.default_rng(0))
    _check_domain(given, form, unit)
    if type(given) in LOSSES.values() and (unit == 1 or given.degree is not None):
        loss, degree = given, given.degree or 0
        if isinstance(given, Huber) and given.delta is not None:
            loss = Huber(given.delta / unit)
    else:
        few = probe.values[:: 1 + len(probe.values) // 64] if len(probe.values) else np.zeros(1)
        loss, degree = OwnLoss.of(given, unit, probe.size, placed_like(few, form.template)), 0
    exponent = math.log2(prepared.weight_unit) + (degree - 2) * math.log2(unit)
    if abs(exponent) > 1000:
        raise ValueError(f"data near {unit:.0e} are too extreme for this loss; rescale them")
    return loss, prepared._replace(form=form, weight_unit=2.0**exponent), probe


def _check_domain(loss: Any, form: Any, unit: float) -> None:
    least, most = getattr(loss, "domain", Loss.domain)
    if (least, most) == Loss.domain:
        return
    xp, values = backend_of(form.template).xp, form.template
    if isinstance(form, Weighted):
        values = values[xp.broadcast_to(xp.astype(form.weights, xp.bool), values.shape)]
    found = [float(end(values)) * unit for end in (xp.min, xp.max) if math.prod(values.shape)]
    if isinstance(form, Sparse) and form.entries.count < math.prod(form.shape):
        found.append(0.0)
    if not least <= min(found) <= max(found) <= most:
        start = "above 0" if 0 < least < sys.float_info.min else f"of at least {least:g}"
        wanted = start if most == math.inf else f"from {least:g} to {most:g}"
        raise ValueError(
            f"the {type(loss).__name__} loss needs data {wanted}, got values from {min(found):g} "
            f"to {max(found):g}; set the others to NaN to omit them, or choose another loss"
        )


def kept_nonnegative(per_mode: Sequence[Sequence[Constraint]]) -> list[Sequence[Constraint]]:
    """The constraints of a model that its loss wants nonnegative."""
    kept: list[Sequence[Constraint]] = []
    for mode, constraints in enumerate(per_mode):
        structure = next((each for each in constraints if isinstance(each, Structure)), None)
        if structure is None or Nonnegative in structure.companions:
            kept.append((*constraints, Nonnegative()))
        elif isinstance(structure, Fixed) and np.all(structure.matrix >= 0):
            kept.append(constraints)
        else:
            raise ValueError(
                f"{structure!r} in mode {mode} is not supported with this loss, which needs "
                "nonnegative factors; drop the constraint, or choose another loss"
            )
    return kept


def typical_loss(form: Any, loss: Loss, probe: Probe) -> float:
    """About the sum of |m·∂loss/∂m| at a poor model: what rounding errors are relative to."""
    entries = math.prod(form.shape) * (probe.density or 1.0)
    if isinstance(loss, Huber):
        return entries * probe.size * min(loss.delta or math.inf, probe.size)
    size = probe.size if loss.aims_at_x else min(probe.size, 1.0)
    x, m = placed_like((np.full((1, 1), probe.size), np.full((1, 1), 2 * size)), form.template)
    slope = size * abs(float(on_host(loss.gradient(x, m))[0, 0]))
    return entries * slope if 0 < slope < math.inf else entries


class _SignedMonitor(Monitor):
    def in_user_units(self, objective: float) -> float:
        """A caller's loss may be negative."""
        return math.copysign(super().in_user_units(abs(objective)), objective)


class LossJob(Job[CP]):
    problem: Any

    def __init__(
        self,
        prepared: Prepared,
        problem: LossProblem,
        options: Options,
        build: Callable[[Sequence[Ending]], Sequence[CP]],
        tolerances: tuple[float, float],
    ) -> None:
        under_loss = prepared._replace(form=problem.data)
        super().__init__(
            "cpd", under_loss, problem, options, partial(self._marked, build), tolerances
        )
        self.form, self.unit, self.problem = prepared.form, prepared.unit, problem
        self._kind: Any = type(problem.entrywise)
        if isinstance(problem.entrywise, OwnLoss):
            self._kind = type(problem.entrywise.given.loss)
            unit = prepared.objective_unit
            self.monitor = _SignedMonitor("cpd", options.progress, options.callback, unit)

    def _marked(self, build: Callable[..., Sequence[CP]], endings: Sequence[Ending]) -> list[CP]:
        """The models know their loss, with the threshold that it has by now."""
        loss: Any = self.problem.entrywise
        name = next((name for name, kind in LOSSES.items() if kind is self._kind), "custom")
        lengths = astuple(loss) if type(loss) is self._kind else ()
        parameters = tuple(float(length * self.unit) for length in lengths if length is not None)
        return [replace(m, loss=name, loss_parameters=parameters) for m in build(endings)]

    def relative_squared_error(self, ending: Ending, loss: float) -> float:
        [squares], _ = measure(CPProblem.free(self.form), [ending], doubt=True)
        return share_of(float(squares), self.form.norm_squared)
