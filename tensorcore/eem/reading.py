"""From instruments' files to labelled arrays."""

from collections import Counter
from typing import Any

import numpy as np
import xarray as xr

from tensorcore_backends import Array

from ..errors import check_choice
from ..files import reading
from . import names
from .axes import as_wavelengths, interpolated, jitter, span
from .formats import Matrix
from .inventory import (
    File,
    Inventory,
    Paths,
    Spectrum,
    list_files,
    sample_names,
    spectra_in,
    take_inventory,
)
from .missing import mark_missing
from .orientation import emission_in_rows
from .table import read_table

_NM = {"units": "nm"}


def read(
    path: Paths,
    excitation: Any = None,
    *,
    rows: str | None = None,
    saturated: float | bool = False,
    unmeasured: float | bool = False,
    regrid: bool = False,
) -> xr.DataArray:
    """The matrices in a file, several files or a folder, as (sample, emission, excitation).

    `excitation` supplies the wavelengths that a Shimadzu file lacks. `rows`, "emission" or
    "excitation", says how plain matrices lie where their contents do not. `saturated` and
    `unmeasured` are those of `mark_missing`. `regrid` interpolates files on other wavelengths.
    """
    inventory = find_matrices(path, excitation)
    eems = stack(inventory.matrices, rows, regrid)
    others = dict.fromkeys([*(spectrum.file for spectrum in inventory.spectra), *inventory.strays])
    if others:
        eems.attrs["skipped"] = [file.name + file.path.suffix for file in others]
    return mark_missing(eems, saturated=saturated, unmeasured=unmeasured)


def find_matrices(path: Paths, excitation: Any) -> Inventory:
    supplied = None if excitation is None else as_wavelengths("excitation", excitation)
    inventory = take_inventory(list_files(path), supplied)
    others = [*inventory.strays, *(spectrum.file for spectrum in inventory.spectra)]
    # Among several named files, as from a pattern, spectra may lie between the matrices.
    refused = [file for file in inventory.strays if not file.found]
    if refused or not inventory.matrices:
        files = names.listed(list(dict.fromkeys(str(file.path) for file in refused or others)))
        raise ValueError(
            f"there is no excitation-emission matrix in {files}: expected text with wavelengths "
            "in nm along the top and down the first column, or an instrument's own export"
        )
    return inventory


def stack(matrices: dict[File, Matrix], rows: str | None, regrid: bool) -> xr.DataArray:
    files, upright = list(matrices), _upright(matrices, rows)
    emission = _common_axis("emission", files, [matrix.rows for matrix in upright], regrid)
    excitation = _common_axis("excitation", files, [matrix.columns for matrix in upright], regrid)
    values = [_onto(emission, m.rows, _onto(excitation, m.columns, m.values.T).T) for m in upright]
    labels = [("emission", emission, _NM), ("excitation", excitation, _NM)]
    return xr.DataArray(np.stack(values), [("sample", sample_names(files)), *labels])


def _upright(matrices: dict[File, Matrix], rows: str | None) -> list[Matrix]:
    """With the emission in the rows. One that does not tell lies as the others all do."""
    if rows is None:
        verdicts = [emission_in_rows(matrix) for matrix in matrices.values()]
    else:
        stated = check_choice("rows", rows, ("emission", "excitation")) == "emission"
        known = (matrix.emission_in_rows for matrix in matrices.values())
        verdicts = [stated if verdict is None else verdict for verdict in known]
    if None in verdicts:
        if len(decided := set(verdicts) - {None}) != 1:
            raise ValueError(
                f"cannot tell whether the rows of {list(matrices)[verdicts.index(None)].path} are "
                'emission or excitation wavelengths; pass rows="emission" or rows="excitation"'
            )
        verdicts = [*decided] * len(verdicts)
    return [
        m if verdict else m._replace(rows=m.columns, columns=m.rows, values=m.values.T)
        for m, verdict in zip(matrices.values(), verdicts, strict=True)
    ]


def _agree(axis: Array, other: Array) -> bool:
    return len(axis) == len(other) and bool(np.abs(axis - other).max() <= jitter(axis))


def _common_axis(kind: str, files: list[File], axes: list[Array], regrid: bool) -> Array:
    """The median of the axes that most files have."""
    usual = Counter(map(len, axes)).most_common(1)[0][0]
    alike = [axis for axis in axes if len(axis) == usual]
    middle = np.quantile(alike, 0.5, axis=0, method="lower")
    agreeing = [_agree(middle, axis) for axis in axes]
    if not regrid and not all(agreeing):
        odd = agreeing.index(False)
        raise ValueError(
            f"{files[odd].path} has other {kind} wavelengths than the other files: "
            f"{span(axes[odd])}, against {span(middle)}. If it is not truncated, read it apart, "
            "or pass regrid=True to interpolate it"
        )
    return middle


def _onto(wanted: Array, axis: Array, values: Array) -> Array:
    """Rows on `axis` as rows on `wanted`. Jitter changes no value."""
    if _agree(wanted, axis):
        return values
    seen = np.stack([np.interp(wanted, axis, ~np.isnan(line)) == 1 for line in values.T], axis=1)
    lines = np.stack([interpolated(axis, line, wanted) for line in values.T], axis=1)
    return np.where(seen, lines, np.nan)


def read_absorbance(path: Paths) -> xr.DataArray:
    """The spectra in a file, several files or a folder, as (sample, wavelength).

    A file holds one spectrum, named after the file, or a column for each sample under its name.
    """
    files = list_files(path)
    found = take_inventory([file for file in files if file.found], None, spectra_only=True).spectra
    marked = [spectrum for spectrum in found if names.is_absorbance(spectrum.file.name)]
    spectra = marked or [s for s in found if not names.is_correction(s.file.name)]
    for file in files:
        if not file.found:
            with reading(file.path):
                spectra += spectra_in(file, read_table(file.path))
    if not spectra:
        raise ValueError(f"there is no absorbance spectrum in {path}")
    return stack_spectra(spectra)


def stack_spectra(spectra: list[Spectrum]) -> xr.DataArray:
    """On the first one's wavelengths if all share them but for jitter, else on all wavelengths."""
    axis = spectra[0].wavelengths
    if all(_agree(axis, spectrum.wavelengths) for spectrum in spectra):
        values = [spectrum.values for spectrum in spectra]
    else:
        axis = np.unique(np.concatenate([s.wavelengths for s in spectra]).round(1))
        values = [interpolated(s.wavelengths, s.values, axis) for s in spectra]
    counts = Counter(spectrum.name for spectrum in spectra)
    labels = [
        s.name if counts[s.name] == 1 else f"{s.file.path.parent.name}/{s.name}" for s in spectra
    ]
    return xr.DataArray(np.stack(values), [("sample", labels), ("wavelength", axis, _NM)])
