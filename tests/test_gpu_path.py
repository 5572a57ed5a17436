"""What a CPU can check of the way to a GPU: reads, transfers, compilations and replays."""

import gc
import importlib.util
import logging
import sys
import threading
from contextlib import nullcontext
from itertools import groupby
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import draw, host, planted

import tensorcore as tc
from tensorcore.constraints import L1, Basis, Bounded, Fixed, Orthogonal, Ridge, Simplex, Zeros
from tensorcore.solvers import driver
from tensorcore.solvers.compression import SMALL
from tensorcore_backends import HOST, get_backend, map_arrays

RNG = np.random.default_rng(0)
X = planted((24, 7, 6), 3, noise=0.3)[0]
HOLED = np.where(RNG.random(X.shape) < 0.2, np.nan, X)
STACK, HOLED_STACK = np.stack([X, X**2, -X]), np.stack([HOLED, HOLED**2, -HOLED])
LARGE = planted((56, 52, 48), 3, noise=0.1)[0]
LARGE_HOLED = np.where(RNG.random(LARGE.shape) < 0.2, np.nan, LARGE)
ONE_HOLE = np.where(np.arange(X.size).reshape(X.shape) == 5, np.nan, X)
PLAIN = {"init": "random", "starts": 1}


# Steps read no values


def assert_steps_read_no_values(monkeypatch, fit, *arguments, **options):
    """Repeat each run of a fit on PyTorch's meta device, which has no values to read."""
    torch = pytest.importorskip("torch")
    run, shapes = driver.run, []

    def on_meta(solver, problem, starts, *others):
        for exact in (False, True):
            given = problem._replace(exact=exact), driver.stack_points(starts)
            blind, point = map_arrays(lambda a: torch.tensor(np.array(a), device="meta"), given)
            state = solver.step(blind, solver.begin(blind, point))
            shapes.append((state.objective.shape, (len(starts),)))
        return run(solver, problem, starts, *others)

    monkeypatch.setattr(driver, "run", on_meta)
    fit(*arguments, **options, **PLAIN, tol=0, max_iter=1)
    assert shapes
    assert all(found == expected for found, expected in shapes)


@pytest.mark.parametrize("method", ["als", "gauss-newton", "lbfgs"])
@pytest.mark.parametrize(
    ("fit", "data", "weights"),
    [
        (tc.cpd, X, None),
        (tc.cpd, ONE_HOLE, None),
        (tc.cpd, HOLED, 1 + RNG.random(X.shape)),
        (tc.cpd_batch, STACK, None),
        (tc.cpd_batch, HOLED_STACK, None),
    ],
    ids=["dense", "one hole", "weighted", "stack", "stack with holes"],
)
def test_a_cp_step_reads_no_values(monkeypatch, method, fit, data, weights):
    assert_steps_read_no_values(monkeypatch, fit, data, 2, method=method, entry_weights=weights)


@pytest.mark.parametrize(
    "constraint",
    [
        "nonnegative",
        Bounded(-1, 1),
        L1(0.1),
        Ridge(0.1),
        Zeros(np.eye(24, 2, dtype=bool)),
        Fixed(RNG.random((24, 2))),
        Basis(RNG.random((24, 4))),
        Simplex(),
        Orthogonal(),
        ["nonnegative", Orthogonal()],
    ],
    ids=lambda constraint: type(constraint).__name__,
)
@pytest.mark.parametrize("data", [X, HOLED], ids=["dense", "holed"])
def test_a_constrained_step_reads_no_values(monkeypatch, data, constraint):
    assert_steps_read_no_values(monkeypatch, tc.cpd, data, 2, constraints={0: constraint})


@pytest.mark.parametrize(
    ("fit", "data", "constraints"),
    [(tc.tucker, HOLED, None), (tc.tucker, X, "nonnegative"), (tc.tucker_batch, HOLED_STACK, None)],
    ids=["holed", "nonnegative", "stack with holes"],
)
def test_a_tucker_step_reads_no_values(monkeypatch, fit, data, constraints):
    assert_steps_read_no_values(monkeypatch, fit, data, 2, constraints=constraints)


# JAX compiles once


@pytest.mark.parametrize(
    ("fit", "shape", "options"),
    [
        (tc.cpd, (13, 5, 17), {"method": "als", **PLAIN}),
        (tc.cpd, LARGE.shape, {}),
        (tc.tucker, (53, 47, 59), {}),
        (tc.cpd_batch, (3, 11, 5, 7), PLAIN),
    ],
    ids=["als", "cpd", "tucker", "cpd_batch"],
)
def test_a_second_fit_of_the_same_shape_compiles_nothing(caplog, fit, shape, options):
    jax = pytest.importorskip("jax")

    def compilations(seed):
        caplog.clear()
        data = planted(shape, 3, noise=0.1, seed=seed, weights=np.array([3, 2, 0.1]))[0]
        with jax.log_compiles(), caplog.at_level(logging.WARNING):
            fit(data, 2, seed=seed, tol=10.0 ** -(4 + seed), backend="jax", **options)
        return [message for message in caplog.messages if message.startswith("Compiling")]

    assert compilations(seed=0)
    assert not compilations(seed=1)


# A backend that claims a GPU


@pytest.fixture
def gpu(monkeypatch):
    """The strict backend as "cuda:0", with a log of ("up" or "down" or "step", entries)."""
    backend, log = get_backend("strict"), []
    upload, download = backend.from_host, backend.to_host

    def logged(kind, function):
        def call(first, *others):
            log.append((kind, getattr(first, "size", 0)))
            return function(first, *others)

        return call

    def unlogged(routine):
        return lambda *arrays: upload(routine(*map(download, arrays)), "cuda:0")

    replacements = {
        "devices": lambda: ("cuda:0",),
        "device_of": lambda array: "cuda:0",
        "from_host": logged("up", upload),
        "to_host": logged("down", download),
        "solve": unlogged(HOST.solve),
        "invert": unlogged(HOST.invert),
    }
    for name, replacement in replacements.items():
        monkeypatch.setitem(vars(backend), name, replacement)
    monkeypatch.setattr(driver, "_step", logged("step", driver._step))
    return SimpleNamespace(backend=backend, log=log, options={"backend": "strict"})


LARGE_FITS = {
    "cpd": lambda **where: tc.cpd(LARGE, 3, **where),
    "nonnegative": lambda **where: tc.cpd(np.abs(LARGE), 1, constraints="nonnegative", **where),
    "missing": lambda **where: tc.cpd(LARGE_HOLED, 3, **where),
    "tucker": lambda **where: tc.tucker(LARGE, 3, **where),
    "mlsvd": lambda **where: tc.mlsvd(LARGE, 3, **where),
    "cpd_batch": lambda **where: tc.cpd_batch(LARGE.reshape(4, 14, 52, 48), 3, **where),
}


@pytest.mark.parametrize("name", LARGE_FITS)
def test_large_data_cross_once_and_give_the_result_of_the_cpu(gpu, name):
    assert LARGE.size > SMALL
    model = LARGE_FITS[name](**gpu.options)
    assert [event for event in gpu.log if event[1] > LARGE.size / 8] == [("up", LARGE.size)]
    assert_allclose(model.full(), LARGE_FITS[name]().full(), atol=1e-3)


def test_data_on_the_device_stay_there_and_so_does_the_model(gpu):
    data = gpu.backend.from_host(LARGE, "cuda:0")
    gpu.log.clear()
    model = tc.cpd(data, 3)
    assert max(entries for _, entries in gpu.log) < LARGE.size / 8
    assert all(map(gpu.backend.owns, (model.weights, *model.factors)))


def steps_between_reads(log):
    return [len(list(run)) for kind, run in groupby(kind for kind, _ in log) if kind == "step"]


def test_the_queue_is_drained_once_per_stride(gpu):
    options = {"method": "als", "tol": 0, "max_iter": 27, **PLAIN}
    report = tc.cpd(X, 2, **options, **gpu.options).report
    assert steps_between_reads(gpu.log) == [1, 1, 2, 4, driver.GPU_STRIDE, driver.GPU_STRIDE, 3]
    assert report.history == pytest.approx(tc.cpd(X, 2, **options).report.history)


def test_a_callback_is_never_behind_the_device(gpu):
    tc.cpd(X, 2, method="als", callback=lambda info: info.iteration == 5, **PLAIN, **gpu.options)
    assert steps_between_reads(gpu.log) == [1] * 5


def test_a_confirmed_start_costs_one_sweep_over_the_data(gpu):
    last = tc.cpd(LARGE, 3, **gpu.options).report.stages[-1]
    assert (last.device, last.iterations) == ("cuda:0", 1)


@pytest.mark.parametrize("seed", range(4))
def test_a_fit_stops_within_a_stride_of_where_the_cpu_does(gpu, seed):
    options = {"method": "als", "tol": 1e-9, "seed": seed, **PLAIN}
    there, here = (tc.cpd(X, 4, **options, **where).report for where in (gpu.options, {}))
    assert 0 <= there.iterations - here.iterations < driver.GPU_STRIDE


@pytest.mark.parametrize(("data", "crossings"), [(X, 0), (HOLED, 1)], ids=["dense", "holed"])
def test_too_little_memory_means_blocks_or_a_quick_refusal(gpu, monkeypatch, data, crossings):
    free = (1 + crossings) * X.nbytes
    monkeypatch.setitem(vars(gpu.backend), "free_memory", lambda device: free)
    with pytest.raises(MemoryError, match=r"GB more on cuda:0, .* free; use dtype="):
        tc.block_term(data, (1, 1), **gpu.options)
    assert gpu.log == [("up", X.size)] * crossings
    gpu.log.clear()
    streamed = tc.cpd(data, 2, starts=1, **gpu.options).report
    assert streamed.relative_error == pytest.approx(tc.cpd(data, 2).report.relative_error)
    assert max(size for _, size in gpu.log[crossings:]) < X.size


@pytest.mark.parametrize(
    ("data", "options", "offered"),
    [
        (X, {"method": "als"}, True),
        (X, {"method": "als", "constraints": "nonnegative"}, True),
        (X, {"method": "als", "constraints": {0: Orthogonal()}}, False),
        (X, {"method": "gauss-newton"}, False),
        (HOLED, {"method": "als"}, False),
    ],
)
def test_only_plain_sweeps_are_offered_for_replay(gpu, monkeypatch, data, options, offered):
    replayed = MagicMock(side_effect=lambda step, template, unknowns: step)
    monkeypatch.setitem(vars(gpu.backend), "replayed", replayed)
    tc.cpd(data, 2, tol=0, max_iter=1, **options, **PLAIN, **gpu.options)
    assert [call.kwargs for call in replayed.mock_calls] == [{"unknowns": 2}] * offered


def test_contract_needs_only_the_einsum_of_a_plugin(monkeypatch):
    backend, matrix = get_backend("strict"), X[0]
    placed = backend.from_host(matrix, "cpu")
    with pytest.raises(TypeError, match="contract needs einsum, which the strict backend lacks"):
        tc.contract("ij,kj->ik", placed, placed)

    def einsum(subscripts, *arrays):
        return backend.from_host(np.einsum(subscripts, *host(arrays)), "cpu")

    monkeypatch.setattr(backend.xp, "einsum", einsum, raising=False)
    assert_allclose(host(tc.contract("ij,kj->ik", placed, placed)), matrix @ matrix.T)


# CUDA graphs, with stand-ins


@pytest.fixture
def graphs(monkeypatch):
    pytest.importorskip("torch")
    from tensorcore_backends import cuda_graph

    monkeypatch.setattr(cuda_graph, "_FAILED", threading.Event())
    return cuda_graph


def fibonacci(state):
    """Like a solver's, its result holds one of its inputs."""
    return state[1], state[0] + state[1]


def trajectory(graphs, step):
    state = tuple(graphs.torch.ones(2, 3, dtype=graphs.torch.int64))
    states = [state := step(state) for _ in range(2 * graphs.EAGER_STEPS)]
    return np.array(host(states)).tolist()


def test_replays_continue_the_run_and_spare_earlier_states(graphs, monkeypatch):
    graph = MagicMock()

    def capture(work, device):
        output = work()
        graph.replay.side_effect = lambda: map_arrays(graphs.torch.Tensor.copy_, output, work())
        return graph, output

    monkeypatch.setattr(graphs, "_capture", capture)
    assert trajectory(graphs, graphs.Replayed(fibonacci, "cpu")) == trajectory(graphs, fibonacci)
    assert graph.replay.call_count == graphs.EAGER_STEPS + 1


def test_a_failed_recording_is_ended_and_never_tried_again(graphs, monkeypatch):
    cuda = MagicMock()
    graph = cuda.CUDAGraph.return_value
    graph.capture_end.side_effect = [RuntimeError("invalid capture"), None]
    monkeypatch.setattr(graphs.torch, "cuda", cuda)
    monkeypatch.setattr(graphs, "_side_stream", cuda.Stream)
    for _ in range(2):
        eager = trajectory(graphs, graphs.Replayed(fibonacci, "cpu"))
        assert eager == trajectory(graphs, fibonacci)
    # The second recording is the trivial one that releases the random generator.
    assert [call[0] for call in graph.method_calls] == ["capture_begin", "capture_end"] * 2
    assert cuda.current_stream.return_value.wait_stream.call_count == 2
    assert gc.isenabled()


def test_only_small_steps_suit_a_graph(graphs):
    assert graphs.suits_a_graph(10**6, graphs.MOST_UNKNOWNS)
    assert not graphs.suits_a_graph(10**6, graphs.MOST_UNKNOWNS + 1)
    assert not graphs.suits_a_graph(graphs.MOST_ENTRIES, 2)


# The CuPy backend's own arithmetic, with NumPy in CuPy's place


class OnDevice(np.ndarray):
    device = nullcontext()


@pytest.fixture
def cupy_like(monkeypatch):
    import array_api_compat

    for name in ("cupy", "cupy._core", "cupyx", "array_api_compat.cupy"):
        monkeypatch.setitem(sys.modules, name, MagicMock(linalg=np.linalg))
    monkeypatch.setattr(array_api_compat, "cupy", np, raising=False)
    spec = importlib.util.find_spec("tensorcore_backends.cupy_backend")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module._LONGEST_LINE = 4
    return module.CupyBackend()


STACKS = [((), ()), ((1,), ()), ((1, 1), (1,)), ((3,), (3,)), ((3,), ()), ((3, 1), (1, 2))]


@pytest.mark.parametrize(("left_stack", "right_stack"), STACKS)
def test_cupy_products_are_plain_products(cupy_like, left_stack, right_stack):
    left, right = draw(RNG, (*left_stack, 2, 5)), draw(RNG, (*right_stack, 9, 5)).mT
    for layout in (right, right.copy()):
        assert_allclose(cupy_like.matmul(left, layout), left @ right, strict=True)


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("shape", [(9,), (2, 3, 9), (2, 0)])
def test_cupy_inner_products_conjugate_and_add_up_their_parts(cupy_like, shape, dtype):
    left, right = (draw(RNG, shape, dtype).view(OnDevice) for _ in range(2))
    for other in (left, right):
        assert_allclose(cupy_like.inner(left, other), np.vecdot(left, other))


@pytest.mark.parametrize("members", [1, 3])
def test_cupy_eigenvectors_keep_their_stack(cupy_like, members):
    grams = X[:members] @ X[:members].mT
    assert_allclose(cupy_like.eigenvectors(grams), np.linalg.eigh(grams)[1], strict=True)


# PyTorch and JAX


def test_torch_multiplies_members_into_a_shared_stack():
    torch = pytest.importorskip("torch")
    left, right = draw(RNG, (3, 1, 2, 7)), X[None]
    found = get_backend("torch").matmul(torch.tensor(left), torch.tensor(right))
    assert_allclose(found.numpy(), left @ right, strict=True)


def test_a_detached_tensor_can_leave_through_dlpack():
    torch = pytest.importorskip("torch")
    values = draw(RNG, (3, 2), "complex128")
    lazy = torch.tensor(values, requires_grad=True).conj()
    assert_allclose(np.from_dlpack(get_backend("torch").detach(lazy)), values.conj())


def test_jax_may_be_confined_to_its_gpus(monkeypatch):
    jax = pytest.importorskip("jax")
    from tensorcore_backends.jax_backend import _devices

    card = SimpleNamespace(platform="gpu")
    monkeypatch.setattr(jax, "local_devices", MagicMock(side_effect=[[card], RuntimeError()]))
    assert _devices.__wrapped__() == {"cuda:0": card}
