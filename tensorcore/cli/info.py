"""Describe the arrays in a data file, or a saved model."""

from argparse import ArgumentParser, Namespace
from typing import Any

from ..io import load_model
from ..io.model_file import is_model_file
from ..io.survey import plain_labels, survey
from ..io.variable import format_shape
from ..models import Model
from ..models.batch import Batch
from .fitting import add_file_arguments
from .output import print_json, print_table, printable, summary

_MOST_SHOWN = 8


def add_arguments(parser: ArgumentParser) -> None:
    add_file_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print the description as JSON")


def run(arguments: Namespace) -> None:
    if is_model_file(arguments.file):
        _show_saved(load_model(arguments.file), arguments.json)
        return
    found = survey(arguments.file, arguments.name, arguments.modes)
    if arguments.json:
        print_json(found)
        return
    for name, facts in found["variables"].items():
        print(printable(name) + " (taken by default)" * (name == found["default"]))
        print_table(_rows(facts))


def _show_saved(saved: Model | Batch[Any], as_json: bool) -> None:
    if as_json:
        print_json(_facts(saved))
        return
    print(saved)
    if isinstance(saved, Batch):
        print_table({str(number): repr(model) for number, model in enumerate(saved)})
        return
    labels = plain_labels(saved.labels or {})
    print_table((summary(saved.report) if saved.report else {}) | _mode_rows(labels, {}))


def _facts(saved: Model | Batch[Any]) -> dict[str, Any]:
    facts = {"model": type(saved).__name__, "shape": saved.shape}
    if isinstance(saved, Batch):
        return facts | {"models": list(map(_facts, saved))}
    sizes = {key: getattr(saved, key) for key in ("rank", "ranks") if hasattr(saved, key)}
    report = saved.report.to_dict() if saved.report else {}
    return facts | sizes | {"labels": plain_labels(saved.labels or {})} | report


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
