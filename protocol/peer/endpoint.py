"""One node's end of its links: message framing and failure detection.

A message is a header byte, the control fields that the header announces, and a payload. The header
holds the request number in its top four bits, a bit for the payload, which may be empty, and a bit
for each control protocol: membership, the method's termination and an average's termination.

Rounds are reliable here; `protocol.peer.retransmission` makes them so on lossy links.
"""

from collections.abc import Mapping

from protocol.encoding.bytestream import ByteReader
from protocol.messages import Message, Payload, RoundGenerator
from protocol.peer.budget import Budget, BudgetExhaustedError
from protocol.peer.membership import Membership
from protocol.peer.termination import NEVER, TerminationDetector
from protocol.peer.timing import ProtocolTiming

HAS_MEMBERSHIP, HAS_METHOD_VOTE, HAS_CONSENSUS_VOTE, HAS_PAYLOAD = 1, 2, 4, 8
HAS_CONTROL = HAS_MEMBERSHIP | HAS_METHOD_VOTE | HAS_CONSENSUS_VOTE
# Request numbers stay below this, which leaves headers free for `CLOSE_MARKER` and `BUDGET_NOTICE`.
REQUEST_MODULUS = 15
BUDGET_NOTICE = b"\xf0"


class Endpoint:
    def __init__(
        self,
        node: int,
        neighbours: tuple[int, ...],
        timing: ProtocolTiming,
        has_signal: bool,
        budget: int | None = None,
        entropy: tuple[int, ...] = (),
    ) -> None:
        # The run's seed and the epoch, from which secure aggregation derives its keys.
        self.entropy, self.has_sent_public_key = entropy, False
        self.node, self.timing, self.has_signal = node, timing, has_signal
        # A neighbour that is dropped stays so for the rest of the epoch.
        self.neighbours = self.live_neighbours = neighbours
        self.budget = Budget(budget, timing)
        self.membership = Membership(node, timing.node_count, has_signal)
        self.method_termination = TerminationDetector()
        self.consensus_termination = TerminationDetector()
        self.round_count = self._request_number = 0

    @property
    def is_intact(self) -> bool:
        """Whether this node knows of no lost edge."""
        return self.membership.degraded_from_round == NEVER

    @property
    def is_degraded(self) -> bool:
        """Whether edges have been lost. It becomes true on all nodes in the same round."""
        return self.membership.degraded_from_round <= self.round_count

    @property
    def is_reconfiguring(self) -> bool:
        """Whether a change of the graph is still propagating."""
        return self.membership.is_electing or not (self.is_intact or self.is_degraded)

    @property
    def diameter_bound(self) -> int:
        """An upper bound on the diameter of this node's connected component."""
        return self.timing.diameter if self.is_intact else 2 * self.membership.position.total.height

    def begin_request(self) -> None:
        self._request_number = (self._request_number + 1) % REQUEST_MODULUS
        self.consensus_termination = TerminationDetector()

    def exchange_payloads(
        self, payloads: Mapping[tuple[int, ...], Payload], heartbeat: bool = False
    ) -> RoundGenerator[dict[int, memoryview]]:
        """Run one round that sends each payload to its targets; return the payloads received.

        In a heartbeat round every node sends to every neighbour, and drops those that do not.

        Raises:
            BudgetExhaustedError: The messages exceed the budget, or a neighbour's did. The notice
                floods as fast as any effect of the missing messages, so every request that a node
                has completed is unaffected.
        """
        messages = self._frame_messages(payloads, heartbeat)
        is_affordable = self.budget.can_afford(messages)
        inbox = (yield messages) if is_affordable else {}
        if not is_affordable or BUDGET_NOTICE in inbox.values():
            yield [Message(self.live_neighbours, BUDGET_NOTICE)] if self.live_neighbours else []
            raise BudgetExhaustedError
        self.round_count += 1
        return self._receive_messages(inbox, heartbeat) if inbox or heartbeat else {}

    def _frame_messages(
        self, payloads: Mapping[tuple[int, ...], Payload], heartbeat: bool
    ) -> list[Message]:
        membership = self.membership.encode_control_fields()
        method_vote = self.method_termination.encode_control_fields()
        consensus_vote = self.consensus_termination.encode_control_fields()
        header, fields = self._request_number << 4, membership + method_vote + consensus_vote
        if not (payloads or fields or heartbeat):
            return []
        if fields:
            header |= HAS_MEMBERSHIP * bool(membership) | HAS_METHOD_VOTE * bool(method_vote)
            header |= HAS_CONSENSUS_VOTE * bool(consensus_vote)
        messages = [
            Message(targets, (header | HAS_PAYLOAD).to_bytes() + fields + data, bytes_by_kind)
            for targets, (data, bytes_by_kind) in payloads.items()
            if targets
        ]
        if (heartbeat or fields) and self.live_neighbours not in payloads:
            served = set().union(*payloads)
            if others := tuple(n for n in self.live_neighbours if n not in served):
                messages.append(Message(others, bytes([header]) + fields))
        return messages

    def _receive_messages(
        self, inbox: Mapping[int, bytes], heartbeat: bool
    ) -> dict[int, memoryview]:
        received, failed, flags = {}, [], 0
        for neighbour in self.live_neighbours:
            if not (data := inbox.get(neighbour)):
                if heartbeat:
                    failed.append(neighbour)
            # A neighbour at another request is out of step, and its streams cannot be decoded.
            elif (header := data[0]) >> 4 != self._request_number:
                failed.append(neighbour)
            else:
                payload = memoryview(data)[1:]
                if header & HAS_CONTROL:
                    flags |= header
                    payload = self._receive_control_fields(neighbour, header, ByteReader(payload))
                if header & HAS_PAYLOAD:
                    received[neighbour] = payload
        if failed:
            self.live_neighbours = tuple(n for n in self.live_neighbours if n not in failed)
            delay = self.timing.compute_flood_rounds(is_degraded=True)
            self.membership.start_election(self.round_count + delay)
        if flags & HAS_MEMBERSHIP or self.membership.is_electing:
            self.membership.advance_election(self.live_neighbours)
        if not self.is_intact and self.is_reconfiguring:
            self.method_termination.set_converged(False)
        return received

    def _receive_control_fields(
        self, neighbour: int, header: int, reader: ByteReader
    ) -> memoryview:
        """Return the rest of the message."""
        if header & HAS_MEMBERSHIP:
            self.membership.receive_control_fields(neighbour, reader)
        if header & HAS_METHOD_VOTE:
            self.method_termination.receive_control_fields(neighbour, reader)
        if header & HAS_CONSENSUS_VOTE:
            self.consensus_termination.receive_control_fields(neighbour, reader)
        return reader.remaining
