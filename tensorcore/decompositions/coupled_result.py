"""From a coupled solver's points to models in their standard form."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tensorcore_backends import Array

from ..algebra.operands import on_host
from ..algebra.subspace import leading_phases
from ..constraints.binding import BoundMode, bind
from ..models import CP, Coupled, Labels
from ..solvers.monitor import Monitor
from ..solvers.outcome import Ending
from .coupled_points import Part, multiples, own_losses, parts_at
from .coupled_setup import Layout
from .cp_result import build_cps
from .reporting import make_report, share_of
from .several import leading_source


def build_coupled(
    layout: Layout, modes: tuple[str, ...], endings: Sequence[Ending]
) -> list[Coupled]:
    losses, built = own_losses(layout, endings), []
    for member, ending in enumerate(endings):
        parts = parts_at(layout, ending.point)
        _fix_shared_signs(layout, parts)
        models = tuple(
            _own_model(layout, n, parts[n], order, ending, float(losses[n][member]))
            for n, order in enumerate(_orders(layout, parts))
        )
        built.append(Coupled(models, modes, labels=_merged_labels(layout)))
    return built


def with_course(model: Coupled) -> Coupled:
    """The model, with the course of the fit in each data set's report."""
    joint = model.report
    assert joint is not None
    models = []
    for part in model.models:
        assert part.report is not None
        report = replace(
            part.report, converged=joint.converged, iterations=joint.iterations, stages=joint.stages
        )
        models.append(replace(part, report=report))
    others = tuple(map(with_course, model.alternatives))
    return replace(model, models=tuple(models), alternatives=others)


def _merged_labels(layout: Layout) -> Labels | None:
    merged: Labels = {}
    for source in layout.sources:
        merged |= {k: v for k, v in (source.labels or {}).items() if merged.get(k) is None}
    return merged or None


def _orders(layout: Layout, parts: Sequence[Part]) -> list[Array]:
    """The shared components first, strongest in all data sets together; then each set's own."""
    positions = np.arange(layout.rank)
    if any(mode.traits.fixes_order for mode in layout.modes):
        return [positions] * len(parts)
    counts = [spec.shared for spec in layout.specs if len(spec.slots) > 1]
    uncoupled = sum((positions >= count for count in counts), np.zeros_like(positions))
    pairs = zip(parts, layout.problem.data.precisions, strict=True)
    joint = sum(precision * part.sizes[0] ** 2 for part, precision in pairs)
    keys = [np.where(uncoupled < len(counts), joint, part.sizes[0]) for part in parts]
    return [np.lexsort((-key, uncoupled)) for key in keys]


def _takes_signs(layout: Layout, letter: int) -> bool:
    rules = (layout.problem.weight_rules[n] for n, _ in layout.specs[letter].slots)
    return not layout.modes[letter].traits.fixes_sign and all(r.box.lower is None for r in rules)


def _private_takers(layout: Layout, dataset: int) -> list[int]:
    letters = (letter for letter, _ in layout.letters_of(dataset))
    return [n for n in letters if len(layout.specs[n].slots) == 1 and _takes_signs(layout, n)]


def _fix_shared_signs(layout: Layout, parts: list[Part]) -> None:
    """Give shared columns one sign in all models, which their weights then compensate."""

    def turn(letter: int, leader: int, phases: dict[int, Array]) -> None:
        tied = np.arange(layout.rank)[:, None] < layout.specs[letter].shared
        for n, mode in layout.specs[letter].slots:
            phase: Array = np.where(tied, phases[leader], phases.get(n, 1))
            parts[n].factors[mode] = parts[n].factors[mode] * phase.conj()
            parts[n] = parts[n]._replace(weights=parts[n].weights * phase)

    turnable = [
        n for n, s in enumerate(layout.specs) if len(s.slots) > 1 and _takes_signs(layout, n)
    ]
    for letter in turnable:
        slots = layout.specs[letter].slots
        turn(letter, slots[0][0], {n: leading_phases(parts[n].factors[mode]) for n, mode in slots})
    # A data set with no factor of its own to take the weights' signs uses up its shared ones.
    for dataset in range(len(parts)):
        own = [letter for letter, _ in layout.letters_of(dataset) if letter in turnable]
        if own and not _private_takers(layout, dataset):
            turn(own[0], dataset, {dataset: leading_phases(parts[dataset].weights).conj()})
            turnable = [letter for letter in turnable if letter not in own]


def _shown_modes(layout: Layout, dataset: int) -> list[BoundMode]:
    """The data set's modes and one for its weights, with the order and shared signs settled."""
    source, letters = layout.sources[dataset], layout.letters_of(dataset)
    *plain, weights = bind(
        [()] * (len(letters) + 1),
        (*source.shape, 1),
        [layout.rank] * (len(letters) + 1),
        source.dtype,
    )
    signed = [letter for letter, _ in letters if not layout.modes[letter].traits.fixes_sign]
    takers = _private_takers(layout, dataset) or signed[:1]
    modes = []
    for (letter, link), free in zip(letters, plain, strict=True):
        mode = layout.modes[letter] if link.sampling is None else free
        traits = mode.traits._replace(fixes_order=True, fixes_sign=letter not in takers)
        modes.append(replace(mode, traits=traits))
    return [*modes, weights]


def _own_model(
    layout: Layout, dataset: int, part: Part, order: Array, ending: Ending, loss: float
) -> CP:
    prepared, part = layout.prepared[dataset], part.reordered(order)
    own = Ending(ending.start, (*part.factors, part.weights))
    modes = _shown_modes(layout, dataset)
    [model] = build_cps(layout.sources[dataset], modes, prepared.unit, [own])
    backend, device = leading_source(layout.sources).home
    parameters = dict(model.parameters)
    for letter, link in layout.letters_of(dataset):
        if link.sampling is not None:
            common = link.picked(on_host(ending.point[letter]))[0, order]
            scale = multiples(common @ link.sampling.matrix.T, on_host(model.factors[link.mode]).T)
            parameters[link.mode] = {"common": (common * scale).T}
    relative = share_of(loss, prepared.form.norm_squared)
    report = make_report(Monitor("", unit=prepared.objective_unit), relative, loss, False, (), ())
    return replace(model, parameters=parameters, report=report).to(backend.name, device)
