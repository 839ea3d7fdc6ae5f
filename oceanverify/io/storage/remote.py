"""Files behind fsspec URLs: concurrent range requests, bounded retries, and no leaked secret.

A URL's user, password and query, and all storage options, may be credentials. They stay inside
`Address`, which shows them neither in its repr nor in a Dask key. What a client library says about
a failure may quote them, so only the kind of failure is passed on.
"""

import hashlib
import io
import re
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any, BinaryIO, TypeVar

from oceanverify.chunks import in_threads
from oceanverify.io.storage.files import File, Range, UnreadableError

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer
    from fsspec import AbstractFileSystem

Reply = TypeVar("Reply")

CONCURRENT_REQUESTS = 16
RETRY_PAUSES = (0.1, 0.5, 2.0)  # seconds
SILENCE = 30.0  # seconds without a byte, after which an HTTP request counts as dropped
HEADER_BLOCK = 2**18
# Neighbouring ranges share a request if they lie this close, and it stays this short.
LARGEST_GAP, LONGEST_REQUEST = 2**12, 2**22
VERSION_KEYS = ("etag", "last-modified", "lastmodified", "last_modified", "mtime", "generation")


def is_url(path: str) -> bool:
    return "://" in path


def threads_for(is_remote: bool) -> int:
    """How many reads to start at once. Those from a disk gain nothing by it."""
    return CONCURRENT_REQUESTS if is_remote else 1


def without_credentials(url: str) -> str:
    """The URL less its user, password and query."""
    return re.sub(r"(?<=://)[^/]*@", "", url.partition("?")[0])


@dataclass(frozen=True)
class Address:
    """A URL, with the options that its file system needs."""

    shown: str
    url: str
    options: Mapping[str, object] = field(hash=False)

    @classmethod
    def of(cls, url: str, options: Mapping[str, object]) -> "Address":
        import fsspec

        shown = without_credentials(url)
        try:
            fsspec.get_filesystem_class(re.split("::|://", shown)[0])
        except (ImportError, ValueError) as error:  # fsspec names the package to install
            raise UnreadableError(f"Cannot read {shown}: {error}.") from None
        return cls(shown, url, options)

    def __repr__(self) -> str:
        """A query may select the data, so it counts, but only as a digest."""
        digest = hashlib.sha256(self.url.partition("?")[2].encode()).hexdigest()
        return f"Address({self.shown!r}, {digest})"

    __dask_tokenize__ = __repr__

    def connect(self) -> tuple["AbstractFileSystem", str]:
        """The file system, which fsspec shares within a process, and the path in it."""
        import fsspec

        return fsspec.url_to_fs(self.url, **self.with_defaults())

    def with_defaults(self) -> dict[str, Any]:
        """The user's options, over ours: no stale listings, and no endless wait."""
        options: dict[str, Any] = {"use_listings_cache": False, **self.options}
        if self.url.startswith(("http://", "https://")):
            import aiohttp

            timeout = aiohttp.ClientTimeout(sock_connect=SILENCE, sock_read=SILENCE)
            options["client_kwargs"] = {"timeout": timeout, **options.get("client_kwargs", {})}
        return options

    def request(self, send: Callable[[], Reply]) -> Reply:
        """The reply to a request, which is repeated after a failure that may be temporary."""
        for pause in (*RETRY_PAUSES, None):
            try:
                return send()
            except (UnreadableError, MemoryError):
                raise
            except Exception as error:  # each file system has its own exception types
                failure, is_final = _diagnose(error)
            if is_final or pause is None:
                break
            time.sleep(pause)
        # Raised outside the handler, so that no traceback shows the original.
        if is_final:
            message = f"Cannot read {self.shown}: {failure}. Check the URL and storage_options."
            raise (NotFoundError if failure == NOT_FOUND else UnreadableError)(message)
        tries = len(RETRY_PAUSES) + 1
        raise UnreadableError(f"Cannot read {self.shown}: {tries} tries failed ({failure}).")

    def matches(self) -> list["Address"]:
        """The files that a glob matches. In a URL, only `*` makes a glob."""
        if "*" not in self.shown:
            return [self]

        def urls() -> list[str]:
            system, pattern = self.connect()
            return [system.unstrip_protocol(path) for path in sorted(system.glob(pattern))]

        if found := self.request(urls):
            return [Address.of(url, self.options) for url in found]
        raise ValueError(f"No file matches {self.shown}. Check the URL.")


class NotFoundError(UnreadableError):
    """The server has no file at a URL. It may still have a Zarr store there."""


NOT_FOUND = "there is no such file"


def _diagnose(error: BaseException) -> tuple[str, bool]:
    """What went wrong, and whether trying again is pointless."""
    # fsspec reports any failure of an HTTP server as a missing file, caused by the real one.
    cause = error.__cause__
    if isinstance(error, FileNotFoundError) and type(cause).__module__.startswith("aiohttp"):
        error = cause or error
    elif isinstance(cause, TimeoutError):
        error = cause
    status = getattr(error, "status", None)
    if status == 404 or isinstance(error, FileNotFoundError | IsADirectoryError):
        return NOT_FOUND, True
    if isinstance(status, int):
        return f"HTTP status {status}", status < 500 and status not in (408, 429)
    if isinstance(error, PermissionError):
        return "access is denied", True
    if isinstance(error, ImportError):  # its own words may hold the whole URL
        missing = error.name or "a package that it needs"
        return (
            f"{missing} is not installed; the `remote` and `zarr` extras have the usual ones",
            True,
        )
    if isinstance(error, EOFError):
        return "the reply was cut short", False
    return type(error).__name__, isinstance(error, TypeError)


@dataclass(frozen=True)
class RemoteFile(File):
    """A file on a server or in an object store."""

    address: Address

    @classmethod
    def at(cls, address: Address) -> "RemoteFile":
        size, marks = address.request(partial(_size_and_version, address))
        if size is None:
            raise UnreadableError(
                f"Cannot read {address.shown}: its server does not give its size, so parts of it"
                " cannot be fetched. Download it first."
            )
        # If nothing marks the version, nothing read earlier may be taken for this file.
        file = cls(address.shown, size, (marks, "" if marks else uuid.uuid4().hex), address)
        file.prefetch_header()
        return file

    def prefetch_header(self) -> None:
        """HDF5 keeps its header mostly at the two ends of a file."""
        ends = sorted({0, (self.size - 1) // HEADER_BLOCK}) if self.size else []
        in_threads(partial(_header_block, self), ends, 2)

    def open(self) -> BinaryIO:
        return io.BufferedReader(_HeaderStream(self))

    def read(self, ranges: Sequence[Range]) -> Iterator[bytes]:
        requests, places = _merge(ranges)
        # The version is checked alongside the reads, so that it adds no wait.
        jobs: list[Callable[[], bytes | None]] = [
            self._check_unchanged,
            *(partial(self.fetch, *each) for each in requests),
        ]
        replies = in_threads(lambda job: job() or b"", jobs, CONCURRENT_REQUESTS)[1:]
        for (offset, length), number in zip(ranges, places, strict=True):
            start = offset - requests[number][0]
            yield replies[number][start : start + length]

    def fetch(self, offset: int, length: int) -> bytes:
        def send() -> bytes:
            system, path = self.address.connect()
            data = system.cat_file(path, start=offset, end=offset + length)
            if len(data) == self.size > length:  # a server that ignores ranges sends everything
                data = data[offset : offset + length]
            if len(data) != length:
                raise EOFError
            return data

        return self.address.request(send)

    def _check_unchanged(self) -> None:
        found = self.address.request(partial(_size_and_version, self.address))
        if found != (self.size, self.version[0]):
            raise self.changed()


def _size_and_version(address: Address) -> tuple[int | None, str]:
    system, path = address.connect()
    details = {key.lower(): value for key, value in system.info(path).items()}
    if details["type"] == "directory":
        raise IsADirectoryError
    return details["size"], " ".join(str(details[key]) for key in VERSION_KEYS if key in details)


def _merge(ranges: Sequence[Range]) -> tuple[list[Range], list[int]]:
    """Requests that cover the ranges, and the number of the request that holds each range."""
    requests: list[Range] = []
    places = [0] * len(ranges)
    for number, (offset, length) in sorted(enumerate(ranges), key=lambda entry: entry[1]):
        start, held = requests[-1] if requests else (0, 0)
        merged = max(held, offset + length - start)
        if requests and offset - (start + held) <= LARGEST_GAP and merged <= LONGEST_REQUEST:
            requests[-1] = start, merged
        else:
            requests.append((offset, length))
        places[number] = len(requests) - 1
    return requests, places


@lru_cache(maxsize=256)
def _header_block(file: RemoteFile, number: int) -> bytes:
    offset = number * HEADER_BLOCK
    return file.fetch(offset, min(HEADER_BLOCK, file.size - offset))


class _HeaderStream(io.RawIOBase):
    """Serves the many small reads of a header from a few cached blocks."""

    def __init__(self, file: RemoteFile) -> None:
        self.file, self.position = file, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self.position = (0, self.position, self.file.size)[whence] + offset
        return self.position

    def readinto(self, buffer: "WriteableBuffer") -> int:
        if self.position >= self.file.size:
            return 0
        view = memoryview(buffer)
        number, start = divmod(self.position, HEADER_BLOCK)
        data = _header_block(self.file, number)[start : start + len(view)]
        view[: len(data)] = data
        self.position += len(data)
        return len(data)
