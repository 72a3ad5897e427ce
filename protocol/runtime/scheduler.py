"""Runs one rank's nodes through the synchronous rounds of a decentralized epoch."""

import time
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from itertools import groupby
from operator import itemgetter

from protocol.channel.base import LinkModel, Outcome, Transmission
from protocol.consensus.base import Consensus
from protocol.messages import CLOSE_MARKER, BatchedCall, Link, Message, RoundGenerator
from protocol.monitoring.base import MessageObserver, get_handlers
from protocol.peer.timing import ProtocolTiming
from protocol.runtime.agent import Agent
from protocol.runtime.centralized import run_isolated
from protocol.runtime.job import EpochJob, NodeResult, StopReason
from protocol.transport.router import Router


class Scheduler:
    def __init__(
        self,
        job: EpochJob,
        algorithm: type[Consensus],
        link_model: LinkModel,
        router: Router,
        observers: Sequence[MessageObserver],
    ) -> None:
        self._job, self._link_model = job, link_model
        self._router, self._observers = router, observers
        # The most frequent events go only to the observers that use them.
        self._compute_handlers = get_handlers(observers, "on_compute")
        self._send_handlers = get_handlers(observers, "on_send")
        self._receive_handlers = get_handlers(observers, "on_receive")
        network, settings = link_model.network, link_model.settings
        timing = ProtocolTiming(network, settings, link_model.get_statistics())
        self._neighbours = network.neighbours
        self._agents = {
            node: Agent(job, node, network.neighbours[node], timing, settings, algorithm)
            for node in job.measurements
        }
        self._running = {node: self._run_node(node) for node in self._agents}
        self._results: dict[int, NodeResult] = {}
        # Incoming links whose source still runs. It sends on them even if the target has stopped.
        self._open_links = {(s, t) for t in self._agents for s in network.neighbours[t]}
        # By round of arrival, then by the round in which they were sent.
        self._in_flight: dict[int, dict[int, list[Transmission]]] = defaultdict(dict)
        # For each target and source, the round in which the last message received was sent.
        self._newest_rounds = {t: dict.fromkeys(network.neighbours[t], -1) for t in self._agents}
        # Rounds by (iteration, node, the targets of each message).
        self._round_counts: dict[tuple[int, int, tuple[tuple[int, ...], ...]], int]
        self._round_counts = defaultdict(int)
        self._round_index = 0

    def run_epoch(self) -> dict[int, NodeResult]:
        remote_in = self._router.select_remote_links(self._open_links)
        remote_out = self._router.select_remote_links((t, s) for s, t in remote_in)
        inboxes: Mapping[int, object] = dict.fromkeys(self._running)
        while self._running or self._open_links:
            outgoing = self._advance_nodes(inboxes)
            self._decide_delivery(self._router.transfer_messages(outgoing, remote_out, remote_in))
            inboxes = self._release_messages(self._round_index)
            remote_out = [link for link in remote_out if link[0] in self._running]
            remote_in = [link for link in remote_in if link in self._open_links]
            self._round_index += 1
        for round_index in sorted(self._in_flight):
            self._release_messages(round_index)
        for (iteration, node, targets), count in self._round_counts.items():
            for target in set(self._neighbours[node]).difference(*targets):
                for observer in self._observers:
                    observer.on_idle(iteration, (node, target), count, 0)
        return self._results

    def _run_node(self, node: int) -> RoundGenerator[NodeResult]:
        """Start the node's agent, and stop it when it ends or crashes."""
        agent = self._agents[node]
        if not self._job.lifecycle.is_running(node, 0):
            return agent.stop_method(StopReason.CRASHED)
        reason = yield from agent.run_reliably(self._run_iterations(node))
        return agent.stop_method(reason) if reason else run_isolated(self._job, node)

    def _run_iterations(self, node: int) -> RoundGenerator[StopReason | None]:
        """Return why the node stops; None if it has no neighbour from the start."""
        agent, lifecycle = self._agents[node], self._job.lifecycle
        if not (yield from agent.discover_neighbours(bool(lifecycle.get_stopped_nodes(0)))):
            return None
        while lifecycle.is_running(node, agent.completed_iterations + 1):
            if reason := (yield from agent.run_iteration()):
                return reason
        return StopReason.CRASHED

    def _advance_nodes(self, inboxes: Mapping[int, object]) -> list[Transmission]:
        """Run every node until its next round, and return what they transmit."""
        outgoing: list[Transmission] = []
        batches: dict[Hashable, dict[int, BatchedCall]] = defaultdict(dict)

        def resume_node(node: int, response: object) -> None:
            try:
                request = self._running[node].send(response)
            except StopIteration as stop:
                self._results[node] = stop.value
                outgoing.extend(self._close_links(node))
                return
            if isinstance(request, BatchedCall):
                batches[request.key][node] = request
            elif request:
                outgoing.extend(self._send_messages(node, request))
            else:
                self._round_counts[self._agents[node].iteration, node, ()] += 1

        for node in list(self._running):
            start_time = time.time()
            resume_node(node, inboxes[node])
            for on_compute in self._compute_handlers:
                on_compute(self._round_index, node, start_time)
        while batches:
            _, calls = batches.popitem()
            function = next(iter(calls.values())).function
            results = function([call.argument for call in calls.values()])
            for node, result in zip(calls, results, strict=True):
                resume_node(node, result)
        return outgoing

    def _send_messages(self, node: int, messages: list[Message]) -> list[Transmission]:
        iteration, transmissions, addressed = self._agents[node].iteration, [], []
        for targets, data, _ in messages:
            is_broadcast, first = len(targets) > 1, targets[0]
            addressed.append(targets)
            # The constructor of a named tuple would take three times as long.
            transmissions += [
                tuple.__new__(Transmission, (node, target, data, is_broadcast, target != first))
                for target in targets
            ]
        if not self._may_transmit(node, transmissions):
            messages, transmissions, addressed = [], [], []
        self._round_counts[iteration, node, tuple(addressed)] += 1
        for message in messages:
            for on_send in self._send_handlers:
                on_send(self._round_index, iteration, node, message)
        return transmissions

    def _may_transmit(self, node: int, transmissions: list[Transmission]) -> bool:
        """Return whether the node is awake and within its budget, which is then charged."""
        link_model = self._link_model
        if not link_model.is_awake(node, self._round_index):
            return False
        if not link_model.settings.budget:
            return True
        # A radio knows its own link-layer retries, and the model's decisions are repeatable.
        deliveries = link_model.deliver(transmissions, self._round_index)
        size = sum(len(item.data) for item in transmissions if not item.is_copy)
        size += sum(delivery.resent_bytes for delivery in deliveries)
        return self._agents[node].endpoint.budget.spend_bytes(size)

    def _close_links(self, node: int) -> list[Transmission]:
        del self._running[node]
        iteration = self._agents[node].iteration
        for target in self._neighbours[node]:
            for observer in self._observers:
                observer.on_idle(iteration, (node, target), 1, len(CLOSE_MARKER))
        return [Transmission(node, target, CLOSE_MARKER) for target in self._neighbours[node]]

    def _decide_delivery(self, incoming: list[Transmission]) -> None:
        """Apply the link model, and queue each delivered message for its round of arrival."""
        now = self._round_index
        hops = [item for item in incoming if item.data != CLOSE_MARKER]
        if len(hops) < len(incoming):
            self._open_links -= {item.link for item in incoming if item.data == CLOSE_MARKER}
        deliveries = self._link_model.deliver(hops, now)
        if self._results:
            deliveries = [
                delivery._replace(outcome=Outcome.RECEIVER_OFF)
                if hop.target in self._results
                else delivery
                for hop, delivery in zip(hops, deliveries, strict=True)
            ]
        for observer in self._observers:
            observer.on_hops(now, hops, deliveries)
        for (outcome, delay_rounds, _, _), group in groupby(
            zip(deliveries, hops, strict=True), itemgetter(0)
        ):
            if outcome == Outcome.DELIVERED:
                queue = self._in_flight[now + delay_rounds].setdefault(now, [])
                queue += map(itemgetter(1), group)
            else:
                for _, hop in group:
                    self._drop_message(now, hop.link, hop.data)

    def _release_messages(self, round_index: int) -> dict[int, dict[int, bytes]]:
        """Return each node's inbox. A message is dropped if a newer one on its link has arrived."""
        inboxes: dict[int, dict[int, bytes]] = {node: {} for node in self._running}
        for sent_round, hops in reversed(self._in_flight.pop(round_index, {}).items()):
            for source, target, data, _, _ in hops:
                newest_rounds = self._newest_rounds[target]
                if target in inboxes and sent_round > newest_rounds[source]:
                    newest_rounds[source], inboxes[target][source] = sent_round, data
                    for on_receive in self._receive_handlers:
                        on_receive(sent_round, (source, target), data)
                else:
                    self._drop_message(sent_round, (source, target), data)
        return inboxes

    def _drop_message(self, sent_round: int, link: Link, data: bytes) -> None:
        for observer in self._observers:
            observer.on_drop(sent_round, link, data)
