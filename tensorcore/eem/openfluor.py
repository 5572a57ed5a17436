"""A model's spectra in the text format of the OpenFluor database."""

from datetime import date
from typing import Any

import numpy as np

from .. import __version__
from ..algebra.operands import on_host
from ..files import FilePath, as_path, replacing
from ..io.exports import inert
from ..models import CP
from .axes import as_wavelengths, find_mode

_FIELDS = (
    "name creator email doi reference unit toolbox date fluorometer nSample constraints "
    "validation methods preprocess sources ecozones description"
)


def to_openfluor(
    model: CP, path: FilePath, *, emission: Any = None, excitation: Any = None, **fields: Any
) -> None:
    """Write the loadings of a three-way CP model. `fields` fill the header: name="Lakes".

    A model of unlabelled data is taken as (sample, emission, excitation), and needs the
    wavelengths as `emission` and `excitation`.
    """
    if not isinstance(model, CP) or len(model.shape) != 3:
        raise TypeError(f"model must be a CP model with 3 modes, got {model!r:.80}")
    target, header = as_path(path), dict.fromkeys(_FIELDS.split(), "")
    if unknown := sorted(fields.keys() - header):
        raise TypeError(f"OpenFluor has no field {unknown[0]!r}; it has {', '.join(header)}")
    labels = model.labels or dict.fromkeys(["sample", "emission", "excitation"])
    factors = dict(zip(labels, on_host(model.factors), strict=True))
    spectra = []
    for tag, kind, given in (("Ex", "excitation", excitation), ("Em", "emission", emission)):
        mode = find_mode(kind, labels, "model")
        if given is None and labels[mode] is None:
            raise ValueError(f"model has no {kind} wavelengths; pass them as {kind}=")
        axis, loadings = (
            as_wavelengths(kind, labels[mode] if given is None else given),
            factors.pop(mode),
        )
        if len(axis) != len(loadings) or np.iscomplexobj(loadings):
            raise ValueError(
                f"model must have real loadings at the {len(axis)} {kind} wavelengths; it has "
                f"{len(loadings)} of type {loadings.dtype}"
            )
        for k in np.argsort(axis):
            spectra.append("\t".join([tag, *(f"{v:.10g}" for v in (axis[k], *loadings[k]))]))
    (scores,) = factors.values()
    known = {"name": target.stem, "toolbox": f"tensorcore {__version__}", "date": date.today()}
    header |= {k: _text(v) for k, v in (known | {"nSample": len(scores)} | fields).items()}
    lines = [
        *("#", "# Fluorescence Model", "#"),
        *(f"{key}\t{value}" for key, value in header.items()),
        *("#", "# Excitation/Emission (Ex, Em), wavelength (nm), component[n] (intensity)", "#"),
        *spectra,
    ]
    with replacing(target) as stream:
        stream.write("\n".join([*lines, ""]).encode())


def _text(value: Any) -> str:
    """On one line, and without the quotes in which a spreadsheet would find a formula."""
    return str(inert(" ".join(str(value).split()).replace('"', "'")))
