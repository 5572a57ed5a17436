"""Draws result.png from the demo's simulated mixtures: python docs/images/result.py"""

import io
from pathlib import Path

import xarray as xr
from matplotlib.figure import Figure
from PIL import Image

import tensorcore as tc
from tensorcore.cli.demo import simulate
from tensorcore.diagnostics.study import Study
from tensorcore.plot import checks, curves, maps
from tensorcore.plot.chart import Chart

values, truth = simulate()
axes = {name: axis for name, axis in truth.labels.items() if axis is not None}
data = xr.DataArray(values, axes, list(truth.labels))
selection = tc.diagnostics.select_rank(data, 6, constraints="nonnegative")

panels = [
    *maps.samples_chart(Study.of(selection.model, data, 0, {}), [0, 8, 10]).panels,
    checks.rank_chart(selection).panels[0],
    *curves.loadings_chart(selection.model).panels[:2],
]
caption = "Three of twenty simulated mixtures, and the four dyes that are found in them"
figure = Chart(caption, panels).figure(Figure())
figure.set_size_inches(11, 5.8)
picture = io.BytesIO()
figure.savefig(picture, dpi=120)
Image.open(picture).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE).save(
    Path(__file__).with_suffix(".png"), optimize=True
)
