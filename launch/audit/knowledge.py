"""What the observers know in one epoch: from the averages alone, or from all their messages."""

from collections.abc import Hashable, Mapping

import networkx as nx
import numpy as np

from launch.audit.inference import (
    InputEstimate,
    estimate_inputs,
    list_average_equations,
    list_message_equations,
)
from launch.audit.recording import AverageRecord, ObserverLog


class Knowledge:
    """The only input of an estimator.

    Attributes:
        logs: The observers that have a signal; if none has, all of them.
        uses_messages: Whether the estimator may use more than the averages and the observers' data.
        used_names: The arrays that the estimator has read.
    """

    def __init__(
        self, logs: Mapping[int, ObserverLog], graph: nx.Graph, uses_messages: bool
    ) -> None:
        self._all_logs, self._graph, self.uses_messages = logs, graph, uses_messages
        self.logs = [log for log in logs.values() if log.observation.y.any()] or [*logs.values()]
        self.used_names: set[str] = set()

    def list_series(self) -> dict[Hashable, list[AverageRecord]]:
        """Return one observer's series of averages, in the order of their last use."""
        return max(
            (log.series for log in self._all_logs.values()),
            key=lambda series: sum(map(len, series.values())),
        )

    def estimate_inputs(self, key: Hashable, name: str, length: int | None = None) -> InputEstimate:
        """Estimate all nodes' array `name` in the first `length` averages of `key`."""
        self.used_names.add(name)
        length = length or len(self.list_series()[key])
        by_node = {node: log.series.get(key, []) for node, log in self._all_logs.items()}
        series = [
            {node: records[index] for node, records in by_node.items() if index < len(records)}
            for index in range(length)
        ]
        equations = [
            equation
            for index, records in enumerate(series)
            for equation in list_average_equations([*records.values()], index)
        ]
        if self.uses_messages:
            equations += list_message_equations(series, self._graph)
        return estimate_inputs(equations, name, length)

    def estimate_typical_signal(self) -> np.ndarray:
        """Return the observers' common part at their mean level: the guess for any other node."""
        estimates = [log.arrays for log in self.logs]
        commons = [arrays.get("common", 0 * arrays["estimate"]) for arrays in estimates]
        level = np.mean([arrays["estimate"] for arrays in estimates])
        return np.mean(commons, 0) - np.mean(commons) + level
