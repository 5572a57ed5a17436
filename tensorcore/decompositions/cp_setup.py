"""What `cpd` and `cpd_batch` share: the choice of method, and the problem that they pose."""

from collections.abc import Sequence
from typing import Any

from tensorcore_backends import Backend

from ..algebra.operands import moved_to
from ..constraints import Constraint, Nonnegative
from ..constraints.balancing import Balancer
from ..constraints.binding import BoundMode, bind
from ..data.intake import prepare
from ..data.source import Prepared, Source
from ..errors import check_choice, check_integer
from ..solvers import ALS, LBFGS, Algebraic, GaussNewton, Stochastic
from ..solvers.cp_problem import CPProblem

Method = ALS | GaussNewton | LBFGS | Stochastic | Algebraic
METHODS: dict[str, Method | None] = {
    "auto": None,
    "als": ALS(),
    "gauss-newton": GaussNewton(),
    "lbfgs": LBFGS(),
    "stochastic": Stochastic(),
    "algebraic": Algebraic(),
}
LARGEST_RANK = 10_000


def check_rank(rank: Any) -> int:
    checked = check_integer("rank", rank)
    if checked > LARGEST_RANK:
        raise ValueError(f"rank must be at most {LARGEST_RANK}, got {rank}")
    return checked


def check_method(method: Any, loss: Any, constrained: bool, init: Any) -> Method | None:
    """The solver, or None for "auto". `loss` is None for least squares."""
    named = not isinstance(method, Method)
    solver: Method | None = METHODS[check_choice("method", method, METHODS)] if named else method
    if loss is not None and isinstance(solver, GaussNewton | Algebraic):
        raise ValueError(
            f"losses other than 'squared' are not supported by method={method!r}; use method='auto'"
        )
    if constrained and not isinstance(solver, ALS | Stochastic | None):
        raise ValueError(
            f"constraints are not supported by method={method!r}; use method='auto' or 'als'"
        )
    if isinstance(solver, Algebraic) and init != "auto":
        raise ValueError("method='algebraic' takes no init; drop one of the two")
    return solver


def default_tolerances(dtype: str) -> tuple[float, float]:
    """The first, and the one that it eases to."""
    return (1e-6, 1e-5) if dtype in ("float32", "complex64") else (1e-8, 3e-6)


def pose(
    prepared: Prepared, per_mode: Sequence[Sequence[Constraint]], rank: int, dtype: str
) -> tuple[CPProblem, tuple[BoundMode, ...]]:
    form = prepared.form
    ranks = [rank] * len(form.shape)
    modes = bind(
        per_mode, form.shape, ranks, dtype, prepared.unit, weight_unit=prepared.weight_unit
    )
    rules = moved_to(tuple(mode.rule for mode in modes), form.template)
    balancer = moved_to(Balancer.of(modes), form.template)
    descends = all(mode.traits.measurable for mode in modes)
    return CPProblem(form, rules, balancer, descends=descends), modes


def prepare_and_pose(
    source: Source,
    place: tuple[Backend, str],
    per_mode: Sequence[Sequence[Constraint]],
    rank: int,
    prepared: Prepared | None = None,
) -> tuple[Prepared, CPProblem, tuple[BoundMode, ...]]:
    """Where no factor can take the components' sizes, a further mode of size one does."""
    prepared = prepared or prepare(source, *place, rank)
    problem, modes = pose(prepared, per_mode, rank, source.dtype)
    if lacks_a_scale(modes):
        positive = () if source.dtype.startswith("complex") else (Nonnegative(),)
        prepared = prepared._replace(form=prepare(source.with_trailing_mode(), *place, rank).form)
        problem, modes = pose(prepared, (*per_mode, positive), rank, source.dtype)
    return prepared, problem, modes


def lacks_a_scale(modes: Sequence[BoundMode]) -> bool:
    """Whether no factor can take the components' sizes."""
    return all(mode.traits.pins_scale for mode in modes)
