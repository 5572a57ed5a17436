"""Columns that are combinations of given functions."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from tensorcore_backends import Array, backend_of

from ..algebra.arrays import adjoint, dot, epsilon, per_member, tiny
from ..algebra.equations import NormalEquations
from ..errors import check_integer
from .ball import shrink
from .base import Structure, check_matrix
from .elementary import L1, Bounded, Monotone, Nonnegative, Ridge, Smooth, Unimodal
from .host import OnHost, in_double
from .profiles import Limits, Roughness
from .quadratic import averaged
from .rule import Rule, Unpenalized
from .sweeps import Columns
from .terms import Shape, Terms

_CONJUGATE_STEPS = 25


class Span(Structure):
    """Columns in the span of some functions, with any further limits put on the coefficients."""

    def functions(self, terms: Terms) -> Array:
        """The functions as (count, rows) lines, in the fit's precision."""
        raise NotImplementedError

    def rule(self, terms: Terms) -> Rule:
        functions = self.functions(terms)
        if terms.l1 and terms.lower < 0:
            raise ValueError(f"{type(self).__name__} with L1 needs Nonnegative too; add it")
        if _limits_coefficients(terms) or terms.roughness:
            penalized = bool(terms.l1 or terms.roughness)
            return OnHost(CoefficientRule.of(functions, terms), penalized=penalized)
        return SubspaceRule(_orthonormal(functions), terms.ball)

    def parameters(self, terms: Terms, lines: Array, memory: Any) -> dict[str, Array]:
        functions = self.functions(terms)
        if _limits_coefficients(terms):
            rule = in_double(CoefficientRule.of(functions, terms))
            found = rule.coefficients(in_double(lines[None]) / terms.share)[0].T * terms.share
        else:
            found = np.linalg.lstsq(*in_double((functions.T, lines.T)))[0]
        return {"coefficients": found.astype(lines.dtype)}


def _limits_coefficients(terms: Terms) -> bool:
    return terms.has_bounds or terms.shape != Shape.ANY


@dataclass(frozen=True, eq=False, repr=False)
class Basis(Span):
    """The factor is `matrix` (rows × count) times `model.parameters[mode]["coefficients"]`.

    With `Nonnegative`, the matrix must be nonnegative, and so are the coefficients.
    """

    companions = (Nonnegative, Smooth, L1, Ridge)

    matrix: Array

    def __post_init__(self) -> None:
        self._settle(matrix=check_matrix("matrix", self.matrix))
        if not self.matrix.any():
            raise ValueError("matrix is all zero, so that it spans nothing")

    def functions(self, terms: Terms) -> Array:
        functions = terms.lines("the matrix of Basis", self.matrix)
        if terms.has_bounds and (functions < 0).any():
            raise ValueError(
                "Basis with Nonnegative needs a matrix without negative entries; use BSpline, "
                "or drop Nonnegative"
            )
        if terms.roughness and functions.imag.any():
            raise ValueError("Basis with Smooth needs a real matrix; drop Smooth")
        return functions


@dataclass(frozen=True, eq=False, repr=False)
class BSpline(Span):
    """Each column is a spline: a combination of `n` B-splines on evenly spaced, clamped knots.

    Bounds and shapes in the same mode are put on the coefficients, from which the curve inherits
    them. The coefficients are in `model.parameters[mode]["coefficients"]`.
    """

    companions = (Nonnegative, Bounded, Unimodal, Monotone, Smooth, L1, Ridge)

    n: int
    degree: int = 3

    def __post_init__(self) -> None:
        n, degree = check_integer("n", self.n), check_integer("degree", self.degree, minimum=0)
        if n <= degree:
            raise ValueError(f"n must exceed the degree, {degree}, got {n}; lower the degree")
        self._settle(n=n, degree=degree)

    def matrix(self, rows: int) -> Array:
        """The B-splines at `rows` evenly spaced points, as a rows × n matrix."""
        from scipy import interpolate

        knots = np.pad(np.linspace(0, 1, self.n - self.degree + 1), self.degree, mode="edge")
        points = np.linspace(0, 1, check_integer("rows", rows))
        return interpolate.BSpline(knots, np.eye(self.n), self.degree)(points)

    def functions(self, terms: Terms) -> Array:
        if self.n > terms.rows:
            raise ValueError(
                f"BSpline has n={self.n} functions but the mode has only {terms.rows} rows; "
                "lower n, or constrain only the longer modes"
            )
        return terms.lines("BSpline", self.matrix(terms.rows))


def _orthonormal(functions: Array) -> Array:
    """Orthonormal lines with the same span, whatever the functions' scales and dependencies."""
    lines = in_double(functions[functions.any(axis=1)])
    lines /= np.abs(lines).max(axis=1, keepdims=True)
    _, values, right = np.linalg.svd(lines, full_matrices=False)
    return right[values > values[0] * 4 * epsilon(functions)].astype(functions.dtype)


class _Search(NamedTuple):
    """The state of conjugate gradients."""

    factor: Array
    descent: Array
    direction: Array
    size: Array


@dataclass(frozen=True)
class SubspaceRule(Unpenalized):
    """Least squares within the span of orthonormal lines."""

    lines: Array
    ball: bool

    def begin(self, factor: Array) -> tuple[Array, Any]:
        return self._solve(factor) if self.ball else self._project(factor), ()

    def update(self, equations: NormalEquations, factor: Array, memory: Any) -> tuple[Array, Any]:
        if self.ball:
            return Columns.of(equations, uniform=True).sweep(factor, self._solve), memory
        if equations.shared:
            return self._project(equations.minimize(factor)), memory
        return self._project(self._conjugate_gradients(equations, self._project(factor))), memory

    def _project(self, lines: Array) -> Array:
        return (lines @ adjoint(self.lines)) @ self.lines

    def _solve(self, target: Array, *_: Any) -> Array:
        return shrink(self._project(target))

    def _conjugate_gradients(self, equations: NormalEquations, factor: Array) -> Array:
        """Rows with different Gram matrices are coupled by the span; their mean preconditions."""
        backend, solve_mean = backend_of(factor), averaged(equations).inverse()

        def advance(state: _Search) -> _Search:
            image = self._project(equations.apply(state.direction))
            curvature = dot(state.direction, image) + tiny(factor)
            length = backend.xp.where(state.size > goal, state.size / curvature, 0.0)
            descent = state.descent - per_member(length, factor) * image
            preferred = solve_mean(descent)
            size = dot(descent, preferred)
            turn = per_member(size / (state.size + tiny(factor)), factor)
            moved = state.factor + per_member(length, factor) * state.direction
            return _Search(moved, descent, preferred + turn * state.direction, size)

        # The second projection removes the rounding of the first, which is the size of the noise.
        descent = self._project(self._project(equations.descent(factor)))
        direction = solve_mean(descent)
        start = _Search(factor, descent, direction, dot(descent, direction))
        goal = 1e-4 * start.size
        return backend.repeat(advance, start, _CONJUGATE_STEPS, lambda s: s.size <= goal).factor


@dataclass(frozen=True)
class CoefficientRule:
    """Column sweeps in which each column's coefficients solve a banded quadratic program."""

    functions: Array
    inverse: Array
    """(rows, count): from a line to its least-squares coefficients."""
    width: int
    """How many diagonals the programs have."""
    on_coefficients: Limits
    on_entries: Limits
    roughness: Roughness
    ball: bool

    @classmethod
    def of(cls, functions: Array, terms: Terms) -> "CoefficientRule":
        functions, roughness = functions.real, Roughness.of(terms)
        touched = np.abs(np.hstack([functions, roughness.differences(functions)])) > 0
        first, second = np.nonzero(touched.astype(float) @ touched.T)
        return cls(
            terms.real_array(functions),
            terms.real_array(np.linalg.pinv(in_double(functions))),
            int(np.abs(first - second).max()) + 1,
            Limits.of(replace(terms, rows=len(functions), l1=0.0)),
            Limits.of(terms),
            roughness,
            terms.ball,
        )

    def coefficients(self, factor: Array) -> Array:
        """The feasible coefficients whose curves are nearest to `factor`."""
        bands = np.repeat(self._bands(self.functions[None], self.functions), len(factor), axis=0)
        linear, starts = factor @ self.functions.T, factor @ self.inverse
        columns = [
            self.on_coefficients.minimize(bands, linear[:, r], starts[:, r], r)
            for r in range(factor.shape[1])
        ]
        return np.stack(columns, axis=1)

    def begin(self, factor: Array) -> tuple[Array, Any]:
        return self._tidy(self.coefficients(factor) @ self.functions), ()

    def update(self, equations: NormalEquations, factor: Array, memory: Any) -> tuple[Array, Any]:
        columns, latest = Columns.of(equations, uniform=self.ball), factor @ self.inverse
        differences = self.roughness.differences(self.functions)
        stiffness = self._bands(differences[None], differences)
        bands = [
            self._bands(curvature[:, None] * self.functions, self.functions) + stiffness
            for curvature in columns.curvature.swapaxes(0, 1)
        ]

        def solve(target: Array, curvature: Array, r: int) -> Array:
            # On nonnegative entries the L1 penalty is linear.
            linear = (curvature * target - self.on_entries.l1 / 2)[:, 0] @ self.functions.T
            latest[:, r] = self.on_coefficients.minimize(bands[r], linear, latest[:, r], r)
            column = (latest[:, r] @ self.functions)[:, None]
            return shrink(column) if self.ball else column

        return self._tidy(columns.sweep(factor, solve)), memory

    def penalty(self, factor: Array) -> Array:
        return self.on_entries.penalty(factor) + self.roughness.penalty(factor)

    def _bands(self, left: Array, right: Array) -> Array:
        """For each member, the diagonals of left·rightᵀ. Those past the corner are never read."""
        columns = np.arange(len(right))
        rows = np.minimum(columns + np.arange(self.width)[:, None], len(right) - 1)
        return (left @ right.T)[:, rows, columns]

    def _tidy(self, curves: Array) -> Array:
        """Undo the rounding by which curves miss the bounds and shape of their coefficients."""
        exact = self.on_entries.nearest(curves)
        return shrink(exact) if self.ball else exact
