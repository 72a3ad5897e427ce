"""Simulated time: the log of an epoch's hops, replayed on a TSCH schedule.

The log is a function of the seed alone, and so are the times, whatever the number of ranks.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

from protocol.channel.tsch import Cell, Resources, TschSchedule
from protocol.monitoring.hop_log import Hop, HopLog

# A source's equal hops in different rounds share their plan.
CACHE_SIZE = 2**15


class Computation(NamedTuple):
    """One iteration's processing, during which the node's radio is off."""

    node: int
    iteration: int  # From 0.
    slot_count: int


class Reservation(NamedTuple):
    cell: Cell
    slot_count: int
    # No hops: the targets listen and the source sends nothing. A unicast cell with a broadcast
    # hop holds only that hop's retransmissions.
    hops: Sequence[Hop]


@dataclass
class Timeline:
    """Times are slot numbers from the start of the epoch."""

    finish_slots: list[int]  # For each node.
    idle_slots: list[int]  # For each node: the number of cells in which it received nothing.
    iteration_starts: dict[int, int]  # When the last node began each iteration.
    # (round, first slot, activity), only if the log keeps payloads.
    events: list[tuple[int, int, Reservation | Computation]] = field(default_factory=list)


def simulate_timeline(
    log: HopLog,
    schedule: TschSchedule,
    computations: Mapping[int, Sequence[Computation]],
    is_awake: Callable[[int, int], bool] | None,
) -> Timeline:
    """Schedule each round's computations, then its cells.

    Args:
        computations: By the round before which they run.
        is_awake: Given (node, round), for an epoch of synchronous rounds. In each round, a node
            then listens for one slot to each neighbour that sends it nothing. None for an epoch
            of routed messages, whose cells are known in advance.
    """
    neighbours, nodes = schedule.neighbours, range(len(schedule.neighbours))
    distinct_hops = set().union(*log.hops.values())
    sort_key = schedule.create_sort_key(
        {hop[:2] for hop in distinct_hops if hop.resent_frames or not hop.is_broadcast}
    )

    @lru_cache(CACHE_SIZE)
    def plan_source(
        source: int, hops: tuple[Hop, ...], listeners: frozenset[int]
    ) -> list[tuple[tuple[object, ...], Resources, Reservation]]:
        """Return the source's reservations in one round, each after its sort key."""
        return [
            ((*sort_key(item.cell), *item.cell), schedule.get_resources(item.cell), item)
            for item in _reserve_cells(
                source, hops, [n for n in neighbours[source] if n in listeners]
            )
        ]

    clocks = [0] * schedule.clock_count
    timeline = Timeline([], [0] * len(nodes), defaultdict(int))
    stops, stop_slots = defaultdict(list), {}
    for node, round_index in log.last_rounds.items() if is_awake else ():
        stops[round_index].append(node)
    running = set(log.last_rounds) if is_awake else set()
    listeners, idle_cells = frozenset[int](), defaultdict[tuple[int, ...], int](int)
    for round_index in sorted({*log.hops, *computations, *range(max(stops, default=-1) + 1)}):
        for computation in computations.get(round_index, ()):
            node, iteration, slot_count = computation
            start, clocks[node] = clocks[node], clocks[node] + slot_count
            timeline.iteration_starts[iteration] = max(timeline.iteration_starts[iteration], start)
            if log.keeps_payloads:
                timeline.events.append((round_index, start, computation))
        for node in stops.get(round_index, ()):
            running.remove(node)
            stop_slots[node] = clocks[node]
        if is_awake and (awake := {n for n in running if is_awake(n, round_index)}) != listeners:
            listeners = frozenset(awake)  # The cache compares an unchanged one by identity.
        by_source = groupby(sorted(log.hops.get(round_index, ())), itemgetter(0))
        hops = {source: tuple(group) for source, group in by_source}
        plan = [item for node in nodes for item in plan_source(node, hops.get(node, ()), listeners)]
        for _, (read_clocks, occupied), reservation in sorted(plan, key=itemgetter(0)):
            cell, slot_count, cell_hops = reservation
            end = max(read_clocks(clocks)) + slot_count
            for index in occupied:
                clocks[index] = end
            if not cell_hops:
                idle_cells[cell.targets] += 1
            if log.keeps_payloads:
                timeline.events.append((round_index, end - slot_count, reservation))
    for targets, count in idle_cells.items():
        for node in targets:
            timeline.idle_slots[node] += count
    timeline.finish_slots = [stop_slots.get(node, clocks[node]) for node in nodes]
    return timeline


def _reserve_cells(
    source: int, hops: Sequence[Hop], listeners: Iterable[int]
) -> Iterable[Reservation]:
    """`hops` are those of `source` in one round, and `listeners` its neighbours that are awake."""
    broadcasts = defaultdict(list)
    occurrences: Counter[tuple[int, ...]] = Counter()  # Routed modes send several in a round.
    for hop in hops:
        _, target, is_broadcast, frame_count, resent_frames, _, _ = hop
        if is_broadcast:
            occurrences[target, frame_count] += 1
            broadcasts[frame_count, occurrences[target, frame_count]].append(hop)
        if slot_count := resent_frames + (0 if is_broadcast else frame_count):
            yield Reservation(Cell(source, (target,), True), slot_count, [hop])
    for (frame_count, _), copies in broadcasts.items():
        targets = tuple(hop.target for hop in copies)
        yield Reservation(Cell(source, targets, False), frame_count, copies)
    addressed = {hop.target for hop in hops}
    if targets := tuple(node for node in listeners if node not in addressed):
        yield Reservation(Cell(source, targets, False), 1, [])
