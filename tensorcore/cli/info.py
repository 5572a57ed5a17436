"""Describe the arrays in a data file, or a saved model."""

from argparse import ArgumentParser, Namespace
from typing import Any

from ..io import load_model
from ..io.model_file import is_model_file
from ..io.survey import plain_labels, survey
from ..io.variable import format_shape
from ..models import Model
from .fitting import add_file_arguments
from .output import print_json, print_table, printable, summary

_MOST_SHOWN = 8


def add_arguments(parser: ArgumentParser) -> None:
    add_file_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print the description as JSON")


def run(arguments: Namespace) -> None:
    if is_model_file(arguments.file):
        saved = load_model(arguments.file)
        for model in [saved] if isinstance(saved, Model) else saved:
            _show_model(model, arguments.json)
        return
    found = survey(arguments.file, arguments.name, arguments.modes)
    if arguments.json:
        print_json(found)
        return
    for name, facts in found["variables"].items():
        print(printable(name) + " (taken by default)" * (name == found["default"]))
        print_table(_rows(facts))


def _show_model(model: Model, as_json: bool) -> None:
    labels = plain_labels(model.labels or {})
    if as_json:
        sizes = {key: getattr(model, key) for key in ("rank", "ranks") if hasattr(model, key)}
        report = model.report.to_dict() if model.report else {}
        kind = type(model).__name__
        print_json({"model": kind, "shape": model.shape, **sizes, "labels": labels, **report})
        return
    print(model)
    print_table((summary(model.report) if model.report else {}) | _mode_rows(labels, {}))


def _rows(facts: dict[str, Any]) -> dict[str, str]:
    rows = {facts["kind"]: f"{format_shape(facts['shape'])}, {facts['dtype']}"}
    if "entries" in facts:
        rows["entries"] = str(facts["entries"])
    if "missing" in facts:
        share = facts["missing"]
        rows["missing"] = "not counted: too large" if share is None else f"{100 * share:.3g}%"
    return rows | _mode_rows(facts.get("labels", {}), facts.get("excluded", {}))


def _mode_rows(labels: dict[str, Any], excluded: dict[str, list[int]]) -> dict[str, str]:
    rows = {}
    for position, (mode, values) in enumerate(labels.items()):
        text = f"{mode}: {_abridged(values)}" if values else mode
        if left_out := excluded.get(mode):
            named = [values[index] for index in left_out] if values else left_out
            text += f"; --included leaves out {len(named)}: {_abridged(named)}"
        rows[f"mode {position}"] = printable(text)
    return rows


def _abridged(values: list[Any]) -> str:
    shown = values if len(values) <= _MOST_SHOWN else [*values[:3], "...", values[-1]]
    return ", ".join(f"{value:g}" if isinstance(value, float) else str(value) for value in shown)
