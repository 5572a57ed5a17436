"""Data that do not fit: a large file under a memory limit, and a Dask cluster's traffic.

`python -m benchmarks.streaming GIGABYTES` runs the file's table alone, at another size.
"""

import logging
import multiprocessing
import re
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np

import tensorcore as tc

from .timing import table, times_sign

RANK = 10
FITS = {
    "cpd": (tc.cpd, {}),
    "cpd, nonnegative": (tc.cpd, {"constraints": "nonnegative"}),
    "tucker": (tc.tucker, {}),
    "mlsvd": (tc.mlsvd, {}),
}


def write_planted(path, side):
    """Nonnegative factors and 10% noise, a slice at a time."""
    rng = np.random.default_rng(0)
    first, second, third = rng.random((3, side, RANK)) ** 2
    noise = 0.1 * np.sqrt(
        np.sum(first.T @ first * (second.T @ second) * (third.T @ third)) / side**3
    )
    with path.open("wb") as file:
        header = {"descr": "<f8", "fortran_order": False, "shape": (side,) * 3}
        np.lib.format.write_array_header_1_0(file, header)
        for row in first:
            file.write((second * row) @ third.T + noise * rng.standard_normal((side, side)))


def measured_fit(path, name, limit):
    """The error, the seconds, the passes and this process's peak resident bytes (on Linux)."""
    data = np.load(path, mmap_mode="r" if limit else None)
    fit, options = FITS[name]
    started = time.perf_counter()
    report = fit(data, RANK, memory_limit=limit, **options).report
    seconds = time.perf_counter() - started
    passes = sum(map(int, re.findall(r"\((\d+) pass", " ".join(s.name for s in report.stages))))
    peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return report.relative_error, seconds, passes, 1024 * int(peak[1])


def in_a_child(*arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measured_fit, *arguments).result()


def out_of_core(gigabytes=8.0):
    side, limit, rows = round((gigabytes * 1e9 / 8) ** (1 / 3)), int(gigabytes * 1e9 / 4), []
    with tempfile.TemporaryDirectory() as folder:
        write_planted(path := Path(folder) / "planted.npy", side)
        for name in FITS:
            error, seconds, passes, peak = in_a_child(path, name, limit)
            reference, whole_seconds, _, whole_peak = in_a_child(path, name, None)
            streamed = [passes, f"{seconds:.1f} s", f"{peak / 1e9:.2f} GB", f"{error:.9f}"]
            whole = [f"{whole_seconds:.1f} s", f"{whole_peak / 1e9:.2f} GB", f"{reference:.9f}"]
            rows.append([name, *streamed, *whole])
    header = ["fit", "passes", "time", "peak RSS", "error"]
    return table(
        f"A file of {gigabytes:g} GB with memory_limit={limit / 1e9:g} GB",
        [*header, *(f"{column} in memory" for column in header[2:])],
        rows,
        f"{times_sign((side,) * 3)} doubles, rank {RANK}, 10% noise, as a memory-mapped .npy that "
        "the operating system may have cached. Times in memory leave out loading.",
    )


@contextmanager
def local_client():
    from distributed import Client, LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": logging.CRITICAL}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as c,
    ):
        yield c


def _count_bytes():
    """What this process has written to Dask's connections since the first call."""
    from distributed.comm.tcp import TCP

    if not hasattr(TCP, "written"):
        write, TCP.written = TCP.write, 0

        async def counting(self, message, *arguments, **options):
            size = await write(self, message, *arguments, **options)
            # Heartbeats follow the clock, not the fit.
            beat = isinstance(message, dict) and any(
                "heartbeat" in str(key) for key in _words(message)
            )
            TCP.written += 0 if beat else size
            return size

        TCP.write = counting
    return TCP.written


def _words(message):
    return [*message, message.get("op")]


def bytes_per_sweep(client, side, rank, sweeps):
    """Over all connections between the client, the scheduler and the workers, for 8 blocks."""
    import dask.array

    data = dask.array.random.default_rng(0).random((side,) * 3, chunks=side // 2).persist()
    counts = []

    def count(info):
        if info.iteration in (1, 1 + sweeps):
            counts.append(_count_bytes() + sum(client.run(_count_bytes).values()))

    tc.cpd(data, rank, method="als", init="random", tol=0, max_iter=1 + sweeps, callback=count)
    return (counts[1] - counts[0]) / sweeps


def cluster_traffic():
    with local_client() as client:
        moved = {side: bytes_per_sweep(client, side, RANK, 5) for side in (100, 200, 400)}
    rows = [
        [
            times_sign((n,) * 3),
            f"{8 * n**3 / 1e6:,.0f} MB",
            f"{24 * n * RANK / 1e3:.0f} kB",
            f"{b / 1e3:.0f} kB",
        ]
        for n, b in moved.items()
    ]
    return table(
        "Bytes moved in an ALS sweep on two Dask workers",
        ["shape", "tensor", "factors", "moved per sweep"],
        rows,
        f"Rank {RANK}. All connections count, so what passes through the scheduler counts twice.",
    )


if __name__ == "__main__":
    print(out_of_core(float(sys.argv[1])))
