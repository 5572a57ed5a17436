"""From a folder of exports to an array that is ready for a model, with an account of each step."""

import os
from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from . import companions, names
from .axes import span
from .blanks import raman_area, raman_normalize, subtract_blank
from .corrections import correct_dilution, inner_filter_corrected, spectra_corrected
from .inventory import OTHER_TEXT, File, Inventory, Paths, Spectrum
from .missing import mark_missing
from .names import listed
from .reading import find_matrices, stack, stack_spectra
from .scatter import half_widths, remove_scatter


class Prepared(NamedTuple):
    """What `prepare` made of a folder."""

    data: xr.DataArray
    """(sample, emission, excitation), without the blanks."""
    steps: list[str]
    """What was done, in order, as sentences."""
    skipped: list[str]
    """The steps and files that were left out, and why."""
    warnings: list[str]
    """What makes the result less reliable."""


def prepare(
    folder: Paths,
    *,
    blank: str | os.PathLike[str] | bool = True,
    spectral: bool = True,
    inner_filter: bool = True,
    path_length: float = 1.0,
    normalize: bool = True,
    dilution: Any = None,
    scatter: Mapping[str, Any] | bool = True,
    saturated: float | bool = True,
    unmeasured: float | bool = True,
    excitation: Any = None,
    rows: str | None = None,
    regrid: bool = False,
) -> Prepared:
    """Read a folder, and make each correction that its files allow. False leaves a step out.

    `blank` may name the matrix or file to use. `scatter` may hold options of `remove_scatter`.
    The other options are those of `read`, `correct_inner_filter` and `correct_dilution`.
    """
    inventory = find_matrices(folder, excitation)
    blanks = _choose_blanks(inventory, blank, excitation)
    work = _Work(inventory, blanks, stack(inventory.matrices, rows, regrid))
    work.mark(saturated, unmeasured)
    if work.is_due("Spectral correction", spectral, "spectra"):
        work.correct_spectra()
    work.set_blanks_aside()
    # Before the subtraction, since the sample's own Raman band is dimmed and the blank's is not.
    if work.is_due("Inner-filter correction", inner_filter, "inner filter"):
        work.correct_inner_filter(path_length)
    if work.is_due("Blank subtraction", blank is not False, "blank"):
        work.subtract_blank()
    if work.is_due("Raman normalization", normalize, "normalization"):
        work.normalize()
    if work.is_due("Dilution correction", dilution is not False):
        work.undo_dilution(dilution)
    if work.is_due("Scatter removal", scatter is not False):
        work.remove_scatter(scatter if isinstance(scatter, Mapping) else {})
    return work.finish()


def _choose_blanks(inventory: Inventory, blank: Any, excitation: Any) -> list[File]:
    """The blanks to use. One that lies outside the folder joins the inventory."""
    if isinstance(blank, bool) or blank is None:
        return [file for file in inventory.matrices if names.is_blank(file.name)]
    if not isinstance(blank, str | os.PathLike):
        raise TypeError(f"blank must be a name, a file, True or False; got {type(blank).__name__}")
    chosen = [
        file
        for file in inventory.matrices
        if os.fspath(blank) in (file.name, file.path.stem, file.path.name)
        or os.path.realpath(blank) == os.path.realpath(file.path)
    ]
    if chosen:
        return chosen
    if not os.path.exists(blank):
        known = listed([file.name for file in inventory.matrices])
        raise ValueError(f"blank={os.fspath(blank)!r} is neither a file nor one of {known}")
    outside = find_matrices(blank, excitation).matrices
    inventory.matrices.update(outside)
    return list(outside)


class _Work:
    """The array on its way, and the account of it."""

    def __init__(self, inventory: Inventory, blanks: list[File], eems: xr.DataArray) -> None:
        self.inventory, self.eems, self.blank_files = inventory, eems, blanks
        self.labels = dict(zip(inventory.matrices, eems["sample"].values.tolist(), strict=True))
        self.samples = [f for f in self.labels if f not in blanks and not names.is_blank(f.name)]
        if not self.samples:
            raise ValueError(f"there are no samples, only blanks: {self.named(list(self.labels))}")
        self.used = {*self.samples, *blanks}
        self.skipped: list[str] = []
        self.warnings: list[str] = []
        self.steps = [
            f"Read {_counted(len(self.samples), 'sample')}, with emission at "
            f"{span(eems['emission'].values)} and excitation at {span(eems['excitation'].values)}."
        ]

    def named(self, files: list[File]) -> str:
        return listed([self.labels.get(file) or file.name + file.path.suffix for file in files])

    def is_due(self, title: str, wanted: bool, mark: str = "") -> bool:
        """Whether to take a step: not if it is turned off, or was taken before the export."""
        self.title = title
        matrices = self.inventory.matrices
        done = [f for f in self.samples if mark in matrices[f].applied | names.processed(f.name)]
        if not wanted:
            self.skip("it was turned off")
        elif len(done) == len(self.samples):
            self.skip("the files say that it has been done")
        elif done:
            raise ValueError(
                f"{title.lower()} has been done for {self.named(done)} but not for the other "
                "samples; keep one kind of export in the folder"
            )
        return wanted and not done

    def skip(self, reason: str) -> None:
        self.skipped.append(f"{self.title} was skipped: {reason}.")

    def mark(self, saturated: float | bool, unmeasured: float | bool) -> None:
        for kind, value in {"saturated": saturated, "unmeasured": unmeasured}.items():
            before, self.eems = int(self.eems.count()), mark_missing(self.eems, **{kind: value})
            if marked := before - int(self.eems.count()):
                self.steps.append(f"Marked {_counted(marked, kind + ' cell')} as missing.")

    def correct_spectra(self) -> None:
        spectra = [s for s in self.inventory.spectra if self._is_curve(s)]
        if not spectra:
            return self.skip("there is no correction file")
        curves = companions.correction_curves(spectra, self.eems)
        pairs = {axis: np.c_[curve.wavelengths, curve.values] for axis, curve in curves.items()}
        self.eems = spectra_corrected(
            self.eems, pairs.get("emission"), pairs.get("excitation"), self.warnings.append
        )
        self.used |= {curve.file for curve in spectra}
        used = " and ".join(f"the {axis} by {self.named([c.file])}" for axis, c in curves.items())
        return self.steps.append(f"Corrected for the instrument's response: {used}.")

    def _is_curve(self, spectrum: Spectrum) -> bool:
        name = spectrum.file.name
        return names.is_correction(name) and not names.is_absorbance(name)

    def set_blanks_aside(self) -> None:
        blanks = self.eems.sel(sample=[self.labels[file] for file in self.blank_files])
        self.eems = self.eems.sel(sample=[self.labels[file] for file in self.samples])
        self.blanks = blanks

    @cached_property
    def own_blanks(self) -> xr.DataArray:
        """Each sample's blank, under the sample's name."""
        groups = companions.blank_groups(self.samples, self.blank_files)
        means = {
            g: companions.mean_blank(self.blanks[list(g)]).values for g in dict.fromkeys(groups)
        }
        described = [
            ("the mean of " if len(group) > 1 else "")
            + self.named([self.blank_files[k] for k in group])
            for group in means
        ]
        self.blank_account = (
            f"the blank ({described[0]})"
            if len(means) == 1
            else f"each sample's own blank ({listed(described)})"
        )
        return self.eems.copy(data=np.stack([means[group] for group in groups]))

    def correct_inner_filter(self, path_length: float) -> None:
        candidates = [s for s in self.inventory.spectra if not self._is_curve(s)]
        if not (spectra := companions.own_absorbance(self.samples, candidates)):
            return self.skip("no absorbance spectrum is named like a sample")
        absorbance = stack_spectra(spectra).assign_coords(sample=self.eems["sample"])
        self.eems = inner_filter_corrected(
            self.eems, absorbance, path_length, 1, self.warnings.append
        )
        self.used |= {spectrum.file for spectrum in spectra}
        return self.steps.append(
            "Corrected inner-filter effects with each sample's absorbance, taken as measured "
            f"over {path_length:g} cm."
        )

    def subtract_blank(self) -> None:
        if not self.blank_files:
            return self.skip("no file is named as a blank")
        self.eems = subtract_blank(self.eems, self.own_blanks)
        return self.steps.append(f"Subtracted {self.blank_account}.")

    def normalize(self) -> None:
        if not self.blank_files:
            return self.skip("no file is named as a blank")
        blanks = self.own_blanks
        try:
            areas = np.unique(raman_area(blanks))
            self.eems = raman_normalize(self.eems, blanks)
        except ValueError as error:
            return self.skip(f"the {error}")
        sizes = " to ".join(dict.fromkeys(f"{area:.4g}" for area in areas[[0, -1]]))
        return self.steps.append(
            f"Converted to Raman units with {self.blank_account}, whose Raman area is {sizes}."
        )

    def undo_dilution(self, dilution: Any) -> None:
        origin = "that were given"
        if dilution is None or dilution is True:
            tables = [f for f, why in self.inventory.strays.items() if why == OTHER_TEXT]
            tables += dict.fromkeys(
                s.file for s in self.inventory.spectra if s.file not in self.used
            )
            if (table := companions.dilution_table(tables)) is None:
                return self.skip('no table has a column "dilution"')
            file, dilution = table
            origin = f"in {self.named([file])}"
            self.used.add(file)
        try:
            self.eems = correct_dilution(self.eems, dilution)
        except ValueError as error:
            raise ValueError(f"cannot use the dilution factors {origin}: {error}") from error
        return self.steps.append(f"Multiplied by the dilution factors {origin}.")

    def remove_scatter(self, options: Mapping[str, Any]) -> None:
        rayleigh, _, raman, _ = widths = half_widths(
            *map(options.get, ("width", "rayleigh", "raman"))
        )
        # The corrections have amplified the noise there, and it holds nothing else.
        below = options.get("below") or ("zero" if rayleigh else "keep")
        self.eems = remove_scatter(self.eems, **{**options, "below": below})
        action = "Interpolated across" if options.get("interpolate") else "Marked as missing"
        self.steps.append(
            f"{action} the scatter: Rayleigh within {rayleigh:g} nm of the first order and "
            f"{widths[1]:g} nm of the second, Raman within {raman:g} and {widths[3]:g} nm."
        )
        if below == "zero":
            self.steps.append("Set the emission short of the first Rayleigh band to zero.")

    def finish(self) -> Prepared:
        if not self.eems.count():
            raise ValueError("no cell is left after the corrections; narrow the scatter's bands")
        for mode in map(str, self.eems.dims):
            kept = self.eems.dropna(mode, how="all")
            if gone := np.setdiff1d(self.eems[mode], kept[mode]).tolist():
                shown = listed([f"{x:g} nm" if mode != "sample" else x for x in gone])
                self.steps.append(f"Dropped what has no measured cell left: {mode} {shown}.")
            self.eems = kept
        unused = {
            "another blank was chosen": list(self.labels),
            "no step took these spectra": [spectrum.file for spectrum in self.inventory.spectra],
        }
        for file, reason in self.inventory.strays.items():
            unused.setdefault(reason, []).append(file)
        for reason, files in unused.items():
            if left := [file for file in dict.fromkeys(files) if file not in self.used]:
                self.skipped.append(f"Passed over {self.named(left)}: {reason}.")
        return Prepared(self.eems, self.steps, self.skipped, self.warnings)


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
