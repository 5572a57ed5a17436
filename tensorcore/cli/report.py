"""Write an HTML report: of a saved model, or of a model fitted to the array in a file."""

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from ..files import as_path
from ..io import load, load_model, load_slices
from ..io.model_file import is_model_file
from ..models import CP, Parafac2, Tucker
from .fitting import (
    add_input_arguments,
    add_nonnegative,
    check_target,
    fit_options,
    flag,
    read_input,
)
from .validating import (
    add_choice_arguments,
    add_model_arguments,
    add_validation_arguments,
    chosen_ranks,
    conclude,
    read_study,
    report_path,
)

if TYPE_CHECKING:
    from ..analysis import Analysis


def add_arguments(parser: ArgumentParser) -> None:
    add_input_arguments(parser)
    data = parser.add_mutually_exclusive_group()
    data.add_argument(
        "fitted", nargs="?", type=as_path, metavar="DATA", help="the data, if FILE is a saved model"
    )
    data.add_argument("--data", type=as_path, help="the same as DATA")
    add_choice_arguments(parser)
    add_model_arguments(parser)
    add_nonnegative(parser)
    add_validation_arguments(parser)
    parser.add_argument("--title", help="the report's heading (default: the file's name)")
    parser.add_argument(
        "-o", "--output", type=as_path, metavar="REPORT.html", help="default: FILE-report.html"
    )


def run(arguments: Namespace) -> None:
    from ..analysis import analyze, write_report

    file, title = arguments.file, arguments.title or arguments.file.name
    output = arguments.output or report_path(f"{file.stem}-report", title)
    check_target("-o", output, [file])
    arguments.data = arguments.data or arguments.fitted
    if is_model_file(file):
        analysis = _check_saved(arguments)
    elif arguments.data:
        raise ValueError(f"{file} is no saved model; give the model first and then its data")
    else:
        choice = {"rank": arguments.rank, "drop_outliers": arguments.drop_outliers}
        analysis = analyze(**read_study(arguments), **choice)
    conclude(write_report(analysis, output, title=title), arguments, {"report": output})


def _check_saved(arguments: Namespace) -> "Analysis":
    from ..analysis import check

    for option in ("rank", "drop_outliers", "parafac2"):
        if getattr(arguments, option):
            raise ValueError(
                f"{flag(option)} needs a data file, but {arguments.file} is a saved model"
            )
    model, data = load_model(arguments.file), None
    if not isinstance(model, CP | Parafac2 | Tucker):
        raise ValueError(
            f"{arguments.file} holds a {type(model).__name__}, but a report is of one CP, PARAFAC2 "
            "or Tucker model; 'tensorcore info' summarizes it"
        )
    if arguments.data:
        source = Namespace(**vars(arguments) | {"file": arguments.data})
        data = read_input(source, load_slices if isinstance(model, Parafac2) else load)
    ranks, options = chosen_ranks(arguments), fit_options(arguments)
    return check(model, data, ranks=ranks, mode=arguments.sample_mode, **options)
