"""Self-describing payloads, for arrays whose names and shapes the receiver does not know.

Each array is the index of its schema, the schema itself unless all targets have had it, and its
data. A quantized array is sent as its delta from the last with the same schema.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from protocol.encoding.bytestream import ByteReader, PayloadError, encode_varints
from protocol.encoding.codecs import Codec, StepPolicy, create_codec
from protocol.encoding.exact import (
    compress_integers,
    decode_array,
    encode_array,
    is_integer,
    read_dtype,
)
from protocol.encoding.layout import MAX_EXACT_SIZE, Layout
from protocol.messages import BatchedCall, Payload, RoundGenerator
from protocol.requests import Arrays

# No later round corrects the quantization error, so it is kept near that of 8 bits.
STEP_POLICY = StepPolicy(delta_fraction=1 / 90)
SINGLE_PRECISION = {"d": "f", "D": "F"}
# A coded array expands at most this many times, which bounds the memory that a damaged schema can
# claim. The sender pads its payload to comply.
MAX_VALUES_PER_BYTE = 2**16
MAX_DIMENSIONS, MAX_SIZE = 32, 2**40

# By the targets that share one transmission.
type Messages = Mapping[tuple[int, ...], Arrays]
type Payloads = dict[tuple[int, ...], Payload]


class Schema(NamedTuple):
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    # Floats are then quantized, and integers entropy-coded.
    is_coded: bool


class ArraySerializer:
    """One node's streams. `bits` is as for `create_codec`, and applies to floating-point arrays."""

    def __init__(self, bits: int | None) -> None:
        self._bits = bits
        self._indices: dict[Schema, int] = {}
        self._informed: dict[Schema, set[int]] = defaultdict(set)
        self._schemas: dict[tuple[int, int], Schema] = {}  # By source and index.
        self._codecs: dict[Schema, Codec] = {}

    def serialize(
        self, targets: tuple[int, ...], values: Arrays, precise: Collection[str] = ()
    ) -> Payload:
        """Return one payload for all `targets`."""
        return self._serialize_batch([(self, {targets: values}, precise)])[0][targets]

    def serialize_in_batch(
        self, messages: Messages, precise: Collection[str]
    ) -> RoundGenerator[Payloads]:
        """As `serialize` for each of `messages`, but together with the process's other nodes."""
        return (
            yield BatchedCall(ArraySerializer, self._serialize_batch, (self, messages, precise))
        )

    @staticmethod
    def _serialize_batch(
        calls: Sequence[tuple[ArraySerializer, Messages, Collection[str]]],
    ) -> list[Payloads]:
        """Compress all calls' integers at once, then assemble each call's payloads."""
        integers = [
            array
            for _, messages, precise in calls
            for values in messages.values()
            for name, value in values.items()
            if name not in precise and is_integer(array := np.asarray(value))
        ]
        compressed = iter(compress_integers(integers))
        return [
            {
                targets: serializer._create_payload(targets, values, precise, compressed)
                for targets, values in messages.items()
            }
            for serializer, messages, precise in calls
        ]

    def _create_payload(
        self,
        targets: tuple[int, ...],
        values: Arrays,
        precise: Collection[str],
        compressed: Iterator[bytes],
    ) -> Payload:
        chunks, bytes_by_kind = [], []
        for name, value in values.items():
            array = np.asarray(value)
            is_coded = name not in precise
            if array.dtype.kind in "fc":
                is_coded &= (self._bits or 0) < 32 and array.size > MAX_EXACT_SIZE
            code = array.dtype.char
            dtype = np.dtype(code if self._bits == 64 else SINGLE_PRECISION.get(code, code))
            schema = Schema(name, array.shape, dtype, is_coded)
            chunks.append(self._encode_schema(schema, targets))
            if is_coded and dtype.kind in "fc":
                codec = self._get_codec(schema)
                vector = codec.layout.flatten({name: array})
                (data, ((_, size),)), _ = codec.encode(vector, targets, STEP_POLICY)
                chunks.append(encode_varints(len(data)))
            elif is_coded and is_integer(array):
                size = len(data := next(compressed))
            else:
                size = len(data := encode_array(array.astype(dtype, copy=False), is_coded))
            chunks.append(data)
            bytes_by_kind.append((name, size))
        return b"".join(chunks), tuple(bytes_by_kind)

    def deserialize(self, source: int, data: bytes | memoryview) -> dict[str, np.ndarray]:
        """Return the arrays, with floats in double precision, or raise `PayloadError`."""
        reader = ByteReader(data)
        values: dict[str, np.ndarray] = {}
        while reader.remaining:
            name, shape, dtype, is_coded = schema = self._decode_schema(source, reader)
            if is_coded and dtype.kind in "fc" and all(shape):
                codec = self._get_codec(schema)
                vector = codec.decode(source, reader.read_bytes(reader.read_varint()))
                values |= codec.layout.unflatten(vector)
            else:
                array = decode_array(reader, dtype, math.prod(shape), is_coded).reshape(shape)
                values[name] = (
                    array.astype(np.promote_types(dtype, float)) if dtype.kind in "fc" else array
                )
        return values

    def _encode_schema(self, schema: Schema, targets: tuple[int, ...]) -> bytes:
        index = self._indices.setdefault(schema, len(self._indices))
        if self._informed[schema].issuperset(targets):
            return encode_varints(2 * index)
        self._informed[schema].update(targets)
        name, shape = schema.name.encode(), schema.shape
        numbers = encode_varints(2 * index + 1, 2 * len(shape) + schema.is_coded, *shape, len(name))
        padding = bytes(math.prod(shape) // MAX_VALUES_PER_BYTE)
        return numbers + name + schema.dtype.char.encode() + padding

    def _decode_schema(self, source: int, reader: ByteReader) -> Schema:
        index, is_defined_here = divmod(reader.read_varint(), 2)
        if is_defined_here:
            dimension_count, is_coded = divmod(reader.read_varint(), 2)
            shape = tuple(reader.read_varint() for _ in range(dimension_count))
            name = str(reader.read_bytes(reader.read_varint()), "utf-8", "replace")
            dtype, size = read_dtype(reader), math.prod(shape)
            reader.read_bytes(size // MAX_VALUES_PER_BYTE)
            if dimension_count > MAX_DIMENSIONS or math.prod(filter(None, shape)) > MAX_SIZE:
                raise PayloadError(f"array {name!r} cannot have the shape {shape}")
            self._schemas[source, index] = Schema(name, shape, dtype, bool(is_coded))
        elif (source, index) not in self._schemas:
            raise PayloadError(f"schema {index} has not been defined")
        return self._schemas[source, index]

    def _get_codec(self, schema: Schema) -> Codec:
        if schema not in self._codecs:
            layout = Layout({schema.name: np.empty(schema.shape, schema.dtype)}, [schema.name], {})
            self._codecs[schema] = create_codec(layout, self._bits)
        return self._codecs[schema]
