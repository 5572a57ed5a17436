"""Race tensorcore against TensorLy and pyttb: `python -m benchmarks [--write] [TABLE ...]`."""

import argparse
import os
import platform
import re
import warnings
from importlib.metadata import version
from pathlib import Path

from threadpoolctl import threadpool_info

from . import (
    algebraic,
    complete,
    corners,
    coupled,
    eem,
    incomplete,
    losses,
    network,
    other_models,
    parafac2,
    sparse,
    streaming,
    structured,
    validation,
)

PAGE = Path(__file__).resolve().parents[1] / "docs" / "performance.md"


def machine():
    cpuinfo = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    kernels = {
        f"{p['internal_api']} ({p.get('architecture')})"
        for p in threadpool_info()
        if p["user_api"] == "blas"
    }
    libraries = ", ".join(f"{name} {version(name)}" for name in ("numpy", "tensorly", "pyttb"))
    return (
        f"Measured on {os.cpu_count()} cores of {named[1] if named else platform.machine()} with "
        f"{', '.join(sorted(kernels))}, Python {platform.python_version()}, {libraries}.\n"
    )


TABLES = {
    "machine": machine,
    "sweep": complete.sweeps,
    "cpd": complete.default_cpd,
    "real": complete.not_low_rank,
    "tucker": complete.tucker,
    "backends": complete.backends,
    "memory": complete.memory,
    "dependability": complete.dependability,
    "batch": complete.batches,
    "network": network.tables,
    "missing": incomplete.missing,
    "nonnegative": incomplete.nonnegative,
    "fluorescence": incomplete.fluorescence,
    "constraints": incomplete.other_constraints,
    "parafac2": parafac2.tables,
    "coupled": coupled.tables,
    "algebraic": algebraic.tables,
    "validation": validation.tables,
    "eem": eem.folders,
    "odd": corners.odd_inputs,
    "algebra": corners.algebra,
    "growth": corners.growth,
    "cold": corners.cold_starts,
    "others": other_models.tables,
    "sparse": sparse.sweeps,
    "sparse-memory": sparse.memory,
    "completion": sparse.completion,
    "poisson": losses.poisson,
    "outliers": losses.outliers,
    "stochastic": losses.stochastic,
    "train": structured.train_svd,
    "cross": structured.train_cross,
    "from-models": structured.cp_from_models,
    "out-of-core": streaming.out_of_core,
    "cluster": streaming.cluster_traffic,
}


def publish(name, text):
    """Replace what stands between the table's two markers on the page."""
    page = PAGE.read_text(encoding="utf-8")
    before, opening, rest = page.partition(f"<!-- {name} -->\n")
    _, closing, after = rest.partition(f"<!-- /{name} -->")
    PAGE.write_text(before + opening + text + closing + after, encoding="utf-8")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", help=f"any of {', '.join(TABLES)}; by default all")
    parser.add_argument("--write", action="store_true", help="update docs/performance.md")
    arguments = parser.parse_args()
    if unknown := set(arguments.tables) - set(TABLES):
        parser.error(f"unknown tables: {', '.join(sorted(unknown))}")
    warnings.simplefilter("ignore")
    for name in arguments.tables or TABLES:
        text = TABLES[name]()
        print(text, flush=True)
        if arguments.write:
            publish(name, text)


if __name__ == "__main__":
    main()
