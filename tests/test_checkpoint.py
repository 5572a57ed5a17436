"""A fit that is cut short goes on from its checkpoint, to the same result."""

import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import tensorcore as tc
from tensorcore.decompositions import checkpoint

RNG = np.random.default_rng(5)
CLEAN = tc.CP(None, [RNG.random((rows, 3)) for rows in (9, 16, 8)]).full()
NOISY = CLEAN + 0.1 * RNG.standard_normal(CLEAN.shape)
HOLED = np.where(RNG.random(CLEAN.shape) < 0.3, np.nan, NOISY)
COUNTS = RNG.poisson(3 * CLEAN)
SPARSE = tc.SparseTensor(np.argwhere(COUNTS), COUNTS[COUNTS > 0], COUNTS.shape)
SLOW = {"method": "als", "init": "random", "tol": 0}

FITS = {
    "default": lambda **more: tc.cpd(NOISY, 3, **more),
    "missing": lambda **more: tc.cpd(HOLED, 3, constraints="nonnegative", **more),
    "splitting": lambda **more: tc.cpd(
        NOISY, 2, constraints={0: "simplex", 1: tc.constraints.Smooth(0.1)}, starts=3, **more
    ),
    "newton": lambda **more: tc.cpd(NOISY, 3, method="gauss-newton", init="random", **more),
    "lbfgs": lambda **more: tc.cpd(NOISY, 2, method="lbfgs", init="random", starts=2, **more),
    "exact": lambda **more: tc.cpd(CLEAN, 2, init="random", seed=np.random.default_rng(1), **more),
    "sparse": lambda **more: tc.cpd(SPARSE, 2, **more),
    "poisson": lambda **more: tc.cpd(SPARSE, 2, loss="poisson", **more),
    "huber": lambda **more: tc.cpd(NOISY, 2, loss="huber", **more),
    "stochastic": lambda **more: tc.cpd(NOISY, 2, method="stochastic", **more),
    "streamed": lambda **more: tc.cpd(HOLED, 2, memory_limit="20kB", **more),
    "tucker": lambda **more: tc.tucker(HOLED, 2, **more),
    "parafac2": lambda **more: tc.parafac2(list(NOISY), 2, starts=2, **more),
    "coupled": lambda **more: tc.coupled([NOISY, NOISY[:, 0]], 2, ["ijk", "il"], **more),
}


class Killed(Exception):
    pass


def killed_at(iteration):
    def callback(info):
        if info.iteration == iteration:
            raise Killed

    return callback


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit.checkpoint"


@pytest.fixture(autouse=True)
def saves_only_at_the_end(monkeypatch):
    monkeypatch.setattr("tensorcore.decompositions.checkpoint.FREE_SECONDS", 0)


@pytest.mark.parametrize("name", FITS)
def test_a_resumed_fit_does_the_remaining_iterations_and_ends_the_same(name, path):
    whole = FITS[name]()
    middle, seen = whole.report.iterations // 2 + 1, []
    with pytest.raises(Killed):
        FITS[name](checkpoint=path, callback=killed_at(middle))
    resumed = FITS[name](checkpoint=path, callback=lambda info: seen.append(info.iteration))
    assert seen == list(range(middle, whole.report.iterations + 1))
    np.testing.assert_allclose(resumed.report.history, whole.report.history, rtol=1e-9)
    np.testing.assert_allclose(resumed.report.starts, whole.report.starts, rtol=1e-9)


def test_a_killed_process_leaves_its_last_iteration(path, tmp_path):
    np.save(tmp_path / "X.npy", NOISY)
    program = (
        "import os, sys, numpy as np, tensorcore as tc;"
        f"tc.cpd(np.load(sys.argv[1]), 3, max_iter=30, checkpoint=sys.argv[2], **{SLOW},"
        "callback=lambda info: info.iteration == 4 and os._exit(9))"
    )
    assert subprocess.run([sys.executable, "-c", program, tmp_path / "X.npy", path]).returncode == 9
    seen = []
    resumed = tc.cpd(NOISY, 3, max_iter=30, checkpoint=path, callback=seen.append, **SLOW)
    assert 1 < seen[0].iteration <= 4
    np.testing.assert_allclose(resumed.full(), tc.cpd(NOISY, 3, max_iter=30, **SLOW).full())


def test_a_finished_fit_is_returned_without_iterating(path):
    first = tc.cpd(HOLED, 3, checkpoint=path, seed=None)
    again = tc.cpd(HOLED, 3, checkpoint=path, seed=None, callback=pytest.fail)
    np.testing.assert_array_equal(again.full(), first.full())


def test_a_stopped_fit_goes_on_with_a_higher_limit_and_on_another_backend(path, place):
    tc.cpd(NOISY, 3, max_iter=5, checkpoint=path, **SLOW)
    tc.cpd(NOISY, 3, max_iter=12, checkpoint=path, callback=lambda i: i.iteration == 8, **SLOW)
    seen = []
    longer = tc.cpd(place.put(NOISY), 3, max_iter=12, checkpoint=path, callback=seen.append, **SLOW)
    assert [info.iteration for info in seen] == [9, 10, 11, 12]
    whole = tc.cpd(NOISY, 3, max_iter=12, **SLOW)
    np.testing.assert_allclose(longer.report.history, whole.report.history, rtol=1e-8)


@pytest.mark.parametrize(
    "change",
    [
        {"data": NOISY + 1e-3},
        {"data": NOISY[::-1]},
        {"rank": 2},
        {"seed": 1},
        {"method": "lbfgs"},
        {"constraints": "nonnegative"},
    ],
    ids=lambda change: next(iter(change)),
)
def test_the_checkpoint_of_another_fit_is_refused_and_kept(change, path):
    call = {"data": NOISY, "rank": 3, "max_iter": 5, "checkpoint": path, **SLOW}
    tc.cpd(**call)
    content = path.read_bytes()
    with pytest.raises(ValueError, match="belongs to another fit"):
        tc.cpd(**call | change)
    assert path.read_bytes() == content


def test_one_stall_of_the_disk_does_not_suspend_saving(path, monkeypatch):
    seconds, saves = [0.0], []

    def write(path, tree):
        seconds[0] += 0 if saves else 60
        saves.append(path)

    monkeypatch.setattr(checkpoint, "write_tree", write)
    monkeypatch.setattr(checkpoint, "time", SimpleNamespace(perf_counter=lambda: seconds[0]))
    monkeypatch.setattr(checkpoint, "FREE_SECONDS", 0.5)
    tc.cpd(NOISY, 3, max_iter=9, checkpoint=path, **SLOW)
    assert len(saves) == 9


def test_a_file_that_is_no_checkpoint_is_not_overwritten(path):
    tc.mlsvd(NOISY, 2).save(path)
    with pytest.raises(ValueError, match="not a checkpoint"):
        tc.cpd(NOISY, 2, checkpoint=path)
    assert tc.load_model(path).ranks == (2, 2, 2)


def test_bad_paths_are_refused_before_the_fit(path):
    with pytest.raises(FileNotFoundError, match="folder does not exist"):
        tc.cpd(NOISY, 2, checkpoint=path / "deeper")
    with pytest.raises(TypeError, match="checkpoint must be the name of a file"):
        tc.cpd(NOISY, 2, checkpoint=True)
    with pytest.raises(ValueError, match="takes no checkpoint"):
        tc.cpd_batch(NOISY[None], 2, checkpoint=path)
