"""Updates of what each sample has for itself in a shifted model: scores, shifts and stretches.

With the other modes fixed, the loss is a quadratic in the curves score × moved profile. Its normal
equations have one row for each sample and position, and samples do not interact.
"""

from collections.abc import Sequence
from typing import NamedTuple

from tensorcore_backends import Array, backend_of, namespace

from ..algebra.arrays import at_least, conj, epsilon, real
from ..algebra.equations import NormalEquations, damped
from ..algebra.warping import Fourier, Warp, as_complex, steps, warp_of

LONGEST_STEP = 8.0
"""How far a Gauss-Newton step may move a profile, in steps of the axis."""


class Curves(NamedTuple):
    """The loss as a function of (members, rank, samples, length) curves."""

    equations: NormalEquations

    def curvature(self, curves: Array) -> Array:
        return namespace(curves).reshape(self.equations.apply(merged(curves)), curves.shape)

    def descent(self, curves: Array) -> Array:
        return namespace(curves).reshape(self.equations.descent(merged(curves)), curves.shape)

    def costs(self, curves: Array, trial: Array) -> Array:
        """By how much each sample's loss is higher at `trial`. Nothing large cancels."""
        slope = self.descent((curves + trial) / 2)
        change = real(backend_of(curves).inner(curves - trial, slope))
        return 2 * namespace(curves).sum(change, axis=1, keepdims=True)

    def grams(self, samples: int) -> Array:
        """(members, rank, rank, samples or 1, length or 1)."""
        gram = self.equations.gram
        if self.equations.shared:
            return gram[..., None]
        return namespace(gram).reshape(gram, (*gram.shape[:3], samples, -1))

    def couplings(self, left: Array, right: Array) -> Array:
        """The curvature between two sets of curves: (members, samples, rank, rank)."""
        xp, grams = namespace(left), self.grams(left.shape[2])
        if self.equations.shared:
            rows, columns = xp.moveaxis(conj(left), 1, 2), xp.moveaxis(right, 1, 3)
            return (rows @ columns) * grams[:, None, :, :, 0, 0]
        products = backend_of(left).inner(left[:, :, None, ...], grams * right[:, None, ...])
        return xp.moveaxis(products, 3, 1)

    def score_equations(self, profiles: Array) -> NormalEquations:
        """Those of the scores, given the moved profiles."""
        backend = backend_of(profiles)
        rhs = backend.inner(profiles, backend.xp.reshape(self.equations.rhs, profiles.shape))
        return NormalEquations(backend.xp.moveaxis(self.couplings(profiles, profiles), 1, 3), rhs)


class Samples(NamedTuple):
    """Each component's part in each sample, in arrays that begin (members, rank, samples)."""

    scores: Array
    shifts: Array
    stretches: Array | None
    profiles: Array
    """As the samples have them, moved."""

    @property
    def curves(self) -> Array:
        return self.scores[..., None] * self.profiles

    def warp(self) -> Warp:
        return warp_of(Fourier.of(self.profiles), self.shifts, self.stretches)

    def moved_to(self, spectra: Array, shifts: Array, stretches: Array | None) -> "Samples":
        placed = self._replace(shifts=shifts, stretches=stretches)
        return placed._replace(profiles=placed.warp().apply(spectra))

    def updated(self, wanted: Array, trial: "Samples") -> "Samples":
        """With the `wanted` samples taken from `trial`."""
        where = namespace(wanted).where
        return Samples(
            where(wanted, trial.scores, self.scores),
            where(wanted, trial.shifts, self.shifts),
            None if self.stretches is None else where(wanted, trial.stretches, self.stretches),
            where(wanted[..., None], trial.profiles, self.profiles),
        )


def merged(curves: Array) -> Array:
    """Curves as one factor, with a row for each sample and position."""
    return namespace(curves).reshape(curves, (*curves.shape[:2], -1))


def slide(
    loss: Curves, samples: Samples, spectra: Array, warp: Warp, trust: Array
) -> tuple[Samples, Array]:
    """A Gauss-Newton step in the shifts and stretches, for the samples that gain by it.

    `trust` is the share of its step that each sample takes. It shrinks where a step fails.
    """
    xp, rank, curves = namespace(spectra), spectra.shape[1], samples.curves
    step = trust * _gauss_newton(loss, _tangents(samples, spectra, warp), loss.descent(curves))
    stretches = samples.stretches
    if stretches is not None:
        stretches = stretches * xp.exp(step[:, rank:, :] / _lever(curves))
    trial = samples.moved_to(spectra, samples.shifts + step[:, :rank, :], stretches)
    better = loss.costs(curves, trial.curves) <= 0
    trust = xp.clip(xp.where(better, 2 * trust, trust / 4), 1 / 64, 1.0)
    return samples.updated(better, trial), trust


def _lever(curves: Array) -> float:
    """How far a relative stretch of one moves a typical position."""
    return float(curves.shape[-1] / 4)


def _tangents(samples: Samples, spectra: Array, warp: Warp) -> list[Array]:
    """The curves' derivatives by their shifts and, in like units, by their stretches."""
    slopes = warp.apply(spectra * (as_complex(warp.fourier.frequencies(spectra)) * 1j))
    if samples.stretches is None:
        return [-samples.scores[..., None] * slopes]
    length = slopes.shape[-1]
    by_shift = -(samples.scores / samples.stretches)[..., None] * slopes
    offsets = steps(length, slopes) - (length - 1) / 2 - samples.shifts[..., None]
    return [by_shift, by_shift * (offsets / _lever(slopes))]


def _gauss_newton(loss: Curves, tangents: Sequence[Array], descent: Array) -> Array:
    backend = backend_of(descent)
    xp = backend.xp
    rows = [xp.concat([loss.couplings(u, v) for v in tangents], axis=-1) for u in tangents]
    matrices = real(xp.concat(rows, axis=-2))
    rhs = real(xp.concat([backend.inner(tangent, descent) for tangent in tangents], axis=1))
    # Damping by the gradient bounds the step of a faint component without slowing the others.
    # One that is lost in rounding errors stays where it is.
    floor = epsilon(rhs) * xp.max(xp.linalg.diagonal(matrices), axis=1, keepdims=True)
    damping = (xp.abs(rhs.mT) / LONGEST_STEP + floor)[..., None]
    step = backend.solve(damped(matrices, damping), rhs.mT[..., None])[..., 0].mT
    longest = xp.max(xp.abs(step), axis=1, keepdims=True)
    return step / at_least(longest / LONGEST_STEP, 1.0)
