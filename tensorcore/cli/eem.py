"""Correct a folder of fluorescence matrices, fit and check a model, and write its report."""

from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tensorcore as tc

from ..files import as_path, check_writable
from .eem_options import add_preparation_arguments, preparation_options, with_flags
from .fitting import check_target, fit_options
from .validating import add_choice_arguments, add_validation_arguments, chosen_ranks, conclude

if TYPE_CHECKING:
    from ..analysis import Analysis

_FILES = {
    "report": "report.html",
    "model": "model.npz",
    "scores": "scores.csv",
    "emission": "emission.csv",
    "excitation": "excitation.csv",
    "openfluor": "openfluor.txt",
    "data": "corrected.nc",
}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("folder", type=as_path, metavar="FOLDER", help="the instrument's exports")
    parser.add_argument(
        "-o", "--output", type=as_path, metavar="FOLDER", help="default: FOLDER-results, here"
    )
    add_choice_arguments(parser)
    parser.add_argument(
        "--drop", nargs="+", default=[], metavar="NAME", help="samples to leave out"
    )
    parser.add_argument(
        "--nonnegative",
        action="store_true",
        default=True,
        help="allow no negative entries (default)",
    )
    parser.add_argument(
        "--unconstrained", action="store_false", dest="nonnegative", help="allow negative entries"
    )
    add_validation_arguments(parser)
    add_preparation_arguments(parser)


def run(arguments: Namespace) -> None:
    from ..analysis import analyze

    name = arguments.folder.resolve().name
    output = arguments.output or Path(f"{name}-results")
    files = {kind: output / file for kind, file in _FILES.items()}
    _check_output(arguments, output, files)
    options = preparation_options(arguments)
    try:
        prepared = tc.eem.prepare(arguments.folder, **options)
    except (ValueError, TypeError) as error:
        raise ValueError(with_flags(str(error))) from error
    data = _without(prepared.data, arguments.drop)
    analysis = analyze(
        data,
        arguments.rank,
        ranks=chosen_ranks(arguments),
        drop_outliers=arguments.drop_outliers,
        **fit_options(arguments),
    )
    left_out = [f"Left out as asked: {', '.join(arguments.drop)}."] * bool(arguments.drop)
    steps = (*prepared.steps, *left_out, *prepared.skipped)
    analysis = replace(analysis, steps=steps, cautions=tuple(prepared.warnings))
    output.mkdir(parents=True, exist_ok=True)
    _write(analysis, data.drop_sel(sample=analysis.dropped), name, files, arguments.nonnegative)
    conclude(analysis, arguments, files)


def _check_output(arguments: Namespace, output: Path, files: dict[str, Path]) -> None:
    from ..analysis.page import is_report

    source = arguments.folder
    source.stat()
    nearest, *above = (
        path for path in (output.resolve(), *output.resolve().parents) if path.exists()
    )
    if any(map(source.samefile, (nearest, *above))):
        raise ValueError(f"the results would go into the input, {source}; choose a folder with -o")
    if not nearest.is_dir():
        raise ValueError(f"-o {output} must be a folder, but {nearest} is a file")
    if not output.exists():
        check_writable(nearest / output.resolve().relative_to(nearest).parts[0])
        return
    blank = [Path(arguments.blank)] if arguments.blank and Path(arguments.blank).exists() else []
    for path in files.values():
        check_target("-o", path, [source, *blank])
        if path.is_symlink() or (path.exists() and not is_report(files["report"])):
            raise ValueError(f"{path} is not from an earlier run; choose another folder with -o")


def _without(data: Any, names: list[str]) -> Any:
    from ..eem.names import listed

    known = data["sample"].values.tolist()
    if unknown := [name for name in names if name not in known]:
        raise ValueError(f"--drop names {listed(unknown)}, but the samples are {listed(known)}")
    if set(names) == set(known):
        raise ValueError("--drop leaves no sample")
    return data.drop_sel(sample=names)


def _write(
    analysis: "Analysis", data: Any, name: str, files: dict[str, Path], nonnegative: bool
) -> None:
    from ..analysis import write_report
    from ..io.exports import array_table, write_csv, write_netcdf
    from ..plot.curves import scores_of

    model = analysis.model
    assert isinstance(model, tc.CP)
    write_report(analysis, files["report"], title=f"Fluorescence of {name}")
    model.save(files["model"])
    peaks = model.factor("sample").copy(data=scores_of(model, 0)[1])
    write_csv(array_table(peaks), files["scores"])
    for mode in ("emission", "excitation"):
        model.to_csv(files[mode], mode)
    verdict = analysis.verdict
    tc.eem.to_openfluor(
        model,
        files["openfluor"],
        name=name,
        constraints="nonnegative" if nonnegative else "none",
        validation=" ".join(verdict.passed) if verdict.status == "passed" else "not validated",
        preprocess=" ".join(analysis.steps),
    )
    write_netcdf(data.drop_attrs().to_dataset(name="fluorescence"), files["data"])
