"""Sorting the files that a caller names into matrices, spectra and strays."""

import glob
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TypeAlias

from tensorcore_backends import Array

from ..files import FilePath, as_path, reading
from . import names
from .formats import Matrix, holds_matrix, parse_matrix, parse_spectra
from .table import Table, read_table

Paths: TypeAlias = FilePath | Iterable[FilePath]

MAX_FILES = 20_000
OTHER_TEXT = "neither a matrix nor a spectrum"
_TEXT = (".csv", ".txt", ".dat", ".tsv", ".tab", ".asc", ".prn")


class File(NamedTuple):
    path: Path
    name: str
    """Its path from the folder that was given, without the suffix."""
    found: bool
    """Whether it was come upon in a folder, and so may be anything."""


class Spectrum(NamedTuple):
    file: File
    name: str
    wavelengths: Array
    values: Array


@dataclass
class Inventory:
    matrices: dict[File, Matrix] = field(default_factory=dict)
    spectra: list[Spectrum] = field(default_factory=list)
    strays: dict[File, str] = field(default_factory=dict)
    """Each with the reason why it was passed over."""


def list_files(paths: Paths) -> list[File]:
    if isinstance(paths, str | os.PathLike) or not isinstance(paths, Iterable):
        paths = [paths]
    files = [file for path in paths for file in _expand(as_path(path))]
    if not files:
        raise ValueError(f"there are no files in {', '.join(map(str, paths)) or 'the list'}")
    return list({file.path: file for file in files}.values())


def _expand(path: Path) -> list[File]:
    if path.is_dir():
        found = list(islice(_walk(path), MAX_FILES + 1))
        if len(found) > MAX_FILES:
            raise ValueError(f"{path} holds over {MAX_FILES:,} files; name a folder further down")
        files = [File(p, p.relative_to(path).with_suffix("").as_posix(), True) for p in found]
    elif not path.exists() and (matches := glob.glob(str(path))):
        files = [File(p, p.stem, True) for p in map(Path, matches) if p.is_file()]
    else:
        return [File(path, path.stem, False)]
    return sorted(files, key=lambda file: (names.natural_order(file.name), file.path))


def _walk(folder: Path) -> Iterator[Path]:
    def fail(error: OSError) -> None:
        raise error

    for parent, folders, files in os.walk(folder, onerror=fail):
        folders[:] = [name for name in folders if not name.startswith((".", "__MACOSX"))]
        yield from (Path(parent, name) for name in files if not name.startswith((".", "~$")))


def take_inventory(
    files: list[File], excitation: Array | None, spectra_only: bool = False
) -> Inventory:
    """A file that looks like a measurement but cannot be read raises; it is never passed over."""
    inventory, unreadable = Inventory(), dict[File, ValueError]()
    for file in files:
        if file.found and not (file.path.suffix.lower() in _TEXT and file.path.is_file()):
            inventory.strays[file] = "not a text export"
            continue
        try:
            with reading(file.path):
                table = read_table(file.path)
        except ValueError as error:
            unreadable[file] = error
            continue
        if spectra_only and not names.is_absorbance(file.path.stem) and holds_matrix(table):
            continue
        with reading(file.path):
            _sort(file, table, excitation, inventory)
    measured = [*inventory.matrices, *(spectrum.file for spectrum in inventory.spectra)]
    suffixes = {file.path.suffix.lower() for file in measured}
    for file, failure in unreadable.items():
        if not file.found or not suffixes or file.path.suffix.lower() in suffixes:
            raise failure
        inventory.strays[file] = str(failure.__cause__ or "empty")
    return inventory


def _sort(file: File, table: Table, excitation: Array | None, inventory: Inventory) -> None:
    is_absorbance = names.is_absorbance(file.name) and bool(table.body)
    # In a folder such as "EEM and abs" the name says nothing, so a full matrix counts as one.
    named_so = is_absorbance and names.is_absorbance(file.path.stem)
    if not named_so and (matrix := parse_matrix(table, excitation)):
        inventory.matrices[file] = matrix
        return
    try:
        inventory.spectra += spectra_in(file, table)
    except ValueError:
        if is_absorbance or (names.is_correction(file.name) and table.body):
            raise
        inventory.strays[file] = OTHER_TEXT


def spectra_in(file: File, table: Table) -> list[Spectrum]:
    wavelengths, columns = parse_spectra(table, file.path.stem)
    return [Spectrum(file, name, wavelengths, values) for name, values in columns.items()]


def sample_names(files: list[File]) -> list[str]:
    """The files' stems, with as much more of their paths as tells them apart."""
    chosen = [file.name if _in_blank_folder(file) else file.path.stem for file in files]
    for longer in ([file.name for file in files], [file.path.as_posix() for file in files]):
        counts = Counter(chosen)
        chosen = [new if counts[old] > 1 else old for old, new in zip(chosen, longer, strict=True)]
    return chosen


def _in_blank_folder(file: File) -> bool:
    return names.is_blank(file.name) and not names.is_blank(file.path.stem)
