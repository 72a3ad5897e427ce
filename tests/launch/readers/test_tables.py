import bz2
import gzip
import lzma
import re
from datetime import datetime
from itertools import product

import numpy as np
import openpyxl
import pytest

from launch.errors import InputError
from tests.launch.readers.support import LoadedInput

TABLE = """\
time,Außen °C,pressure
2024-01-30 23:00,-1.5,1013.25
2024-01-31 00:00,,1012.5
2024-01-31 01:00,0.25,1011
2024-01-31 02:00,3,1009.75
"""
VALUES = [[-1.5, np.nan, 0.25, 3], [1013.25, 1012.5, 1011, 1009.75]]
HEADER, BODY = TABLE.split("\n", 1)
EUROPEAN = TABLE.replace(",", ";").replace(".", ",")
SAVED = {
    "plain": TABLE,
    "windows": TABLE.replace("\n", "\r\n"),
    "old mac": TABLE.replace("\n", "\r"),
    "tabs": TABLE.replace(",", "\t"),
    "bars": TABLE.replace(",", "|"),
    "padded": TABLE.replace(",", ", "),
    "quoted": re.sub(r"[^,\n]+", r'"\g<0>"', TABLE),
    "decimal commas": EUROPEAN,
    "quoted decimal commas": re.sub(r"[^;\n]+", r'"\g<0>"', EUROPEAN).replace(";", ","),
    "thousands": EUROPEAN.replace(";10", ";1.0"),
    "title": "Weather, roof\n\n" + TABLE,
    "spreadsheet title": "Weather,,\nRate,1,\n,,\n" + TABLE,
    "separator hint": "sep=;\n" + EUROPEAN,
    "comment header": "# " + TABLE,
    "units": f"{HEADER}\n,[°C],hPa\n{BODY}",
    "blank rows": TABLE.replace("\n", "\n\n") + ",,\n",
    "trailing separators": TABLE.replace("\n", ",,\n"),
    "total": TABLE + "Total,1.75,4046.5\n",
    "dotted dates": TABLE.replace("2024-01-30", "30.01.2024").replace("2024-01-31", "31.01.2024"),
    "spreadsheet error": TABLE.replace(",,", ",#DIV/0!,"),
    "typed units": re.sub(r"(,10[\d.]+)", r"\1 hPa", TABLE),
    "logger": f"TOA5,roof,CR1000\n{HEADER}\nTS,Deg C,hPa\n,Avg,Avg\n{BODY}",
    "footer": TABLE + "Max,3,1013.25\nEnd of data\n",
    "metadata block": "latitude,longitude,elevation\n52.5,13.4,38\n\n" + TABLE,
    "negative in brackets": TABLE.replace("-1.5", "(1.5)"),
    "trailing minus": EUROPEAN.replace("-1,5", "1,5-"),
    "fortran exponent": TABLE.replace("0.25", "2.5D-01"),
    "not available": TABLE.replace(",,", ",#N/A,"),
}


@pytest.mark.parametrize(
    ("variant", "encoding"),
    [
        *product(SAVED, ["utf-8"]),
        *product(["windows", "old mac", "title"], ["utf-8-sig", "utf-16", "utf-16-le", "cp1252"]),
    ],
)
def test_table_reads_the_same_however_it_was_saved(load_table, variant, encoding):
    loaded = load_table(SAVED[variant], encoding)
    np.testing.assert_array_equal(loaded.truth, VALUES)
    assert "(Außen °C, pressure)" in loaded.source.description


def test_typographic_minus_is_a_minus(load_table):
    np.testing.assert_array_equal(load_table(TABLE.replace(",-", ",\N{MINUS SIGN}")).truth, VALUES)


@pytest.mark.parametrize(
    "text", ["Room (C)\n21,5\n22\n23,75\n", 'a\n"21,5"\n22\n"23,75"\n', "a\n21,5\n22,0\n23,75\n"]
)
def test_one_column_with_decimal_commas(load_table, text):
    assert load_table(text).truth.tolist() == [[21.5, 22, 23.75]]


@pytest.mark.parametrize(
    "rows", [[(21, 70), (5, 3), (8, 120)], [(21, -7), *[(21, 75), (20, 31)] * 100]]
)
def test_two_columns_of_counts_need_no_header(load_table, rows):
    assert load_table("".join(f"{a},{b}\n" for a, b in rows)).truth.T.tolist() == list(
        map(list, rows)
    )


def test_sensor_with_a_single_reading_is_kept(load_table):
    lines = [f"{row % 7}.5,{'4.5' if row == 101 else 'NaN'}\n" for row in range(400)]
    assert load_table("a,b\n" + "".join(lines)).truth[1, 101] == 4.5


def test_time_columns_can_be_selected_or_disabled(load_table):
    text = "t,when,a\n1,7,4\n2,9,9\n3,20,5\n"
    assert load_table(text, time_column=("none",)).truth[:, 0].tolist() == [1, 7, 4]
    assert load_table(text, time_column=("t,when",)).truth.tolist() == [[4, 9, 5]]


@pytest.mark.parametrize("header", ["", "a b c", "0 1 2"])
@pytest.mark.parametrize("delimiter", [" ", ",", "\t"])
def test_numpy_savetxt_output_is_read(tmp_path, rng, delimiter, header):
    values = rng.standard_normal((9, 3))
    header = header.replace(" ", delimiter)
    np.savetxt(tmp_path / "a.txt", values, "%12.4f", delimiter, header=header)
    np.testing.assert_allclose(LoadedInput(tmp_path / "a.txt").truth, values.T, atol=1e-4)


def test_recovery_keeps_the_time_axis_and_excludes_text(load_table, tmp_path):
    loaded = load_table(
        "Date;Time;T;note;@x\n1/2/24;18.00.00;4;ok;-200\n1/2/24;19.00.00;2;bad;7\n",
        missing=("-200.0",),
    )
    assert "1 sample never sensed; excluded: note (text)" in loaded.source.description
    recovered, std = (file.read_text().splitlines() for file in loaded.write_result(tmp_path))
    assert recovered == ["Date,Time,T,'@x", "1/2/24,18.00.00,4,0", "1/2/24,19.00.00,2,7"]
    assert std[1] == "1/2/24,18.00.00,0.25,0.25"


@pytest.mark.parametrize(
    "text",
    [
        "t,a\n0,4\n0.5,2\n1,3\n",
        ",a\n0,4\n1,2\n2,3\n",
        "a\nx,4\ny,2\nz,3\n",
        "time,7\n3,4\n4,2\n9,3\n",
        "when,7\n10:00,4\n10:01,2\n10:02,3\n",
        "mode,a\nmax,4\nmax,2\nmax,3\n",
        "No.,a\n1,4\n2,2\n3,3\n",
    ],
)
def test_time_columns_and_row_labels_are_not_sensors(load_table, text):
    assert load_table(text).truth.tolist() == [[4, 2, 3]]


@pytest.mark.parametrize(
    "text",
    [
        "5,1,4,2\n7,3,,8\n",
        "id,a,b,c,d,\nx,5,1,4,2,\ny,7,3,,8,\n",
        "a,5,1,4,2\nb,7,3,,8\n",
        "sensor,0,10,20,30\n11,5,1,4,2\n12,7,3,,8\n",
    ],
)
def test_row_layout_is_read(load_table, text):
    with pytest.raises(InputError, match="--layout rows"):
        load_table(text)
    np.testing.assert_array_equal(
        load_table(text, layout="rows").truth, [[5, 1, 4, 2], [7, 3, np.nan, 8]]
    )


@pytest.mark.parametrize(
    "times",
    [
        ["8", "9", "10", "11"],
        ["30/1/24", "31/1/24", "1/2/24", "2/2/24"],
        ["2023-12-31", "2024-01-01", "2024-01-02", "2024-01-03"],
    ],
)
def test_long_layout_is_read(load_table, times):
    expected = np.array([[np.nan, 1.5, 2.5, 0.5], [7.5, 6.5, 9.5, 8.5]])
    text = "when,who,value\n" + "".join(
        f"{times[column]},{'ab'[row]},{value}\n"
        for (row, column), value in np.ndenumerate(expected)
        if not np.isnan(value)
    )
    np.testing.assert_array_equal(load_table(text).truth, expected)
    np.testing.assert_array_equal(load_table(text, layout="long").truth, expected)
    with pytest.raises(InputError, match="line 9 repeats"):
        load_table(f"{text}{times[3]},b,1\n", columns="who,when,value")


@pytest.mark.parametrize(
    ("text", "message", "options", "first"),
    [
        ("a\tb\n1,234\t5\n2,500\t6\n", "--decimal comma", {"decimal": "comma"}, 1.234),
        ("a;b\n1.234;5\n987;6\n", "--decimal comma", {"decimal": "comma"}, 1234),
        ("21,5\n22,05\n23,5\n", "--decimal comma", {"decimal": "comma"}, 21.5),
        ("21,75\n22,25\n20,50\n", "--decimal comma", {"decimal": "comma"}, 21.75),
        ("21,75\n22,25\n20,50\n", "--decimal point", {"decimal": "point"}, 21),
        ("36,60\n36,61\n" * 100, "--decimal comma", {"decimal": "comma"}, 36.6),
        ("36,60\n36,61\n" * 100, "--decimal point", {"decimal": "point"}, 36),
        ("36,6\n36,61\n" * 100, "--decimal comma", {"decimal": "comma"}, 36.6),
        ("9,80\n10,1\n" * 100, "--decimal comma", {"decimal": "comma"}, 9.8),
        ("0,1,2\n7,5,9\n4,4,8\n6,2,3\n", "--header 1", {"header": 1}, 7),
        ("0,1,2\n7,5,9\n4,4,8\n6,2,3\n", "--header 0", {"header": 0}, 0),
        ("1.5 2\t7\n3.5 4\t5\n0.5 1\t6\n", "--separator", {"separator": "space"}, 1.5),
        ("a,b\n1,ERR\n3,4\n2,5\n", "line 2 .*--missing 'ERR'", {"missing": ("ERR",)}, 1),
        ("a,b\n1,inf\n3,4\n2,5\n", "--missing inf", {"missing": ("inf",)}, 1),
    ],
)
def test_ambiguous_table_names_the_option_that_resolves_it(
    load_table, text, message, options, first
):
    with pytest.raises(InputError, match=message):
        load_table(text)
    assert load_table(text, **options).truth[0, 0] == first


def test_truncated_table_is_rejected(load_table):
    with pytest.raises(InputError, match="line 5 has 2 cells"):
        load_table(TABLE[:-9])


def format_columns(**columns):
    rows = (",".join(map(str, row)) for row in zip(*columns.values(), strict=True))
    return "\n".join([",".join(columns), *rows, ""])


READINGS = np.random.default_rng(2).normal(50, 2, 40).round(2)
TIMES = [f"2023-05-01 10:{minute:02}" for minute in range(40)]


@pytest.mark.parametrize(
    ("name", "values", "reason"),
    [
        ("entry_id", range(700, 740), "counter"),
        ("RECORD", [*range(900, 925), *range(15)], "counter"),
        ("Packet No", np.arange(0, 80, 2) % 32, "counter"),
        ("run id", [3] * 25 + [8] * 15, "id"),
        ("lfd", range(40), "counter"),
        ("STATIONS_ID", [433] * 40, "constant"),
        ("serialNumber", [80012] * 40, "constant"),
        ("Serial Number", [80012] + [np.nan] * 39, "constant"),
        ("poste", [29075001] * 40, "constant"),
        ("latitude", [48.25] * 40, "constant"),
        ("Marker Channel", [0, 0, 0, 7] * 10, "label"),
    ],
)
def test_only_sensors_become_nodes_unless_channels_names_others(load_table, name, values, reason):
    text = format_columns(time=TIMES, **{name: values}, a=READINGS)
    loaded = load_table(text)
    np.testing.assert_array_equal(loaded.truth, [READINGS])
    assert f"excluded: {name} ({reason})" in loaded.source.description
    np.testing.assert_array_equal(load_table(text, channels=(name, "a")).truth, [values, READINGS])


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("count", [3, 0, 5, 1, 1] * 8),
        ("energy", range(100, 300, 5)),
        ("air quality", [3, 2, 2, 1] * 10),
        ("door", [0, 1] * 20),
        ("sensor 2", [21] * 40),
        ("altitude", np.arange(40) ** 2),
        ("reading", READINGS.round()),
    ],
)
def test_integer_sensors_are_kept(load_table, name, values):
    loaded = load_table(format_columns(time=TIMES, **{name: values}, a=READINGS))
    np.testing.assert_array_equal(loaded.truth, [values, READINGS])


@pytest.mark.parametrize(
    "names", [("773869", "767541", "717447"), ("101", "102", "205"), ("3", "7")]
)
def test_numeric_ids_in_the_first_line_are_names(load_table, names):
    loaded = load_table(
        format_columns(**{name: READINGS + index for index, name in enumerate(names)})
    )
    assert list(loaded.source.channel_names) == list(names)
    np.testing.assert_array_equal(loaded.truth[0], READINGS)


def test_numeric_ids_above_integers_name_the_option(load_table):
    counts = READINGS.astype(int)
    with pytest.raises(InputError, match="--header 1 or --header 0"):
        load_table(format_columns(**{"400001": counts, "400017": counts + 1}))


def test_unit_prefixes_are_converted(load_table):
    loaded = load_table("a,b\n990 mV,1.5 MW\n1.25 V,800kW\n20 µV,2 MW\n")
    np.testing.assert_allclose(loaded.truth, [[0.99, 1.25, 2e-5], [1.5e6, 8e5, 2e6]])
    assert loaded.source.recording.units == ["V", "W"]
    with pytest.raises(InputError, match="mixes the units"):
        load_table("a,b\n20 °C,1\n70 °F,3\n21 °C,2\n")


@pytest.mark.parametrize(
    ("header", "encoding"),
    [("Время,Температура", "cp1251"), ("時刻,温度", "shift_jis"), ("Zeit,Küche", "cp1252")],
)
def test_legacy_encodings_are_read(load_table, header, encoding):
    loaded = load_table(
        header + "\n" + "".join(f"{row},{row % 7}.5\n" for row in range(500)), encoding
    )
    assert list(loaded.source.channel_names) == header.split(",")[1:]


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_compressed_table_is_read(tmp_path, suffix, module):
    (file := tmp_path / f"a.csv.{suffix}").write_bytes(module.compress(TABLE.encode()))
    np.testing.assert_array_equal(LoadedInput(file).truth, VALUES)
    file.write_bytes(file.read_bytes()[:-12])
    with pytest.raises(InputError, match="cannot be read"):
        LoadedInput(file)


def write_workbook(file, **sheets):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes", "calibrated in May"])
    for title, rows in sheets.items():
        sheet = workbook.create_sheet(title)
        for row in rows:
            sheet.append(row)
    workbook.save(file)
    return file


def test_workbook_is_read_from_its_sheet_of_data(tmp_path):
    rows = [["Roof"], [], ["time", "a", "b"]]
    rows += [
        [datetime(2023, 5, 1, hour), hour / 8, None if hour == 4 else -hour]
        for hour in (0, 1, 2, 4)
    ]
    expected = [[0, 0.125, 0.25, np.nan, 0.5], [0, -1, -2, np.nan, np.nan]]
    np.testing.assert_array_equal(
        LoadedInput(write_workbook(tmp_path / "a.xlsx", log=rows)).truth, expected
    )
    file = write_workbook(tmp_path / "b.xlsx", May=rows[:-1], June=rows)
    with pytest.raises(InputError, match=r"May, June.*--variable"):
        LoadedInput(file)
    np.testing.assert_array_equal(LoadedInput(file, variable="June").truth, expected)


def test_sheet_may_have_a_margin_numeric_names_and_separate_dates(tmp_path):
    times = [datetime(2023, 5, 1 + hour // 24, hour % 24) for hour in (21, 22, 23, 24, 26)]
    rows = [[None, time.date(), time.time(), time.hour + 0.5, 7.5] for time in times]
    file = write_workbook(tmp_path / "a.xlsx", log=[[None, "Date", "Time", 101, 102], *rows])
    loaded = LoadedInput(file)
    np.testing.assert_array_equal(loaded.truth[0], [21.5, 22.5, 23.5, 0.5, np.nan, 2.5])
    assert loaded.source.channel_names == ["101", "102"]


def test_size_limit_applies_to_the_expanded_size(tmp_path, monkeypatch):
    monkeypatch.setattr("launch.readers.tables.rows.MAX_TABLE_BYTES", 50_000)
    (compressed := tmp_path / "a.csv.gz").write_bytes(gzip.compress(b"1.5,2.5\n" * 10_000))
    for file in (compressed, write_workbook(tmp_path / "a.xlsx", log=[[1.5, 2.5]] * 1000)):
        assert file.stat().st_size < 50_000
        with pytest.raises(InputError, match="limited to"):
            LoadedInput(file)


def test_batches_do_not_change_the_result(load_table, monkeypatch):
    monkeypatch.setattr("launch.readers.tables.table.BATCH_CELLS", 10)
    cells = [f"{value} W" for value in range(30)] + ["1,5 kW"] * 10
    loaded = load_table("a;b\n" + "".join(f"{cell};7\n" for cell in cells), time_column=("none",))
    np.testing.assert_array_equal(loaded.truth[0], [*range(30), *[1500] * 10])


@pytest.mark.parametrize(
    "content",
    [
        b"\x89HDF\r\n\x1a\n" + bytes(24) + b"\xff" * 8 + bytes(500),
        b"PAR1" + bytes(range(256)) * 9,
        READINGS.tobytes(),
        (READINGS * 9).astype("<i2").tobytes(),
    ],
)
def test_unknown_binary_file_is_not_offered_table_options(tmp_path, content):
    (tmp_path / "a.bin").write_bytes(content)
    with pytest.raises(InputError, match="unknown binary format") as error:
        LoadedInput(tmp_path / "a.bin")
    assert " --" not in str(error.value)


def test_rounded_times_without_a_header_are_the_time_axis(load_table):
    text = "".join(f"{row / 256:.3f},{value}\n" for row, value in enumerate(READINGS))
    np.testing.assert_array_equal(load_table(text).truth, [READINGS])


def test_nul_bytes_after_a_loss_of_power_are_ignored(load_table):
    np.testing.assert_array_equal(load_table(TABLE + "\0" * 509).truth, VALUES)


def test_missing_first_reading_is_not_a_header(load_table):
    loaded = load_table(format_columns(a=["n/a", *READINGS[1:]], b=READINGS))
    np.testing.assert_array_equal(loaded.truth, [[np.nan, *READINGS[1:]], READINGS])


def test_names_may_be_numbers_with_units(load_table):
    loaded = load_table(format_columns(**{"10 cm": READINGS, "50 cm": READINGS}))
    assert loaded.source.channel_names == ["10 cm", "50 cm"]


def test_row_index_of_a_filtered_dataframe_is_not_a_sensor(load_table):
    text = format_columns(**{"": np.arange(40) ** 2}, time=TIMES, a=READINGS)
    np.testing.assert_array_equal(load_table(text).truth, [READINGS])


def test_sawtooth_without_a_header_is_a_sensor(load_table):
    text = "".join(f"{row % 5}.5,{row % 7}.5\n" for row in range(32))
    np.testing.assert_array_equal(load_table(text).truth, np.arange(32) % [[5], [7]] + 0.5)


@pytest.mark.parametrize(("last", "itemsize"), [(3, 4), (0.1, 8), (2**24 + 1, 8)])
def test_values_are_stored_in_single_precision_only_if_exact(
    load_table, monkeypatch, last, itemsize
):
    monkeypatch.setattr("launch.readers.tables.table.BATCH_CELLS", 10)
    readings = [*READINGS.astype(int).tolist(), last]
    values = load_table(format_columns(a=readings)).source.recording.values
    assert (values.tolist(), values.itemsize) == ([readings], itemsize)


def test_sensor_that_fails_halfway_is_not_classified_as_text(load_table):
    text = format_columns(a=READINGS, b=[*READINGS[:18], *["fault"] * 22])
    with pytest.raises(InputError, match="line 20 has 'fault'"):
        load_table(text)
    assert np.isnan(load_table(text, missing=("fault",)).truth).sum() == 22
