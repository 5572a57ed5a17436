import json
import os
import signal
import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
import pytest
from support import outer_sum

import tensorcore as tc
from benchmarks import gpu
from tensorcore.cli import main
from tensorcore.hardware import Benchmark, campaign, compare, planted
from tensorcore.hardware.isolation import Failure, isolated
from tensorcore.hardware.roofline import Roofline
from tensorcore.hardware.stopwatch import laps
from tensorcore.hardware.tasks import SWEEPS, TASKS, rounding_tolerance
from tensorcore_backends import HOST, registry

SIZE, RANK = 16, 2
TINY = {"size": SIZE, "quick": True}
QUICK = f"bench --quick --size {SIZE} --dtype float32"

FAULTY_BACKEND = """
import os, pathlib, time
from tensorcore_backends.numpy_backend import NumpyBackend

class Faulty(NumpyBackend):
    name = "faulty"

    def devices(self):
        print("a library's chatter")
        return os.abort() if os.environ["FAULT"] == "abort" else ("cpu",)

    def from_host(self, array, device):
        if os.environ["FAULT"] == "memory":
            raise RuntimeError("CUDA out of memory.\\nTried to allocate 4 GiB")
        if os.environ["FAULT"] == "hang":
            pathlib.Path("pid.tmp").write_text(str(os.getpid()))
            os.rename("pid.tmp", "pid")
            time.sleep(60)
        return array * 1.01 if array.ndim == 3 else array
"""

posix_only = pytest.mark.skipif(os.name != "posix", reason="it needs POSIX signals")
pytestmark = pytest.mark.filterwarnings("default::UserWarning")


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def results():
    return tc.benchmark(backends="numpy", dtypes=["float32", "complex128"], **TINY)


@pytest.fixture
def faulty(tmp_path, monkeypatch):
    """Installs a backend, and returns a function that chooses its fault."""
    (tmp_path / "faulty.py").write_text(FAULTY_BACKEND)
    metadata = tmp_path / "faulty-1.0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: faulty\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text("[tensorcore.backends]\nfaulty = faulty:Faulty\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(registry, "_plugins", registry._plugins.__wrapped__)
    return lambda fault: monkeypatch.setenv("FAULT", fault)


@pytest.fixture
def run(capsys):
    return lambda line: (main(line.split()), *capsys.readouterr())


def edited(results, **changes):
    return replace(results, rows=tuple(replace(row, **changes) for row in results.rows))


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True).stdout
    return state.strip()[:1] not in ("", "Z")


def test_every_task_is_timed_and_verified_on_each_backend(place):
    if place.backend.name == "strict":
        pytest.skip("opt_einsum knows no backend of this name")
    found = tc.benchmark(
        backends=place.backend.name, devices=place.device, dtypes="float64", **TINY
    )
    (setup,) = found.setups
    assert setup.place == (place.backend.name, place.device, "float64")
    assert setup.hardware
    assert place.backend.name in setup.versions
    assert [(row.task, row.status, row.message) for row in found.rows] == [
        (task, "ok", "") for task in TASKS
    ]
    assert all(row.seconds > 0 and row.repeats >= 3 for row in found.rows)


def test_rates_follow_from_the_counts_and_whole_fits_have_none(results):
    assert not results.failures
    rows = {(row.dtype, row.task): row for row in results.rows}
    real, double = rows["float32", "sweep"], rows["complex128", "sweep"]
    assert (real.flops, real.bytes) == (4 * SIZE**3 * RANK, 2 * 4 * SIZE**3)
    assert (double.flops, double.bytes) == (4 * real.flops, 4 * real.bytes)
    assert real.gflops == pytest.approx(real.flops / real.seconds / 1e9)
    setup = results.setups[0]
    shares = real.gflops / setup.peak_gflops, real.gbytes / setup.peak_gbytes
    assert real.roofline_share == pytest.approx(max(shares))
    for fit in (rows["float32", "cpd"], rows["float32", "tucker"]):
        assert (fit.flops, fit.gflops, fit.gbytes, fit.roofline_share) == (None,) * 4


def test_the_roofline_is_the_slower_of_two_ceilings():
    roofline = Roofline(gflops=100, gbytes=10)
    assert roofline.floor(flops=10**11, traffic=10**9) == pytest.approx(1)
    assert roofline.floor(flops=10**9, traffic=10**11) == pytest.approx(10)


def test_the_clock_waits_for_every_array_and_sets_the_first_call_apart(monkeypatch):
    clock, costs = [0.0], iter([10, 1, 1, 1])
    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])
    monkeypatch.setattr(HOST, "synchronize", lambda array: clock.insert(0, clock[0] + array.sum()))
    times = laps(lambda: [np.array(next(costs)), np.array(1)], budget=0)
    assert (times.first, times.warm_up, times.warm, times.spread) == (11, 9, [2, 2, 2], 0)


def test_the_references_agree_with_einsum():
    tensor, error, factors = planted.plant(9, 3, "complex128")
    conjugates = [factor.conj() for factor in factors]
    expected = np.einsum("ijk,ir,kr->jr", tensor, conjugates[0], conjugates[2])
    np.testing.assert_allclose(planted.mttkrps(tensor, factors)[1], expected)
    expected = np.einsum("ijk,ia,jb,kc->abc", tensor, *factors)
    np.testing.assert_allclose(planted.projection(tensor, factors), expected)
    np.testing.assert_allclose(list(planted.cp_slabs(factors)), outer_sum(factors))
    assert error == pytest.approx(planted.NOISE, rel=0.5)


@pytest.mark.parametrize("name", TASKS)
def test_each_check_notices_a_result_that_is_one_percent_off(name):
    task, problem = TASKS[name], planted.plant(40, 2, "float32")
    tolerance = task.tolerance or rounding_tolerance("float32")
    right, wrong = (task.call(problem.tensor * scale, problem.factors) for scale in (1, 1.01))
    assert task.error(problem, right) <= tolerance < task.error(problem, wrong)


def test_the_sweep_task_runs_nothing_but_its_sweeps():
    tensor, _, factors = planted.plant(SIZE, RANK, "float32")
    stages = TASKS["sweep"].call(tensor, factors).report.stages
    assert [(stage.name, stage.iterations) for stage in stages] == [("als", SWEEPS)]


def one_item_then(action):
    yield "sent"
    exec(action, {"os": os, "time": time})


@pytest.mark.parametrize(
    ("action", "status", "words"),
    [
        ("1 / 0", "failed", "ZeroDivisionError"),
        ("bytearray(2**60)", "out of memory", "MemoryError"),
        ("os.write(2, b'last words'); os._exit(3)", "failed", "status 3: last words"),
        pytest.param("os.kill(os.getpid(), 9)", "failed", "killed", marks=posix_only),
    ],
)
def test_a_worker_that_ends_badly_keeps_what_it_sent(action, status, words):
    items, failure = isolated(one_item_then, action, timeout=60)
    assert (items, failure.status) == (["sent"], status)
    assert words in failure.message


def test_a_worker_that_hangs_is_stopped():
    assert isolated(one_item_then, "time.sleep(60)", timeout=0.2).failure.status == "timed out"


@pytest.mark.parametrize(
    ("fault", "status"), [("abort", "failed"), ("memory", "out of memory"), ("scale", "wrong")]
)
def test_a_faulty_backend_becomes_rows_without_times(faulty, fault, status):
    faulty(fault)
    found = tc.benchmark(backends="faulty", dtypes="float32", tasks=["mttkrp", "sweep"], **TINY)
    assert [(row.status, row.seconds) for row in found.rows] == [(status, None)] * 2
    assert f"{status}: {found.rows[0].message}" in repr(found)


def test_the_command_goes_on_after_a_failure_and_prints_only_json(faulty, run):
    faulty("memory")
    status, out, err = run(f"{QUICK} --backend faulty,numpy --task mttkrp --json -o a.json")
    printed = json.loads(out, parse_constant=pytest.fail)
    assert status == 0
    assert [row["status"] for row in printed["rows"]] == ["out of memory", "ok"]
    assert printed == json.loads(json.dumps(Benchmark.load("a.json").to_dict()))
    assert err.startswith("tensorcore: warning: 1 of 2 tasks")


def test_the_command_fails_if_no_task_succeeds(faulty, run):
    faulty("memory")
    status, out, err = run(f"{QUICK} --backend faulty")
    assert (status, out.count("out of memory:"), err.count("\n")) == (1, len(TASKS), 1)


@posix_only
@pytest.mark.parametrize("ending", ["SIGINT", "SIGKILL"])
def test_a_worker_does_not_outlive_its_caller(faulty, tmp_path, ending):
    faulty("hang")
    script = (
        "import signal, sys, tensorcore.cli as cli;"
        "signal.signal(signal.SIGINT, signal.default_int_handler); sys.exit(cli.main())"
    )
    command = [sys.executable, "-c", script, *QUICK.split(), "--backend", "faulty"]
    with subprocess.Popen(command, env={**os.environ, "TMPDIR": str(tmp_path)}) as parent:
        started = eventually((tmp_path / "pid").exists)
        parent.send_signal(getattr(signal, ending))
    assert started
    assert parent.returncode == (130 if ending == "SIGINT" else -9)
    assert eventually(lambda: not is_running((tmp_path / "pid").read_text()))


def test_an_unguarded_script_runs_once_and_loads_no_backend(tmp_path):
    (tmp_path / "script.py").write_text(
        "import sys, tensorcore as tc\n"
        "found = tc.benchmark(dtypes='float32', tasks='mttkrp', backends='torch', devices='cpu',"
        " quick=True)\n"
        "print(found.rows[0].status, 'torch' in sys.modules)"
    )
    pytest.importorskip("torch")
    assert subprocess.check_output([sys.executable, "script.py"], text=True) == "ok False\n"


def test_devices_are_chosen_by_kind_or_by_number(monkeypatch):
    offers = {"numpy": ["cpu"], "torch": ["cpu", "cuda:0", "cuda:1"], "cupy": ["cuda:0"]}
    monkeypatch.setattr(campaign, "isolated", lambda _, name, timeout: (offers.get(name, []), None))

    def chosen(backends, devices):
        return [" ".join(pair) for pair in campaign.find_devices(backends, devices, 1)]

    assert len(chosen(None, None)) == 5
    assert chosen(None, "cuda") == ["torch cuda:0", "torch cuda:1", "cupy cuda:0"]
    assert chosen("torch", ["cuda:1", "cpu"]) == ["torch cpu", "torch cuda:1"]
    for backends, devices, words in [
        (None, "cuda:2", "'cuda:2' is not available"),
        ("numpy", "cuda", "numpy has cpu, but not cuda"),
        ("jax", None, "jax is not installed"),
    ]:
        with pytest.raises(ValueError, match=words):
            chosen(backends, devices)


def test_results_survive_their_file(results):
    results.save("a.json")
    assert Benchmark.load("a.json") == results


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda text: text[:50], "not JSON"),
        (lambda text: "[]", "not a benchmark"),
        (lambda text: text.replace('"version": 1', '"version": 2'), "has version 2"),
        (lambda text: text.replace('"rows"', '"lines"'), "damaged"),
        (lambda text: text.replace('"flops": null', '"flops": "many"'), "'flops' is missing or"),
        (lambda text: text.replace('"gflops": null', '"gflops": NaN'), "'gflops' is missing or"),
    ],
)
def test_a_damaged_file_is_named(results, tmp_path, damage, words):
    path = tmp_path / "a.json"
    results.save(path)
    path.write_text(damage(path.read_text()))
    with pytest.raises(ValueError, match=rf"a\.json.*{words}"):
        Benchmark.load(path)


@pytest.mark.parametrize(
    ("seconds", "spread", "verdict"),
    [(0.5, 0, "faster"), (2, 0, "slower"), (1.03, 0, "same"), (1.3, 0.4, "same")],
)
def test_a_change_counts_only_beyond_the_noise(results, seconds, spread, verdict):
    a, b = edited(results, seconds=1, spread=0), edited(results, seconds=seconds, spread=spread)
    assert {(row.speedup, row.verdict) for row in compare(a, b).rows} == {(1 / seconds, verdict)}


def test_a_comparison_keeps_the_rows_that_have_no_partner(results):
    broken = edited(replace(results, rows=results.rows[:1]), status="timed out", seconds=None)
    verdicts = [row.verdict for row in compare(results, broken).rows]
    assert verdicts == ["timed out in B", *["not in B"] * 9]


def test_single_backends_are_compared_with_each_other_but_different_problems_are_not(results):
    other = edited(results, backend="torch", device="cuda:0")
    assert {row.speedup for row in compare(results, other).rows} == {1}
    both = replace(results, rows=results.rows + other.rows)
    assert len(compare(both, both).rows) == 20
    with pytest.raises(ValueError, match="in common"):
        compare(both, edited(results, backend="jax"))
    with pytest.raises(ValueError, match="different problems"):
        compare(results, replace(results, size=99))


def test_the_command_compares_files_and_draws_the_chart(results, run, tmp_path):
    pytest.importorskip("matplotlib")
    edited(results, seconds=3).save("a.json")
    edited(replace(results, rows=results.rows[1:]), seconds=1, spread=0).save("b.json")
    status, out, err = run("bench --compare a.json b.json --chart c.png -o c.json")
    assert (status, out.count("3.00x"), err) == (0, 9, "")
    assert (tmp_path / "c.png").read_bytes().startswith(b"\x89PNG")
    printed = run("bench --compare a.json b.json --json")[1]
    assert json.loads(printed) == json.loads((tmp_path / "c.json").read_text())


def test_the_chart_has_a_bar_for_each_time_and_a_word_for_each_failure(results):
    pyplot = pytest.importorskip("matplotlib.pyplot")
    first, *rest = results.rows
    figure = replace(results, rows=(replace(first, status="wrong", seconds=None), *rest)).plot()
    pyplot.close(figure)
    widths = sorted(bar.get_width() for axes in figure.axes for bar in axes.patches)
    assert widths == pytest.approx(sorted(1e3 * row.seconds for row in rest))
    assert figure.axes[0].texts[0].get_text() == "wrong"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--backend tensorflow", "backends must be one of"),
        ("--backend numpy --device cuda", "not cuda"),
        ("--dtype int8", "dtypes must be one of"),
        ("--task svd", "tasks must be one of"),
        ("--size 3", "size must be at least 8"),
        ("--size many", "invalid int"),
        ("--size 8 --rank 9", "rank must be at most"),
        ("--timeout 0", "timeout must be"),
        ("--timeout nan", "timeout must be"),
        ("-o nowhere/a.json", "folder does not exist"),
        ("--chart a.txt", "suffix of --chart"),
        ("--chart a.png -o a.png", "the same file"),
        ("--compare a.json", "expected 2 arguments"),
        ("--compare a.json missing.json", "missing.json"),
        ("--compare a.json a.json --quick", "--quick has no use"),
        ("--compare a.json a.json -o a.json", "would overwrite"),
    ],
)
def test_bad_input_ends_with_one_line(results, run, options, words):
    results.save("a.json")
    status, out, err = run(f"bench {options}")
    assert status
    assert (out, err.count("\n")) == ("", 1)
    assert words in err


def test_a_chart_without_matplotlib_is_refused_before_the_run(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert "pip install matplotlib" in run("bench --chart a.png")[2]


@pytest.mark.parametrize(
    ("options", "error"),
    [({"dtypes": 32}, TypeError), ({"tasks": []}, ValueError), ({"size": 2.5}, TypeError)],
)
def test_bad_arguments_are_named(options, error):
    with pytest.raises(error, match=next(iter(options))):
        tc.benchmark(**options)


def test_the_gpu_check_measures_each_target():
    pytest.importorskip("tensorly")
    pytest.importorskip("torch")
    place = gpu.Place("torch", "cpu", "float32")
    card, checks = gpu.large_checks(place, gpu.Workload(SIZE, RANK, gpu.TASKS, quick=True))
    assert card
    assert [check.target for check in checks] == ["70%", "3×", "10×", "10×"]
    assert all("GFLOP/s" in check.measured or "against" in check.measured for check in checks)


def test_the_gpu_check_meets_a_target_only_with_a_verified_lead(results):
    ours = replace(results.rows[0], seconds=1.0)
    cases = [
        (ours, gpu.Timing(3.1), None),
        (ours, gpu.Timing(2.9), None),
        (replace(ours, status="wrong", seconds=None), gpu.Timing(9), None),
        (ours, None, Failure("timed out", "")),
    ]
    verdicts = [gpu.lead(row, theirs, 3, failure)[2] for row, theirs, failure in cases]
    assert verdicts == ["met", "missed", "missed", "missed"]
