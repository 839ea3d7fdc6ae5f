"""Notice a Blosc chunk that was cut short. Blosc reads on past its end, and gives wrong values."""

import zarr
from zarr.abc.store import ByteRequest
from zarr.core.buffer import Buffer, BufferPrototype
from zarr.storage import StorePath, WrapperStore

from oceanverify.io.storage.files import Bytes

STATED_LENGTH = slice(12, 16)  # in the header of a chunk


def check_length(chunk: Bytes) -> None:
    if len(chunk) < max(STATED_LENGTH.stop, int.from_bytes(chunk[STATED_LENGTH], "little")):
        raise EOFError("one of its chunks is truncated")


def with_checked_chunks(array: zarr.Array) -> zarr.Array:
    """The same array, which must have a file for each chunk, with Blosc as its last codec."""
    path = StorePath(_CheckingStore(array.store), array.path)
    return zarr.Array(zarr.AsyncArray(array.metadata, path))


class _CheckingStore(WrapperStore):
    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        chunk = await super().get(key, prototype, byte_range)
        if chunk is not None:
            check_length(chunk.as_numpy_array().data)
        return chunk
