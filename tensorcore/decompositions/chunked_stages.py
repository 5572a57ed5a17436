"""Passes over a tensor in blocks, as `report.stages` shows them."""

from dataclasses import replace

from ..data.stream import Stream
from ..data.streamed import InBlocks
from ..models import Stage
from ..solvers.monitor import Monitor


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
