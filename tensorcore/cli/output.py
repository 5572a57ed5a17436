"""What the commands print: aligned text, or strict JSON."""

import json
import math
from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..files import replacing
from ..io.variable import format_shape
from ..models import Model, Report

FIGURE_SUFFIXES = (".png", ".svg", ".pdf")


def deliver(model: Model, arguments: Namespace, heading: str, **facts: Any) -> None:
    """Save and report a fitted model as the options ask. `facts` join the report in JSON."""
    assert model.report is not None
    if arguments.output:
        _write(model, arguments.output)
    if arguments.json:
        print_json({**model.report.to_dict(), "shape": model.shape, **facts})
        return
    print(heading)
    saved = {"saved to": str(arguments.output)} if arguments.output else {}
    print_table({"shape": format_shape(model.shape), **summary(model.report), **saved})


def _write(model: Model, path: Path) -> None:
    exports = {".nc": model.to_netcdf, ".csv": model.to_csv}
    exports.get(path.suffix.lower(), model.save)(path)


def summary(report: Report) -> dict[str, str]:
    places = dict.fromkeys(f"{stage.backend} ({stage.device})" for stage in report.stages)
    seconds = sum(stage.seconds for stage in report.stages)
    return {
        "relative error": f"{report.relative_error:.6g}",
        "explained": f"{report.explained:.4%}",
        "converged": "yes" if report.converged else "no",
        "iterations": str(report.iterations),
        "starts": str(len(report.starts)),
        "time": f"{seconds:.3f} s on {' and '.join(places)}",
    }


def print_table(rows: Mapping[str, str]) -> None:
    width = max(map(len, rows), default=0)
    for name, text in rows.items():
        print(f"  {name:{width}}  {text}")


def printable(text: str) -> str:
    """A file's labels must not steer the terminal."""
    return text if text.isprintable() else repr(text)


def save_figure(figure: Any, path: Path) -> None:
    with replacing(path) as stream:
        figure.savefig(stream, format=path.suffix[1:].lower(), dpi=150)


def print_json(content: Mapping[str, Any]) -> None:
    print(json.dumps(_finite(content), allow_nan=False))


def _finite(value: Any) -> Any:
    """`value` with null for the infinities and NaNs that JSON cannot hold."""
    if isinstance(value, Mapping):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, (tuple, list)):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
