"""Dask arrays on a real cluster of two worker processes, on the loopback interface."""

import os
import signal
from functools import partial

import numpy as np
import pytest
import xarray as xr
from support import planted, true_error

import tensorcore as tc

distributed = pytest.importorskip("distributed")
da = pytest.importorskip("dask.array")

from benchmarks.streaming import bytes_per_sweep, local_client  # noqa: E402

X = planted((48, 40, 36), 3, noise=0.1)[0]
HOLED = np.where(np.random.default_rng(0).random(X.shape) < 0.2, np.nan, X)


@pytest.fixture(scope="module")
def client():
    with local_client() as client:
        yield client


@pytest.mark.parametrize(
    ("fit", "array", "weights"),
    [(tc.cpd, X, None), (tc.tucker, X, None), (tc.cpd, HOLED, np.linspace(1, 2, 40)[:, None])],
    ids=["cpd", "tucker", "weighted"],
)
def test_two_workers_give_the_fit_in_memory(client, fit, array, weights):
    data = xr.DataArray(da.from_array(array, (16, (15, 25), 36)), dims=list("abc"))
    model, reference = (fit(given, 3, entry_weights=weights) for given in (data, array))
    assert "on the cluster" in model.report.stages[0].name
    assert type(model.factors[0]) is np.ndarray
    assert list(model.labels) == list("abc")
    assert model.report.relative_error == pytest.approx(reference.report.relative_error, rel=1e-5)
    assert true_error(reference.full(), model) < 1e-3


def test_a_worker_adds_up_its_groups_of_blocks(client, monkeypatch):
    monkeypatch.setattr("tensorcore.data.cluster.GROUP_BYTES", X.nbytes // 8)
    model = tc.mlsvd(da.from_array(X, (8, 20, 36)), 3, method="svd")
    assert model.report.relative_error == pytest.approx(tc.tucker(X, 3).report.relative_error)


def test_traffic_follows_the_factors_and_not_the_volume(client):
    small, large = (bytes_per_sweep(client, side, rank=4, sweeps=3) for side in (40, 160))
    assert large < 4 * small  # for 64 times the volume
    assert large < 8 * 160**3 / 100


def test_a_failing_block_raises_its_error(client):
    def unreadable(block):
        raise OSError("the disk is gone")

    with pytest.raises(OSError, match="the disk is gone"):
        tc.cpd(da.from_array(X, 24).map_blocks(unreadable, meta=X), 3)


def test_a_worker_may_die_midway(client):
    data = da.from_array(X, (8, 40, 36)).persist()
    distributed.wait(data)
    held = client.has_what()
    victim = client.run(os.getpid)[max(held, key=lambda worker: len(held[worker]))]

    def kill(info):
        if info.iteration == 2:
            os.kill(victim, signal.SIGTERM if os.name == "nt" else signal.SIGKILL)

    fit = partial(tc.cpd, rank=3, method="als", init="random", tol=0, max_iter=5)
    assert fit(data, callback=kill).full() == pytest.approx(fit(X).full())
    assert victim not in client.run(os.getpid).values()
