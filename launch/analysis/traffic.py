"""A run's traffic and costs as tables of plain values. `idle` rows of the log are excluded."""

from collections import defaultdict
from functools import cached_property
from operator import attrgetter
from typing import Any

from launch.analysis.energy import create_energy_model
from launch.output.result import Result, Table
from protocol.messages import IDLE
from protocol.radio import Mote, Radio

COUNT_COLUMNS = ("bytes", "messages", "lost")
SUMMARY_COLUMNS = (
    *("method", "mode", "nodes", "nmse", "iterations", "rounds"),
    *("bytes_sent", "bytes_on_air", "raw_bytes", "raw_multiple", "messages_sent", "messages_lost"),
)


class Traffic:
    """The tables of the `traffic` command. `radio` and `mote` default to the run's options.

    A forwarded message counts on each link of its route, and elsewhere once, from end to end.
    """

    def __init__(
        self, result: Result, radio: Radio | None = None, mote: Mote | None = None
    ) -> None:
        self.result, self.model = result, create_energy_model(result, radio, mote)
        epochs = range(result.summary["epochs"])
        self.costs = self.model.compute_costs(result.radio, result.activity, epochs)

    def sum_counts(self, *fields: str) -> dict[Any, list[int]]:
        """Return the `COUNT_COLUMNS` of the traffic log, grouped by `fields`."""
        get_key = attrgetter(*fields)
        totals: dict[Any, list[int]] = defaultdict(lambda: [0, 0, 0])
        for row in self.result.traffic:
            if row.kind != IDLE:
                total = totals[get_key(row)]
                total[0] += row.bytes
                total[1] += row.messages
                total[2] += row.lost
        return dict(sorted(totals.items()))

    @cached_property
    def pairs(self) -> dict[tuple[int, int], list[int]]:
        return self.sum_counts("source", "target")

    @cached_property
    def by_kind(self) -> Table:
        """A message carries several kinds, and is counted once, under `control`."""
        total_bytes = self.result.summary["bytes_sent"]
        return [
            {"kind": kind, "bytes": size, "share": size / total_bytes, "messages": messages}
            for kind, (size, messages, _) in self.sum_counts("kind").items()
        ]

    @cached_property
    def by_iteration(self) -> Table:
        return [
            dict(zip(("epoch", "iteration", *COUNT_COLUMNS), (*key, *counts), strict=True))
            for key, counts in self.sum_counts("epoch", "iteration").items()
        ]

    @cached_property
    def by_link(self) -> Table:
        """A broadcast counts on each link that it reaches."""
        radio = self.model.radio
        totals: dict[tuple[int, int], list[int]] = defaultdict(lambda: [0, 0, 0, 0, 0])
        for hop in self.result.radio:
            total = totals[hop.source, hop.target]
            total[0] += hop.messages * hop.size
            total[1] += hop.messages
            total[2] += hop.messages * radio.count_frames(hop.size) + hop.resent_frames
            total[3] += hop.resent_frames
            total[4] += hop.resent_bytes
        return [
            {
                "source": source,
                "target": target,
                **self._get_names(source_name=source, target_name=target),
                "bytes": size,
                "messages": messages,
                "frames": frames,
                "resent_frames": resent_frames,
                "airtime_seconds": radio.compute_airtime(size + resent_bytes, frames),
            }
            for (source, target), (size, messages, frames, resent_frames, resent_bytes) in sorted(
                totals.items()
            )
        ]

    @cached_property
    def by_node(self) -> Table:
        counters = ("bytes_sent", "messages_sent", "bytes_received", "messages_received")
        table = [
            {"node": row["node"], **self._get_names(name=row["node"]), "crashed": row["crashed"]}
            | dict.fromkeys(counters, 0)
            | {name: row[name] for name in ("compute_seconds", "waiting_seconds")}
            for row in self.result.node_table
        ]
        for (source, target), (size, messages, _) in self.pairs.items():
            for node, direction in (source, "sent"), (target, "received"):
                table[node][f"bytes_{direction}"] += size
                table[node][f"messages_{direction}"] += messages
        costs = self.costs
        columns = {
            "frames": costs.frames.astype(int),
            "airtime_seconds": costs.airtime_seconds,
            **{f"{use}_joules": joules for use, joules in costs.joules_by_use.items()},
            "joules": costs.joules,
        }
        for name, values in columns.items():
            for row, value in zip(table, values.sum(0).tolist(), strict=True):
                row[name] = value
        if battery := self.model.mote.battery:
            for row in table:
                is_mains = row["node"] == self.model.mains_node
                # Rounded, so that an empty battery shows exactly 0.
                remaining = max(round(battery - row["joules"], 9), 0)
                row["remaining_joules"] = None if is_mains else remaining
        return table

    @cached_property
    def overview(self) -> dict[str, Any]:
        summary, outlook = self.result.summary, self.model.compute_outlook(self.costs)
        link = max(self.by_link, key=lambda row: row["bytes"], default=None)
        name = self.result.network.get_name
        is_as_run = self.model == create_energy_model(self.result) and "lifetime_seconds" in summary
        return {column: summary.get(column) for column in SUMMARY_COLUMNS} | {
            "bytes_over_all_hops": sum(row["bytes"] for row in self.by_link),
            "busiest_link": link and f"{name(link['source'])} to {name(link['target'])}",
            "busiest_link_bytes": link and link["bytes"],
            "compute_seconds": summary["compute_seconds"],
            "waiting_seconds": sum(row["waiting_seconds"] for row in self.result.node_table),
            "frames": int(self.costs.frames.sum()),
            "resent_frames": sum(row["resent_frames"] for row in self.by_link),
            "airtime_seconds": float(self.costs.airtime_seconds.sum()),
            "latency_seconds": summary.get("latency_seconds"),
            "period_seconds": self.model.cycle_seconds,
            "overload_factor": outlook.overload_factor,
            "joules": float(self.costs.joules.sum()),
            "busiest_node": None if outlook.busiest_node is None else name(outlook.busiest_node),
            "busiest_joules": outlook.busiest_joules,
            "lifetime_seconds": (
                summary["lifetime_seconds"] if is_as_run else outlook.lifetime_seconds
            ),
        }

    def _get_names(self, **nodes: int) -> dict[str, str]:
        """Return name columns, if the sensors have names."""
        names = self.result.network.names
        return {column: names[node] for column, node in nodes.items()} if names else {}
