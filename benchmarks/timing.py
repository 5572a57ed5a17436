"""Stopwatches and Markdown tables."""

import sys
import time
from statistics import geometric_mean
from typing import NamedTuple


class Timing(NamedTuple):
    seconds: float
    reached: bool = True
    """False if the run was cut off short of its target, so that `seconds` is a lower bound."""

    def __str__(self):
        return f"{'' if self.reached else '> '}{1e3 * self.seconds:,.{self.seconds < 0.1:d}f} ms"


def timed(call, repeats=5, budget=2.0):
    """The result of a warm call and its median time, in fewer repeats if they exceed `budget`."""
    time.sleep(0.05)  # until the previous library's worker threads have stopped spinning
    times = []
    while len(times) < 2 or (len(times) <= repeats and sum(times) < budget):
        started = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - started)
    warm = sorted(times[1:])
    return result, Timing(warm[(len(warm) - 1) // 2])


def table(title, header, rows, caption=""):
    lines = [header, ["---"] * len(header), *rows]
    body = "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)
    return "\n\n".join(filter(None, [f"### {title}", caption, body])) + "\n"


def race_table(title, peers, races):
    """`races` holds (case, our timing, the peers' timings). The ratio is to the fastest peer."""
    rows, ratios = [], []
    for case, ours, theirs in races:
        fastest = min(theirs)
        ratios.append(fastest.seconds / ours.seconds)
        rows.append([case, ours, *theirs, f"{'' if fastest.reached else '> '}{ratios[-1]:.1f}×"])
        print(*rows[-1], sep="  ", file=sys.stderr)
    rows.append(["geometric mean", *[""] * (1 + len(peers)), f"**{geometric_mean(ratios):.1f}×**"])
    return table(title, ["case", "tensorcore", *peers, "ratio"], rows)


def times_sign(shape):
    return "×".join(map(str, shape))
