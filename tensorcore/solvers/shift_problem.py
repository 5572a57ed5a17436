"""The objective of a CP model whose profiles move from sample to sample.

With samples and positions merged into one mode it is a plain CP model, whose first factor is made
of scores and moved profiles. The data form therefore holds the tensor with those two modes merged.
"""

from typing import Any, NamedTuple

from tensorcore_backends import Array, namespace

from ..algebra.arrays import Factors, real, term_sizes
from ..algebra.warping import Fourier, moved, warp_of
from ..constraints.balancing import Balancer
from ..constraints.rule import Rule
from ..data.form import DataForm
from .als import straight_ahead, unknown_objective
from .cp_problem import begin_all, penalties
from .shift_leaps import exchange, leap, unwrapped
from .shift_profiles import update_profiles
from .shift_samples import Curves, Samples, merged, slide


class ShiftProblem(NamedTuple):
    """A point is the factors in the modes' order, the shifts, and the stretches' logarithms."""

    data: DataForm
    rules: tuple[Rule, ...]
    balancer: Balancer
    mode: int
    warps: bool
    centres: bool
    """Whether the profiles may move to the mean of their shifts."""
    positive: bool
    """Whether scores cannot be negative."""
    leaps: bool = False
    """Whether sweeps also search the whole axis for better shifts."""
    exchanges: int = 0
    """How many pairs of components then also try each other's places."""
    exact: bool = False
    descends: bool = True

    def begin(self, point: Factors) -> tuple[Factors, Any, Array]:
        factors, memories = begin_all(self.rules, point[:-2])
        trust = namespace(point[0]).ones_like(real(point[0][:, :1, :]))
        return (*factors, *point[-2:]), (*memories, trust), unknown_objective(point)

    def extrapolate(self, point: Factors, previous: Factors, momentum: Array) -> Factors:
        *factors, shifts, logs = straight_ahead(point, previous, momentum)
        leapt = abs(point[-2] - previous[-2]) > 1  # a leap is no trend
        return (*factors, namespace(shifts).where(leapt, point[-2], shifts), logs)

    def sweep(self, point: Factors, memory: Any) -> tuple[Factors, Any, Array]:
        parts, memories, xp = list(point), list(memory), namespace(point[0])
        others = self._others(point)
        factors = [point[0], *(point[mode] for mode in others)]
        for position, equations in self.data.cp_equations(factors):
            if position == 0:
                factors[0] = self._update_curves(Curves(equations), parts, memories)
                continue
            mode = others[position - 1]
            parts[mode], memories[mode] = self.rules[mode].update(
                equations, parts[mode], memories[mode]
            )
            factors[position] = parts[mode]
        if self.exact:
            loss = self.data.cp_loss(tuple(factors))
        else:
            loss = self.data.norm_squared + equations.cost(factors[-1])
        motion = (xp.astype(part, point[0].dtype, copy=False) for part in parts[-2:])
        point = (*self.balancer.apply(tuple(parts[:-2])), *motion)
        return point, tuple(memories), loss + self.penalty(point)

    def loss(self, point: Factors) -> Array:
        return self.data.cp_loss(self.as_cp(point))

    def penalty(self, point: Factors) -> Array | int:
        return penalties(self.rules, point[:-2])

    def term_sizes(self, point: Factors) -> Array:
        return term_sizes(point[:-2])

    def as_cp(self, point: Factors) -> Factors:
        """The factors of the tensor with merged modes."""
        curves = point[0][..., None] * moved(point[self.mode], *self._motion(point))
        return merged(curves), *(point[mode] for mode in self._others(point))

    def leftover(self, point: Factors) -> Array:
        """The residual as each component sees it: (members, rank, samples, length)."""
        factors = self.as_cp(point)
        _, equations = next(self.data.cp_equations(factors))
        return namespace(point[0]).reshape(equations.descent(factors[0]), (*point[0].shape, -1))

    def _others(self, point: Factors) -> list[int]:
        return [mode for mode in range(1, len(point) - 2) if mode != self.mode]

    def _motion(self, point: Factors) -> tuple[Array, Array | None]:
        shifts, logs = map(real, point[-2:])
        return shifts, namespace(logs).exp(logs) if self.warps else None

    def _update_curves(self, loss: Curves, parts: list[Array], memories: list[Any]) -> Array:
        """Replace the motion, the profiles and the scores in `parts`, and return their curves."""
        mode, fourier = self.mode, Fourier.of(parts[self.mode])
        samples, memories[-1] = self._move(loss, tuple(parts), memories[-1])
        if self.centres:
            samples, parts[mode] = centred(samples, parts[mode])
        warp = samples.warp()
        parts[mode], memories[mode] = update_profiles(
            loss, samples, warp, self.rules[mode], parts[mode], memories[mode]
        )
        profiles = warp.apply(fourier.forward(parts[mode]))
        parts[0], memories[0] = self.rules[0].update(
            loss.score_equations(profiles), samples.scores, memories[0]
        )
        parts[-2] = samples.shifts
        if samples.stretches is not None:
            parts[-1] = namespace(profiles).log(samples.stretches)
        return merged(parts[0][..., None] * profiles)

    def _move(self, loss: Curves, point: Factors, trust: Array) -> tuple[Samples, Array]:
        fourier, motion = Fourier.of(point[self.mode]), self._motion(point)
        spectra, warp = fourier.forward(point[self.mode]), warp_of(fourier, *motion)
        samples = Samples(point[0], *motion, warp.apply(spectra))
        if self.leaps:
            samples = leap(loss, samples, spectra, self.positive)
            samples = exchange(loss, samples, spectra, self.positive, self.exchanges)
            shifts = unwrapped(samples.shifts, samples.stretches, fourier.length)
            samples = samples._replace(shifts=shifts)
            warp = samples.warp()
        return slide(loss, samples, spectra, warp, trust)


def centred(samples: Samples, profiles: Array) -> tuple[Samples, Array]:
    """Shifts of mean 0 and stretches of geometric mean 1, and the profiles that go with them."""
    xp, shifts, stretches = namespace(profiles), samples.shifts, samples.stretches
    offset, common = xp.mean(shifts, axis=-1, keepdims=True), None
    if stretches is None:
        shifts = shifts - offset
    else:
        common = xp.exp(xp.mean(xp.log(stretches), axis=-1, keepdims=True))
        stretches = stretches / common
        offset = offset / xp.mean(stretches, axis=-1, keepdims=True)
        shifts = shifts - offset * stretches
    samples = samples._replace(shifts=shifts, stretches=stretches)
    return samples, moved(profiles, offset, common)[..., 0, :]
