"""Fluorescence excitation-emission matrices: from instruments' files to data fit for a model."""

from .blanks import raman_area, raman_normalize, subtract_blank
from .corrections import correct_dilution, correct_inner_filter, correct_spectra
from .missing import mark_missing
from .openfluor import to_openfluor
from .preparation import Prepared, prepare
from .reading import read, read_absorbance
from .scatter import remove_scatter

__all__ = [
    "Prepared",
    "correct_dilution",
    "correct_inner_filter",
    "correct_spectra",
    "mark_missing",
    "prepare",
    "raman_area",
    "raman_normalize",
    "read",
    "read_absorbance",
    "remove_scatter",
    "subtract_blank",
    "to_openfluor",
]
