"""The options that all iterative fits share."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import planted, true_error

import tensorcore as tc

X = planted((12, 11, 10), 6, noise=0.5)[0]
HOLED = np.where(np.random.default_rng(0).random(X.shape) < 0.2, np.nan, X)

FITS = {
    "cpd": lambda **options: tc.cpd(X, 4, **options),
    "als": lambda **options: tc.cpd(X, 4, method="als", **options),
    "missing": lambda **options: tc.cpd(HOLED, 4, **options),
    "nonnegative": lambda **options: tc.cpd(X, 4, constraints="nonnegative", **options),
    "tucker": lambda **options: tc.tucker(X, 3, **options),
    "tucker missing": lambda **options: tc.tucker(HOLED, 3, **options),
}


@pytest.fixture(params=FITS)
def fit(request):
    return FITS[request.param]


@pytest.mark.parametrize("count", [1, 7, 60])
def test_no_tolerance_runs_exactly_max_iter(fit, count):
    seen = []
    report = fit(tol=0, max_iter=count, callback=lambda info: seen.append(info.iteration)).report
    assert seen == list(range(1, count + 1))
    assert report.iterations == len(report.history) == count


@pytest.mark.parametrize("count", [1, 2])
def test_running_out_of_iterations_warns(fit, count):
    with pytest.warns(tc.ConvergenceWarning, match=f"after {count} iterations"):
        report = fit(max_iter=count, tol=1e-14).report
    assert not report.converged


def test_a_callback_stops_the_fit_with_the_model_it_saw(fit):
    seen = []

    def watch(info):
        seen.append((info.objective, info.model()))
        return info.iteration == 3

    model = fit(callback=watch)
    assert model.report.iterations == len(seen) == 3
    assert not model.report.converged
    assert model.report.objective == pytest.approx(seen[-1][0])
    assert_array_equal(model.full(), seen[-1][1].full())


def test_an_interrupt_gets_through(fit):
    def interrupt(info):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fit(callback=interrupt, progress=True)


def test_a_seed_fixes_the_result_and_spares_the_global_generator(fit):
    state = np.random.get_state()[1].copy()
    first, again, other = (
        fit(init="random", starts=1, tol=0, max_iter=2, seed=s) for s in (1, 1, 2)
    )
    assert_array_equal(first.full(), again.full())
    assert first.report.objective != other.report.objective
    assert_array_equal(np.random.get_state()[1], state)


def test_a_fit_continues_from_a_model(fit):
    rough = fit(init="random", starts=1, tol=0, max_iter=3)
    continued = fit(init=rough, tol=0, max_iter=1)
    assert continued.report.objective <= rough.report.objective
    assert len(continued.report.starts) == 1


def test_the_number_of_starts_is_kept(fit):
    report = fit(starts=5).report
    assert len(report.starts) == 5
    assert report.objective == min(report.starts)
    assert (np.diff(report.history) <= 0).all()


def test_the_progress_bar_shows_only_when_wanted(capsys):
    tc.cpd(X, 2)
    assert capsys.readouterr() == ("", "")
    tc.cpd(X, 2, progress=True)
    assert "cpd" in capsys.readouterr().err


def test_random_draws_are_the_same_on_every_backend(place):
    options = {"method": "als", "init": "random", "starts": 3, "tol": 0, "max_iter": 4}
    expected = tc.cpd(X, 4, **options).report.starts
    assert tc.cpd(X, 4, **options, **place.options).report.starts == pytest.approx(expected)


def test_fast_precision_still_reports_the_true_error(place):
    model = tc.cpd(X.astype("float32"), 4, precision="fast", **place.options)
    assert model.report.relative_error == pytest.approx(true_error(X, model), rel=1e-3)
