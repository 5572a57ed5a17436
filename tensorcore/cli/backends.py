"""List the backends and devices that can run here."""

from argparse import ArgumentParser, Namespace

from tensorcore_backends import available_backends, backend_names, get_backend

from .output import print_json, print_table


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print each one's devices as JSON")


def run(arguments: Namespace) -> None:
    if arguments.json:
        print_json(available_backends())
    else:
        print_table({name: _status(name) for name in backend_names()})


def _status(name: str) -> str:
    try:
        return ", ".join(get_backend(name).devices()) or "installed, but it finds no device"
    except ValueError as error:
        return f"unavailable; {str(error).rpartition('; ')[2]}"
