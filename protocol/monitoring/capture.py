"""A capture of the simulated air: message rows, IEEE 802.15.4 frames, and trace spans."""

import binascii
import struct
from collections.abc import Iterator
from typing import NamedTuple

from protocol.channel.base import Outcome
from protocol.channel.tsch import TschSchedule
from protocol.monitoring.hop_log import HopLog
from protocol.monitoring.timeline import Computation, Reservation, Timeline
from protocol.monitoring.tracing import Span
from protocol.radio import Radio

# pcap 2.4 with microsecond timestamps, and the link type IEEE802_15_4_TAP.
PCAP_HEADER = struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, 65535, 283)
PCAP_RECORD = struct.Struct("<4I")
# Version and length, then three type-length-value fields: checksum type, channel, slot number.
TAP_HEADER = struct.Struct("<HH HHB3x HHHBx HHQ")
# Frame control, sequence number, PAN, target and source.
MAC_HEADER = struct.Struct("<HBHHH")
# A data frame of version 2015, with short addresses and one PAN identifier.
DATA_FRAME, FRAME_PENDING, ACK_REQUEST = 0xA841, 0x10, 0x20
PAN, BROADCAST_ADDRESS = 0xDC5, 0xFFFF
# The checksum is CRC-16/CCITT with the bits of each byte in reverse order.
REVERSED_BITS = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


class MessageRow(NamedTuple):
    """A line of `messages.csv`. Spaces separate list items; there is an outcome per target."""

    epoch: int
    start_seconds: float
    end_seconds: float
    round: int
    source: int
    targets: str
    kinds: str
    bytes: int
    resent_frames: int
    outcome: str


class EpochCapture:
    """Converts the events of an epoch that starts at `start_seconds` of simulated time."""

    def __init__(
        self, epoch: int, start_seconds: float, log: HopLog, timeline: Timeline, radio: Radio
    ) -> None:
        self._epoch, self._log, self._radio = epoch, log, radio
        self._first_slot = round(start_seconds / radio.slot_seconds)
        self._events = sorted(timeline.events, key=lambda event: event[1])

    def list_messages(self) -> list[MessageRow]:
        return [
            MessageRow(
                self._epoch,
                self._to_seconds(slot),
                self._to_seconds(slot + reservation.slot_count),
                round_index,
                reservation.cell.source,
                " ".join(map(str, reservation.cell.targets)),
                " ".join(self._log.kinds.get(reservation.hops[0].data, ())) or "control",
                len(reservation.hops[0].data),
                sum(hop.resent_frames for hop in reservation.hops),
                " ".join(hop.delivery.outcome for hop in reservation.hops),
            )
            for round_index, slot, reservation in self._get_messages()
        ]

    def list_spans(self) -> Iterator[Span]:
        for round_index, slot, event in self._events:
            if isinstance(event, Computation):
                times = self._to_seconds(slot), self._to_seconds(slot + event.slot_count)
                yield Span(self._epoch, round_index, event.node, "compute", *times)
        for round_index, slot, reservation in self._get_messages():
            times = self._to_seconds(slot), self._to_seconds(slot + reservation.slot_count)
            for hop in reservation.hops:
                name = "receive" if hop.delivery.outcome == Outcome.DELIVERED else "lose"
                size = len(hop.data)
                yield Span(self._epoch, round_index, hop.source, "send", *times, hop.target, size)
                yield Span(self._epoch, round_index, hop.target, name, *times, hop.source, size)

    def encode_frames(self, schedule: TschSchedule) -> bytes:
        """Return the pcap records of all data frames, with retransmissions, in order of time."""
        records, sequence_numbers = [], [0] * len(schedule.neighbours)
        for _, first_slot, event in self._events:
            if isinstance(event, Computation) or not event.hops:
                continue
            source, targets, is_unicast = event.cell
            for slot, (payload, is_last) in enumerate(self._split_frames(event), first_slot):
                control = DATA_FRAME | (ACK_REQUEST if is_unicast else 0)
                target = targets[0] if is_unicast else BROADCAST_ADDRESS
                number = sequence_numbers[source] = (sequence_numbers[source] + 1) % 256
                header = (control | (0 if is_last else FRAME_PENDING), number, PAN, target, source)
                frame = MAC_HEADER.pack(*header) + payload
                absolute_slot = self._first_slot + slot
                channel = schedule.get_channel(source, absolute_slot)
                packet = TAP_HEADER.pack(
                    0, TAP_HEADER.size, 0, 1, 1, 3, 3, channel, 0, 7, 8, absolute_slot
                )
                packet += frame + _compute_checksum(frame)
                timestamp = divmod(round(self._to_seconds(slot) * 1e6), 10**6)
                record = PCAP_RECORD.pack(*timestamp, len(packet), len(packet)) + packet
                records.append((slot, record))
        return b"".join(record for _, record in sorted(records))

    def _get_messages(self) -> Iterator[tuple[int, int, Reservation]]:
        for round_index, slot, event in self._events:
            if isinstance(event, Reservation) and event.hops and not _is_repair(event):
                yield round_index, slot, event

    def _split_frames(self, reservation: Reservation) -> list[tuple[bytes, bool]]:
        """Return each slot's payload, and whether it ends the message.

        A link model reports only the number and total size of the retransmissions. They are
        written as repetitions of the first frame and the last, which gives both.
        """
        hop, size = reservation.hops[0], self._radio.frame_payload
        starts = range(0, len(hop.data), size)
        frames = [(hop.data[start : start + size], start == starts[-1]) for start in starts]
        if not reservation.cell.is_unicast:
            return frames
        shortfall = hop.resent_frames * size - hop.delivery.resent_bytes
        last_count = min(max(shortfall, 0) // (size - len(frames[-1][0]) or 1), hop.resent_frames)
        originals = [] if _is_repair(reservation) else frames
        return frames[:1] * (hop.resent_frames - last_count) + originals + frames[-1:] * last_count

    def _to_seconds(self, slot: int) -> float:
        return round((self._first_slot + slot) * self._radio.slot_seconds, 6)


def _is_repair(reservation: Reservation) -> bool:
    return reservation.cell.is_unicast and reservation.hops[0].is_broadcast


def _compute_checksum(frame: bytes) -> bytes:
    return binascii.crc_hqx(frame.translate(REVERSED_BITS), 0).to_bytes(2).translate(REVERSED_BITS)
