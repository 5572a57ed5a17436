import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import draw, host
from threadpoolctl import threadpool_info, threadpool_limits

import tensorcore as tc
from tensorcore_backends import (
    HOST,
    Array,
    backend_of,
    get_backend,
    registry,
    resolve_placement,
    transfer,
)

DTYPES = ["float32", "float64", "complex64", "complex128"]


def test_importing_the_package_loads_nothing_heavy():
    script = "import sys, tensorcore, tensorcore.cli; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    heavy = {"cupy", "dask", "h5py", "jax", "matplotlib", "numba", "scipy", "torch", "xarray"}
    assert "tensorcore" in modules
    assert not heavy.intersection(modules)


def test_a_working_backend_is_listed_with_its_device(place):
    assert place.device in tc.available_backends()[place.backend.name]


def test_a_backend_from_an_entry_point_is_found_by_name_and_by_array():
    pytest.importorskip("array_api_strict")
    strict = get_backend("strict")
    assert backend_of(strict.from_host(np.ones(2), "cpu")) is strict


def test_an_unknown_backend_lists_the_known_ones():
    with pytest.raises(ValueError, match=r"'pytorch' is unknown; .* numpy, torch, cupy, jax"):
        get_backend("pytorch")
    with pytest.raises(TypeError, match="backend must be a name"):
        get_backend(np)


@pytest.mark.parametrize(("name", "package"), [("torch",) * 2, ("jax",) * 2, ("cupy", "cupy-cuda")])
def test_a_missing_library_says_what_to_install(monkeypatch, name, package):
    monkeypatch.delitem(registry._by_name, name, raising=False)
    monkeypatch.delitem(sys.modules, f"tensorcore_backends.{name}_backend", raising=False)
    monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(ValueError, match=f"pip install {package}"):
        get_backend(name)
    assert name not in tc.available_backends()


def offer_gpus(monkeypatch, having):
    for name in tc.available_backends():
        devices = ("cpu", "cuda:0", "cuda:1") if name in having else ("cpu",)
        monkeypatch.setattr(get_backend(name), "devices", lambda devices=devices: devices)


def test_cuda_never_falls_back_to_the_cpu(monkeypatch):
    offer_gpus(monkeypatch, having=[])
    for backend in (None, *tc.available_backends()):
        with pytest.raises(ValueError, match=r"'cuda' is not available.*CUDA build"):
            resolve_placement(HOST, "cpu", backend, "cuda")


def test_cuda_alone_takes_the_first_library_that_has_it(monkeypatch):
    for library in ("torch", "jax"):
        pytest.importorskip(library)
    offer_gpus(monkeypatch, having=["jax"])
    assert resolve_placement(HOST, "cpu", None, "cuda") == (get_backend("jax"), "cuda:0")
    offer_gpus(monkeypatch, having=["jax", "torch"])
    assert resolve_placement(HOST, "cpu", None, "cuda:1") == (get_backend("torch"), "cuda:1")
    assert resolve_placement(get_backend("jax"), "cpu", None, "cuda")[0].name == "jax"
    with pytest.raises(ValueError, match="'cuda:2' is not available"):
        resolve_placement(HOST, "cpu", None, "cuda:2")


@pytest.mark.parametrize("dtype", DTYPES)
def test_transfers_keep_values_and_dtype_for_any_layout(place, dtype):
    X = draw(np.random.default_rng(0), (3, 4, 5), dtype)
    for array in (X, X.T, X[::-1, ::2], np.broadcast_to(X[0], X.shape)):
        moved = transfer(array, *place)
        assert place.holds(moved)
        assert_array_equal(transfer(moved, HOST, "cpu"), array, strict=True)


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_singular_system_spoils_only_its_own_solution(place, dtype):
    rng = np.random.default_rng(0)
    matrices, rhs = draw(rng, (4, 3, 3), dtype), draw(rng, (4, 3, 2), dtype)
    matrices[1], matrices[2] = 0, 1
    with place.computing():
        solutions = host(place.backend.solve(*place.put((matrices, rhs))))
        inverses = host(place.backend.invert(place.put(matrices)))
    for result, expected in ((solutions, rhs[::3]), (inverses, [np.eye(3)] * 2)):
        assert result.dtype == dtype
        assert np.isfinite(result).all(axis=(1, 2)).tolist() == [True, False, False, True]
        assert_allclose(matrices[::3] @ result[::3], expected, atol=1e-4)


@pytest.mark.parametrize(("start", "limit", "end"), [(1, 9, 16), (1, 2, 4), (32, 1, 64)])
def test_repeat_runs_once_and_then_until_done_or_the_limit(place, start, limit, end):
    def doubling(values):
        return place.backend.repeat(lambda x: x * 2, values, limit, lambda x: x > 10)

    with place.computing():
        result = host(place.backend.compile(doubling)(place.put(np.array([start, 100.0]))))
    # Accelerators may run all the rounds.
    assert result[0] in ([end] if place.device == "cpu" else [end, start * 2**limit])


class Pair(NamedTuple):
    values: Array
    positive: Array


def sort_on_host(values, shift):
    assert type(values) is np.ndarray
    return Pair(np.sort(values, axis=1) + shift, values.real > 0)


@pytest.mark.parametrize("dtype", DTYPES)
def test_host_calls_inside_compiled_steps_lose_no_bits(place, dtype):
    def step(like, shift):
        return place.backend.call_on_host(sort_on_host, like, like.values * 2, shift)

    values = draw(np.random.default_rng(0), (3, 4), dtype)
    with place.computing():
        like = place.put(Pair(values, values.real > 0))
        result = place.backend.compile(step)(like, place.put(values[0]))
    assert place.holds(result.values)
    for found, expected in zip(host(result), sort_on_host(values * 2, values[0]), strict=True):
        assert_array_equal(found, expected, strict=True)


def test_jax_compiles_once_for_new_arrays_and_floats():
    pytest.importorskip("jax")
    backend, traces = get_backend("jax"), []

    def scaled(array, factor):
        traces.append(array.shape)
        return array * factor

    for factor in (2.0, 3.0):
        assert backend.compile(scaled)(backend.xp.ones(2), factor).tolist() == [factor] * 2
    assert traces == [(2,)]


def torch_settings(torch):
    """Every view of the precision of products. The older ones raise where the two kinds differ."""
    return (
        torch.get_float32_matmul_precision(),
        torch.backends.cuda.matmul.allow_tf32,
        torch.backends.cuda.matmul.fp32_precision,
        torch.backends.mkldnn.matmul.fp32_precision,
    )


@pytest.fixture(params=[None, "highest", "high", "medium"])
def torch(request):
    """PyTorch, with a precision of products that its user chose."""
    torch = pytest.importorskip("torch")
    precision, _, cuda, cpu = torch_settings(torch)
    if request.param:
        torch.set_float32_matmul_precision(request.param)
    yield torch
    torch.set_float32_matmul_precision(precision)
    torch.backends.cuda.matmul.fp32_precision = cuda
    torch.backends.mkldnn.matmul.fp32_precision = cpu


@pytest.mark.parametrize("precision", ["highest", "fast"])
def test_torch_settings_are_overridden_and_then_restored(torch, precision):
    before = torch_settings(torch)
    with torch.autocast("cpu"):
        with get_backend("torch").computing("cpu", precision):
            assert (torch.backends.cuda.matmul.fp32_precision == "tf32") == (precision == "fast")
            assert (torch.eye(2) @ torch.eye(2)).dtype == torch.float32
        assert torch.is_autocast_enabled("cpu")
    assert torch_settings(torch) == before


def test_a_precision_that_torch_inherits_stays_inherited():
    torch = pytest.importorskip("torch")
    before = torch_settings(torch)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.backends, "fp32_precision", "tf32")
        with get_backend("torch").computing("cpu"):
            assert torch.backends.cuda.matmul.fp32_precision == "ieee"
        assert torch.backends.cuda.matmul.fp32_precision == "tf32"
    assert torch_settings(torch) == before


def test_settings_are_restored_after_an_error(torch):
    before = torch_settings(torch)
    with pytest.raises(ValueError, match="columns"):
        tc.khatri_rao([torch.ones(2, 2), torch.ones(2, 3)])
    assert torch_settings(torch) == before


def test_overlapping_threads_keep_exact_products_and_restore_settings(torch):
    before, together = torch_settings(torch), threading.Barrier(4, timeout=30)

    def lowered(precision):
        together.wait()
        with get_backend("torch").computing("cpu", precision):
            together.wait()
            return torch.backends.cuda.matmul.fp32_precision == "tf32"

    with ThreadPoolExecutor(4) as pool:
        rounds = np.reshape(list(pool.map(lowered, ["highest", "fast"] * 20)), (-1, 2))
    assert not rounds[:, 0].any()
    assert torch_settings(torch) == before


def test_jax_computes_in_64_bits_without_switching_other_threads():
    jax = pytest.importorskip("jax")

    def default_dtype():
        return jax.numpy.ones(1).dtype

    with get_backend("jax").computing("cpu"), ThreadPoolExecutor(1) as pool:
        assert default_dtype() == "float64"
        assert pool.submit(default_dtype).result() == "float32"
    assert default_dtype() == "float32"
    assert jax.config.jax_default_matmul_precision is None


def test_blas_gets_its_threads_back():
    def counts():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    with threadpool_limits(2, "blas"):
        before = counts()
        with HOST.fitting():
            with HOST.fitting():
                assert 1 in counts()
            assert 1 in counts()
        assert counts() == before


def test_threads_use_different_backends_at_once():
    rng = np.random.default_rng(0)
    model = tc.CP(None, [draw(rng, (size, 2)) for size in (3, 4, 5)])
    with ThreadPoolExecutor(4) as pool:
        names = list(tc.available_backends()) * 5
        for tensor in pool.map(lambda name: host(model.to(name).full()), names):
            assert_allclose(tensor, model.full(), atol=1e-13, rtol=0, strict=True)
