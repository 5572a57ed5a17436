"""Each update, iterated to its fixed point, against an independent solver."""

from itertools import combinations, permutations, product

import numpy as np
import pytest
from constraint_problems import (
    ATOMS,
    CASES,
    RANK,
    ROWS,
    bound_mode,
    bump,
    cosines,
    penalty,
    problem,
    solved,
)
from scipy import optimize
from support import draw

from tensorcore import constraints as c
from tensorcore.algebra.equations import NormalEquations

both_grams = pytest.mark.parametrize("per_row", [False, True], ids=["shared", "per row"])
with_ball = pytest.mark.parametrize("ball", [False, True], ids=["alone", "in the ball"])


def weighted_rows(case):
    for data, weights in zip(*np.broadcast_arrays(case.data, case.weights), strict=True):
        yield np.sqrt(weights)[:, None] * case.design, np.sqrt(weights) * data


def least_squares(case, functions):
    """The best factor whose column r lies in the span of `functions[r]`."""
    roots = np.sqrt(np.broadcast_to(case.weights, case.data.shape)).reshape(-1, 1)
    system = np.hstack([np.kron(f, case.design[:, [r]]) for r, f in enumerate(functions)])
    solution = np.linalg.lstsq(roots * system, roots[:, 0] * case.data.ravel())[0]
    parts = np.split(solution, np.cumsum([f.shape[1] for f in functions])[:-1])
    return np.column_stack([f @ part for f, part in zip(functions, parts, strict=True)])


def slsqp(objective, start, inequalities=None, equalities=None, gradient=None):
    conditions = [
        {"type": kind, "fun": function}
        for kind, function in (("ineq", inequalities), ("eq", equalities))
        if function is not None
    ]
    options = {"ftol": 1e-13, "maxiter": 500}
    return optimize.minimize(
        objective, start, jac=gradient, constraints=conditions, method="SLSQP", options=options
    )


def convex_reference(case, constraints, ball):
    """The least objective by SLSQP, with the coefficients split into two nonnegative parts."""
    basis = np.eye(ROWS)
    for item in constraints:
        if isinstance(item, (c.Basis, c.BSpline)):
            basis = item.matrix if isinstance(item, c.Basis) else item.matrix(ROWS)
    l1 = sum(item.strength for item in constraints if isinstance(item, c.L1))
    smooth_terms = [item for item in constraints if not isinstance(item, c.L1)]

    def coefficients(x):
        return np.subtract(*x.reshape(2, -1, RANK))

    def objective(x):
        factor, sizes = basis @ coefficients(x), basis @ np.add(*x.reshape(2, -1, RANK))
        return (case.loss(factor) + penalty(smooth_terms, factor) + l1 * sizes.sum()) / 100

    def inequalities(x):
        values, parts = coefficients(x), [x]
        for item in constraints:
            if isinstance(item, (c.Nonnegative, c.Simplex)):
                parts.append(values)
            elif isinstance(item, c.Bounded):
                parts += [values - max(item.lo, -100), min(item.hi, 100) - values]
            elif isinstance(item, c.Monotone):
                parts.append(np.diff(values, axis=0) * (1 if item.increasing else -1))
        if ball:
            parts.append(1 - np.sum((basis @ values) ** 2, axis=0))
        return np.concatenate([part.ravel() for part in parts])

    def equalities(x):
        values = coefficients(x)
        parts = [values[item.mask] for item in constraints if isinstance(item, c.Zeros)]
        parts += [values.sum(axis=1) - 1] * (c.Simplex() in constraints)
        return np.concatenate([[], *parts])

    return 100 * slsqp(objective, np.zeros(2 * RANK * basis.shape[1]), inequalities, equalities).fun


@both_grams
def test_nonnegative_agrees_with_nnls(per_row):
    case = problem(per_row)
    expected = [optimize.nnls(*row)[0] for row in weighted_rows(case)]
    for name in ("nonnegative", "proximal set"):
        found = solved(bound_mode(CASES[name]), case.equations())
        np.testing.assert_allclose(found, expected, atol=1e-7)


@both_grams
def test_bounded_agrees_with_bounded_least_squares(per_row):
    case = problem(per_row)
    expected = [optimize.lsq_linear(*row, (-0.1, 0.7), "bvls").x for row in weighted_rows(case)]
    found = solved(bound_mode(CASES["bounded"]), case.equations())
    np.testing.assert_allclose(found, expected, atol=1e-8)


CONES = ["free", "nonnegative", "zeros", "increasing", "basis", "spline, nonnegative"]
OTHER_CONVEX = [
    "l1",
    "ridge",
    "all entrywise",
    "decreasing, bounded, l1",
    "smooth",
    "smooth, nonnegative, zeros",
    "smooth twice, l1",
    "smooth, increasing, bounded",
    "simplex",
    "simplex, zeros, ridge",
    "simplex, smooth",
    "basis, nonnegative, l1",
    "spline, smooth",
    "spline, increasing, bounded",
]


@both_grams
@pytest.mark.parametrize(
    ("name", "ball"), [*product(CONES, [False, True]), *product(OTHER_CONVEX, [False])]
)
def test_convex_constraints_agree_with_slsqp(name, ball, per_row):
    case, constraints = problem(per_row), CASES[name]
    found = solved(bound_mode(constraints, ball=ball), case.equations())
    objective = case.loss(found) + penalty(constraints, found)
    assert objective == pytest.approx(convex_reference(case, constraints, ball), rel=1e-7)


@both_grams
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_l1_is_stationary_built_in_or_given_as_a_function(per_row, dtype):
    case = problem(per_row, dtype=dtype, noise=0.3)
    for constraints in ([c.L1(2.0)], CASES["proximal penalty"]):
        found = solved(bound_mode(constraints, dtype), case.equations())
        gradient, zero = case.gradient(found), found == 0
        np.testing.assert_allclose(gradient[~zero], -2 * np.sign(found[~zero]), atol=1e-5)
        assert (np.abs(gradient[zero]) <= 2).all()


@both_grams
def test_a_complex_dependent_basis_agrees_with_least_squares(per_row):
    case = problem(per_row, dtype="complex128")
    basis = draw(np.random.default_rng(3), (ROWS, 4), "complex128") * [1, 1e-9, 1e9, 1]
    mode = bound_mode(
        [c.Basis(np.column_stack([basis, basis[:, 0], np.zeros(ROWS)]))], "complex128"
    )
    expected = least_squares(case, [basis / np.abs(basis).max(axis=0)] * RANK)
    np.testing.assert_allclose(solved(mode, case.equations()), expected, atol=1e-9)


@pytest.mark.parametrize("strength", [1e3, 1e8])
def test_a_stiff_nonnegative_smooth_column_is_solved_in_one_update(strength):
    rng, rows = np.random.default_rng(0), 150
    target = np.sin(np.linspace(0, 9, rows)) + rng.standard_normal((RANK, rows))
    rule = bound_mode([c.Smooth(strength), c.Nonnegative()], rows=rows).rule
    equations = NormalEquations(np.eye(RANK)[None, ..., None], target[None])
    found, _ = rule.update(equations, *rule.begin(target[None]))
    system = np.vstack([np.eye(rows), strength**0.5 * np.diff(np.eye(rows), 2, axis=0)])
    expected = [optimize.nnls(system, np.pad(line, (0, rows - 2)))[0] for line in target]
    np.testing.assert_allclose(found[0], expected, atol=1e-5)


@pytest.mark.parametrize("lowest", [-np.inf, 0.0])
@pytest.mark.parametrize("seed", range(4))
def test_unimodal_finds_the_best_of_all_peaks(seed, lowest):
    rng = np.random.default_rng(seed)
    target, weights = rng.standard_normal((RANK, ROWS)), rng.random((RANK, ROWS)) + 0.1
    equations = NormalEquations((np.eye(RANK)[..., None] * weights)[None], (weights * target)[None])
    found = solved(bound_mode([c.Unimodal(), c.Bounded(lowest, None)]), equations, updates=1)

    def candidates(line, w):
        for turn in range(1, ROWS):
            rising = optimize.isotonic_regression(line[:turn], weights=w[:turn]).x
            falling = optimize.isotonic_regression(
                line[turn:], weights=w[turn:], increasing=False
            ).x
            yield np.concatenate([rising, falling]).clip(lowest)

    for column, line, w in zip(found.T, target, weights, strict=True):
        least = min(w @ (candidate - line) ** 2 for candidate in candidates(line, w))
        assert w @ (column - line) ** 2 == pytest.approx(least)


def test_a_smooth_peak_crosses_a_valley_to_the_higher_hump():
    grid = np.linspace(0, 1, 60)
    low, high = (np.tile(bump((centre, 0.05), grid), (1, RANK, 1)) for centre in (0.2, 0.8))
    mode = bound_mode([c.Unimodal(), c.Nonnegative(), c.Smooth(1.0)], rows=60)
    found = solved(mode, NormalEquations(np.eye(RANK)[None, ..., None], low + 2 * high), low, 1)
    assert (grid[found.argmax(axis=0)] > 0.75).all()


@both_grams
@with_ball
@pytest.mark.parametrize(
    ("constraint", "limit", "dtype"),
    [
        (c.Orthogonal(), 0, "float64"),
        (c.Orthogonal(), 0, "complex128"),
        (c.Coherence(0), 0, "float64"),
        (c.Coherence(0.1), 0.1, "float64"),
        (c.Coherence(0.1), 0.1, "complex128"),
    ],
)
def test_limits_on_cosines_agree_with_slsqp(constraint, limit, dtype, ball, per_row):
    truth = 0.3 + 0.3 * draw(np.random.default_rng(2), (5, RANK), dtype)
    case, pairs = problem(per_row, dtype=dtype, truth=truth, noise=0.3), np.triu_indices(RANK, 1)

    def factor(x):
        return x.view(dtype).reshape(truth.shape)

    def inequalities(x):
        room = (1 if ball else 100) - np.linalg.norm(factor(x), axis=0)
        return np.concatenate([room, limit - cosines(factor(x))]) if limit else room

    def equalities(x):
        return [] if limit else (factor(x).conj().T @ factor(x))[pairs].view(float)

    start = truth.ravel().view(float)
    expected = slsqp(lambda x: case.loss(factor(x)) / 100, start, inequalities, equalities)
    found = solved(bound_mode([constraint], dtype, ball, rows=5), case.equations())
    assert case.loss(found) == pytest.approx(100 * expected.fun, rel=1e-7)


def test_a_slack_coherence_limit_leaves_the_free_solution():
    case = problem(per_row=True)
    found = solved(bound_mode([c.Coherence(0.99)]), case.equations(), updates=1)
    np.testing.assert_allclose(found, least_squares(case, [np.eye(ROWS)] * RANK), atol=1e-10)


@both_grams
def test_nonnegative_orthogonal_rows_take_their_best_component(per_row):
    case = problem(per_row)
    found = solved(bound_mode(CASES["orthogonal, nonnegative"]), case.equations(), updates=1)
    least = [
        min(optimize.nnls(design[:, [r]], data)[1] ** 2 for r in range(RANK))
        for design, data in weighted_rows(case)
    ]
    assert case.loss(found) == pytest.approx(sum(least))


@both_grams
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_dictionary_agrees_with_trying_every_choice(per_row, dtype):
    case = problem(per_row, dtype=dtype, truth=ATOMS[:, [5, 0, 3]] * [1, -2, 1.5], noise=0.5)
    fits = {
        choice: least_squares(case, [ATOMS[:, [k]] for k in choice])
        for choice in permutations(range(ATOMS.shape[1]), RANK)
    }
    best = min(fits, key=lambda choice: case.loss(fits[choice]))
    mode = bound_mode(CASES["dictionary"], dtype)
    found = solved(mode, case.equations(), start=np.ones((1, RANK, ROWS), dtype))
    assert tuple(mode.parameters(found)["atoms"]) == best
    np.testing.assert_allclose(found, fits[best], atol=1e-8)


def test_a_nonnegative_dictionary_passes_over_atoms_of_both_signs():
    atoms = ATOMS[:, :5] * [1, -1, 1, 1, 0]
    atoms[0, 2] = -1e-3
    mode = bound_mode([c.Dictionary(atoms), c.Nonnegative()])
    found, _ = mode.rule.begin(ATOMS.T[None, [1, 2, 0]])
    assert mode.parameters(found[0].T)["atoms"].tolist() == [1, 3, 0]


def powers(poles):
    return np.asarray(poles) ** np.arange(ROWS)[:, None]


@both_grams
@pytest.mark.parametrize("poles", [[0.5, -0.8, 1.1], [0.9j, 0.7 + 0.6j, -1.05 + 0.1j]])
def test_exponentials_agree_with_nonlinear_least_squares(per_row, poles):
    poles = np.array(poles)
    case = problem(per_row, dtype=poles.dtype, truth=powers(poles) * [2, -1, 0.5], noise=0.2)

    def loss(x):
        return case.loss(least_squares(case, powers(x.view(poles.dtype)).T[..., None]))

    expected = optimize.minimize(loss, poles.view(float), tol=1e-10).x.view(poles.dtype)
    mode = bound_mode([c.Exponential()], poles.dtype.name)
    found = solved(mode, case.equations(), start=np.ones((1, RANK, ROWS), poles.dtype))
    np.testing.assert_allclose(mode.parameters(found)["poles"], expected, atol=1e-5)


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_steep_exponentials_do_not_overflow(dtype):
    poles, rows = np.array([3.0, -0.2, 1.001]), 2000
    lines = np.exp(np.log(np.abs(poles))[:, None] * (np.arange(rows) - [[rows], [0], [0]]))
    lines = (lines * np.sign(poles)[:, None] ** np.arange(rows)).astype(dtype)
    mode = bound_mode([c.Exponential()], dtype, rows=rows)
    np.testing.assert_allclose(mode.rule.begin(lines[None])[0][0], lines, atol=1e-5)
    np.testing.assert_allclose(mode.parameters(lines.T)["poles"], poles, rtol=1e-5)


@both_grams
@with_ball
def test_parametric_agrees_with_bounded_nonlinear_least_squares(per_row, ball):
    planted = np.array([[0.15, 0.1], [0.5, 0.3], [0.9, 0.15]])
    case = problem(per_row, truth=np.column_stack([*map(bump, planted)]), noise=0.2)

    def factor(x):
        curves = np.column_stack([bump(row[:2]) for row in x.reshape(RANK, 3)])
        return curves / np.linalg.norm(curves, axis=0) * x[2::3]

    bounds = [(0, 1), (0.05, 0.25), (0, 1 if ball else None)] * RANK
    start = np.column_stack([planted.clip(0, [1, 0.25]), np.ones(RANK)]).ravel()
    expected = optimize.minimize(lambda x: case.loss(factor(x)), start, bounds=bounds, tol=1e-14).x
    mode = bound_mode([c.Parametric(bump, [0.5, 0.2], ([0, 0.05], [1, 0.25]))], ball=ball)
    found = solved(mode, case.equations(), start=np.ones((1, RANK, ROWS)))
    np.testing.assert_allclose(found, factor(expected), atol=1e-5)
    parameters = mode.parameters(found)["parameters"]
    np.testing.assert_allclose(parameters, expected.reshape(RANK, 3)[:, :2], atol=1e-5)


@both_grams
def test_a_nonconvex_proximal_set_agrees_with_trying_every_support(per_row):
    def two_per_row(matrix):
        return np.where(np.abs(matrix) > np.abs(matrix).min(axis=1, keepdims=True), matrix, 0)

    truth = np.where(np.arange(ROWS)[:, None] % RANK == np.arange(RANK), 0, 1 + ATOMS[:, :RANK])
    case = problem(per_row, truth=truth, noise=0.3)
    least = [
        min(np.linalg.lstsq(design[:, kept], data)[1][0] for kept in combinations(range(RANK), 2))
        for design, data in weighted_rows(case)
    ]
    found = solved(bound_mode([c.Proximal(two_per_row)]), case.equations())
    assert case.loss(found) == pytest.approx(sum(least))
