"""From what the user typed to files, and from a file to ranges of its bytes."""

import glob
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np

Range = tuple[int, int]
"""An offset and a length, in bytes."""
Bytes = bytes | memoryview
"""The contents of a range."""


class UnreadableError(ValueError):
    """A failure to read, whose message already names the file."""


@contextmanager
def naming_file(path: str) -> Iterator[None]:
    """Turn a failure to read into an error that names the file."""
    try:
        yield
    except (UnreadableError, MemoryError, ImportError, Warning):
        raise
    except Exception as error:  # every storage library and codec has its own exception types
        raise UnreadableError(
            f"Cannot read {path}: {error}. If the file is damaged or incomplete, "
            "fetch it again or leave it out."
        ) from error


@dataclass(frozen=True)
class File(ABC):
    """One version of one file. It holds no handle, so any thread or process can read it."""

    path: str
    size: int
    version: tuple[int | str, ...]
    """Changes whenever the contents do."""

    @abstractmethod
    def open(self) -> BinaryIO:
        """A stream for reading the header."""

    @abstractmethod
    def read(self, ranges: Sequence[Range]) -> Iterator[Bytes]:
        """Each range in full, or an error if the file has changed since it was opened."""

    def prefetch_header(self) -> None:  # noqa: B027
        """Do any waiting now. HDF5 reads a header under a lock, where files would wait in turn."""

    def changed(self) -> UnreadableError:
        return UnreadableError(f"{self.path} has changed since it was opened. Open it again.")


class LocalFile(File):
    """A file on a disk that this process can see."""

    @classmethod
    def at(cls, path: str) -> "LocalFile":
        status = os.stat(path)
        # A copy can keep the time of modification, but not the time of the last status change.
        return cls(path, status.st_size, (status.st_mtime_ns, status.st_ctime_ns))

    def open(self) -> BinaryIO:
        return open(self.path, "rb")

    def read(self, ranges: Sequence[Range]) -> Iterator[Bytes]:
        self.check_unchanged()
        with open(self.path, "rb") as stream:
            for offset, length in ranges:
                stream.seek(offset)
                data = np.empty(length, "u1").data  # writable, so that it can become an array
                if stream.readinto(data) < length:
                    raise EOFError("it is truncated")
                yield data

    def check_unchanged(self) -> None:
        """A change of owner or permissions leaves the contents as they were, so it passes."""
        status = os.stat(self.path)
        if (status.st_size, status.st_mtime_ns) != (self.size, self.version[0]):
            raise self.changed()


def matching_paths(pattern: str) -> list[str]:
    """The paths that a glob matches: absolute, so that workers in other folders find them.

    A part of the pattern that exists as it is written, such as `run[1]`, is no glob.
    """
    pattern = os.path.expanduser(pattern)
    if os.path.exists(pattern):
        return [os.path.abspath(pattern)]
    if found := sorted(map(os.path.abspath, _glob(pattern))):
        return found
    where = "" if os.path.isabs(pattern) else f" in {os.getcwd()}"
    raise ValueError(f"No file matches {pattern}{where}. Check the path.")


def _glob(pattern: str) -> list[str]:
    parent, name = os.path.split(pattern)
    if not parent or os.path.isdir(parent):
        folders = [parent]
    else:
        folders = [] if parent == pattern else list(filter(os.path.isdir, _glob(parent)))
    as_written = (os.path.join(folder, name) for folder in folders)
    return list(filter(os.path.exists, as_written)) or [
        path
        for folder in folders
        for path in glob.glob(os.path.join(glob.escape(folder or os.curdir), name), recursive=True)
    ]
