import csv
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from launch.errors import InputError
from tests.launch.readers.support import LoadedInput

START = datetime(2023, 1, 31, 21)
VALUES = np.random.default_rng(1).normal(20, 3, (3, 60)).round(2)


def make_times(period=600, start=START, count=60):
    return [start + timedelta(seconds=period * index) for index in range(count)]


TIMES = make_times()


def format_wide(times, rows=range(60), header="time,a,b,c", values=VALUES):
    lines = (f"{times[row]},{','.join(map(str, values[:, row]))}\n" for row in rows)
    return f"{header}\n{''.join(lines)}"


def insert_gaps(rows):
    expected = np.full_like(VALUES, np.nan)
    expected[:, rows] = VALUES[:, rows]
    return expected


FORMATS = {
    "iso": ("time", lambda time: time.isoformat()),
    "iso with fraction": ("time", lambda time: f"{time:%FT%T}.250Z"),
    "offset": ("when", lambda time: f"{time} -0330"),
    "zone name": ("created_at", lambda time: f"{time} CET"),
    "day first": ("time", lambda time: f"{time:%d/%m/%Y %H:%M}"),
    "month first": ("time", lambda time: f"{time:%m/%d/%y %I:%M:%S %p}"),
    "dots": ("Datum,Zeit", lambda time: f"{time:%d.%m.%Y,%H.%M.%S}"),
    "short dotted year": ("Datum,Zeit", lambda time: f"{time:%d.%m.%y,%H:%M}"),
    "date, hour, minute": ("date,hour,minute", lambda time: f"{time:%F,%H,%M}"),
    "day of year": ("year,doy,hhmm", lambda time: f"{time:%Y,%j,%H%M}"),
    "month name": ("time", lambda time: f"{time:%d-%b-%Y %T}"),
    "ctime": ("time", lambda time: time.ctime()),
    "date alone at midnight": ("time", lambda time: f"{time}".removesuffix(" 00:00:00")),
    "compact": ("MESS_DATUM", lambda time: f"{time:%Y%m%d%H%M}"),
    "basic iso": ("time", lambda time: f"{time:%Y%m%dT%H%M%SZ}"),
    "date and hhmm": ("YYYYMMDD,time", lambda time: f"{time:%Y%m%d,%H%M}"),
    "parts": ("YY,MM,DD,hh,mm", lambda time: f"{time:%Y,%m,%d,%H,%M}"),
    "named zone": ("time", lambda time: f"{time:%FT%T}+01:00[Europe/Paris]"),
    "javascript": ("time", lambda time: f"{time:%a %b %d %Y %T} GMT+0100 (Central European Time)"),
    "server log": ("time", lambda time: f"[{time:%d/%b/%Y:%T} +0000]"),
    "file name": ("time", lambda time: f"{time:%F_%H-%M-%S}"),
    "formula": ("time", lambda time: f'="{time}"'),
    "hours.minutes": ("Data,Ora", lambda time: f"{time:%d/%m/%Y,%H.%M}"),
    "spanish parts": ("Año,Mes,Día,Hora,Minuto", lambda time: f"{time:%Y,%m,%d,%H,%M}"),
    "julian date": ("JD", lambda time: 2459976.375 + (time - START) / timedelta(days=1)),
    "time of day": ("time", lambda time: f"{time:%T}"),
    "unix": ("ts", lambda time: int(time.replace(tzinfo=UTC).timestamp())),
    "unix milliseconds": ("stamp", lambda time: int(time.replace(tzinfo=UTC).timestamp()) * 1000),
    "elapsed": ("t [min]", lambda time: (time - START).total_seconds() / 60),
}


@pytest.mark.parametrize("name", FORMATS)
def test_absent_rows_are_never_sensed_in_every_time_format(load_table, name):
    header, format_time = FORMATS[name]
    rows = [*range(10), *range(14, 40), *range(41, 60)]
    loaded = load_table(format_wide(list(map(format_time, make_times())), rows, f"{header},a,b,c"))
    np.testing.assert_array_equal(loaded.truth, insert_gaps(rows))
    assert loaded.source.sampling_period == pytest.approx(600)
    assert loaded.source.epoch_seconds == pytest.approx(600 * 60)
    assert "5 rows absent" in loaded.source.description


def test_absent_rows_get_timestamps_in_the_result(load_table, tmp_path):
    loaded = load_table(format_wide(make_times(), [*range(5), *range(8, 60)]))
    rows = list(csv.reader(loaded.write_result(tmp_path)[0].read_text().splitlines()))
    assert [row[0] for row in rows] == ["time", *map(str, make_times())]


@pytest.mark.parametrize(
    ("rows", "change"),
    [
        ([*range(30, 60), *range(30)], "sorted by time"),
        (range(59, -1, -1), "sorted by time"),
        ([*range(40), *range(25, 60)], "15 rows removed (duplicate)"),
        (sorted([*range(60)] * 2), "60 rows removed (duplicate)"),
    ],
)
def test_rows_are_sorted_and_duplicates_count_once(load_table, rows, change):
    loaded = load_table(format_wide(make_times(), rows))
    np.testing.assert_array_equal(loaded.truth, VALUES)
    assert change in loaded.source.description


@pytest.mark.parametrize("name", ["t", "sample"])
def test_numeric_time_orders_shuffled_and_repeated_rows(load_table, rng, name):
    rows = [*rng.permutation(60), 3, 4]
    np.testing.assert_array_equal(
        load_table(format_wide(range(60), rows, f"{name},a,b,c")).truth, VALUES
    )


def test_concatenated_downloads_may_repeat_the_header(load_table):
    text = format_wide(make_times(), range(40)) + format_wide(make_times(), range(30, 60))
    np.testing.assert_array_equal(load_table(text).truth, VALUES)


def test_conflicting_rows_name_their_lines_and_the_option(load_table):
    text = format_wide(make_times()) + f"{make_times()[20]},1,2,3\n"
    with pytest.raises(InputError, match=r"line 62 repeats the time of line 22.*--align row"):
        load_table(text)
    assert load_table(text, align="row").truth[:, -1].tolist() == [1, 2, 3]


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("kind", ["jitter", "drift", "irregular"])
def test_uneven_clock_neither_loses_nor_adds_samples(load_table, kind, seed):
    rng = np.random.default_rng(seed)
    seconds = {
        "jitter": np.arange(60) + rng.uniform(-0.2, 0.2, 60),
        "drift": np.cumsum(np.linspace(0.9, 1.1, 60) + rng.uniform(0, 0.05, 60)),
        "irregular": np.cumsum(rng.exponential(1, 60)),
    }[kind]
    loaded = load_table(format_wide([START + timedelta(seconds=10 * second) for second in seconds]))
    np.testing.assert_array_equal(loaded.truth, VALUES)


@pytest.mark.parametrize(
    "times",
    [
        [START + timedelta(seconds=index // 10) for index in range(60)],
        [f"{index / 256:.3f}" for index in range(60)],
        [index % 25 / 10 for index in range(60)],
        [(index + 230) % 256 for index in range(60)],
        [f"01/{1 + index % 12:02}/{2019 + index // 12}" for index in range(60)],
        [f"{2019 + index // 12}-{1 + index % 12:02}" for index in range(60)],
        [START + timedelta(seconds=index + (index == 30)) for index in range(60)],
    ],
    ids=["coarse", "rounded", "restarting", "wrapping", "monthly", "year and month", "one late"],
)
def test_complete_table_keeps_its_rows(load_table, times):
    np.testing.assert_array_equal(load_table(format_wide(times)).truth, VALUES)


@pytest.mark.parametrize("year", [1970, 2099])
def test_distant_timestamp_is_removed(load_table, year):
    times = make_times(period=1)
    times[17] = times[17].replace(year=year)
    loaded = load_table(format_wide(times))
    np.testing.assert_array_equal(loaded.truth, insert_gaps([*range(17), *range(18, 60)]))
    assert "1 row removed (distant timestamp)" in loaded.source.description


def test_distant_sessions_are_rejected_before_the_grid_is_allocated(load_table):
    times = make_times(1, count=30) + make_times(1, START.replace(year=2060), 30)
    with pytest.raises(InputError, match=r"only 60 have a row.*--align row"):
        load_table(format_wide(times))


def test_rows_between_grid_points_do_not_shift_the_samples(load_table):
    events = [f"{START + timedelta(seconds=second)},,,\n" for second in (-50, 130, 1900, 7000)]
    extra = f"{START + timedelta(seconds=3100)},1,2,3\n"
    loaded = load_table(format_wide(make_times()) + "".join(events) + extra)
    np.testing.assert_array_equal(loaded.truth, VALUES)
    assert loaded.source.sampling_period == 600
    assert "1 row removed (between grid points)" in loaded.source.description


@pytest.mark.parametrize("period", [600, 3600])
@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("zone", "start"),
    [
        ("Europe/Paris", datetime(2022, 10, 29, 21)),
        ("America/Chicago", datetime(2023, 11, 5, 3)),
        ("Europe/Lisbon", datetime(2023, 3, 25, 22)),
    ],
)
def test_local_time_runs_through_daylight_saving_changes(load_table, zone, start, order, period):
    instants = make_times(period, start.replace(tzinfo=UTC))
    local = [instant.astimezone(ZoneInfo(zone)) for instant in instants]
    for times in (local, [time.replace(tzinfo=None) for time in local]):
        np.testing.assert_array_equal(
            load_table(format_wide(times, range(60)[::order])).truth, VALUES
        )


@pytest.mark.parametrize("phases", [(0, 0, 0), (0, 40, 80), (0, -140, 140)])
@pytest.mark.parametrize("is_interleaved", [False, True])
@pytest.mark.parametrize("header", ["entity_id,last_changed,state", "room,time,celsius"])
def test_long_table_with_jitter_is_recognized_and_aligned(
    load_table, rng, header, phases, is_interleaved
):
    is_present = rng.uniform(size=VALUES.shape) > 0.1
    is_present[:, [0, -1]] = True
    rows = [
        (START + timedelta(seconds=600 * row + phases[sensor] + rng.uniform(-9, 9)), sensor, row)
        for sensor, row in np.argwhere(is_present).tolist()
    ]
    rows = sorted(rows) if is_interleaved else rows
    lines = (f"{'xyz'[sensor]},{time},{VALUES[sensor, row]}\n" for time, sensor, row in rows)
    loaded = load_table(f"{header}\n{''.join(lines)}", channels=("x,y,z",))
    np.testing.assert_array_equal(loaded.truth, np.where(is_present, VALUES, np.nan))
    assert loaded.source.sampling_period == pytest.approx(600, rel=1e-3)


def test_long_table_of_several_quantities_names_the_option(load_table):
    text = "".join(
        f"{time} {row + 5} {sensor + 1} {VALUES[sensor, row]} {VALUES[0, row] + 0.5}"
        f"{' 2.7' * (row != 9)}\n"
        for sensor in range(3)
        for row, time in enumerate(make_times(31, START + timedelta(seconds=sensor)))
    )
    with pytest.raises(InputError, match="--layout long --columns 3,2,4"):
        load_table(text)
    np.testing.assert_array_equal(load_table(text, columns="3,2,4").truth, VALUES)


@pytest.mark.parametrize("is_interleaved", [False, True])
def test_evenly_staggered_motes_without_a_header_are_not_one_sensor(load_table, is_interleaved):
    rows = [(row * 600 + sensor * 200, sensor, row) for sensor in range(3) for row in range(60)]
    text = "".join(
        f"{START + timedelta(seconds=seconds)},{sensor + 4},{VALUES[sensor, row]}\n"
        for seconds, sensor, row in (sorted(rows) if is_interleaved else rows)
    )
    with pytest.raises(InputError, match="--layout long --columns 1,0,2"):
        load_table(text)
    assert (
        np.count_nonzero(~np.isnan(load_table(text, columns="1,0,2").truth), axis=1).tolist()
        == [60] * 3
    )


@pytest.mark.parametrize("prefix", ["10.0.0.", "00:17:0d:aa:bb:0", "2."])
def test_long_table_may_have_addresses_as_ids_and_a_position_for_each(load_table, prefix):
    lines = (
        f"{time},{prefix}{sensor + 1},48.{sensor + 1},{VALUES[sensor, row]}\n"
        for row, time in enumerate(TIMES)
        for sensor in range(3)
    )
    np.testing.assert_array_equal(load_table("time,device,lat,pm\n" + "".join(lines)).truth, VALUES)


def test_table_with_a_sensor_in_each_row_is_aligned_on_its_header(load_table):
    rows = [*range(9), *range(12, 60)]
    cells = [line.split(",") for line in format_wide(TIMES, rows).splitlines()]
    text = "".join(",".join(line) + "\n" for line in zip(*cells, strict=True))
    np.testing.assert_array_equal(load_table(text, layout="rows").truth, insert_gaps(rows))


def test_two_columns_may_name_the_sensor(load_table):
    keys = ["north,pm10", "north,ozone", "south,pm10"]
    lines = (
        f"{time},{key},{VALUES[sensor, row]}\n"
        for row, time in enumerate(make_times())
        for sensor, key in enumerate(keys)
    )
    text = "time,station,quantity,value\n" + "".join(lines)
    for options in ({}, {"columns": "station+quantity,time,value"}):
        loaded = load_table(text, **options)
        np.testing.assert_array_equal(loaded.truth, VALUES)
        assert loaded.source.channel_names[1] == "north:ozone"


def test_channels_in_rows_of_their_own_share_samples(load_table):
    lines = [
        f"{time + timedelta(seconds=sensor)}{',' * sensor},"
        f"{VALUES[sensor, row]}{',' * (2 - sensor)}\n"
        for row, time in enumerate(make_times())
        for sensor in range(3)
    ]
    np.testing.assert_array_equal(load_table("time,a,b,c\n" + "".join(lines)).truth, VALUES)


@pytest.fixture
def load_stations(tmp_path):
    def load(*row_sets, times=(TIMES, TIMES), **options):
        files = [tmp_path / "east.csv", tmp_path / "west.csv"]
        for sensor, rows in enumerate(row_sets):
            files[sensor].write_text(format_wide(times[sensor], rows, "time,T", VALUES[[sensor]]))
        return LoadedInput(*files, **options)

    return load


@pytest.mark.parametrize(
    "rows",
    [
        (range(45), range(15, 60)),
        (range(60), [*range(9), *range(20, 60)]),
        (range(60), range(0, 60, 3)),
    ],
)
def test_files_are_joined_on_time(load_stations, rows):
    loaded = load_stations(*rows)
    np.testing.assert_array_equal(loaded.truth, [insert_gaps(rows[0])[0], insert_gaps(rows[1])[1]])
    assert "(east:T, west:T)" in loaded.source.description


def test_files_in_different_zones_are_joined_on_instants(load_stations):
    utc = make_times(start=START.replace(tzinfo=UTC))
    india = [time.astimezone(ZoneInfo("Asia/Kolkata")) for time in utc]
    np.testing.assert_array_equal(
        load_stations(range(60), range(60), times=(utc, india)).truth, VALUES[:2]
    )
    with pytest.raises(InputError, match="state time differently"):
        load_stations(range(60), range(60), times=(utc, make_times()))


def test_files_without_a_common_time_name_the_option(load_stations):
    with pytest.raises(InputError, match=r"no time in common.*--align row"):
        load_stations(range(30), range(30, 60))
    paired = load_stations(range(30), range(30, 60), align="row").truth
    np.testing.assert_array_equal(paired, [VALUES[0, :30], VALUES[1, 30:]])
