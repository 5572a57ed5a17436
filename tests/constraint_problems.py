"""Small least-squares problems for one factor, and plain definitions of the constraints."""

from typing import NamedTuple

import numpy as np
from support import draw

from tensorcore import constraints as c
from tensorcore.algebra.equations import NormalEquations
from tensorcore.constraints.binding import bind

ROWS, RANK = 12, 3
GRID = np.linspace(0, 1, ROWS)
MASK = np.zeros((ROWS, RANK), bool)
MASK[:3, 0] = MASK[-2:, 1] = MASK[5, 2] = True
ATOMS = np.random.default_rng(1).random((ROWS, 7))
WAVES = np.cos(np.pi * np.outer(GRID, np.arange(5)))


def bump(parameters, grid=GRID):
    centre, width = parameters
    return np.exp(-0.5 * ((grid - centre) / width) ** 2)


def clip_negatives(matrix):
    return np.maximum(matrix, 0)


def soft_threshold(matrix, step):
    return np.sign(matrix) * np.maximum(np.abs(matrix) - 2 * step, 0)


def twice_l1(matrix):
    return 2 * np.abs(matrix).sum()


NONNEGATIVE = c.Nonnegative()
CASES = {
    "free": [],
    "nonnegative": [NONNEGATIVE],
    "bounded": [c.Bounded(-0.1, 0.7)],
    "zeros": [c.Zeros(MASK)],
    "l1": [c.L1(3.0)],
    "ridge": [c.Ridge(3.0)],
    "all entrywise": [NONNEGATIVE, c.Bounded(None, 0.7), c.Zeros(MASK), c.L1(1.0), c.Ridge(1.0)],
    "increasing": [c.Monotone()],
    "decreasing, bounded, l1": [c.Monotone(False), c.Bounded(-0.1, 0.3), c.L1(1.0)],
    "unimodal": [c.Unimodal()],
    "unimodal, nonnegative, zeros": [c.Unimodal(), NONNEGATIVE, c.Zeros(MASK)],
    "smooth": [c.Smooth(30.0)],
    "smooth, nonnegative, zeros": [c.Smooth(30.0), NONNEGATIVE, c.Zeros(MASK)],
    "smooth twice, l1": [c.Smooth(5.0, order=1), c.Smooth(2.0, order=3), c.L1(4.0)],
    "smooth, increasing, bounded": [c.Smooth(30.0), c.Monotone(), c.Bounded(0, 0.5)],
    "smooth, unimodal, nonnegative": [c.Smooth(30.0), c.Unimodal(), NONNEGATIVE],
    "simplex": [c.Simplex()],
    "simplex, zeros, ridge": [c.Simplex(), NONNEGATIVE, c.Zeros(MASK), c.Ridge(1.0)],
    "simplex, smooth": [c.Simplex(), c.Smooth(30.0)],
    "basis": [c.Basis(WAVES)],
    "basis, nonnegative, l1": [c.Basis(ATOMS), NONNEGATIVE, c.L1(1.0)],
    "spline, smooth": [c.BSpline(7), c.Smooth(30.0)],
    "spline, nonnegative": [c.BSpline(6), NONNEGATIVE],
    "spline, increasing, bounded": [c.BSpline(6), c.Monotone(), c.Bounded(0.1, 0.5)],
    "spline, unimodal": [c.BSpline(6), c.Unimodal(), NONNEGATIVE],
    "orthogonal": [c.Orthogonal()],
    "orthogonal, nonnegative": [c.Orthogonal(), NONNEGATIVE],
    "coherence": [c.Coherence(0.15)],
    "fixed": [c.Fixed(ATOMS[:, :RANK])],
    "dictionary": [c.Dictionary(ATOMS)],
    "dictionary, nonnegative": [c.Dictionary(ATOMS), NONNEGATIVE],
    "exponential": [c.Exponential()],
    "exponential, nonnegative": [c.Exponential(), NONNEGATIVE],
    "parametric": [c.Parametric(bump, [0.5, 0.2], bounds=([0, 0.05], [1, 1]))],
    "proximal set": [c.Proximal(clip_negatives)],
    "proximal penalty": [c.Proximal(soft_threshold, twice_l1)],
}
COMPLEX_CASES = [
    name
    for name, constraints in CASES.items()
    if not any(item.needs_real for item in constraints)
    and name not in ("smooth twice, l1", "proximal set")
]


class Problem(NamedTuple):
    """Σ weights·|data − factor·designᵀ|² for one member, whose factor is rows × rank."""

    data: np.ndarray
    design: np.ndarray
    weights: np.ndarray

    def loss(self, factor):
        return np.sum(self.weights * np.abs(self.data - factor @ self.design.T) ** 2)

    def gradient(self, factor):
        return 2 * (self.weights * (factor @ self.design.T - self.data)) @ self.design.conj()

    def equations(self):
        gram = np.einsum("ij,jr,js->rsi", self.weights, self.design.conj(), self.design)
        rhs = (self.weights * self.data) @ self.design.conj()
        return NormalEquations(gram[None], rhs.T[None])


def problem(per_row, seed=0, dtype="float64", truth=None, noise=1.0):
    rng = np.random.default_rng(seed)
    design = draw(rng, (20, RANK), dtype) + 0.5
    if truth is None:
        truth = 0.3 + 0.5 * draw(rng, (ROWS, RANK), dtype)
    data = truth @ design.T + noise * draw(rng, (len(truth), 20), dtype)
    weights = rng.random(data.shape) * (rng.random(data.shape) < 0.7) if per_row else [[1] * 20]
    return Problem(data.astype(dtype), design, np.asarray(weights, design.real.dtype))


def stacked(problems):
    """The problems as the members of one set of equations."""
    return NormalEquations(
        *map(np.concatenate, zip(*(p.equations() for p in problems), strict=True))
    )


def bound_mode(constraints, dtype="float64", ball=False, rows=ROWS):
    return bind([constraints], [rows], [RANK], dtype, also_penalized=ball)[0]


def solved(mode, equations, start=None, updates=400):
    """Member 0's rows × rank factor at the fixed point of the mode's update."""
    factor, memory = mode.rule.begin(
        equations.minimize(0 * equations.rhs) if start is None else start
    )
    for _ in range(updates):
        previous, (factor, memory) = factor, mode.rule.update(equations, factor, memory)
        if np.abs(factor - previous).max() < 1e-11:
            break
    return factor[0].T


def penalty(constraints, factor):
    """The penalties on a rows × rank factor, from their definitions."""
    total = 0.0
    for item in constraints:
        if isinstance(item, c.L1):
            total += item.strength * np.abs(factor).sum()
        elif isinstance(item, c.Ridge):
            total += item.strength * np.sum(np.abs(factor) ** 2)
        elif isinstance(item, c.Smooth):
            total += item.strength * np.sum(np.abs(np.diff(factor, item.order, axis=0)) ** 2)
        elif isinstance(item, c.Proximal) and item.penalty:
            total += item.penalty(factor)
    return total


def cosines(factor):
    """The magnitudes of the cosines between different nonzero columns."""
    factor = factor[:, factor.any(axis=0)] * np.float64(1)
    unit = factor / np.abs(factor).max(axis=0, initial=0)
    unit /= np.linalg.norm(unit, axis=0)
    return np.abs(unit.conj().T @ unit)[np.triu_indices(unit.shape[1], 1)]


def _outside(functions, columns):
    """How far `columns` are from the span of `functions`, relative to their largest entry."""
    residual = columns - functions @ np.linalg.lstsq(functions, columns)[0]
    return np.abs(residual).max() / (np.abs(columns).max() or 1)


def satisfies(item, factor, parameters):
    """Whether a hard constraint holds: inequalities exactly, and equations to rounding."""
    rounding = 100 * np.finfo(factor.dtype).eps
    steps = np.diff(factor, axis=0)

    def are_multiples(curves):
        pairs = zip(curves, factor.T, strict=True)
        return max(_outside(curve[:, None], column) for curve, column in pairs) < 10 * rounding

    match item:
        case c.Nonnegative():
            return (factor >= 0).all()
        case c.Bounded():
            return item.lo <= float(factor.min()) and float(factor.max()) <= item.hi
        case c.Zeros():
            return not factor[item.mask].any()
        case c.Monotone():
            return ((steps if item.increasing else -steps) >= 0).all()
        case c.Unimodal():
            return not ((steps > 0) & (np.cumsum(steps < 0, axis=0) > 0)).any()
        case c.Simplex():
            return (factor >= 0).all() and np.abs(factor.sum(axis=1) - 1).max() < rounding
        case c.Orthogonal():
            return (cosines(factor) < rounding).all()
        case c.Coherence():
            return (cosines(factor) <= item.limit).all()
        case c.Fixed():
            return np.array_equal(factor, item.matrix.astype(factor.dtype))
        case c.Basis() | c.BSpline():
            matrix = item.matrix if isinstance(item, c.Basis) else item.matrix(len(factor))
            errors = matrix @ parameters["coefficients"] - factor
            return np.abs(errors).max() <= rounding * np.abs(factor).max()
        case c.Dictionary():
            chosen = parameters["atoms"]
            return len(set(chosen)) == len(chosen) and are_multiples(item.atoms.T[chosen])
        case c.Exponential():
            poles = parameters["poles"] * np.float64(1)
            return are_multiples(poles[:, None] ** np.arange(len(factor)))
        case c.Parametric():
            return are_multiples(map(item.function, parameters["parameters"]))
        case c.Proximal() if item.penalty is None:
            return np.array_equal(item.function(factor), factor)
    return True
