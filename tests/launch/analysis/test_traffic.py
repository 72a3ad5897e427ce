import csv
import json
import re

import pytest
from pytest import approx

from launch.analysis.energy import Mote
from launch.analysis.traffic import Traffic
from launch.api import run
from protocol.radio import Radio

SMALL = {"scene": "jsm1", "nodes": 6, "topology": "ring", "max_iterations": 3}


def select_columns(table, *columns):
    return [tuple(row[column] for column in columns) for row in table]


def test_tables_equal_explicit_sums(line_result):
    traffic = Traffic(line_result, Radio(), Mote())
    assert select_columns(traffic.by_kind, "kind", "bytes", "messages") == [
        ("A", 99, 0),
        ("control", 20, 5),
        ("gamma", 800, 0),
    ]
    assert select_columns(traffic.by_iteration, "iteration", "bytes", "messages", "lost") == [
        (1, 511, 3, 1),
        (2, 408, 2, 0),
    ]
    assert select_columns(traffic.by_node, "bytes_sent", "bytes_received", "messages_sent") == [
        (103, 408, 1),
        (816, 103, 4),
        (0, 408, 0),
    ]
    assert select_columns(
        traffic.by_link, "source", "target", "bytes", "frames", "airtime_seconds"
    ) == [
        (0, 1, 103, 3, approx(9.536e-3)),
        (1, 0, 408, 4, approx(17.024e-3)),
        (1, 2, 408, 4, approx(17.024e-3)),
    ]
    overview = traffic.overview
    assert (overview["busiest_link"], overview["busiest_link_bytes"]) == ("1 to 0", 408)
    assert overview["frames"] == 7


def test_fusion_loads_every_link_of_a_route():
    traffic = Traffic(run(mode="fusion", **SMALL), Radio(), Mote())
    hops = [0, 1, 2, 3, 2, 1]  # From node 0, around a ring of six.
    routed = sum(size * hops[max(pair)] for pair, (size, *_) in traffic.pairs.items())
    assert traffic.overview["bytes_over_all_hops"] == routed > traffic.overview["bytes_sent"]
    assert "0" in traffic.overview["busiest_link"]


def test_the_three_formats_agree_with_the_traffic_log(launch):
    sent = run(out="=linked", **SMALL).summary["bytes_sent"]
    run(out="isolated", mode="isolated", **SMALL)
    status, table, _ = launch("traffic", "=linked", "isolated")
    assert status == 0
    assert table.splitlines()[0].split() == ["=linked", "isolated"]
    (printed,) = re.findall(r"^bytes sent +([\d.]+) kB +0 B$", table, re.MULTILINE)
    assert 1000 * float(printed) == approx(sent, rel=5e-3)
    linked, isolated = json.loads(launch("traffic", "=linked", "isolated", "--format", "json")[1])[
        "runs"
    ]
    assert (linked["bytes_sent"], isolated["bytes_sent"], isolated["by_link"]) == (sent, 0, [])
    for by in "kind", "node", "link", "iteration":
        column = "bytes_received" if by == "node" else "bytes"
        text = launch("traffic", "=linked", "--by", by, "--format", "csv")[1]
        rows = list(csv.DictReader(text.splitlines()))
        assert sum(int(row[column]) for row in rows) == sent
        assert {row["run"] for row in rows} == {"'=linked"}
        assert sum(row[column] for row in linked[f"by_{by}"]) == sent
        assert len(launch("traffic", "=linked", "--by", by)[1].splitlines()) > len(rows)
    assert launch("traffic", "isolated", "--by", "link")[1] == "nothing was sent\n"


def test_energy_constants_can_be_overridden(launch):
    hops = run(out="run", **SMALL).radio
    options = "--frame-payload", 10**6, "--frame-overhead", 0, "--bit-rate", 8
    (metrics,) = json.loads(launch("traffic", "run", "--format", "json", *options)[1])["runs"]
    assert metrics["frames"] == sum(hop.messages - hop.copies for hop in hops) > 0
    assert metrics["airtime_seconds"] == sum((h.messages - h.copies) * h.size for h in hops)


@pytest.mark.parametrize("command", ["traffic", "report"])
@pytest.mark.parametrize(
    ("arguments", "cause"), [(["nowhere"], "no finished run"), ([".", "--volts", "-3"], "--volts")]
)
def test_invalid_input_is_named_in_the_error(launch, command, arguments, cause):
    status, _, errors = launch(command, *arguments)
    assert status == 2
    assert cause in errors
