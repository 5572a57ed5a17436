"""How fits treat an array in memory."""

from tensorcore_backends import Precision, backend_of

from ..algebra.arrays import epsilon
from ..algebra.operands import placed_like
from ..algebra.stored import Stored
from ..data.dense import Dense
from ..data.weighted import Weighted
from ..solvers.truncation import Bases, truncate_to_loss, truncate_to_ranks
from . import cp_plans, tucker_plans
from .plans import Plans, Truncated, Truncation


def truncate(data: Dense, wanted: Truncation) -> Truncated:
    if wanted.allowed is None:
        core, bases = truncate_to_ranks(data.tensor, wanted.sizes, wanted.method, wanted.rng)
    else:
        core, bases = truncate_to_loss(data.tensor, wanted.allowed, wanted.method, wanted.rng)
    return Truncated(core, bases, _loss(data, core, bases, wanted.precision))


def _loss(data: Dense, core: Stored, bases: Bases, precision: Precision) -> float:
    loss = data.norm_squared - Dense.of(core).norm_squared
    if precision == "highest" and loss > 1e5 * epsilon(data.template) * data.norm_squared:
        return loss
    if all(basis is None for basis in bases):
        return 0.0
    backend = backend_of(data.template)
    with backend.computing(backend.device_of(data.template)):
        model = placed_like((core, bases), data.template)
        return float(backend.compile(Dense.tucker_loss)(data, *model)[0])


PLANS: dict[type, Plans] = {
    Dense: Plans(cp_plans.plan, tucker_plans.plan, truncate),
    Weighted: Plans(cp_plans.plan, tucker_plans.plan, None),
}
