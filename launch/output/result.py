"""The results of an epoch and of a run, as the Python API returns them and reports read them."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from protocol.monitoring.capture import MessageRow
from protocol.monitoring.energy import ActivityRow
from protocol.monitoring.tracing import Span
from protocol.monitoring.traffic import HopRow, TrafficRow
from protocol.requests import Arrays
from topology.network import Network

FORMAT = 2  # The version of the run directory.

type Table = list[dict[str, Any]]


@dataclass(kw_only=True)
class EpochResult:
    """One epoch's checkpoint. `arrays` and `states` are stored as NumPy files, the rest as JSON."""

    arrays: dict[int, Arrays] = field(default_factory=dict)
    states: dict[int, Arrays] = field(default_factory=dict)  # For the next epoch, by node.
    nodes: Table = field(default_factory=list)
    history: Table = field(default_factory=list)
    partitions: list[list[int]] = field(default_factory=list)
    traffic: list[TrafficRow] = field(default_factory=list)
    radio: list[HopRow] = field(default_factory=list)
    spans: list[Span] = field(default_factory=list)
    activity: list[ActivityRow] = field(default_factory=list)
    end_seconds: float = 0.0  # The simulated time at which the next epoch starts.
    messages: list[MessageRow] = field(default_factory=list)
    pcap_records: str = ""  # In Base64.


@dataclass
class Result:
    """A finished run.

    Attributes:
        summary: The contents of `summary.json`.
        config: Every option, with defaults resolved.
        nodes: For each epoch, each node's arrays in the signal's shape. A crashed node has none.
        signals: `estimate`, `std` and `truth` where they exist, joined over nodes and epochs:
            `(frames, height, width, colour channels)` or `(channels, samples)`, NaN where absent.
        history: The rows of `history.csv`, one for each iteration.
        node_table: The rows of `nodes.csv`.
        traffic: The rows of `traffic.csv`: messages from their source to their target.
        radio: The rows of `radio.csv`: transmissions on each hop, with retries.
        spans: The trace, if `--trace` was set.
        network: The graph.
        directory: The run directory, if the run was stored.
        activity: The rows of `activity.csv`: each node's time and idle slots in each epoch.
        messages: The rows of `messages.csv`, if `--capture` was set.
        pcap: The contents of `capture.pcap`, if `--capture` was set.
    """

    summary: dict[str, Any]
    config: dict[str, Any] = field(repr=False)
    nodes: list[dict[int, Arrays]] = field(repr=False)
    signals: dict[str, np.ndarray] = field(repr=False)
    history: Table = field(repr=False)
    node_table: Table = field(repr=False)
    traffic: list[TrafficRow] = field(repr=False)
    radio: list[HopRow] = field(repr=False)
    spans: list[Span] = field(repr=False)
    network: Network = field(repr=False)
    directory: Path | None = None
    activity: list[ActivityRow] = field(default_factory=list, repr=False)
    messages: list[MessageRow] = field(default_factory=list, repr=False)
    pcap: bytes = field(default=b"", repr=False)

    @property
    def nmse(self) -> float | None:
        """The mean over nodes of `norm(x - estimate) / norm(x)`; None without a truth."""
        return self.summary["nmse"]

    @property
    def estimate(self) -> np.ndarray | None:
        """The recovered signals."""
        return self._get_signal("estimate")

    @property
    def std(self) -> np.ndarray | None:
        """The standard deviation of each sample of `estimate`, in the signal's unit."""
        return self._get_signal("std")

    @property
    def truth(self) -> np.ndarray | None:
        """The true signals."""
        return self._get_signal("truth")

    def _get_signal(self, name: str) -> np.ndarray | None:
        """Return `signals[name]`, without the colour axis of a greyscale image."""
        signal = self.signals.get(name)
        return signal[..., 0] if signal is not None and signal.shape[3:] == (1,) else signal
