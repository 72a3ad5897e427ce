"""The TSCH schedule, checked slot by slot against the definition of a collision."""

from collections import defaultdict
from itertools import permutations

import networkx as nx
import numpy as np
import pytest

from protocol.channel.base import Delivery, Transmission
from protocol.channel.tsch import TschSchedule
from protocol.monitoring.hop_log import HopLog
from protocol.monitoring.timeline import Computation, Reservation, simulate_timeline

FULL_FRAME = bytes(102)
HARARY = nx.hkn_harary_graph(5, 16)


def simulate(graph, rounds, channel_count=16, computations=None, is_synchronous=True):
    """Each round is a list of (source, targets, frame count, retransmissions)."""
    log = HopLog(len(FULL_FRAME), keeps_payloads=True)
    for round_index, messages in enumerate(rounds):
        for source, targets, frame_count, resent in messages:
            data = FULL_FRAME * frame_count
            hops = [Transmission(source, target, data, len(targets) > 1) for target in targets]
            log.on_hops(round_index, hops, [Delivery(resent_frames=resent)] * len(hops))
    for node in graph:
        log.on_compute(len(rounds), node, 0)
    schedule = TschSchedule([sorted(graph[node]) for node in sorted(graph)], channel_count)
    is_awake = (lambda node, round_index: True) if is_synchronous else None
    return schedule, simulate_timeline(log, schedule, computations or {}, is_awake)


def draw_round(graph, rng):
    messages = []
    for source in graph:
        targets = rng.permutation(list(graph[source])).tolist()
        broadcast_count, addressed_count = sorted(rng.integers(0, len(targets) + 1, 2))
        groups = [
            targets[:broadcast_count],
            *([t] for t in targets[broadcast_count:addressed_count]),
        ]
        messages += [
            (source, g, int(rng.integers(1, 4)), int(rng.integers(2))) for g in groups if g
        ]
    return messages


@pytest.mark.parametrize("channel_count", [1, 2, 16])
@pytest.mark.parametrize(
    "graph", [HARARY, nx.random_geometric_graph(40, 0.3, seed=1), nx.complete_graph(18)]
)
def test_no_slot_has_a_collision_and_every_frame_has_a_slot(graph, channel_count):
    rng = np.random.default_rng(channel_count)
    rounds = [draw_round(graph, rng) for _ in range(3)]
    schedule, timeline = simulate(graph, rounds, channel_count)
    slots, frame_count = defaultdict(list), 0
    for _, first_slot, (cell, slot_count, hops) in timeline.events:
        frame_count += slot_count if hops else 0
        for slot in range(first_slot, first_slot + slot_count):
            slots[slot].append((schedule.get_channel(cell.source, slot), *cell))
    assert frame_count == sum(
        frames + resent * len(targets) for each in rounds for _, targets, frames, resent in each
    )
    assert len({cell[0] for cells in slots.values() for cell in cells}) == channel_count
    for cells in slots.values():
        nodes = [node for _, source, targets, _ in cells for node in (source, *targets)]
        assert len(nodes) == len(set(nodes))
        for (channel, source, targets, is_acked), other in permutations(cells, 2):
            other_channel, other_source, other_targets, is_other_acked = other
            transmitters = [source, *targets] if is_acked else [source]
            listeners = [other_source, *other_targets] if is_other_acked else other_targets
            assert channel != other_channel or not any(
                graph.has_edge(a, b) for a in transmitters for b in listeners
            )


def test_a_node_sends_only_after_the_previous_round_has_reached_it():
    rng = np.random.default_rng(0)
    computations = {1: [Computation(3, 1, 500)]}
    _, timeline = simulate(HARARY, [draw_round(HARARY, rng) for _ in range(4)], 16, computations)
    spans = defaultdict(list)
    for round_index, slot, event in timeline.events:
        is_cell = isinstance(event, Reservation)
        for node in (event.cell.source, *event.cell.targets) if is_cell else [event.node]:
            spans[node, round_index] += [slot, slot + event.slot_count]
    for node in HARARY:
        assert all(max(spans[node, r]) <= min(spans[node, r + 1]) for r in range(3))
    assert min(timeline.finish_slots) > 500


def test_a_delay_spreads_only_through_neighbours():
    path = nx.path_graph(30)
    _, timeline = simulate(path, [[(0, [1], 1000, 0)], []])
    assert timeline.finish_slots[0] > 1000 > 20 > timeline.finish_slots[-1]


def test_a_round_of_six_frames_on_harary_5_16():
    unicasts = [(source, [target], 6, 0) for source in HARARY for target in HARARY[source]]
    broadcasts = [(source, sorted(HARARY[source]), 6, 0) for source in HARARY]
    # A node's radio is busy for 60 slots with unicasts, and for 36 with broadcasts.
    assert 60 <= max(simulate(HARARY, [unicasts])[1].finish_slots) <= 90
    assert 36 <= max(simulate(HARARY, [broadcasts])[1].finish_slots) <= 75
    assert max(simulate(HARARY, [unicasts], channel_count=1)[1].finish_slots) > 120


def test_one_link_carries_82_kilobits_per_second():
    _, timeline = simulate(nx.path_graph(2), [[(0, [1], 500, 0)]], is_synchronous=False)
    assert 8 * 102 * 500 / (0.01 * timeline.finish_slots[1]) == pytest.approx(81_600)


def test_a_node_listens_for_one_slot_to_each_silent_neighbour():
    _, timeline = simulate(nx.path_graph(3), [[(0, [1], 2, 0)], [], [(1, [0, 2], 1, 0)]])
    assert timeline.idle_slots == [2, 5, 2]
