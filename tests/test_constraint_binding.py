"""From arguments to rules: parsing, traits, the norm ball, units, cores and errors."""

import pickle
import subprocess
import sys
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pytest
from constraint_problems import (
    ATOMS,
    CASES,
    MASK,
    RANK,
    ROWS,
    WAVES,
    bound_mode,
    bump,
    clip_negatives,
    penalty,
    problem,
    soft_threshold,
    solved,
)
from scipy.optimize import minimize_scalar
from support import host, outer_sum

from tensorcore import constraints as c
from tensorcore.algebra.equations import NormalEquations
from tensorcore.constraints.balancing import Balancer
from tensorcore.constraints.binding import bind, bind_core, from_row_constraints, parse
from tensorcore.constraints.rule import Free, Traits


def bind_all(*per_mode, **options):
    return bind(per_mode, [ROWS] * len(per_mode), [RANK] * len(per_mode), "float64", **options)


def test_one_entry_serves_all_modes():
    assert parse(None, 2, None) == ((), ())
    assert parse("simplex", 2, None) == ((c.Simplex(),),) * 2
    assert parse(["nonnegative", c.L1(1)], 3, None) == ((c.Nonnegative(), c.L1(1.0)),) * 3


def test_modes_go_by_number_or_name_and_add_up():
    given = {"time": "monotone", -1: ["unimodal"], 2: "nonnegative", 0: None}
    expected = ((), (c.Monotone(),), (c.Unimodal(), c.Nonnegative()))
    assert parse(given, 3, ("sample", "time", "channel")) == expected


@pytest.mark.parametrize(
    ("given", "error", "message"),
    [
        ("positive", ValueError, "'positive' is unknown; the names are 'nonnegative'"),
        (c.Nonnegative, TypeError, r"the class Nonnegative; call it"),
        (["nonnegative", None], TypeError, r"to tell modes apart, pass \{mode: constraints\}"),
        ({3: "simplex"}, ValueError, "constraints: mode must be from -3 to 2"),
        ({"time": "simplex"}, ValueError, "constraints: mode 'time' is unknown"),
    ],
)
def test_unreadable_arguments_raise(given, error, message):
    with pytest.raises(error, match=message):
        parse(given, 3, None)


@pytest.mark.parametrize(
    ("kind", "arguments", "error", "message"),
    [
        (c.Bounded, (1, 1), ValueError, "lo < hi"),
        (c.Bounded, (np.nan, 1), ValueError, "lo < hi"),
        (c.Bounded, ("0", 1), TypeError, "lo must be a real number or None"),
        (c.Monotone, ("up",), TypeError, "increasing must be True or False"),
        (c.L1, (-1,), ValueError, "strength must be finite and at least 0"),
        (c.Smooth, (1, 0), ValueError, "order must be at least 1"),
        (c.Coherence, (1.5,), ValueError, "limit bounds a cosine"),
        (c.Zeros, ([[0.5]],), ValueError, "mask must hold booleans"),
        (c.Fixed, ([1, 2],), ValueError, r"matrix must be a matrix .* shape \(2,\)"),
        (c.Dictionary, ([[np.nan]],), ValueError, "atoms must be finite"),
        (c.Basis, ([[0, 0]],), ValueError, "spans nothing"),
        (c.BSpline, (3,), ValueError, "n must exceed the degree"),
        (c.Parametric, (3, [1]), TypeError, "function must be callable"),
        (c.Parametric, (bump, [np.inf, 1]), ValueError, "initial must hold finite real"),
        (c.Parametric, (bump, []), ValueError, "initial must be a vector"),
        (c.Parametric, (bump, [1, 1], (2, 3)), ValueError, "with initial between them"),
        (c.Parametric, (bump, [1, 1], 3), ValueError, "bounds must be a pair"),
        (c.Proximal, (clip_negatives, np.sum), TypeError, r"must take \(matrix, step\)"),
    ],
)
def test_bad_parameters_raise(kind, arguments, error, message):
    with pytest.raises(error, match=message):
        kind(*arguments)


@pytest.mark.parametrize(
    ("constraints", "message"),
    [
        ([c.Zeros(MASK.T)], r"shape \(3, 12\) but must have the factor's, \(12, 3\)"),
        ([c.Fixed(ATOMS)], "7 columns but the rank is 3"),
        ([c.Basis(WAVES[1:])], "11 rows but the mode has 12"),
        ([c.Basis(1j * WAVES)], "is complex but the data are real"),
        ([c.Basis(WAVES), c.Nonnegative()], "without negative entries"),
        ([c.BSpline(5), c.L1(1)], "BSpline with L1 needs Nonnegative"),
        ([c.BSpline(13)], "only 12 rows"),
        ([c.Smooth(1, order=12)], "needs more than 12 rows"),
        ([c.Dictionary(WAVES), c.Nonnegative()], "1 nonzero atoms of one sign, too few"),
        ([c.Nonnegative(), c.Bounded(-2, -1)], "the bounds leave no room"),
        ([c.Bounded(1, 2), c.Zeros(MASK)], "Zeros contradicts the bounds"),
        ([c.Simplex(), c.Zeros(MASK | (np.arange(ROWS) == 4)[:, None])], "all of row 4"),
        ([c.Monotone(), c.Monotone(False)], "both directions"),
        ([c.Simplex(), c.L1(1)], "Simplex cannot be combined with L1"),
        ([c.Orthogonal(), c.Exponential()], "Orthogonal combines with Nonnegative, Ridge"),
        ([c.Proximal(np.transpose)], r"shape \(12, 3\), got shape \(3, 12\)"),
        ([c.Proximal(lambda matrix: None)], r"shape \(12, 3\), got None"),
        ([c.Proximal(lambda matrix: matrix * np.nan)], "NaN or infinity"),
        ([c.Proximal(soft_threshold, np.abs)], "the penalty of Proximal must return one number"),
        ([c.Parametric(np.exp, [1])], r"shape \(12,\), got shape \(1,\)"),
        ([c.Parametric(bump, [0, 0])], "finite, nonzero curve at initial"),
        ([c.Parametric(lambda p: 1j * bump(p), [0, 1])], "must return real numbers"),
    ],
)
def test_impossible_modes_raise_and_are_named(constraints, message):
    with pytest.raises(ValueError, match=f"constraints of mode 1: .*{message}"):
        bind_all([], constraints)


@pytest.mark.parametrize("name", ["nonnegative", "bounded", "unimodal", "increasing", "simplex"])
def test_complex_entries_have_no_order(name):
    with pytest.raises(ValueError, match=r"mode 0: \w+ needs real data"):
        bound_mode(CASES[name], "complex64")


@pytest.mark.parametrize("name", ["orthogonal", "coherence"])
def test_limits_on_cosines_need_enough_rows(name):
    with pytest.raises(ValueError, match="at least as many rows as components"):
        bound_mode(CASES[name], rows=2)


def test_constraints_are_frozen_values_with_short_reprs():
    assert repr(c.Smooth(2)) == "Smooth(strength=2.0, order=2)"
    assert repr(c.Dictionary(ATOMS)) == "Dictionary(atoms=<12×7 array>)"
    assert repr(c.Proximal(clip_negatives)) == "Proximal(function=clip_negatives, penalty=None)"
    assert c.L1(1) != c.Ridge(1)
    assert pickle.loads(pickle.dumps(CASES)) == CASES
    with pytest.raises(AttributeError):
        c.L1(1).strength = 2


def test_matrices_come_from_any_library_and_are_copied(place):
    matrix = ATOMS.copy()
    constraint = c.Basis(place.put(matrix))
    matrix[:] = 0
    np.testing.assert_array_equal(constraint.matrix, ATOMS)


def test_what_constrains_nothing_is_free():
    modes = bind_all([], [c.L1(0), c.Smooth(0), c.Ridge(0)], [c.Bounded(None, None)])
    assert [(mode.rule, mode.traits) for mode in modes] == [(Free(), Traits())] * 3


def unit_columns(matrix):
    return matrix / np.linalg.norm(matrix, axis=0)


def sparsest(matrix):
    return np.where(np.abs(matrix) >= np.median(np.abs(matrix)), matrix, 0)


@pytest.mark.parametrize(
    ("constraint", "expected"),
    [
        (c.Bounded(0, None), Traits(fixes_sign=True)),
        (c.Bounded(-1, 1), Traits(penalized=True, fixes_scale=True)),
        (c.Zeros(MASK), Traits(by_position=True, fixes_order=True)),
        (c.Zeros(MASK[:, [0, 0, 0]]), Traits()),
        (c.Unimodal(), Traits(fixes_sign=True, convex=False)),
        (c.Proximal(clip_negatives), Traits(fixes_sign=True, convex=False)),
        (c.Proximal(sparsest), Traits(convex=False)),
        (c.Proximal(lambda m: m.clip(-50, 50)), Traits(fixes_scale=True, convex=False)),
        (c.Proximal(lambda m: m * MASK), Traits(by_position=True, fixes_order=True, convex=False)),
        (c.Proximal(unit_columns), Traits(fixes_scale=True, pins_scale=True, convex=False)),
        (
            c.Proximal(partial(soft_threshold, step=0.1)),
            Traits(True, convex=False, measurable=False),
        ),
        (*CASES["proximal penalty"], Traits(penalized=True, convex=False)),
        (c.Proximal(soft_threshold), Traits(penalized=True, convex=False, measurable=False)),
    ],
)
def test_traits(constraint, expected):
    assert bound_mode([constraint]).traits == expected


def test_a_penalty_confines_the_modes_that_could_take_its_scale():
    others = [], [c.Nonnegative()], [c.Ridge(1e-3)], [c.Simplex()], [c.Bounded(0, 9)]
    equations = problem(per_row=False, truth=5 * ATOMS[:, :RANK]).equations()
    norms = [
        np.linalg.norm(solved(mode, equations), axis=0) for mode in bind_all([c.L1(1)], *others)
    ]
    np.testing.assert_allclose(norms[1:3], 1)
    assert np.max(norms[3:], axis=1).min() > 2


def test_a_penalized_simplex_confines_nothing_since_it_cannot_shrink():
    assert bind_all([c.Simplex(), c.Smooth(1)], [])[1].rule == Free()


@pytest.mark.parametrize("unit", [2.0**-101, 2.0**101])
@pytest.mark.parametrize("name", ["all entrywise", "smooth twice, l1", "proximal penalty"])
def test_dividing_the_data_by_a_unit_leaves_the_problem_the_same(name, unit):
    first, free, second = bind_all(CASES[name], [], [c.Ridge(1)], unit=unit)
    assert (first.unit * second.unit, free.unit) == (unit, 1)
    gram, rhs = problem(per_row=False).equations()
    scaled = NormalEquations(gram / second.unit**2, rhs / second.unit / unit)
    plain = bound_mode(CASES[name])
    found, expected = (
        solved(first, scaled, updates=1),
        solved(plain, problem(False).equations(), updates=1),
    )
    np.testing.assert_allclose(found * first.unit, expected, atol=1e-9)
    penalties = first.rule.penalty(found.T[None]) * unit**2, plain.rule.penalty(expected.T[None])
    np.testing.assert_allclose(*penalties)


def test_balancing_keeps_the_model_and_finds_the_least_penalty(place):
    per_mode = [c.L1(0.3), c.Ridge(0.1)], [c.Smooth(2)], [c.Nonnegative()], [c.Fixed(WAVES[:, :3])]
    before = 0.2 * np.random.default_rng(0).random((4, 1, RANK, ROWS))
    before[0, 0, 2] = 0
    balancer, factors = place.put((Balancer.of(bind_all(*per_mode)), tuple(before)))
    with place.computing():
        for _ in range(20):
            factors = place.backend.compile(Balancer.apply)(balancer, factors)
    after = [factor[0].T for factor in host(factors)]
    np.testing.assert_allclose(outer_sum(after), outer_sum(before[:, 0].mT))
    np.testing.assert_allclose(np.linalg.norm(after[2][:, :2], axis=0), 1)
    np.testing.assert_array_equal(after[3], before[3, 0].T)

    def total(scale):
        return penalty(per_mode[0], after[0][:, 0] * scale) + penalty(
            per_mode[1], after[1][:, 0] / scale
        )

    assert minimize_scalar(total, bounds=(0.1, 10)).x == pytest.approx(1, abs=1e-4)


def test_row_constraints_survive_in_a_model():
    by_row = (c.Nonnegative(), c.Bounded(None, 2), c.L1(1), c.Ridge(2))
    first, second, third = bind_all([*by_row, c.Smooth(1)], [c.Simplex()], CASES["proximal set"])
    assert from_row_constraints(first.row_constraints) == by_row
    assert from_row_constraints(second.row_constraints) == (c.Simplex(),)
    with pytest.raises(ValueError, match=r"Proximal .* pass constraints= to transform"):
        from_row_constraints(third.row_constraints)


def test_a_new_constraint_is_one_small_class():
    class AtMostOne(c.Constraint):
        def add_to(self, terms):
            return replace(terms, upper=min(terms.upper, 1.0))

    found = solved(bound_mode([AtMostOne(), c.Nonnegative()]), problem(per_row=False).equations())
    assert (found.min(), found.max()) == (0, 1)


def test_a_function_may_be_any_callable_object(place):
    @dataclass
    class Floor:
        level: float

        def __call__(self, matrix):
            return np.maximum(matrix, self.level, out=matrix)

    rule, start = place.put(
        (bound_mode([c.Proximal(Floor(0.5))]).rule, ATOMS.T[None, :RANK].copy())
    )
    with place.computing():
        found, _ = place.backend.compile(type(rule).begin)(rule, start)
    np.testing.assert_array_equal(host(found)[0], ATOMS.T[:RANK].clip(0.5))


def test_core_prox_minimizes_each_entry(place):
    rng = np.random.default_rng(0)
    mask = rng.random((2, 3, 2)) < 0.3
    constraints = [c.Bounded(-0.5, 1), c.L1(0.7), c.Ridge(0.2), c.Zeros(mask)]
    rule = bind_core(constraints, mask.shape, "float64")
    values, curvature = 2 * rng.standard_normal((1, 1, 12)), rng.random((1, 1, 12)) + 0.1

    def best(value, weight):
        def cost(z):
            return weight * (z - value) ** 2 + 0.7 * abs(z) + 0.2 * z**2

        return minimize_scalar(cost, bounds=(-0.5, 1), options={"xatol": 1e-9}).x

    expected = np.where(mask.ravel(), 0, [*map(best, values.ravel(), curvature.ravel())])
    with place.computing():
        found = place.backend.compile(type(rule).prox)(*place.put((rule, values, curvature)))
    np.testing.assert_allclose(host(found).ravel(), expected, atol=1e-6)
    assert rule.penalized
    assert rule.penalty(host(found)) == pytest.approx(
        0.7 * sum(abs(expected)) + 0.2 * sum(expected**2), rel=1e-5
    )


def test_cores_take_entrywise_constraints_only():
    assert bind_core(None, (2, 2), "float32") is None
    assert not bind_core("nonnegative", (2, 2), "float32").penalized
    with pytest.raises(ValueError, match="core_constraints: Smooth is not supported on a core"):
        bind_core(c.Smooth(1), (2, 2), "float32")
    with pytest.raises(ValueError, match=r"must have the core's, \(2, 2\)"):
        bind_core(c.Zeros(MASK), (2, 2), "float32")


def test_importing_constraints_loads_neither_numba_nor_scipy():
    code = "import sys, tensorcore.constraints.binding; print({'numba', 'scipy'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
