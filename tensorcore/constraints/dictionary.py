"""Columns chosen from a library."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorcore_backends import Array

from ..algebra.arrays import adjoint, choose, unit_lines
from ..algebra.equations import NormalEquations
from .base import Structure, check_matrix
from .elementary import Nonnegative, Ridge
from .host import OnHost, in_double
from .quadratic import cost_change
from .rule import Rule, Traits, Unpenalized
from .sweeps import Columns
from .terms import Terms


@dataclass(frozen=True, eq=False, repr=False)
class Dictionary(Structure):
    """Each column is a multiple of a different column of `atoms` (rows × count).

    Their positions are in `model.parameters[mode]["atoms"]`. With `Nonnegative`, atoms that have
    entries of both signs are passed over.
    """

    companions = (Nonnegative, Ridge)

    atoms: Array

    def __post_init__(self) -> None:
        self._settle(atoms=check_matrix("atoms", self.atoms))

    def traits(self, terms: Terms) -> Traits:
        return terms.traits()._replace(convex=False)

    def rule(self, terms: Terms) -> Rule:
        return OnHost(DictionaryRule(self._usable(terms)[1], terms.has_bounds, terms.ball))

    def parameters(self, terms: Terms, lines: Array, memory: Any) -> dict[str, Array]:
        positions, atoms = self._usable(terms)
        rule = DictionaryRule(unit_lines(in_double(atoms)), terms.has_bounds, ball=False)
        return {"atoms": positions[rule.assign(unit_lines(in_double(lines[None])))[1][0]]}

    def _usable(self, terms: Terms) -> tuple[Array, Array]:
        """The positions of the atoms that may be chosen, and those atoms as lines of unit norm."""
        atoms = terms.lines("the matrix of atoms", unit_lines(in_double(self.atoms.T * 1.0)).T)
        usable = atoms.any(axis=1)
        if terms.has_bounds:
            usable &= (atoms >= 0).all(axis=1) | (atoms <= 0).all(axis=1)
            atoms = np.abs(atoms)
        if usable.sum() < terms.rank:
            kind = "nonzero atoms of one sign" if terms.has_bounds else "nonzero atoms"
            raise ValueError(
                f"Dictionary has {usable.sum()} {kind}, too few for {terms.rank} components; "
                "add atoms, or lower the rank"
            )
        return np.flatnonzero(usable), atoms[usable]


@dataclass(frozen=True)
class DictionaryRule(Unpenalized):
    """Column sweeps over the atoms, from the present choice and from the free fit's nearest."""

    atoms: Array
    nonnegative: bool
    ball: bool

    def begin(self, factor: Array) -> tuple[Array, Any]:
        return self.assign(factor)[0], ()

    def update(self, equations: NormalEquations, factor: Array, memory: Any) -> tuple[Array, Any]:
        columns = Columns.of(equations)
        near = self._sweep(columns, *self.assign(factor))
        far = self._sweep(columns, *self.assign(equations.minimize(factor)))
        return choose(cost_change(equations, near, far) < 0, far, near), memory

    def assign(self, factor: Array) -> tuple[Array, Array]:
        """The nearest feasible factor, and its (members, rank) atoms."""
        from scipy.optimize import linear_sum_assignment

        amplitudes, gains = self._match(factor, np.ones(1))
        # An overflowed trial is rejected later, but the assignment would raise now.
        gains = np.where(np.isfinite(gains), gains, 0)
        chosen = np.array([linear_sum_assignment(g, maximize=True)[1] for g in gains])
        return self._scaled(amplitudes, chosen), chosen

    def _sweep(self, columns: Columns, factor: Array, chosen: Array) -> Array:
        def solve(target: Array, curvature: Array, position: int) -> Array:
            amplitudes, gains = self._match(target, curvature)
            taken = chosen[:, np.arange(chosen.shape[1]) != position]
            np.put_along_axis(gains[:, 0], taken, -np.inf, axis=1)
            chosen[:, position] = gains[:, 0].argmax(axis=1)
            return self._scaled(amplitudes, chosen[:, position, None])

        return columns.sweep(factor, solve, rounds=2)

    def _match(self, targets: Array, curvature: Array) -> tuple[Array, Array]:
        """For each target and atom, the best amplitude and how far it lowers the cost."""
        pulls = (curvature * targets) @ adjoint(self.atoms)
        weights = curvature
        if curvature.shape[-1] > 1:
            weights = curvature @ np.abs(self.atoms.T) ** 2
        amplitudes = np.maximum(pulls / weights, 0) if self.nonnegative else pulls / weights
        if self.ball:
            amplitudes /= np.maximum(np.abs(amplitudes), 1)
        return amplitudes, (amplitudes.conj() * (2 * pulls - weights * amplitudes)).real

    def _scaled(self, amplitudes: Array, chosen: Array) -> Array:
        return np.take_along_axis(amplitudes, chosen[..., None], axis=-1) * self.atoms[chosen]
