"""NumPy's .npz archives."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from zipfile import ZipFile

from tensorcore_backends import Array

from ..decompositions import checkpoint_file
from .model_file import HEADER
from .npy import read_array, read_header
from .variable import NUMERIC_KINDS, Variable, Variables


@contextmanager
def variables(path: Path) -> Iterator[Variables]:
    with ZipFile(path) as archive:
        members = [member for member in archive.namelist() if member.endswith(".npy")]
        if f"{HEADER}.npy" in members:
            raise ValueError("it holds a saved model, not data; open it with load_model")
        if f"{checkpoint_file.HEADER}.npy" in members:
            raise ValueError("it holds the checkpoint of a fit, which is neither data nor a model")
        found = {}
        for member in members:
            with archive.open(member) as stream:
                shape, dtype = read_header(stream, archive.getinfo(member).file_size)
            if dtype.kind in NUMERIC_KINDS:
                read = partial(_read_member, archive, member)
                found[member.removesuffix(".npy")] = Variable(shape, dtype, read)
        yield found


def _read_member(archive: ZipFile, member: str) -> Array:
    with archive.open(member) as stream:
        return read_array(stream)
