"""Constraints in whole CP fits."""

import warnings

import numpy as np
import pytest
from constraint_problems import bump, clip_negatives, penalty, satisfies
from support import host, outer_sum, similarity, with_noise

import tensorcore as tc
from tensorcore import constraints as c

ROWS, RANK = 60, 3
GRID = np.linspace(0, 1, ROWS)
NONNEGATIVE = c.Nonnegative()


def peak(parameters):
    return bump(parameters, GRID)


def planted_factors():
    """By name, some constraints and a factor that satisfies them."""
    rng = np.random.default_rng(0)
    free = rng.standard_normal((ROWS, RANK))
    mask = rng.random((ROWS, RANK)) < 0.7
    sparse = np.where(mask, 0, 1 + np.abs(free))
    peaks = np.column_stack([peak((centre, 0.1)) for centre in (0.25, 0.5, 0.8)])
    steps = 1 / (1 + np.exp(-20 * (GRID[:, None] - [0.15, 0.5, 0.85]))) - 0.5
    basis, atoms = rng.standard_normal((ROWS, 8)), rng.standard_normal((ROWS, 40))
    orthogonal = np.linalg.qr(free)[0]
    return {
        "nonnegative": ([NONNEGATIVE], sparse),
        "bounded": ([c.Bounded(-1, 1)], np.sign(free)),
        "zeros": ([c.Zeros(mask)], np.where(mask, 0, free)),
        "l1": ([c.L1(0.25)], sparse * np.sign(free)),
        "unimodal": ([c.Unimodal()], peaks),
        "unimodal, nonnegative": ([c.Unimodal(), NONNEGATIVE], peaks),
        "monotone": ([c.Monotone()], steps),
        "smooth": ([c.Smooth(30)], peaks),
        "smooth, nonnegative, unimodal": ([c.Smooth(30), NONNEGATIVE, c.Unimodal()], peaks),
        "simplex": ([c.Simplex()], rng.dirichlet([0.2] * RANK, ROWS)),
        "orthogonal": ([c.Orthogonal()], orthogonal),
        "clusters": ([c.Orthogonal(), NONNEGATIVE], np.eye(RANK)[np.arange(ROWS) % RANK]),
        "coherence": ([c.Coherence(0.02)], orthogonal),
        "fixed": ([c.Fixed(free)], free),
        "basis": ([c.Basis(basis)], basis @ free[:8]),
        "spline, nonnegative": ([c.BSpline(14), NONNEGATIVE], peaks),
        "dictionary": ([c.Dictionary(atoms)], atoms[:, [7, 30, 2]]),
        "exponential": ([c.Exponential()], np.array([0.7, 0.95, -0.9]) ** np.arange(ROWS)[:, None]),
        "parametric": ([c.Parametric(peak, [0.5, 0.2])], peaks),
        "proximal": ([c.Proximal(clip_negatives)], sparse),
    }


PLANTED = planted_factors()


def planted_tensor(factor, noise, missing=0.0, seed=1):
    """The other modes have correlated columns of norm 1, which a free fit finds hard to part."""
    rng = np.random.default_rng(seed)
    others = [rng.standard_normal((size, RANK)) + rng.standard_normal((size, 1)) for size in (9, 8)]
    first, last = (other / np.linalg.norm(other, axis=0) for other in others)
    tensor = with_noise(rng, outer_sum([first, factor, last]), noise)
    tensor[rng.random(tensor.shape) < missing] = np.nan
    return tensor, [first, factor, last]


@pytest.mark.parametrize("missing", [0, 0.3])
@pytest.mark.parametrize("name", PLANTED)
def test_a_true_constraint_recovers_the_model_better_than_the_free_fit(name, missing):
    constraints, factor = PLANTED[name]
    tensor, truth = planted_tensor(factor, noise=0.6, missing=missing)
    model = tc.cpd(tensor, RANK, constraints={1: constraints})
    free = tc.cpd(tensor, RANK)
    assert similarity(model.factors, truth) > similarity(free.factors, truth)
    for constraint in constraints:
        assert satisfies(constraint, model.factors[1], model.parameters.get(1)), constraint


@pytest.mark.parametrize("constraint", [c.L1(0.5), c.Ridge(0.5), c.Smooth(30)], ids=repr)
@pytest.mark.parametrize("others", [[], [NONNEGATIVE]], ids=["free", "nonnegative"])
def test_a_penalty_cannot_be_escaped_by_rescaling(constraint, others):
    rng = np.random.default_rng(0)
    factors = rng.random((9, RANK)), PLANTED["smooth"][1], rng.random((8, RANK))
    tensor = with_noise(rng, outer_sum(factors), 0.2)
    model = tc.cpd(tensor, RANK, constraints={0: others, 1: constraint, 2: others})
    owed = penalty([constraint], model.factors[1] * model.weights)
    loss = np.sum((tensor - model.full()) ** 2)
    assert model.report.objective == pytest.approx(loss + owed, rel=1e-5)
    assert owed > 0.01 * loss


def test_a_bound_cannot_be_escaped_by_rescaling():
    tensor, _ = planted_tensor(10 * PLANTED["bounded"][1], noise=0.01)
    model = tc.cpd(tensor, RANK, constraints={1: c.Bounded(-1, 1)})
    assert np.abs(model.factors[1] * model.weights).max() == pytest.approx(1)


@pytest.mark.parametrize(
    "constraints", [c.Ridge(0.1), {0: c.Coherence(0.9)}], ids=["ridge", "coherence"]
)
def test_a_degenerate_fit_is_tamed(constraints):
    tensor = np.zeros((2, 2, 2))
    tensor[0, 0, 1] = tensor[0, 1, 0] = tensor[1, 0, 0] = 1
    model = tc.cpd(tensor, 2, constraints=constraints)
    assert model.report.converged
    assert model.weights.max() < 4


def test_atoms_and_parameters_follow_their_components():
    for name, key, expected in [
        ("dictionary", "atoms", [7, 30, 2]),
        ("exponential", "poles", [0.7, 0.95, -0.9]),
        ("parametric", "parameters", [[0.25, 0.1], [0.5, 0.1], [0.8, 0.1]]),
    ]:
        constraints, factor = PLANTED[name]
        tensor, _ = planted_tensor(factor / np.linalg.norm(factor, axis=0) * [1, 3, 2], noise=0.01)
        found = tc.cpd(tensor, RANK, constraints={1: constraints}).parameters[1][key]
        np.testing.assert_allclose(found, np.array(expected)[[1, 2, 0]], atol=0.01)


def test_close_complex_poles_are_resolved_in_every_mode():
    poles = np.exp([[-0.02 + 0.5j, 0.01 + 0.6j], [-0.1 - 2j, 1j], [0.3j, -0.05 + 0.2j]])
    factors = [row ** np.arange(size)[:, None] for row, size in zip(poles, (20, 9, 8), strict=True)]
    tensor = with_noise(np.random.default_rng(0), outer_sum(factors), 0.05)
    model = tc.cpd(tensor, 2, constraints="exponential")
    found = [model.parameters[mode]["poles"] for mode in range(3)]
    np.testing.assert_allclose(found, poles[:, ::-1], atol=0.01)


@pytest.mark.parametrize("scale", [1e-35, 1e-12, 1e-7, 1e7, 1e12, 1e35])
def test_single_precision_fits_do_not_depend_on_the_units(scale):
    tensor, _ = planted_tensor(PLANTED["orthogonal"][1], noise=0.1, missing=0.2)
    for constraints in ({1: "orthogonal"}, {0: "unimodal", 1: c.Ridge(0.01)}):
        expected, found = (
            tc.cpd(
                (tensor * s).astype("float32"), RANK, constraints=constraints
            ).report.relative_error
            for s in (1, scale)
        )
        assert found == pytest.approx(expected, rel=1e-3)


def test_fits_agree_across_backends(place):
    tensor, _ = planted_tensor(PLANTED["unimodal"][1], noise=0.1, missing=0.2)
    constraints = {1: ["nonnegative", "unimodal", c.Smooth(1)]}
    expected = tc.cpd(tensor, RANK, constraints=constraints, starts=1)
    found = tc.cpd(tensor, RANK, constraints=constraints, starts=1, **place.options)
    np.testing.assert_allclose(host(found.full()), expected.full(), atol=1e-4)


@pytest.mark.parametrize("constraints", [{0: "exponential"}, "orthogonal"])
def test_a_constraint_far_from_the_free_fit_is_searched_for(constraints):
    rng = np.random.default_rng(0)
    tensor = tc.CP(None, [rng.random((rows, 2)) for rows in (6, 8, 7)]).full()
    with warnings.catch_warnings(action="ignore"):
        default, many = (tc.cpd(tensor, 2, constraints=constraints, starts=n) for n in ("auto", 8))
    assert len(default.report.starts) > 1
    assert default.report.objective <= 1.01 * many.report.objective
