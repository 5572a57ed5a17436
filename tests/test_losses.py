"""Fits under other losses, against plain formulas and a general-purpose optimizer."""

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit, huber, kl_div
from support import host, outer_sum, planted, true_error

import tensorcore as tc
from tensorcore import constraints, losses

SHAPE = (12, 11, 10)
FORMULAS = {
    "poisson": kl_div,
    "gamma": lambda x, m: x / m - np.log(x / m) - 1,
    "bernoulli": lambda x, m: np.logaddexp(0, m) - x * m,
    "huber": lambda x, m: 2 * huber(0.2, x - m),
    "absolute": lambda x, m: np.abs(x - m),
}
NAMES = pytest.mark.parametrize("name", FORMULAS)


class Own:
    def __init__(self, value, gradient):
        self.value, self.gradient = value, gradient


def loss_of(name):
    return losses.Huber(0.2) if name == "huber" else name


def drawn(name, shape=SHAPE, rank=2):
    rng = np.random.default_rng(0)
    if name in ("poisson", "gamma"):
        factors = [rng.gamma(1.5, size=(rows, rank)) for rows in shape]
        mean = outer_sum(factors)
        return (1.0 * rng.poisson(mean) if name == "poisson" else rng.gamma(8, mean / 8)), factors
    factors = [rng.standard_normal((rows, rank)) for rows in shape]
    model = outer_sum(factors)
    if name == "bernoulli":
        return 1.0 * (rng.random(shape) < expit(2 * model / model.std())), factors
    return model + 0.2 * rng.laplace(size=shape), factors


def total(name, X, model, weights=1):
    return np.nansum(weights * FORMULAS[name](X, host(model.full())))


def listed(kind, X, where):
    return kind(np.argwhere(where), X[where], X.shape)


@NAMES
def test_the_derivatives_are_those_of_the_value(name):
    loss = losses.Huber(0.2) if name == "huber" else getattr(losses, name.title())()
    x, m = drawn(name)[0], np.random.default_rng(1).random(SHAPE) + 0.1
    np.testing.assert_allclose(loss.value(x, m), FORMULAS[name](x, m), atol=1e-12)
    slopes = (loss.value(x, m + 1e-7) - loss.value(x, m - 1e-7)) / 2e-7
    np.testing.assert_allclose(loss.gradient(x, m), slopes, rtol=1e-5, atol=1e-6)
    assert (loss.curvature(x, m) >= 0).all()


@NAMES
def test_the_fit_is_as_good_as_an_optimizer_s_from_the_truth(name):
    X, factors = drawn(name)
    edges = np.cumsum([factor.size for factor in factors])[:-1]

    def objective(flat):
        return FORMULAS[name](X, outer_sum([f.reshape(-1, 2) for f in np.split(flat, edges)])).sum()

    start = np.concatenate([factor.ravel() for factor in factors])
    bounds = [(1e-9, None)] * len(start) if name in ("poisson", "gamma") else None
    reference = minimize(
        objective, start, method="L-BFGS-B", bounds=bounds, options={"maxiter": 40}
    )
    model = tc.cpd(X, 2, loss=loss_of(name))
    report = model.report
    assert report.objective <= reference.fun * (1 + 1e-6)
    assert report.objective == pytest.approx(total(name, X, model), rel=1e-10)
    assert report.relative_error == pytest.approx(true_error(X, model), rel=1e-10)
    assert report.history[-1] == report.objective == min(report.starts)
    assert (np.diff(report.history) <= 0).all()


@NAMES
def test_missing_entries_and_weights_agree_across_forms(name):
    X, rng = drawn(name)[0], np.random.default_rng(1)
    observed, weights = rng.random(SHAPE) < 0.8, 1e4 * (0.5 + rng.random((11, 1)))
    holed = np.where(observed, X, np.nan)
    dense = tc.cpd(holed, 2, loss=loss_of(name), entry_weights=weights)
    assert dense.report.objective == pytest.approx(total(name, holed, dense, weights))
    hidden = tc.cpd(
        np.where(observed, X, -7), 2, loss=loss_of(name), entry_weights=weights * observed
    )
    incomplete = listed(tc.IncompleteTensor, X, observed)
    for other in hidden, tc.cpd(incomplete, 2, loss=loss_of(name), entry_weights=weights):
        assert other.report.objective == pytest.approx(dense.report.objective, rel=1e-4)


@pytest.mark.parametrize("name", ["poisson", "bernoulli", "huber"])
def test_the_zeros_of_a_sparse_tensor_count(name):
    X = drawn(name)[0] * (np.random.default_rng(1).random(SHAPE) < 0.9)
    model = tc.cpd(listed(tc.SparseTensor, X, X != 0), 2, loss=loss_of(name))
    assert model.report.objective == pytest.approx(total(name, X, model))
    dense = tc.cpd(X, 2, loss=loss_of(name))
    assert model.report.objective == pytest.approx(dense.report.objective, rel=1e-5)


def test_poisson_does_not_visit_the_zeros():
    rng, shape = np.random.default_rng(0), (3000,) * 4
    data = tc.SparseTensor(rng.integers(3000, size=(50, 4)), np.ones(50), shape)
    model = tc.cpd(data, 1, loss="poisson")
    for factor, index in zip(model.factors, data.coords.T, strict=True):
        shares = np.bincount(index, minlength=3000) / 50
        np.testing.assert_allclose(factor[:, 0] / factor.sum(), shares, atol=1e-5)
    with pytest.raises(ValueError, match="every zero"):
        tc.cpd(data, 1, loss="bernoulli")


def test_every_backend_finds_the_same_fit(place):
    X = drawn("poisson")[0]
    holed = np.where(np.random.default_rng(1).random(SHAPE) < 0.2, np.nan, X)
    own = Own(lambda x, m: np.hypot(1, x - m), lambda x, m: (m - x) / np.hypot(1, x - m))
    start = tc.cpd(X, 2, constraints="nonnegative")
    cases = (holed, "poisson"), (listed(tc.SparseTensor, X, X > 0), "poisson"), (X, own)
    for data, loss in cases[: 1 if place.backend.compiles else None]:
        expected = tc.cpd(data, 2, loss=loss, init=start).report.objective
        found = tc.cpd(data, 2, loss=loss, init=start, **place.options).report.objective
        assert found == pytest.approx(expected, rel=1e-7)


@pytest.mark.parametrize("size", [10, 1e5])
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "loss",
    [
        "huber",
        "absolute",
        Own(lambda x, m: np.hypot(0.1, x - m), lambda x, m: (m - x) / np.hypot(0.1, x - m)),
    ],
)
def test_robust_losses_see_through_outliers(loss, seed, size):
    X, factors = planted((10, 12, 8, 9), 3, noise=0.02, seed=seed)
    X += size * X.std() * (np.random.default_rng(seed).random(X.shape) < 0.05)
    assert true_error(outer_sum(factors), tc.cpd(X, 3, loss=loss, starts=2)) < 0.01


def test_huber_finds_a_component_thirty_times_weaker_than_the_first():
    rng = np.random.default_rng(1)
    factors = [np.linalg.qr(rng.standard_normal((25, 5)))[0] for _ in range(3)]
    truth = outer_sum(factors, np.geomspace(1, 1 / 30, 5))
    outliers = 30 * rng.standard_normal(truth.shape) * (rng.random(truth.shape) < 0.05)
    X = truth + truth.std() * (0.005 * rng.standard_normal(truth.shape) + outliers)
    assert true_error(truth, tc.cpd(X, 5, loss="huber")) < 0.002


@pytest.mark.parametrize("seed", [0, 3, 7])
def test_huber_prefers_a_small_sparse_component_to_an_outlier(seed):
    rng = np.random.default_rng(seed)
    factors = [rng.standard_normal((15, 4)) * (rng.random((15, 4)) < 0.4) for _ in range(3)]
    truth = outer_sum(factors)
    noise, outliers = rng.standard_normal((2, *truth.shape))
    X = truth + truth.std() * (0.01 * noise + 100 * outliers * (rng.random(truth.shape) < 0.05))
    assert true_error(truth, tc.cpd(X, 4, loss="huber")) < 0.01


def test_huber_is_exact_without_noise_where_least_squares_fails():
    truth = planted(SHAPE, 2)[0]
    X = truth + 50 * (np.random.default_rng(1).random(SHAPE) < 0.05)
    assert true_error(truth, tc.cpd(X, 2, loss="huber")) < 1e-9
    assert true_error(truth, tc.cpd(X, 2)) > 0.5


def test_the_report_names_huber_s_threshold():
    X = drawn("huber")[0]
    model = tc.cpd(X, 2, loss="huber")
    [delta] = [float(s.name.split()[1]) for s in model.report.stages if s.name[:9] == "threshold"]
    assert delta == pytest.approx(1.994 * np.median(np.abs(X - model.full())), rel=0.02)
    assert model.report.objective == pytest.approx(2 * huber(delta, X - model.full()).sum())


@pytest.mark.parametrize(("scale", "dtype"), [(1e-50, "float64"), (1e18, "float32")])
@pytest.mark.parametrize(("name", "degree"), [("poisson", 1), ("gamma", 0), ("huber", 2)])
def test_the_fit_follows_the_scale_of_the_data(name, degree, scale, dtype):
    X = drawn(name)[0]
    plain, scaled = tc.cpd(X, 2, loss=name), tc.cpd((scale * X).astype(dtype), 2, loss=name)
    assert scaled.report.objective / scale**degree == pytest.approx(plain.report.objective, 1e-3)
    np.testing.assert_allclose(scaled.weights / scale, plain.weights, rtol=0.01)


@pytest.mark.parametrize(
    ("constraint", "penalty"),
    [
        (constraints.L1(0.1), lambda factor: 0.1 * np.abs(factor).sum()),
        (constraints.Smooth(0.01), lambda factor: 0.01 * (np.diff(factor, 2, axis=0) ** 2).sum()),
        (constraints.Unimodal(), lambda factor: 0),
    ],
)
def test_constraints_hold_and_penalties_are_counted(constraint, penalty):
    X = drawn("poisson")[0]
    model = tc.cpd(X, 2, loss="poisson", constraints={1: constraint}, starts=2)
    assert all((factor >= 0).all() for factor in model.factors)
    expected = total("poisson", X, model) + penalty(model.factors[1] * model.weights)
    assert model.report.objective == pytest.approx(expected)


def test_a_likelihood_of_one_s_own_may_be_negative_and_finds_its_domain():
    X = drawn("poisson")[0]
    model = tc.cpd(X, 2, loss=Own(lambda x, m: m - x * np.log(m), lambda x, m: 1 - x / m))
    assert model.report.objective == pytest.approx(np.sum(model.full() - X * np.log(model.full())))
    assert model.report.objective < 0
    best = tc.cpd(X, 2, loss="poisson").report.objective
    assert total("poisson", X, model) == pytest.approx(best, rel=1e-5)


def test_a_model_of_logarithms_is_started_at_its_own_scale():
    logarithms = outer_sum([1 + np.random.default_rng(0).random((rows, 1)) for rows in SHAPE])
    X = np.random.default_rng(1).poisson(np.exp(logarithms))
    loss = Own(lambda x, m: np.exp(m) - x * m, lambda x, m: np.exp(m) - x)
    assert true_error(logarithms, tc.cpd(X, 1, loss=loss, starts=1)) < 0.02


def test_lbfgs_and_batches_reach_the_same_optimum():
    X = drawn("bernoulli")[0]
    best = pytest.approx(tc.cpd(X, 2, loss="bernoulli").report.objective)
    assert tc.cpd(X, 2, loss="bernoulli", method="lbfgs").report.objective == best
    assert tc.cpd_batch(np.stack([1 - X, X]), 2, loss="bernoulli")[1].report.objective == best


def test_certain_predictions_warn():
    X = drawn("bernoulli")[0][:, :, 0]
    with pytest.warns(tc.DegeneracyWarning, match="log-odds"):
        tc.cpd(X, 2, loss="bernoulli", starts=1, tol=0, max_iter=400)


def test_the_taxi_counts_beat_what_cp_apr_finds(shared_data):
    X = tc.load(shared_data / "taxi" / "tensor.mat")
    # The best of hundreds of starts. Single ones, and cp_apr, end near 2,700,000.
    model = tc.cpd(listed(tc.SparseTensor, X, X > 0), 5, loss="poisson")
    assert total("poisson", X, model) < 2_615_000


@pytest.mark.parametrize("shape", [(100, 9, 80), (20, 14, 15, 16), (300, 250)])
def test_a_search_of_pooled_counts_finds_the_optimum_near_the_truth(shape):
    X, factors = drawn("poisson", shape, 3)
    X[3] = 0
    model = tc.cpd(np.asfortranarray(X), 3, loss="poisson", tol=1e-6)
    assert "pooled" in model.report.stages[0].name
    near = tc.cpd(X, 3, loss="poisson", tol=1e-6, init=tc.CP(None, factors)).report.objective
    assert total("poisson", X, model) == pytest.approx(near, rel=1e-4)


@NAMES
def test_new_samples_are_scored_under_the_fit_s_loss(name, tmp_path):
    X = drawn(name)[0]
    X[0, :3] = np.nan
    tc.cpd(X, 2, loss=name, starts=1).save(tmp_path / "model.npz")
    model = tc.load_model(tmp_path / "model.npz")
    assert model.loss == name
    np.testing.assert_allclose(model.transform(X[:4]), model.factors[0][:4], atol=2e-3)


def test_a_count_where_the_model_has_none_is_scored():
    X = drawn("poisson")[0]
    model = tc.cpd(X * (np.arange(10) > 0), 1, loss="poisson")
    fitted = tc.CP(model.weights, [model.transform(X), *model.factors[1:]]).full()
    np.testing.assert_allclose(fitted.sum(axis=(1, 2)), X.sum(axis=(1, 2)))


def test_log_odds_and_unknown_losses_are_not_taken_for_least_squares():
    X = drawn("bernoulli")[0]
    with pytest.raises(ValueError, match="bernoulli"):
        tc.diagnostics.core_consistency(tc.cpd(X, 2, loss="bernoulli", starts=1), X)
    own = Own(FORMULAS["bernoulli"], lambda x, m: expit(m) - x)
    model = tc.cpd(X, 2, loss=own, starts=1)
    with pytest.raises(ValueError, match="pass that as loss="):
        model.transform(X)
    np.testing.assert_allclose(model.transform(X, loss=own), model.factors[0], atol=1e-3)


@pytest.mark.parametrize(
    ("change", "options", "error", "message"),
    [
        (-1, {"loss": "poisson"}, ValueError, "needs data of at least 0"),
        (0, {"loss": "gamma"}, ValueError, "needs data above 0"),
        (2, {"loss": "bernoulli"}, ValueError, "needs data from 0 to 1"),
        (1j, {"loss": "huber"}, ValueError, "complex"),
        (1, {"loss": np.abs}, TypeError, "value.x, m. and gradient"),
        (1, {"loss": Own(lambda x, m: np.sum(x - m), np.subtract)}, ValueError, "entry by entry"),
        (1, {"loss": "huber", "method": "gauss-newton"}, ValueError, "not supported"),
        (1, {"loss": "poisson", "method": "lbfgs"}, ValueError, "not supported"),
        (
            1,
            {"loss": "gamma", "constraints": constraints.Coherence(0.5)},
            ValueError,
            "nonnegative",
        ),
    ],
)
def test_what_cannot_be_fitted_is_refused(change, options, error, message):
    with pytest.raises(error, match=message):
        tc.cpd(change * np.ones(SHAPE), 2, **options)


def test_a_model_as_data_is_expanded_if_there_is_room():
    model = tc.CP(None, planted((60, 60, 60), 2)[1])
    for options in {"loss": "huber"}, {"method": "stochastic"}:
        assert tc.cpd(model, 2, **options).report.relative_error < 1e-6
        with pytest.raises(ValueError, match="not supported for a model"):
            tc.cpd(model, 2, memory_limit="4MB", **options)
