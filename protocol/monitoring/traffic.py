"""Traffic counts: by kind from end to end, and by size on each edge."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from operator import add, itemgetter
from typing import NamedTuple, Self

from protocol.channel.base import Delivery, Outcome, Transmission
from protocol.messages import CONTROL, Link, Message
from protocol.messages import IDLE as IDLE
from protocol.monitoring.base import MessageObserver


class TrafficRow(NamedTuple):
    """A line of `traffic.csv`. Only `control` and `idle` rows count messages."""

    epoch: int
    iteration: int
    source: int
    target: int
    kind: str
    messages: int
    bytes: int
    lost: int


class HopRow(NamedTuple):
    """A line of `radio.csv`: the messages of one size that crossed one edge of the graph."""

    epoch: int
    source: int
    target: int
    size: int
    messages: int
    # Those of `messages` that were broadcasts, and are counted on another edge as well.
    copies: int
    # Link-layer retransmissions, and their payload bytes.
    resent_frames: int
    resent_bytes: int
    # Those of `messages` that were broadcasts, and those that found the target's radio off.
    broadcasts: int = 0
    receiver_off: int = 0


class SentTotals:
    def __init__(self) -> None:
        self.message_count = 0
        self.bytes_by_kind: dict[str, int] = defaultdict(int)


class TrafficCounter(MessageObserver):
    """Counts identical events, and expands them to rows only at the end of the epoch."""

    def __init__(self, epoch: int) -> None:
        self._epoch = epoch
        # By iteration, source and targets.
        self._sent: dict[tuple[int, int, tuple[int, ...]], SentTotals] = {}
        # By source, target, size, whether it is a copy and a broadcast, and the model's decision.
        self._hops: Counter[tuple[int, int, int, bool, bool, Delivery]] = Counter()
        self._idle: Counter[tuple[int, Link, int]] = Counter()
        self._dropped: Counter[tuple[int, Link]] = Counter()
        # For each source: (first round, iteration). A receiver knows only a lost message's round.
        self._iterations: dict[int, list[tuple[int, int]]] = defaultdict(list)

    def on_send(self, round_index: int, iteration: int, source: int, message: Message) -> None:
        targets, data, bytes_by_kind = message
        if (totals := self._sent.get(key := (iteration, source, targets))) is None:
            totals = self._sent[key] = SentTotals()
            starts = self._iterations[source]
            if not starts or starts[-1][1] != iteration:
                starts.append((round_index, iteration))
        sums, control_size = totals.bytes_by_kind, len(data)
        for kind, size in bytes_by_kind:
            sums[kind] += size
            control_size -= size
        sums[CONTROL] += control_size
        totals.message_count += 1

    def on_hops(
        self, round_index: int, hops: Sequence[Transmission], deliveries: Sequence[Delivery]
    ) -> None:
        if hops:
            sources, targets, data, are_broadcasts, are_copies = zip(*hops, strict=True)
            columns = sources, targets, map(len, data), are_copies, are_broadcasts, deliveries
            self._hops.update(zip(*columns, strict=True))

    def on_drop(self, round_index: int, link: Link, data: bytes) -> None:
        self._dropped[round_index, link] += 1

    def on_idle(self, iteration: int, link: Link, message_count: int, size: int) -> None:
        self._idle[iteration, link, size] += message_count

    def merge(self, other: Self) -> None:
        self._sent |= other._sent  # A source is on one rank.
        self._hops.update(other._hops)
        self._idle.update(other._idle)
        self._dropped.update(other._dropped)
        self._iterations |= other._iterations

    def get_traffic_rows(self) -> list[TrafficRow]:
        totals: dict[tuple[int, int, int, str], list[int]] = defaultdict(lambda: [0, 0, 0])
        for (iteration, source, targets), sent in self._sent.items():
            for target in targets:
                totals[iteration, source, target, CONTROL][0] += sent.message_count
                for kind, size in sent.bytes_by_kind.items():
                    totals[iteration, source, target, kind][1] += size
        for (round_index, link), count in self._dropped.items():
            starts = self._iterations[link[0]]
            _, iteration = starts[bisect_right(starts, round_index, key=itemgetter(0)) - 1]
            totals[iteration, *link, CONTROL][2] += count
        for (iteration, link, size), count in self._idle.items():
            totals[iteration, *link, IDLE][0] += count
            totals[iteration, *link, IDLE][1] += count * size
        return sorted(TrafficRow(self._epoch, *key, *sums) for key, sums in totals.items())

    def get_hop_rows(self) -> list[HopRow]:
        totals: dict[tuple[int, int, int], Sequence[int]] = {}
        for (source, target, size, is_copy, is_broadcast, delivery), count in self._hops.items():
            outcome, _, resent_frames, resent_bytes = delivery
            sums: Sequence[int] = (
                count,
                count * is_copy,
                count * resent_frames,
                count * resent_bytes,
                count * is_broadcast,
                count * (outcome == Outcome.RECEIVER_OFF),
            )
            if previous := totals.get(key := (source, target, size)):
                sums = tuple(map(add, previous, sums, strict=True))
            totals[key] = sums
        return [HopRow._make((self._epoch, *key, *totals[key])) for key in sorted(totals)]


def count_bytes_on_air(rows: Iterable[HopRow]) -> Counter[int]:
    """Return each node's bytes on air: every hop and retry, with a broadcast counted once."""
    totals: Counter[int] = Counter()
    for row in rows:
        totals[row.source] += row.size * (row.messages - row.copies) + row.resent_bytes
    return totals
