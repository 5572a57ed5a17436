"""Simulate a fluorescence data set, fit it, compare the fit with the truth, and report."""

from argparse import ArgumentParser, Namespace
from dataclasses import replace
from itertools import permutations
from pathlib import Path

import numpy as np

import tensorcore as tc
from tensorcore_backends import Array

from ..errors import warn
from ..files import as_path, check_writable
from .fitting import add_fit_arguments, check_output, check_target, fit_options
from .output import deliver, print_table
from .validating import report_path

_PEAKS = {"dye A": (350, 280), "dye B": (305, 274), "dye C": (285, 256), "dye D": (380, 300)}
"""Each made-up dye's emission and excitation maxima, in nm."""
_EMISSION = np.arange(250.0, 451.0, 2.0)
_EXCITATION = np.arange(230.0, 331.0, 2.0)
_SAMPLES = 20
_NOISE = 0.02
_QUANTITIES = ("concentrations", "emission", "excitation")
_TITLE = "Simulated fluorescence of four dyes"


def add_arguments(parser: ArgumentParser) -> None:
    add_fit_arguments(parser)
    parser.add_argument(
        "--report", type=as_path, metavar="REPORT.html", help="default: tensorcore-demo.html"
    )


def run(arguments: Namespace) -> None:
    check_output(arguments)
    check_target("--report", arguments.report, [])
    data, truth = simulate()
    fit = tc.cpd(data, truth.rank, **fit_options(arguments))
    recovery = {
        dye: dict(zip(_QUANTITIES, row.tolist(), strict=True))
        for dye, row in zip(_PEAKS, _recovery(truth, fit), strict=True)
    }
    heading = (
        f"CP model of rank {fit.rank} for simulated fluorescence: "
        f"{_SAMPLES} mixtures of {truth.rank} dyes, {_NOISE:.0%} noise"
    )
    model = replace(fit, labels=truth.labels)
    report = _write_report(model, data, arguments.report)
    facts = {"simulated": True, "recovery": recovery, "files": {"report": report} if report else {}}
    deliver(model, arguments, heading, rank=fit.rank, **facts)
    if not arguments.json:
        _print_recovery(recovery)
        if report:
            print(f"\nOpen the report in a browser: {report}")


def _write_report(model: tc.CP, data: Array, path: Path | None) -> str | None:
    from ..analysis import write_report

    path = path or report_path("tensorcore-demo", _TITLE)
    try:
        check_writable(path)
    except OSError as error:  # a read-only folder is no reason for the demo to fail
        warn(f"{path} was not written: {error.strerror}; choose a place with --report")
        return None
    step = f"Simulated {_SAMPLES} mixtures of made-up dyes, and added {_NOISE:.0%} noise."
    write_report(model, path, data, title=_TITLE, steps=[step], ranks=len(_PEAKS) + 1)
    return str(path.absolute())


def simulate() -> tuple[Array, tc.CP]:
    """Noisy samples × emission × excitation intensities, and the model behind them."""
    rng = np.random.default_rng(0)
    emission_peaks, excitation_peaks = np.array(list(_PEAKS.values())).T
    factors = (
        rng.uniform(0, 1, (_SAMPLES, len(_PEAKS))),
        _bands(_EMISSION, emission_peaks, width=0.06),
        _bands(_EXCITATION, excitation_peaks, width=0.05),
    )
    labels = {"sample": None, "emission (nm)": _EMISSION, "excitation (nm)": _EXCITATION}
    truth = tc.CP(None, factors, labels=labels)
    clean = truth.full()
    return clean + rng.normal(0, _NOISE * np.sqrt(np.mean(clean**2)), clean.shape), truth


def _bands(wavelengths: Array, peaks: Array, width: float) -> Array:
    """Bands that are Gaussian in energy, and so trail off toward long wavelengths."""
    return np.exp(-0.5 * ((peaks / wavelengths[:, None] - 1) / width) ** 2)


def _recovery(truth: tc.CP, fit: tc.CP) -> Array:
    """By dye and mode, the correlation of the true column with that of the matching component."""
    rank = truth.rank
    with np.errstate(invalid="ignore"):  # a vanished component correlates with nothing
        pairs = zip(truth.factors, fit.factors, strict=True)
        tables = [np.corrcoef(true.T, found.T)[:rank, rank:] for true, found in pairs]
    correlations = np.nan_to_num(np.abs(np.stack(tables, axis=-1)))
    matchings = (correlations[range(rank), order] for order in permutations(range(rank)))
    return max(matchings, key=np.sum)


def _print_recovery(recovery: dict[str, dict[str, float]]) -> None:
    print("\nCorrelation of the fitted components with the simulated truth")
    rows = {
        dye: "  ".join(f"{value:{len(quantity)}.5f}" for quantity, value in values.items())
        for dye, values in recovery.items()
    }
    print_table({"": "  ".join(_QUANTITIES), **rows})
