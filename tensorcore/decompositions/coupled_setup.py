"""From checked arguments to the problem that a coupled fit solves."""

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tensorcore_backends import HOST, Array, backend_of

from ..algebra.arrays import epsilon
from ..algebra.operands import moved_to
from ..constraints import Coherence, Dictionary, Fixed, Orthogonal, Proximal, Simplex, Zeros
from ..constraints.binding import BoundMode, bind
from ..constraints.entrywise import Box
from ..data.joint import Joint
from ..data.source import Prepared, Source
from ..solvers.coupled_problem import CoupledProblem, WeightRule
from ..solvers.coupling import Letter, Link, Sampling
from .coupled_arguments import LetterSpec

_NOT_BY_LINE = (Coherence, Dictionary, Fixed, Orthogonal, Proximal, Simplex, Zeros)
"""Constraints that need the very columns of one factor, which a wider block does not have."""


@dataclass(frozen=True, eq=False)
class Layout:
    """A coupled fit as the host sees it. `problem` has its rules and maps as NumPy arrays."""

    sources: Sequence[Source]
    prepared: Sequence[Prepared]
    specs: Sequence[LetterSpec]
    rank: int
    noise: Sequence[float]
    sparsity: Sequence[float]
    modes: Sequence[BoundMode]
    """Each letter's constraints, for one factor."""
    unit: float
    """The square root of what turns the solver's objective into the caller's."""
    problem: CoupledProblem

    def placed(self, problem: CoupledProblem | None = None) -> CoupledProblem:
        """The problem, or a variant of it, where the data are."""
        problem, template = problem or self.problem, self.problem.data.template
        return problem if backend_of(template) is HOST else moved_to(problem, template)

    def letters_of(self, dataset: int) -> list[tuple[int, Link]]:
        """For each mode of a data set, its letter's position and its link."""
        letters = enumerate(self.problem.letters)
        found = [(n, at) for n, letter in letters for at in letter.links if at.dataset == dataset]
        return sorted(found, key=lambda pair: pair[1].mode)

    def exactly_coupled(self) -> "Layout":
        specs = [spec._replace(slack=()) for spec in self.specs]
        return lay_out(self.sources, self.prepared, specs, self.rank, self.noise, self.sparsity)


def lay_out(
    sources: Sequence[Source],
    prepared: Sequence[Prepared],
    specs: Sequence[LetterSpec],
    rank: int,
    noise: Sequence[float],
    sparsity: Sequence[float],
) -> Layout:
    scales = [part.objective_unit / level for part, level in zip(prepared, noise, strict=True)]
    if not 0 < max(scales) < math.inf:
        raise ValueError("the data divided by noise leave the range of floats; rescale noise")
    unit = 2.0 ** (math.frexp(max(scales))[1] - 1)
    data = Joint.of(tuple(p.form for p in prepared), tuple((s / unit) ** 2 for s in scales))
    modes = _bind_letters(specs, rank, sources[0].dtype, prepared, unit, any(sparsity))
    rules = tuple(
        _weight_rule(n, specs, modes, part.unit, sparsity[n] / scales[n] * part.unit / scales[n])
        for n, part in enumerate(prepared)
    )
    order = sorted(range(len(sources)), key=lambda n: -math.prod(sources[n].shape))
    descends = all(mode.traits.measurable for mode in modes)
    bare = CoupledProblem(
        data, (), rules, tuple(order), 0.0 if any(sparsity) else None, descends=descends
    )
    pairs = zip(specs, modes, strict=True)
    letters = tuple(_letter(spec, mode, rank, bare, unit) for spec, mode in pairs)
    return Layout(
        sources, prepared, specs, rank, noise, sparsity, modes, unit, bare._replace(letters=letters)
    )


def is_carrier(mode: BoundMode) -> bool:
    """Whether the letter has a penalty or a bound, and so must carry the components' sizes."""
    return mode.traits.penalized and not mode.traits.pins_scale


def _bind(
    spec: LetterSpec,
    lines: int,
    dtype: str,
    share: float = 1.0,
    confined: bool = False,
    unit: float = 1.0,
) -> BoundMode:
    """`share` is the unit of a penalized factor, and `unit` the root of the objective's."""
    ratio = unit / share if spec.constraints else 1.0
    try:
        arguments = share, confined, min(ratio * ratio, sys.float_info.max)
        return bind([spec.constraints], [spec.rows], [lines], dtype, *arguments)[0]
    except ValueError as error:
        raise ValueError(str(error).replace("mode 0", repr(spec.name), 1)) from None


def _bind_letters(
    specs: Sequence[LetterSpec],
    rank: int,
    dtype: str,
    prepared: Sequence[Prepared],
    unit: float,
    sparse: bool,
) -> list[BoundMode]:
    plain = [_bind(spec, rank, dtype) for spec in specs]
    for spec, mode in zip(specs, plain, strict=True):
        _check_constraints(spec, mode, rank, sparse)
    carried = [n for s, m in zip(specs, plain, strict=True) if is_carrier(m) for n, _ in s.slots]
    if not carried:
        return plain
    largest = max(prepared[n].unit for n in carried)
    share = 2.0 ** round(math.log2(largest) / max(map(carried.count, carried)))
    confined = [not spec.is_soft and any(n in carried for n, _ in spec.slots) for spec in specs]
    pairs = zip(specs, confined, strict=True)
    return [_bind(spec, rank, dtype, share, ball, unit) for spec, ball in pairs]


def _check_constraints(spec: LetterSpec, mode: BoundMode, rank: int, sparse: bool) -> None:
    name = f"constraints of {spec.name!r}"
    if spec.is_soft or spec.shared < rank:
        for constraint in spec.constraints:
            if isinstance(constraint, _NOT_BY_LINE):
                raise ValueError(
                    f"{name}: {type(constraint).__name__} is not supported on a letter with "
                    "slack or shared; couple that letter exactly, or constrain another"
                )
    if is_carrier(mode) and (sparse or spec.is_soft):
        raise ValueError(
            f"{name}: {'sparsity' if sparse else 'slack'} holds columns at norm 1, so penalties "
            "and bounds other than zero are not supported with it; drop one of the two"
        )


def _weight_rule(
    dataset: int, specs: Sequence[LetterSpec], modes: Sequence[BoundMode], unit: float, l1: float
) -> WeightRule:
    own = [(s, m) for s, m in zip(specs, modes, strict=True) if dataset in dict(s.slots)]
    # A negative weight must hand its sign to a factor, and a private one where there is any.
    takers = [mode for spec, mode in own if len(spec.slots) == 1] or [mode for _, mode in own]
    terms = takers[0].terms
    positive = all(mode.traits.fixes_sign for mode in takers) and not terms.is_complex
    largest = math.sqrt(np.finfo(terms.dtype).max)
    box = Box.of(replace(terms, lower=0 if positive else -math.inf, upper=math.inf, zeros=None))
    box = replace(box, l1=terms.real_array(min(l1, largest)) if l1 else None)
    shares = [mode.unit for _, mode in own if is_carrier(mode)]
    return WeightRule(box, min(math.prod(shares, start=1 / unit), largest) if shares else None)


def _letter(
    spec: LetterSpec, mode: BoundMode, rank: int, problem: CoupledProblem, unit: float
) -> Letter:
    terms, common = mode.terms, 0 if spec.is_soft else spec.shared
    width = common + len(spec.slots) * (rank - common)
    lines, links = np.eye(width, dtype=terms.dtype), []
    for reader, (slot, matrix) in enumerate(zip(spec.slots, spec.maps, strict=True)):
        own = np.arange(common, rank) + reader * (rank - common)
        pick = None if width == rank else lines[[*range(common), *own]]
        links.append(
            Link(*slot, pick, None if matrix is None else Sampling.of(matrix, terms.dtype))
        )
    rule = mode.rule
    if width > rank:
        rule = _bind(spec, width, terms.dtype, terms.share, terms.ball, terms.unit).rule
    sparse = bool(problem.sparse_sets)
    return Letter(
        tuple(links),
        rule,
        tie=_tie(spec, rank, problem.data, unit).astype(terms.dtype) if spec.is_soft else None,
        private=len(links) == 1 and not mode.traits.penalized,
        normalized=mode.confined or (sparse and not (spec.is_soft or mode.traits.fixes_scale)),
        shrinks=mode.traits.is_penalty and not isinstance(mode.structure, Proximal),
    )


def _tie(spec: LetterSpec, rank: int, data: Joint, unit: float) -> Array:
    """Each copy's distance from the best common factor, their weighted mean, in units of slack."""
    # Any tighter tie is exact to rounding, and would drown the data in the normal equations.
    least = (epsilon(data.template) ** 0.5 / (data.norm_squared or 1.0)) ** 0.5
    pulls = 1 / np.clip([slack * unit for slack in spec.slack], least, 1e100)
    deviations = np.eye(len(pulls)) - pulls**2 / np.sum(pulls**2)
    return np.kron(pulls[:, None] * deviations, np.eye(spec.shared, rank))
