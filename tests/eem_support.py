"""Simulated fluorescence, and the files that instruments would write of it."""

import numpy as np
import xarray as xr

EMISSION, EXCITATION = np.arange(280.0, 561, 4), np.arange(250.0, 401, 10)


def bump(axis, centre, width):
    return np.exp(-0.5 * ((axis - centre) / width) ** 2)


def fluorescence(amount=1.0):
    return 50 * amount * np.outer(bump(EMISSION, 440, 35), bump(EXCITATION, 310, 35))


def water(strength=1.0):
    emission = EMISSION[:, None]
    raman = bump(emission, 1 / (1 / EXCITATION - 3400e-7), 4)
    return strength * (0.1 + 5 * raman + 300 * bump(emission, EXCITATION, 3))


def labelled(**matrices):
    axes = [("sample", list(matrices)), ("emission", EMISSION), ("excitation", EXCITATION)]
    return xr.DataArray(np.stack(list(matrices.values())), axes)


def lines(rows, separator=","):
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


def plain(values, rows=EMISSION, columns=EXCITATION, separator=",", corner=""):
    return lines([[corner, *columns], *np.c_[rows, values]], separator)


def cary(values):
    titles = [cell for x in EXCITATION for cell in (f"a_EX_{x:.2f}", "")]
    units = ["Wavelength (nm)", "Intensity (a.u.)"] * len(EXCITATION)
    pairs = np.stack(np.broadcast_arrays(EMISSION[:, None], values), axis=2)
    log = "\na_EX_250.00,\nCollection Time: 1/2/03\n" + "Start (nm)     280.00\n" * 400
    return lines([titles, units, *pairs.reshape(len(values), -1)]) + log


def hitachi(values):
    header = "Sample:\ta\nFile name:\ta.FD3\nEM  End WL:\t560.0 nm\n\nData Points\n"
    return header + plain(values, separator="\t")


def aqualog(values, corner="Wavelength", more=""):
    top, _, rest = plain(values[:, ::-1], EMISSION, EXCITATION[::-1], "\t", corner).partition("\n")
    return f"{top}\n{more}{rest}"


def shimadzu(values):
    return lines(np.c_[np.tile(EMISSION, values.shape[1]), values.T.ravel()], "  \t")


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")
    return folder
