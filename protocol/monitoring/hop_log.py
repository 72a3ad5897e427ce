"""The log of an epoch's hops, which each rank records for the simulated timeline."""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from operator import itemgetter
from typing import NamedTuple, Self

from protocol.channel.base import Delivery, Transmission
from protocol.messages import Message
from protocol.monitoring.base import MessageObserver

# Equal hops share one object.
CACHE_SIZE = 2**15


class Hop(NamedTuple):
    source: int
    target: int
    is_broadcast: bool
    frame_count: int
    resent_frames: int
    # The message and the link model's decision, only for a capture.
    data: bytes = b""
    delivery: Delivery = Delivery()


_intern_hop = lru_cache(CACHE_SIZE)(Hop)


class HopLog(MessageObserver):
    """Records every hop by round, and the last round in which each node ran."""

    def __init__(self, frame_payload: int, keeps_payloads: bool) -> None:
        self._frame_payload, self.keeps_payloads = frame_payload, keeps_payloads
        self.hops: dict[int, list[Hop]] = defaultdict(list)
        self.last_rounds: dict[int, int] = {}
        self.kinds: dict[bytes, tuple[str, ...]] = {}

    def on_compute(self, round_index: int, node: int, start_time: float) -> None:
        self.last_rounds[node] = round_index

    def on_send(self, round_index: int, iteration: int, source: int, message: Message) -> None:
        if self.keeps_payloads:
            self.kinds[message.data] = tuple(kind for kind, _ in message.bytes_by_kind)

    def on_hops(
        self, round_index: int, hops: Sequence[Transmission], deliveries: Sequence[Delivery]
    ) -> None:
        log, payload = self.hops[round_index], self._frame_payload
        if hops:
            sources, targets, data, are_broadcasts, _ = zip(*hops, strict=True)
            frame_counts = [-(-size // payload) for size in map(len, data)]
            columns = sources, targets, are_broadcasts, frame_counts, map(itemgetter(2), deliveries)
            if self.keeps_payloads:
                log += map(Hop, *columns, data, deliveries, strict=True)
            else:
                log += map(_intern_hop, *columns, strict=True)

    def merge(self, other: Self) -> None:
        for round_index, hops in other.hops.items():
            self.hops[round_index] += hops
        self.last_rounds |= other.last_rounds
        self.kinds |= other.kinds
