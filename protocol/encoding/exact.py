"""Lossless encoding of one array whose size and dtype the receiver knows.

Booleans take one bit each. Integers are entropy-coded where that is shorter than a zero byte and
their raw data.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from protocol.encoding.bytestream import ByteReader, PayloadError
from protocol.encoding.entropy import MAX_LEVEL, decode_levels, encode_levels
from protocol.encoding.layout import DEFAULT_GROUP_SIZE

# The dtypes that can be sent, by their characters.
DTYPE_CODES = "?" + np.typecodes["AllInteger"] + np.typecodes["AllFloat"]
# The flag of an entropy-coded stream, which distinguishes it from the zero byte before raw data.
IS_ENTROPY_CODED = 1
KEY_BYTES = 8

# A cache of the latest batch of streams with their integers, keyed by size and first `KEY_BYTES`
# bytes. A receiver in the sender's process need not decode them.
_latest_streams: dict[tuple[int, bytes], tuple[bytes, np.ndarray]] = {}


def is_integer(array: np.ndarray) -> bool:
    return array.dtype.kind in "iu" and array.size > 0


def encode_array(array: np.ndarray, may_compress: bool = True) -> bytes:
    if may_compress and is_integer(array):
        return compress_integers([array])[0]
    return (np.packbits(array) if array.dtype.kind == "b" else array).tobytes()


def compress_integers(arrays: Sequence[np.ndarray]) -> list[bytes]:
    """Return `encode_array` of each array. Arrays of one size cost little more time than one."""
    results, indices_by_size = [b"\0" + array.tobytes() for array in arrays], defaultdict(list)
    for index, array in enumerate(arrays):
        if max(-int(array.min()), int(array.max())) < MAX_LEVEL:
            indices_by_size[array.size].append(index)
    _latest_streams.clear()
    for size, indices in indices_by_size.items():
        levels = np.array([arrays[index].ravel() for index in indices], np.int64)
        sizes = _get_group_sizes(size)
        zeros = np.zeros((len(indices), len(sizes)), int)
        streams, _ = encode_levels(levels, sizes, zeros, np.full(len(indices), IS_ENTROPY_CODED))
        for index, row, stream in zip(indices, levels, streams, strict=True):
            results[index] = min(results[index], stream, key=len)
            _latest_streams[size, stream[:KEY_BYTES]] = stream, row
    return results


def decode_array(
    reader: ByteReader, dtype: np.dtype, size: int, may_compress: bool = True
) -> np.ndarray:
    """Return the `size` values that `encode_array` wrote, as a flat array."""
    if dtype.kind == "b":
        packed = np.frombuffer(reader.read_bytes(-(-size // 8)), np.uint8)
        return np.unpackbits(packed, count=size).view(bool)
    if dtype.kind in "iu" and size and may_compress:
        if reader.remaining and reader.remaining[0]:
            return _read_stream(reader, size).astype(dtype)
        reader.read_bytes(1)
    return np.frombuffer(reader.read_bytes(size * dtype.itemsize), dtype).copy()


def read_dtype(reader: ByteReader) -> np.dtype:
    """Read one byte, a `dtype.char`."""
    if (code := chr(reader.read_bytes(1)[0])) not in DTYPE_CODES:
        raise PayloadError(f"{code!r} is not the code of a numeric dtype")
    return np.dtype(code)


def _read_stream(reader: ByteReader, size: int) -> np.ndarray:
    if cached := _latest_streams.get((size, bytes(reader.remaining[:KEY_BYTES]))):
        stream, levels = cached
        if reader.remaining[: len(stream)] == stream:
            reader.read_bytes(len(stream))
            return levels
    decoded = decode_levels(reader.remaining, _get_group_sizes(size))
    reader.read_bytes(decoded.byte_count)
    return decoded.levels


def _get_group_sizes(size: int) -> np.ndarray:
    return np.minimum(np.arange(size, 0, -DEFAULT_GROUP_SIZE), DEFAULT_GROUP_SIZE)
