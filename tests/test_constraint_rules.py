"""What every rule promises, whatever its constraints."""

import numpy as np
import pytest
from constraint_problems import (
    CASES,
    COMPLEX_CASES,
    RANK,
    ROWS,
    bound_mode,
    penalty,
    problem,
    satisfies,
    stacked,
)
from support import draw, host

from tensorcore_backends import map_arrays
from tensorcore_backends.trees import flatten

TYPED_CASES = [(name, dtype) for name in CASES for dtype in ("float64", "float32")] + [
    (name, dtype) for name in COMPLEX_CASES for dtype in ("complex128", "complex64")
]
SETTINGS = [(False, False), (True, False), (False, True), (True, True)]
"""Whether Gram matrices are per row, and whether another mode is penalized."""


def random_factor(members, dtype="float64", seed=5):
    return draw(np.random.default_rng(seed), (members, RANK, ROWS), dtype)


def assert_feasible(name, mode, factor, memory):
    assert np.isfinite(factor).all()
    for member, lines in enumerate(factor):
        parameters = mode.parameters(lines.T, tuple(part[member] for part in memory))
        for constraint in CASES[name]:
            assert satisfies(constraint, lines.T, parameters), constraint
    if mode.confined:
        assert np.linalg.norm(factor, axis=-1).max() <= 1 + 10 * np.finfo(factor.dtype).eps


@pytest.mark.parametrize(("name", "dtype"), TYPED_CASES)
def test_updates_are_feasible_and_never_raise_the_objective(name, dtype):
    for per_row, ball in SETTINGS:
        problems = [problem(per_row, seed, dtype) for seed in range(2)]
        equations, mode = stacked(problems), bound_mode(CASES[name], dtype, ball)
        factor, memory = mode.rule.begin(random_factor(2, dtype))
        assert_feasible(name, mode, factor, memory)
        objectives = []
        for _ in range(4):
            penalties = [penalty(CASES[name], lines.T) for lines in factor]
            np.testing.assert_allclose(mode.rule.penalty(factor), penalties, rtol=1e-5)
            objectives.append(equations.cost(factor) + penalties)
            factor, memory = mode.rule.update(equations, factor, memory)
        assert factor.dtype == dtype
        assert_feasible(name, mode, factor, memory)
        rounding = 100 * np.finfo(dtype).eps * np.abs(objectives).max()
        assert np.diff(objectives, axis=0).max() <= rounding


@pytest.mark.parametrize("name", CASES)
def test_an_extrapolated_start_gives_a_feasible_factor(name):
    for per_row, ball in SETTINGS:
        mode = bound_mode(CASES[name], ball=ball)
        _, memory = mode.rule.begin(random_factor(1))
        equations = problem(per_row).equations()
        assert_feasible(name, mode, *mode.rule.update(equations, random_factor(1, seed=6), memory))


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("name", CASES)
def test_missing_rows_and_vanished_components_give_no_nan(name, dtype):
    for per_row, ball in SETTINGS:
        sparse, empty, dead = (problem(per_row, dtype=dtype) for _ in range(3))
        sparse.design[:, 1] = dead.design[:] = 0
        if per_row:
            sparse.weights[4] = empty.weights[:-1] = 0
        mode = bound_mode(CASES[name], dtype, ball)
        for start in (random_factor(3, dtype), 0 * random_factor(3, dtype)):
            with np.errstate(all="ignore"):
                factor, memory = mode.rule.begin(start)
                for _ in range(2):
                    factor, memory = mode.rule.update(
                        stacked([sparse, empty, dead]), factor, memory
                    )
            assert_feasible(name, mode, factor, memory)
            assert all(np.isfinite(part).all() for part in memory)


@pytest.mark.parametrize("name", ["nonnegative", "unimodal", "basis", "dictionary", "exponential"])
def test_a_vanished_component_keeps_its_column(name):
    case, rule = problem(per_row=True), bound_mode(CASES[name]).rule
    case.design[:, 1] = 0
    before, memory = rule.begin(random_factor(1))
    after, _ = rule.update(case.equations(), before, memory)
    np.testing.assert_allclose(after[0, 1], before[0, 1], atol=1e-6)


@pytest.mark.parametrize("name", CASES)
def test_an_overflowed_member_neither_raises_nor_spoils_the_others(name):
    rule, equations = bound_mode(CASES[name]).rule, stacked([problem(False)] * 2)
    equations.gram[1], equations.rhs[1] = np.inf, np.nan
    with np.errstate(all="ignore"):
        factor, _ = rule.update(equations, *rule.begin(random_factor(2)))
    assert np.isfinite(factor[0]).all()


def step(rule, equations, start):
    factor, _ = rule.update(equations, *rule.begin(start))
    return factor, rule.penalty(factor)


@pytest.mark.parametrize(
    ("name", "dtype", "per_row", "ball"),
    [
        ("nonnegative", "float64", False, False),
        ("nonnegative", "float32", True, True),
        ("all entrywise", "float64", True, False),
        ("l1", "complex64", False, False),
        ("unimodal", "float32", True, False),
        ("smooth", "complex128", False, False),
        ("simplex, zeros, ridge", "float32", True, False),
        ("basis", "complex128", True, False),
        ("basis", "float32", False, True),
        ("spline, nonnegative", "float64", False, False),
        ("orthogonal", "complex128", True, True),
        ("orthogonal, nonnegative", "float32", True, True),
        ("coherence", "float64", False, False),
        ("fixed", "float32", False, False),
        ("dictionary", "float32", False, False),
        ("exponential", "complex64", True, False),
        ("parametric", "float64", False, True),
        ("proximal penalty", "float32", True, False),
    ],
)
def test_backends_agree(place, name, dtype, per_row, ball):
    equations = stacked([problem(per_row, seed, dtype) for seed in range(2)])
    arguments = bound_mode(CASES[name], dtype, ball).rule, equations, random_factor(2, dtype)
    with place.computing():
        found = place.backend.compile(step)(*place.put(arguments))
    assert all(map(place.holds, found))
    for result, expected in zip(host(found), step(*arguments), strict=True):
        assert result.dtype == expected.dtype
        np.testing.assert_allclose(result, expected, atol=np.finfo(dtype).eps ** 0.4)


@pytest.mark.parametrize("name", CASES)
def test_binding_again_needs_no_new_compilation(name):
    first, second = (flatten(bound_mode(CASES[name]).rule, []) for _ in range(2))
    assert first == second
    assert hash(first) == hash(second)


@pytest.mark.parametrize("name", CASES)
def test_arguments_are_not_written_to(name):
    rule = bound_mode(CASES[name]).rule
    arguments = problem(per_row=True).equations(), *rule.begin(random_factor(1))
    before = map_arrays(np.copy, arguments)
    rule.update(*arguments)
    map_arrays(np.testing.assert_array_equal, arguments, before)
