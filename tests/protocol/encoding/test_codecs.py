from contextlib import suppress
from itertools import combinations

import numpy as np
import pytest

from protocol.encoding.bytestream import ByteReader, PayloadError
from protocol.encoding.codecs import StepPolicy, create_codec, get_initial_reference
from protocol.encoding.entropy import decode_levels, encode_levels
from protocol.encoding.erasure import ErasureDecoder, ErasureEncoder
from protocol.encoding.exact import compress_integers, decode_array, encode_array
from protocol.encoding.layout import Layout
from protocol.encoding.serializer import ArraySerializer

LAYOUT = Layout({"exact": np.zeros(3), "coded": np.zeros(300)}, ["coded"], {})
POLICY = StepPolicy(absolute=0.25)


def create_isolated_codec(bits):
    """Return a codec that shares no state with earlier ones, as on another rank."""
    get_initial_reference.cache_clear()
    return create_codec(LAYOUT, bits)


def damage_payload(data, rng):
    """Return `data` with a flipped bit, a random byte, or all bytes random."""
    damaged, index = bytearray(data), rng.integers(len(data))
    damaged[index] ^= rng.choice([1 << rng.integers(8), rng.integers(1, 256)])
    return bytes(damaged) if rng.random() < 0.8 else rng.bytes(index + 1)


def test_levels_round_trip_at_any_sparsity_and_magnitude():
    rng = np.random.default_rng(0)
    for _ in range(100):
        sizes = rng.choice([1, 2, 7, 64, 300], rng.integers(1, 8))
        scales = rng.choice([0, 0.1, 0.5, 3, 1e3, 1e8], (3, len(sizes))).repeat(sizes, 1)
        levels = np.rint(rng.laplace(0, scales)).astype(np.int64)
        side = rng.integers(-2000, 2000, (3, len(sizes)))
        streams, _ = encode_levels(levels, sizes, side, flags=np.arange(3))
        for row, data in enumerate(streams):
            decoded = decode_levels(data + b"\xff", sizes)
            np.testing.assert_array_equal(decoded.levels, levels[row])
            np.testing.assert_array_equal(decoded.side_information, side[row, decoded.is_active])
            assert (decoded.flags, decoded.byte_count) == (row, len(data))


@pytest.mark.parametrize("deviation", [0.25, 0.4, 1, 3, 50])
def test_the_payload_is_within_a_tenth_of_the_empirical_entropy(deviation):
    levels = np.rint(np.random.default_rng(0).normal(0, deviation, 8192)).astype(np.int64)
    frequencies = np.unique(levels, return_counts=True)[1] / len(levels)
    entropy_bytes = -len(levels) * (frequencies @ np.log2(frequencies)) / 8
    (data,), _ = encode_levels(levels[None], np.full(8, 1024), np.zeros((1, 8), int), np.array([0]))
    assert len(data) < 1.1 * entropy_bytes


def test_the_error_is_within_the_dead_zone_and_an_unchanged_vector_costs_nothing():
    sender, receiver = create_isolated_codec(None), create_isolated_codec(None)
    vector = np.random.default_rng(0).standard_normal(LAYOUT.size)
    for is_repeat in (False, True):
        (data, _), sent = sender.encode(vector, (1,), POLICY)
        np.testing.assert_array_equal(receiver.decode(0, data), sent)
        assert 0.5 * 0.25 < np.abs(sent - vector).max() <= 0.64 * 0.25
        assert (data == b"") == is_repeat


@pytest.mark.parametrize("bits", [None, 4])
def test_receivers_with_different_histories_decode_one_broadcast(bits):
    sender, *receivers = (create_isolated_codec(bits) for _ in range(3))
    rng = np.random.default_rng(0)
    for targets in [(0,), (0, 1), (0, 1), (1,), (0,), (0, 1)]:
        (data, _), sent = sender.encode(rng.standard_normal(LAYOUT.size), targets, POLICY)
        for target in targets:
            np.testing.assert_array_equal(receivers[target].decode(9, data), sent)


@pytest.mark.parametrize("bits", [None, 4])
@pytest.mark.parametrize("value", [np.nan, np.inf])
@np.errstate(all="ignore")
def test_a_value_that_is_not_finite_arrives_as_such(bits, value):
    vector = np.ones(LAYOUT.size)
    vector[-1] = value
    (data, _), _ = create_isolated_codec(bits).encode(vector, (1,), POLICY)
    decoded = create_isolated_codec(bits).decode(0, data)
    assert np.isfinite(decoded[:200]).all()
    assert not np.isfinite(decoded[-1])


@pytest.mark.parametrize("bits", [None, 4, 32])
@np.errstate(all="ignore")
def test_a_damaged_or_truncated_payload_fails_cleanly(bits):
    rng = np.random.default_rng(0)
    sender, receiver = create_isolated_codec(bits), create_isolated_codec(bits)
    receiver.decode(0, sender.encode(rng.laplace(size=LAYOUT.size), (1,), POLICY)[0][0])
    (data, _), sent = sender.encode(rng.laplace(size=LAYOUT.size), (1,), POLICY)
    for damaged in [data[:length] for length in range(1, len(data))] + [data + b"\0"]:
        with pytest.raises(PayloadError):
            receiver.decode(0, damaged)
    np.testing.assert_array_equal(receiver.decode(0, data), sent)
    for _ in range(500):
        with suppress(PayloadError):
            assert receiver.decode(0, damage_payload(data, rng)).shape == sent.shape


ARRAYS = {
    "float": np.linspace(0, 1, 40).reshape(5, 8),
    "complex": np.array([1 + 2j]),
    "levels": np.arange(200) % 3 - 1,
    "seed": np.array(2**64 - 1, np.uint64),
    "bytes": np.arange(256, dtype=np.uint8),
    "mask": np.arange(11) % 2 == 0,
    "empty": np.zeros((0, 2), np.int32),
}


@pytest.mark.parametrize("bits", [None, 8, 64])
def test_arrays_round_trip_and_their_schemas_are_sent_once(bits):
    sender, receiver, sizes = ArraySerializer(bits), ArraySerializer(bits), []
    for _ in range(2):
        data, _ = sender.serialize((1,), ARRAYS)
        get_initial_reference.cache_clear()
        received, sizes = receiver.deserialize(0, data), [*sizes, len(data)]
        np.testing.assert_allclose(received.pop("float"), ARRAYS["float"], atol=0.005)
        assert len(received) == len(ARRAYS) - 1
        for name, array in received.items():
            np.testing.assert_array_equal(array, ARRAYS[name], strict=True)
    assert sizes[1] < sizes[0] - len("".join(ARRAYS))


@np.errstate(all="ignore")
def test_a_damaged_self_describing_payload_fails_cleanly():
    rng, rejected = np.random.default_rng(0), 0
    arrays = {name: array for name, array in ARRAYS.items() if name != "bytes"}
    data, _ = ArraySerializer(None).serialize((1,), arrays)
    for _ in range(1000):
        try:
            ArraySerializer(None).deserialize(0, damage_payload(data, rng))
        except PayloadError:
            rejected += 1
    assert rejected > 300


@pytest.mark.parametrize("fragment_count", [1, 2, 3, 4])
def test_any_packets_as_many_as_the_fragments_restore_a_message(fragment_count):
    data = np.random.default_rng(0).bytes(41) + b"\0\0"
    encoder = ErasureEncoder(data, fragment_count)
    packets = [encoder.create_packet() for _ in range(9)]
    for subset in combinations(packets, fragment_count):
        decoder = ErasureDecoder()
        results = [decoder.add_packet(packet) for packet in subset]
        assert results == [None] * (fragment_count - 1) + [data]


def test_integers_compressed_in_a_batch_equal_those_compressed_singly_and_round_trip():
    rng = np.random.default_rng(0)
    arrays = [
        rng.integers(-bound, bound, size, np.int64)
        for size in (1, 130, 130, 7, 130)
        for bound in (2, 300, 2**40)
    ]
    batch = compress_integers(arrays)
    assert batch == [encode_array(array) for array in arrays]
    for array, data in zip(arrays, batch, strict=True):
        reader = ByteReader(data)
        np.testing.assert_array_equal(decode_array(reader, array.dtype, array.size), array)
        assert not reader.remaining
