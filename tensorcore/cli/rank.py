"""Compare numbers of components for the array in a file, and recommend one."""

from argparse import ArgumentParser, Namespace

from ..files import as_path
from .fitting import add_input_arguments, add_nonnegative
from .output import FIGURE_SUFFIXES, print_json, save_figure
from .validating import add_model_arguments, add_validation_arguments, read_study


def add_arguments(parser: ArgumentParser) -> None:
    add_input_arguments(parser)
    add_model_arguments(parser)
    add_nonnegative(parser)
    add_validation_arguments(parser)
    parser.add_argument(
        "-o",
        "--output",
        type=as_path,
        metavar="FILE",
        help="a plot (.png, .svg, .pdf), or the report (.html) or model (.npz) of the best rank",
    )


def run(arguments: Namespace) -> None:
    from ..analysis import analyze, write_report
    from ..analysis.route import compare_ranks
    from ..plot import rank_selection

    output = arguments.output
    suffix = output.suffix.lower() if output else None
    if suffix not in (None, ".html", ".npz", *FIGURE_SUFFIXES):
        raise ValueError(f"-o {output} must end in .html, .npz, {', '.join(FIGURE_SUFFIXES)}")
    if suffix == ".html":
        analysis = analyze(**read_study(arguments))
        selection = write_report(analysis, output, title=arguments.file.name).selection
        assert selection is not None
    else:
        selection = compare_ranks(**read_study(arguments))
    if suffix == ".npz":
        selection.model.save(output)
    elif suffix in FIGURE_SUFFIXES:
        save_figure(rank_selection(selection), output)
    if arguments.json:
        model = selection.model
        assert model.report is not None
        print_json({**model.report.to_dict(), "shape": model.shape, **selection.to_dict()})
    else:
        print(selection, *[f"Written to {output}"] * bool(output), sep="\n")
