"""Passes over a tensor in blocks, as `report.stages` shows them and a checkpoint spares them."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ..data.sketch import Sketch
from ..data.stream import Stream
from ..data.streamed import InBlocks
from ..models import Stage
from ..solvers.monitor import Monitor
from .job import Job


def improve_sketch(job: Job[Any], data: InBlocks, name: str, take: Callable[[], Sketch]) -> Sketch:
    """`take()`, or what a checkpoint holds of it. The sketch in hand tells other data apart."""
    known = data.sketch.core.values if data.sketch and data.sketch.passes == 1 else np.empty(0)
    shape, sample = known.shape, known.flat[:64]
    (old_shape, old), data.sketch = job.remembered(name, lambda: ((shape, sample), take()))
    differs = old_shape == shape and np.linalg.norm(old - sample) > 1e-3 * np.linalg.norm(sample)
    if differs and job.options.checkpoint:
        raise job.options.checkpoint.mismatch()
    return data.sketch


def show_passes(monitor: Monitor, data: object) -> None:
    """Have the stages that read blocks say how often, and where those were computed on."""
    if isinstance(data, InBlocks):
        monitor.stages = _Stages(data.stream)
        monitor.stages.append(Stage("survey", "", "", sum(data.stream.blocks.passes)))


class _Stages(list[Stage]):
    def __init__(self, stream: Stream) -> None:
        self._stream, self._counted = stream, 0

    def append(self, stage: Stage) -> None:
        blocks, recipe = self._stream.blocks, self._stream.recipe
        if count := len(blocks.passes) - self._counted:
            where = "on the cluster" if blocks.remote else "over blocks"
            name = f"{stage.name} ({count} pass{'es' * (count > 1)} {where})"
            stage = replace(stage, name=name, backend=recipe.backend, device=recipe.device)
        self._counted += count
        super().append(stage)
