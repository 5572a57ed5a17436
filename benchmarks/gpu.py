"""Check the GPU targets on one NVIDIA card, in under ten minutes: `python -m benchmarks.gpu`."""

import argparse
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from typing import NamedTuple

from tensorcore.hardware import stopwatch
from tensorcore.hardware.campaign import find_devices
from tensorcore.hardware.isolation import child_environment, isolated
from tensorcore.hardware.results import OK, Place
from tensorcore.hardware.tasks import SWEEPS
from tensorcore.hardware.worker import Bench, Workload, measure
from tensorcore_backends import get_backend

from .timing import Timing, table, timed

ROOT = Path(__file__).resolve().parents[1]
LIBRARIES = {"torch": "pytorch", "jax": "jax", "cupy": "cupy"}
"""Each backend's name in TensorLy."""
TASKS = ("sweep", "cpd")
ROOFLINE_SHARE, SWEEP_LEAD, CPD_LEAD = 0.7, 3, 10
WITHIN = 1.001
"""TensorLy has arrived when its error is within this factor of the planted model's."""
TOTAL_SECONDS, SEARCH_SECONDS, LARGE_SECONDS, SMALL_SECONDS = 570, 20, 100, 30
"""Limits for the whole command and for each kind of worker. The tests get what is left."""
MET, MISSED, NOT_RUN = "met", "missed", "not run"


class Check(NamedTuple):
    library: str
    subject: str
    target: str
    measured: str
    verdict: str


def race(place, workload):
    """In a worker: the setup and our rows, then TensorLy's timings on the same array."""
    import tensorly

    tensorly.set_backend(LIBRARIES[place.backend])
    with get_backend(place.backend).computing(place.device):
        bench = Bench.prepare(place, workload)
        yield "setup", bench.describe()
        yield "sweep", bench.row("sweep")
        yield "cpd", (ours := bench.row("cpd"))
        yield "their sweep", their_sweep(bench)
        yield "their random", their_random_start(bench, limit=2 * CPD_LEAD * (ours.seconds or 0))
        # Last, because its SVDs of whole unfoldings may exhaust the time or the memory.
        yield "their default", timed(partial(parafac, bench), repeats=1)[1]


def parafac(bench, **options):
    """Run TensorLy's, and wait for the device."""
    from tensorly import decomposition

    fit = partial(decomposition.parafac, bench.tensor, bench.workload.rank, random_state=0)
    stopwatch.timed(lambda: tuple(fit(**options)))


def their_sweep(bench):
    """The difference between a long and a short run, so that its set-up is left out."""
    short, long = (
        timed(partial(parafac, bench, n_iter_max=count, init="random", tol=0), repeats=3)[1]
        for count in (1, 1 + SWEEPS)
    )
    return Timing((long.seconds - short.seconds) / SWEEPS)


def their_random_start(bench, limit):
    """The median of three starts with line search, each stopped the moment that it arrives."""
    search = partial(parafac, bench, init="random", linesearch=True, tol=1e-300)

    def attempt(seed):
        laps = []

        def watch(model, error):
            arrived = float(error) <= WITHIN * bench.problem.truth_error
            laps.append((time.perf_counter(), arrived))
            return arrived or laps[-1][0] - laps[0][0] > limit

        search(n_iter_max=10**6, random_state=seed, callback=watch)
        return Timing(laps[-1][0] - laps[0][0], reached=laps[-1][1])

    search(n_iter_max=10)  # far enough to compile the line search
    return sorted(map(attempt, range(3)))[1]


def obstacle(failure, *results):
    """Why `results` cannot be judged, if they cannot: one is missing, or is a row that failed."""
    for result in results:
        problem = failure if result is None else result
        if getattr(problem, "status", OK) != OK:
            return f"{problem.status}: {problem.message[:200]}".replace("|", "/")
    return None


def lead(ours, theirs, target, failure):
    """The target, the measurement and the verdict for being `target` times as fast."""
    if reason := obstacle(failure, ours, theirs):
        return f"{target}×", reason, MISSED
    theirs = theirs if isinstance(theirs, Timing) else Timing(theirs.seconds)
    ratio = theirs.seconds / ours.seconds
    measured = (
        f"{'' if theirs.reached else '> '}{ratio:.2f}× ({Timing(ours.seconds)} against {theirs})"
    )
    return f"{target}×", measured, MET if ratio >= target else MISSED


def share_of_roofline(setup, sweep, failure):
    target = f"{ROOFLINE_SHARE:.0%}"
    if reason := obstacle(failure, sweep):
        return target, reason, MISSED
    measured = (
        f"{sweep.roofline_share:.0%} ({sweep.gflops:,.0f} of {setup.peak_gflops:,.0f} GFLOP/s, "
        f"{sweep.gbytes:,.0f} of {setup.peak_gbytes:,.0f} GB/s)"
    )
    return target, measured, MET if sweep.roofline_share >= ROOFLINE_SHARE else MISSED


def large_checks(place, workload):
    """The name of the card, if the worker got that far, and the checks on the large tensor."""
    items, failure = isolated(race, place, workload, timeout=LARGE_SECONDS)
    found = dict(items).get
    setup, sweep, cpd = found("setup"), found("sweep"), found("cpd")
    verdicts = {
        "ALS sweep, share of the roofline": share_of_roofline(setup, sweep, failure),
        "ALS sweep against TensorLy's": lead(sweep, found("their sweep"), SWEEP_LEAD, failure),
        "default `cpd` against TensorLy's default": lead(
            cpd, found("their default"), CPD_LEAD, failure
        ),
        "default `cpd` against TensorLy's random start": lead(
            cpd, found("their random"), CPD_LEAD, failure
        ),
    }
    checks = [Check(place.backend, subject, *rest) for subject, rest in verdicts.items()]
    return setup and setup.hardware, checks


def small_rows(place, workload):
    items, failure = isolated(measure, place, workload, timeout=SMALL_SECONDS)
    return {row.task: row for row in items[1:]}, failure


def small_checks(place, workload, numpy):
    (ours, failure), (theirs, their_failure) = small_rows(place, workload), numpy
    return [
        Check(
            place.backend,
            f"{task} at {workload.size}³ against NumPy",
            *lead(ours.get(task), theirs.get(task), 1, failure or their_failure),
        )
        for task in workload.tasks
    ]


def suite_check(paths, device, seconds):
    check = partial(Check, "all", f"the tests with `--device {device}`", "pass")
    if paths is None:
        return check("skipped", NOT_RUN)
    command = [sys.executable, "-m", "pytest", "-q", "--tb=line", "--device", device, *paths]
    try:
        done = subprocess.run(
            command, cwd=ROOT, env=child_environment(), timeout=seconds,
            stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
        )  # fmt: skip
    except subprocess.TimeoutExpired as stop:
        print((stop.output or b"").decode(errors="replace"), file=sys.stderr)
        return check(f"unfinished after {seconds:.0f} s", MISSED)
    output = done.stdout.decode(errors="replace").strip()
    print(output, file=sys.stderr)
    return check(output.rpartition("\n")[2], MISSED if done.returncode else MET)


def find_places(device):
    """The libraries' places on the first such device, and checks for those that have none."""
    found = find_devices(None, device, SEARCH_SECONDS)
    places, absent = [], []
    for library in LIBRARIES:
        named = next((name for backend, name in found if backend == library), None)
        if named is None:
            absent.append(Check(library, "every target", "", f"it has no {device}", NOT_RUN))
        elif failure := found[library, named]:
            absent.append(Check(library, "every target", "", obstacle(failure, None), MISSED))
        else:
            places.append(Place(library, named, "float32"))
    return places, absent


def parse(argv):
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--device", default="cuda", help="cuda, cuda:N, or cpu for a rehearsal")
    parser.add_argument("--size", type=int, default=1000, help="of the large tensor's modes")
    parser.add_argument("--quick", action="store_true", help="repeat each measurement briefly")
    tests = parser.add_mutually_exclusive_group()
    tests.add_argument("--tests", nargs="+", default=[], metavar="PATH", help="only these tests")
    tests.add_argument("--skip-tests", dest="tests", action="store_const", const=None)
    arguments = parser.parse_args(argv)
    if arguments.size < 10:
        parser.error(f"--size must be at least 10, got {arguments.size}")
    return arguments


def main(argv=None):
    """Print the table. The status is 1 if a target was missed."""
    deadline = time.monotonic() + TOTAL_SECONDS
    arguments = parse(argv)
    size, small_size = arguments.size, min(arguments.size, 100)
    large = Workload(size, min(size // 4, 32), TASKS, arguments.quick)
    small = Workload(small_size, small_size // 10, TASKS, arguments.quick)
    try:
        places, absent = find_places(arguments.device)
    except ValueError as error:
        sys.exit(f"benchmarks.gpu: error: {error}")
    numpy = small_rows(Place("numpy", "cpu", "float32"), small)
    card, checks = None, []
    for place in places:
        print(f"measuring {place}", file=sys.stderr)
        name, found = large_checks(place, large)
        card = card or name
        checks += [*found, *small_checks(place, small, numpy)]
    checks += [*absent, suite_check(arguments.tests, arguments.device, deadline - time.monotonic())]
    title = f"{card or arguments.device}: {size}³ float32 at rank {large.rank}"
    print(table(title, Check._fields, checks))
    return int(any(check.verdict == MISSED for check in checks))


if __name__ == "__main__":
    # Workers import `race` by the name of its module, which must not be __main__.
    from benchmarks import gpu

    sys.exit(gpu.main())
