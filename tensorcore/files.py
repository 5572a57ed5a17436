"""What all formats share: errors that name the file, and writes that cannot tear."""

import errno
import gzip
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, TextIO, TypeAlias

FilePath: TypeAlias = str | os.PathLike[str]


def as_path(path: FilePath) -> Path:
    if not isinstance(path, (str, os.PathLike)):
        raise TypeError(f"path must be the name of a file, got {type(path).__name__}")
    return Path(path).expanduser()


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn whatever a reader makes of a bad file into a `ValueError` that names the file."""
    if path.stat().st_size == 0 and not path.is_dir():
        raise ValueError(f"cannot read {path}: the file is empty")
    try:
        yield
    except (IsADirectoryError, PermissionError):
        raise
    except UnicodeDecodeError as error:
        raise ValueError(
            f"cannot read {path}: it is damaged, in another format, or text that is not UTF-8; "
            "save tables as 'CSV UTF-8'"
        ) from error
    except ValueError as error:
        raise ValueError(f"cannot read {path}: {error}") from error
    except MemoryError as error:
        raise ValueError(f"cannot read {path}: it declares more than fits in memory") from error
    except Exception as error:  # parsers of binary formats fail in every way on damaged input
        raise ValueError(
            f"cannot read {path}: it is truncated, damaged or in another format ({error})"
        ) from error


def open_text(path: Path) -> TextIO:
    if path.suffix.lower() == ".gz":
        return gzip.open(path, "rt", encoding="utf-8-sig")
    return path.open(encoding="utf-8-sig")


def check_writable(path: Path) -> None:
    """Raise the `OSError` that writing a file at `path` would end in."""
    folder = path.resolve().parent
    if not folder.is_dir():
        raise FileNotFoundError(errno.ENOENT, "its folder does not exist", str(path))
    if path.exists() and not path.is_file():
        raise FileExistsError(errno.EEXIST, "it is a folder or a device, not a file", str(path))
    if not os.access(folder, os.W_OK) or (path.exists() and not os.access(path, os.W_OK)):
        raise PermissionError(errno.EACCES, "no permission to write there", str(path))


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path` once it is whole and on the disk."""
    check_writable(path)
    target = path.resolve()  # a symbolic link stays one
    # Not through tempfile, whose files only their owner may read.
    draft = target.with_name(f".tensorcore-{os.urandom(8).hex()}.tmp")
    try:
        with draft.open("xb") as stream:
            with suppress(FileNotFoundError):
                draft.chmod(target.stat().st_mode)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
