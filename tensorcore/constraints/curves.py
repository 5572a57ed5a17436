"""The host rule for columns that are an amplitude times a curve with a few parameters."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from tensorcore_backends import HOST, Array

from ..algebra.arrays import adjoint, choose, dot, tiny
from ..algebra.equations import NormalEquations
from .host import OnHost, in_double
from .quadratic import cost_change, nearness
from .rule import Rule, Unpenalized
from .terms import Terms

_THOROUGH = 50, 0.0
_BRIEF = 8, 1e-4
"""The most steps, and the fraction of the best decrease so far below which a step is not tried."""


class Family(Protocol):
    """Curves of unit norm, as functions of (…, count) real parameters."""

    def curves(self, parameters: Array) -> Array:
        """(…, rows) curves, NaN where the parameters give none."""

    def slopes(self, parameters: Array, curves: Array) -> Array:
        """(…, count, rows) derivatives of those curves."""

    def guesses(self, lines: Array) -> list[Array]:
        """Parameters whose curves may be near `lines`, read off them directly."""


class _Fit(NamedTuple):
    """Each component's parameters, followed by its amplitude and, if complex, its phase."""

    unknowns: Array
    curves: Array
    factor: Array


@dataclass(frozen=True)
class CurveRule(Unpenalized):
    """Levenberg-Marquardt on all components' parameters and amplitudes together.

    It starts from the best of the last parameters, the family's guesses and a pool of samples.
    """

    family: Family
    pool: Array
    pool_curves: Array
    lower: Array
    upper: Array
    """Bounds on the unknowns."""

    @classmethod
    def of(cls, family: Family, pool: Array, bounds: Array, terms: Terms) -> "CurveRule":
        """`pool` is (samples, count) and `bounds` (2, count). Samples with no curve are dropped."""
        largest = 1.0 if terms.ball else np.inf
        scales = [(0.0 if terms.has_bounds else -largest, largest)]
        phases = [(-np.inf, np.inf)] * terms.is_complex
        lower, upper = terms.inward(*np.hstack([bounds, np.transpose(scales + phases)]))
        count = pool.shape[1]
        pool = terms.real_array(pool).clip(lower[:count], upper[:count])
        with np.errstate(all="ignore"):
            curves = in_double(family).curves(in_double(pool))
        valid = np.isfinite(curves).all(axis=1)
        return cls(family, pool[valid], curves[valid].astype(terms.dtype), lower, upper)

    def on_host(self, terms: Terms) -> Rule:
        return OnHost(self, (terms.real_array(np.zeros((terms.rank, self.pool.shape[1]))),))

    def describe(self, lines: Array, memory: Any) -> Array:
        """The (rank, count) parameters of a fitted factor. `memory` may be in any order."""
        rule, lines = in_double((self, lines[None]))
        rank, count = lines.shape[1], self.pool.shape[1]
        known = [] if memory is None else in_double(memory[0]).reshape(-1, count)
        with np.errstate(all="ignore"):
            fit = rule._nearest(lines, [np.tile(row, (1, rank, 1)) for row in known])
        return fit.unknowns[0, :, :count]

    def begin(self, factor: Array) -> tuple[Array, Any]:
        return self._result(self._nearest(factor, []))

    def update(self, equations: NormalEquations, factor: Array, memory: Any) -> tuple[Array, Any]:
        near, far = (self._pick(a, list(memory)) for a in (factor, equations.minimize(factor)))
        start = choose(cost_change(equations, near.factor, far.factor) < 0, far, near)
        return self._result(self._refine(equations, start, *_BRIEF))

    def _result(self, fit: _Fit) -> tuple[Array, Any]:
        return fit.factor, (fit.unknowns[..., : self.pool.shape[1]],)

    def _nearest(self, factor: Array, known: list[Array]) -> _Fit:
        # Each column is fitted as a member of its own, so that none holds back another's steps.
        start = _Fit(*(a.reshape(-1, 1, a.shape[-1]) for a in self._pick(factor, known)))
        fit = self._refine(nearness(factor.reshape(start.factor.shape)), start, *_THOROUGH)
        return _Fit(*(a.reshape(*factor.shape[:2], -1) for a in fit))

    def _pick(self, lines: Array, known: list[Array]) -> _Fit:
        """For each line, the nearest multiple of a curve among those at hand."""
        count = self.pool.shape[1]
        sampled = self.pool[self._merit(lines @ adjoint(self.pool_curves)).argmax(axis=-1)]
        options = np.stack([*known, *self.family.guesses(lines), sampled])
        options = options.clip(self.lower[:count], self.upper[:count])
        curves = self.family.curves(options)
        overlaps = np.vecdot(curves, lines)
        best = self._merit(overlaps).argmax(axis=0)[None, ..., None]
        parameters, curves, overlaps = (
            np.take_along_axis(a, best, axis=0)[0] for a in (options, curves, overlaps[..., None])
        )
        scales = [np.abs(overlaps), np.angle(overlaps)] if np.iscomplexobj(lines) else [overlaps]
        return self._assemble(np.concatenate([parameters, *scales], axis=-1), curves)

    def _merit(self, overlaps: Array) -> Array:
        signed = self.lower[self.pool.shape[1]] == 0
        return np.where(np.isfinite(overlaps), overlaps if signed else np.abs(overlaps), -np.inf)

    def _assemble(self, unknowns: Array, curves: Array | None = None) -> _Fit:
        count, unknowns = self.pool.shape[1], unknowns.clip(self.lower, self.upper)
        if curves is None:
            curves = self.family.curves(unknowns[..., :count])
        return _Fit(unknowns, curves, unknowns[..., count, None] * self._phases(unknowns) * curves)

    def _phases(self, unknowns: Array) -> Array:
        return np.exp(1j * unknowns[..., -1:]) if np.iscomplexobj(self.pool_curves) else np.ones(1)

    def _jacobian(self, fit: _Fit) -> Array:
        """(members, rank, unknowns, rows): how each column changes with its own unknowns."""
        count, phases = self.pool.shape[1], self._phases(fit.unknowns)
        slopes = self.family.slopes(fit.unknowns[..., :count], fit.curves)
        amplitudes = fit.unknowns[..., count, None] * phases
        parts = [amplitudes[..., None] * slopes, (phases * fit.curves)[..., None, :]]
        if np.iscomplexobj(self.pool_curves):
            parts.append(1j * fit.factor[..., None, :])
        jacobian = np.concatenate(parts, axis=-2)
        return np.where(np.isfinite(jacobian), jacobian, 0)

    def _refine(self, equations: NormalEquations, fit: _Fit, steps: int, tolerance: float) -> _Fit:
        damping = np.full(len(fit.factor), 1e-6)
        goal = 1e-28 * dot(fit.factor, equations.apply(fit.factor))
        for _ in range(steps):
            step, promise = self._step(equations, fit, damping)
            if not (promise > goal).any():
                break
            trial = self._assemble(fit.unknowns + step)
            change = cost_change(equations, fit.factor, trial.factor)
            better = change < 0
            fit = choose(better, trial, fit)
            damping = np.where(better, damping / 10 + 1e-14, np.maximum(damping * 30, 1e-3))
            goal = np.maximum(goal, np.where(better, -tolerance * change, 0))
        return fit

    def _step(self, equations: NormalEquations, fit: _Fit, damping: Array) -> tuple[Array, Array]:
        """The damped Gauss-Newton step, and the decrease that it promises."""
        jacobian = self._jacobian(fit)
        descent = np.vecdot(jacobian, equations.descent(fit.factor)[:, :, None]).real
        held = np.where(descent < 0, fit.unknowns <= self.lower, fit.unknowns >= self.upper)
        hessian = _gauss_newton_matrix(equations.gram, jacobian * ~held[..., None])
        descent = (descent * ~held).reshape(len(descent), -1)
        diagonal = np.diagonal(hessian, axis1=1, axis2=2)
        scales = np.where(diagonal > tiny(diagonal), diagonal**-0.5, 0)
        scaled = hessian * scales[:, :, None] * scales[:, None, :]
        scaled += damping[:, None, None] * np.eye(scales.shape[1])
        step = scales * HOST.solve(scaled, (scales * descent)[..., None])[..., 0]
        step = np.where(np.isfinite(step), step, 0)
        return step.reshape(fit.unknowns.shape), dot(step, descent)


def _gauss_newton_matrix(gram: Array, jacobian: Array) -> Array:
    members, rank, count, rows = jacobian.shape
    flat = jacobian.reshape(members, -1, rows)
    if gram.shape[-1] == 1:
        coupling = gram[..., 0].repeat(count, axis=1).repeat(count, axis=2)
        return (coupling * (flat.conj() @ flat.mT)).real
    blocks = [
        jacobian[:, r].conj() @ (gram[:, r, :, None] * jacobian).reshape(flat.shape).mT
        for r in range(rank)
    ]
    return np.concatenate(blocks, axis=1).real
