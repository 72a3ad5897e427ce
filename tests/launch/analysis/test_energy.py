"""Energy against explicit sums, in microcoulombs at 3 V."""

import json
from dataclasses import replace

import pytest
from pytest import approx

from launch.analysis.energy import Mote, Radio
from launch.analysis.traffic import Traffic
from protocol.monitoring.energy import ActivityRow

DAY = 86_400


@pytest.fixture
def result(line_result):
    """Node 2 has 10 idle slots, node 1 does 1e6 operations, and the epoch takes 2 s."""
    line_result.activity = [
        ActivityRow(0, node, 2.0, idle_slots, operations)
        for node, (idle_slots, operations) in enumerate([(0, 0), (0, 1e6), (10, 0)])
    ]
    return line_result


def get_charges(result, radio, **mote):
    costs = Traffic(result, radio, Mote(**mote)).costs
    return {use: joules[0] / 3e-6 for use, joules in costs.joules_by_use.items()}


def test_the_6tisch_simulators_charges(result):
    charges = get_charges(result, Radio("6tisch"))
    assert charges["sending"] == approx([3 * 54.5, 4 * 49.5, 0])
    assert charges["receiving"] == approx([4 * 22.6, 3 * 32.6, 4 * 22.6])
    assert charges["listening"] == approx([0, 0, 64])
    assert charges["computing"] * 3e-6 == approx([0, 0.01 * 0.1, 0])
    assert charges["sleeping"] == approx([600 * 20] * 3)


def test_the_cc2650s_charges_grow_with_the_frame(result):
    charges = get_charges(result, Radio("cc2650"))
    unicast_bytes = 127 + 26 + 127
    assert charges["sending"][:2] == approx(
        [3 * 36.55 + 0.3454 * unicast_bytes, 4 * (13.67 + 0.3992 * 127)]
    )
    assert charges["receiving"][:2] == approx(
        [4 * (21.82 + 0.2589 * 127), 3 * 38.34 + 0.2444 * unicast_bytes]
    )


def test_the_cc2420_follows_the_timeslot_template(result):
    charges = get_charges(result, Radio())
    # Milliseconds times milliamperes. An acknowledgement takes 0.8 ms.
    assert charges["sending"][:2] == approx([9.536 * 17.4 + 3 * 1.0 * 18.8, 4 * 4.256 * 17.4])
    assert charges["receiving"][:2] == approx(
        [4 * (1.1 + 4.256) * 18.8, (3 * 1.1 + 9.536) * 18.8 + 3 * 0.8 * 17.4]
    )
    assert charges["listening"][2] == approx(10 * 2.2 * 18.8)


def test_a_first_order_broadcast_must_reach_the_farthest_neighbour(result):
    def get_nanojoules():
        return get_charges(result, Radio("first-order"), distance=20)["sending"] * 3e3

    # Node 0 also listens for 250 bit times for each acknowledgement.
    assert get_nanojoules() == approx([2384 * 51 + 750 * 50, 4256 * 180, 0])
    result.network = replace(result.network, positions=None)
    assert get_nanojoules() == approx([2384 * 54 + 750 * 50, 4256 * 54, 0])


def test_a_radio_that_is_off_pays_nothing_to_receive(result):
    result.radio[0] = result.radio[0]._replace(receiver_off=1)
    assert get_charges(result, Radio("6tisch"))["receiving"][0] == approx(2 * 22.6)


def test_lifetime_is_that_of_the_busiest_node_on_a_battery(result):
    def get_overview(**mote):
        return Traffic(result, Radio("6tisch"), Mote(sleep_watts=0, battery=3, **mote)).overview

    microcoulombs = 4 * 49.5 + 3 * 32.6
    assert get_overview(slowdown=0)["lifetime_seconds"] == approx(600e6 / microcoulombs)
    assert get_overview(slowdown=0, period=0)["lifetime_seconds"] == approx(2e6 / microcoulombs)
    result.activity[0] = result.activity[0]._replace(operations=1e9)
    assert get_overview()["busiest_node"] == "0"
    assert get_overview(sink_power="mains")["busiest_node"] == "1"


def test_an_overloaded_network_has_a_factor_instead_of_a_lifetime(result):
    overview = Traffic(result, mote=Mote(period=0.5)).overview
    assert (overview["overload_factor"], overview["lifetime_seconds"]) == (4, None)


def test_an_always_on_cc2420_lasts_five_and_a_half_days(launch, format1_directory):
    options = "--listening=1", "--period=15872", "--slowdown=0", "--format=json"
    (run,) = json.loads(launch("traffic", format1_directory / "finished", *options)[1])["runs"]
    assert run["lifetime_seconds"] / DAY == approx(27_000 / (18.8e-3 * 3) / DAY, rel=2e-3)


@pytest.mark.parametrize("options", [{"listening": 1.5}, {"battery": 0}, {"period": -1}])
def test_impossible_constants_are_rejected(options):
    with pytest.raises(ValueError, match=f"--{next(iter(options))}"):
        Mote(**options)
