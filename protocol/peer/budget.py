"""A node's limit of bytes on air in one epoch."""

import math
from collections.abc import Iterable

from protocol.messages import Message
from protocol.peer.timing import ProtocolTiming

# On lossy links a message is expected to cost its size divided by the delivery probability to this
# power, which allows for a broadcast's repair until every neighbour has it.
REPAIR_EXPONENT = 3
# Bytes reserved for each round of a timeout, in which a node hands over its last messages.
RESERVED_BYTES_PER_ROUND = 2


class BudgetExhaustedError(Exception):
    """This node or another has reached its budget, so the network stops communicating."""


class Budget:
    def __init__(self, limit: int | None, timing: ProtocolTiming) -> None:
        self.remaining_bytes: float = limit or math.inf
        self._expansion = (1 - timing.loss_probability) ** -REPAIR_EXPONENT
        # One byte announces the end.
        self._reserve = 1 + RESERVED_BYTES_PER_ROUND * (timing.timeout_rounds - 1)

    @property
    def usable_bytes(self) -> float:
        """The size of the messages that the node can still start, allowing for retransmission."""
        return (self.remaining_bytes - self._reserve) / self._expansion

    def can_afford(self, messages: Iterable[Message]) -> bool:
        is_unlimited = self.remaining_bytes == math.inf
        return is_unlimited or sum(len(item.data) for item in messages) <= self.usable_bytes

    def spend_bytes(self, byte_count: int) -> bool:
        """Return whether a transmission fits. Once one does not, no later one does."""
        self.remaining_bytes -= byte_count
        return self.remaining_bytes >= 0
