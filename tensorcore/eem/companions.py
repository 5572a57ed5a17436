"""Which of a folder's files go with which samples. What is ambiguous raises."""

import re
from itertools import permutations
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from ..files import reading
from ..io.delimited import to_float
from . import names
from .axes import interpolated
from .blanks import raman_area
from .inventory import File, Spectrum
from .pairing import partners
from .table import read_text

_AGREEMENT = 1.1
"""The ratio of intensities up to which blanks count as replicates."""


def blank_groups(samples: list[File], blanks: list[File]) -> list[tuple[int, ...]]:
    """For each sample its blanks: the one with its name, else those in its folder, else all."""
    own = partners([file.name for file in samples], [file.name for file in blanks])
    taken = set(own)
    shared = [k for k in range(len(blanks)) if k not in taken] or range(len(blanks))
    nearby: dict[Path, tuple[int, ...]] = {}
    for k in shared:
        nearby[blanks[k].path.parent] = (*nearby.get(blanks[k].path.parent, ()), k)
    return [
        nearby.get(file.path.parent, tuple(shared)) if place is None else (place,)
        for file, place in zip(samples, own, strict=True)
    ]


def mean_blank(blanks: xr.DataArray) -> xr.DataArray:
    if len(blanks) > 1:
        try:
            sizes = raman_area(blanks).values
        except ValueError:
            sizes = abs(blanks).mean(["emission", "excitation"]).values
        if sizes.max() > _AGREEMENT * sizes.min():
            raise ValueError(
                f"the blanks {names.listed(blanks['sample'].values.tolist())} differ by over "
                f"{_AGREEMENT - 1:.0%} in intensity, so they cannot be averaged; choose one with "
                "blank=, or put each in a subfolder with its samples"
            )
    return blanks.mean("sample")


def correction_curves(spectra: list[Spectrum], eems: xr.DataArray) -> dict[str, Spectrum]:
    """The curves by axis: as their names say, or else the one way in which they cover the axes."""

    def fits(curve: Spectrum, axis: str) -> bool:
        if named := names.corrected_axis(curve.file.name):
            return named == axis
        return not np.isnan(interpolated(curve.wavelengths, curve.values, eems[axis].values)).any()

    ways = [
        dict(zip(axes, spectra, strict=True))
        for axes in permutations(("emission", "excitation"), len(spectra))
        if all(map(fits, spectra, axes))
    ]
    if len(ways) != 1:
        raise ValueError(
            f"cannot tell which of {names.listed([str(s.file.path) for s in spectra])} corrects "
            "the emission and which the excitation; keep one of each, named emission_correction "
            "and excitation_correction, or pass spectral=False"
        )
    return ways[0]


def own_absorbance(samples: list[File], spectra: list[Spectrum]) -> list[Spectrum]:
    """A spectrum for each sample, or none at all."""
    labels = [(Path(s.file.name).parent / s.name).as_posix() for s in spectra]
    places = partners([file.name for file in samples], labels)
    lacking = [file.name for file, place in zip(samples, places, strict=True) if place is None]
    meant = [s for s in spectra if names.is_absorbance(s.file.name)]
    keys = {names.sample_key(file.name) for file in samples}
    if lacking and (meant or keys & set(map(names.sample_key, labels))):
        raise ValueError(
            f"there are absorbance spectra, but not exactly one for {names.listed(lacking)}, and "
            "correcting only some samples would distort the model; name each spectrum like its "
            "sample, or pass inner_filter=False"
        )
    return [spectra[place] for place in places if place is not None]


def dilution_table(files: list[File]) -> tuple[File, dict[str, Any]] | None:
    """The table, if any, with the samples' names in its first column and a column "dilution"."""
    tables = [(file, found) for file in files if (found := _dilutions(file.path))]
    if len(tables) > 1:
        listed = names.listed([str(file.path) for file, _ in tables])
        raise ValueError(f"{listed} all give dilutions; keep one, or pass dilution=")
    return tables[0] if tables else None


def _dilutions(path: Path) -> dict[str, Any]:
    with reading(path):
        rows = read_text(path)
        for line, row in enumerate(rows[:10]):
            titled = [k for k, cell in enumerate(row) if k and _DILUTION.fullmatch(cell.strip())]
            if titled:
                return _factors(rows[line + 1 :], titled[0])
    return {}


_DILUTION = re.compile(r"dilut(ion)?[\W_]*(factor)?", re.IGNORECASE)


def _factors(rows: list[list[str]], column: int) -> dict[str, Any]:
    found: dict[str, float] = {}
    for row in rows:
        name, cell = row[0].strip(), "".join(row[column : column + 1]).strip()
        name = re.sub(r"\.(csv|txt|dat)$", "", name, flags=re.IGNORECASE)
        if names.is_blank(name):
            continue
        if (factor := to_float(cell)) is None or not factor >= 1:
            raise ValueError(
                f"the dilution of {name} is {cell!r}; write 10 for tenfold, 1 for none"
            )
        if found.setdefault(name, factor) != factor:
            raise ValueError(f"it gives {name} two dilutions")
    return found
