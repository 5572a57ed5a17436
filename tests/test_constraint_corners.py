"""Constrained fits where a shortcut is taken, or where terms cancel in single precision."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import lsq_linear
from support import host, outer_sum, with_noise

import tensorcore as tc
from tensorcore.algebra.equations import NormalEquations
from tensorcore.constraints.entrywise import Box, EntrywiseRule


def test_rows_that_meet_one_bound_are_solved_in_one_update():
    rng = np.random.default_rng(0)
    design, wanted = 3 + rng.random((9, 3)), rng.uniform(0.3, 0.7, (3, 6))
    wanted[[0, 1, 2], [0, 1, 2]] = -0.05, 1.05, -0.1
    targets = design @ wanted
    equations = NormalEquations((design.T @ design)[None, ..., None], (design.T @ targets)[None])
    rule = EntrywiseRule(Box(np.array(0.0), np.array(1.0), None, None), ball=False)
    found, _ = rule.update(equations, np.zeros((1, 3, 6)), ())
    expected = [lsq_linear(design, target, (0, 1), method="bvls").x for target in targets.T]
    assert_allclose(found[0].T, expected, atol=1e-9)


def test_proportions_need_one_start():
    rng = np.random.default_rng(0)
    factors = [rng.dirichlet(np.ones(3), 30), *rng.standard_normal((2, 20, 3))]
    tensor = with_noise(rng, outer_sum(factors), 0.02)
    report = tc.cpd(tensor, 3, constraints={0: "simplex"}).report
    best = tc.cpd(tensor, 3, constraints={0: "simplex"}, init=tc.CP(None, factors)).report
    assert len(report.starts) == 1
    assert_allclose(report.objective, best.objective, rtol=1e-6)


@pytest.mark.parametrize("seed", [4, 57])
@pytest.mark.filterwarnings("ignore::tensorcore.ConvergenceWarning")
def test_a_cancelling_tucker_core_stays_within_single_precision(seed):
    rng = np.random.default_rng(seed)
    factors = [rng.standard_normal((rows, 3)) for rows in (9, 5, 6)]
    tensor = (tc.Tucker(rng.standard_normal((3, 3, 3)), factors).full() + 5).astype("float32")
    model = tc.tucker(tensor, 3, constraints={1: "monotone"}, starts=1, max_iter=100)
    exact = tc.Tucker(model.core.astype(float), [f.astype(float) for f in model.factors])
    error = np.linalg.norm(tensor - exact.full()) / np.linalg.norm(tensor)
    assert_allclose(model.report.relative_error, error, rtol=1e-3)
    assert_allclose(model.report.objective, min(model.report.history), rtol=1e-6)
    assert error < 0.5


@pytest.mark.parametrize("weighted", [False, True])
def test_a_loss_in_uneven_blocks_is_the_whole_loss(place, weighted):
    rng = np.random.default_rng(0)
    factors = [rng.random((rows, 2)) for rows in (59, 53, 47)]
    tensor = with_noise(rng, outer_sum(factors), 1e-9)
    weights = rng.random(tensor.shape) if weighted else None
    options = {"init": tc.CP(None, factors), "tol": 0, "max_iter": 1, "entry_weights": weights}
    model = tc.cpd(place.put(tensor), 2, **options)
    loss = np.sum((1 if weights is None else weights) * (tensor - host(model.full())) ** 2)
    assert_allclose(model.report.objective, loss, rtol=1e-4)
