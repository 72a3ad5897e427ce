import csv
import struct
import sys
import zlib

import edfio
import numpy as np
import pytest
import scipy.io
import scipy.io.wavfile

from launch.errors import InputError
from launch.formatting import escape_formula
from tests.launch.readers.support import LoadedInput


def read_csv_rows(file):
    return list(csv.reader(file.read_text("utf-8-sig").splitlines()))


@pytest.fixture(params=["edf", "bdf"])
def biosignals(request, tmp_path, rng):
    values = rng.uniform(-100, 100, (2, 40))
    file_type, signal = {"edf": (edfio.Edf, edfio.EdfSignal), "bdf": (edfio.Bdf, edfio.BdfSignal)}[
        request.param
    ]
    signals = [
        signal(values[0], 20, label="Fp1.", physical_dimension="uV"),
        signal(values[1], 20, label="=Cz", physical_dimension="mV"),
        signal(np.arange(4.0), 2, label="pulse"),
    ]
    file_type(signals).write(file := tmp_path / f"a.{request.param}")
    return file, values


def test_biosignals_keep_their_names_units_and_times(biosignals, tmp_path):
    file, values = biosignals
    recording = LoadedInput(file, start=10, samples=21, window=8)
    assert "excluded: pulse (at 2 Hz)" in recording.source.description
    assert [inputs[0].shape for inputs in recording.inputs] == [(8,), (8,), (5,)]
    header, *rows = read_csv_rows(recording.write_result(tmp_path)[0])
    assert header == ["time [s]", "Fp1. [uV]", "'=Cz [mV]"]
    expected = [np.arange(10, 31) / 20, *values[:, 10:31]]
    np.testing.assert_allclose(np.array(rows, float).T, expected, atol=0.004)


def test_channels_are_selected_by_name_or_index(biosignals):
    file, values = biosignals
    np.testing.assert_allclose(
        LoadedInput(file, channels=("1,fp1",)).truth, values[::-1], atol=0.004
    )
    assert LoadedInput(file, channels=("0-1",)).source.nodes == 2
    assert LoadedInput(file, channels=("pulse",)).truth.shape == (1, 4)
    with pytest.raises(InputError, match=r"no match for 'O1'.*Fp1\., =Cz"):
        LoadedInput(file, channels=("O1",))
    with pytest.raises(InputError, match="mpirun -n 2"):
        LoadedInput(file, ranks=4)


def test_truncated_biosignals_are_rejected(biosignals):
    file, _ = biosignals
    file.write_bytes(file.read_bytes()[:-10])
    with pytest.raises(InputError, match="cannot be read"):
        LoadedInput(file)


def test_time_runs_along_the_longer_side_of_an_array(tmp_path, rng):
    values = rng.standard_normal((3, 20))
    np.savez(tmp_path / "a.npz", values=values, rate=100)
    scipy.io.savemat(tmp_path / "a.mat", {"values": values.T, "square": np.eye(4)})
    np.testing.assert_array_equal(LoadedInput(tmp_path / "a.npz").truth, values)
    np.testing.assert_array_equal(LoadedInput(tmp_path / "a.mat", variable="values").truth, values)
    with pytest.raises(InputError, match="--variable values"):
        LoadedInput(tmp_path / "a.mat")
    with pytest.raises(InputError, match="--layout picture"):
        LoadedInput(tmp_path / "a.mat", variable="square")


def test_field_of_a_matlab_struct_is_found(tmp_path, rng):
    values = rng.standard_normal((3, 20))
    scipy.io.savemat(tmp_path / "a.mat", {"EEG": {"data": values, "rate": 100, "by": "me"}})
    np.testing.assert_array_equal(
        LoadedInput(tmp_path / "a.mat", variable="EEG.data").truth, values
    )


def test_several_recordings_give_their_channels_together(tmp_path):
    (tmp_path / "a.csv").write_text("x\n1\n5\n2\n")
    (tmp_path / "b.csv").write_text("x\n7\n3\n4\n")
    recovered, _ = LoadedInput(tmp_path / "a.csv", tmp_path / "b.csv").write_result(tmp_path)
    assert read_csv_rows(recovered) == [["a:x", "b:x"], ["1", "7"], ["5", "3"], ["2", "4"]]


@pytest.mark.parametrize("suffix", [".npy", ".npz", ".mat", ".edf", ".csv", ".png", ".tif", ".pkl"])
@pytest.mark.parametrize("content", [b"", bytes(range(256)) * 3, b"no signals in here\n"])
def test_empty_or_wrong_file_is_named(tmp_path, suffix, content):
    (tmp_path / f"a{suffix}").write_bytes(content)
    with pytest.raises(InputError, match=f"a{suffix}"):
        LoadedInput(tmp_path / f"a{suffix}")


def test_oversized_array_is_rejected_from_its_header(tmp_path):
    with (tmp_path / "a.npy").open("wb") as stream:
        header = {"descr": "<f8", "fortran_order": False, "shape": (10**6, 10**6)}
        np.lib.format.write_array_header_1_0(stream, header)
    with pytest.raises(InputError, match="limit"):
        LoadedInput(tmp_path / "a.npy")


def test_only_formulas_are_marked_as_text():
    formulas = ["=1+1", "+A1", "-A1", "@SUM(A1)", " =1", "\tx", "-1+2"]
    assert [escape_formula(cell) for cell in formulas] == [f"'{cell}" for cell in formulas]
    assert [escape_formula(cell) for cell in ("-1.5", "Fp1-F7", "")] == ["-1.5", "Fp1-F7", ""]


def write_edf(file, labels=("Fz", "Cz"), rates=(10, 10), **options):
    """Write 4 seconds of ramps, and return their values."""
    values = [np.arange(4.0 * rate) + index for index, rate in enumerate(rates)]
    ranges = {"physical_range": (-3276.8, 3276.7), "physical_dimension": "uV"}
    signals = [
        edfio.EdfSignal(row, rate, label=label, **ranges)
        for row, rate, label in zip(values, rates, labels, strict=True)
    ]
    edfio.Edf(signals, **options).write(file)
    return values


EDF_DEFECTS = {
    "decimal commas": lambda data: data.replace(b"3276.", b"3276,"),
    "NUL padding": lambda data: data[:8] + data[8:768].replace(b"  ", b"\0\0") + data[768:],
    "not stopped": lambda data: data[:236] + b"-1      " + data[244:] + bytes(14),
    "planned length": lambda data: data[:236] + b"900     " + data[244:],
}


@pytest.mark.parametrize("suffix", [".edf", ".rec"])
@pytest.mark.parametrize("defect", EDF_DEFECTS)
def test_edf_is_read_as_recorders_write_it(tmp_path, defect, suffix):
    values = write_edf(file := tmp_path / f"a{suffix}")
    file.write_bytes(content := EDF_DEFECTS[defect](file.read_bytes()))
    loaded = LoadedInput(file)
    np.testing.assert_allclose(loaded.truth, values, atol=1e-6)
    assert (loaded.source.sampling_period, file.read_bytes()) == (0.1, content)


def test_trigger_and_placeholder_channels_are_excluded(tmp_path):
    values = write_edf(file := tmp_path / "a.edf", ("-", "Status", "Cz"), (10, 10, 10))
    file.write_bytes(file.read_bytes().replace(b"-32768  ", b"32767   ", 1))
    loaded = LoadedInput(file)
    np.testing.assert_allclose(loaded.truth, values[2:], atol=1e-6)
    assert "excluded: - (placeholder), Status (trigger)" in loaded.source.description
    np.testing.assert_allclose(
        LoadedInput(file, channels=("status",)).truth, values[1:2], atol=1e-6
    )


def test_channel_indices_count_all_rates(tmp_path):
    values = write_edf(file := tmp_path / "a.edf", "abcde", (10, 10, 2, 2, 2))
    np.testing.assert_allclose(LoadedInput(file, channels=("0-1",)).truth, values[:2], atol=1e-6)
    slow = LoadedInput(file, channels=("1-2",)).truth[1]
    np.testing.assert_allclose(slow[::5], values[2], atol=1e-6)
    assert np.isnan(slow).sum() == 32


@pytest.mark.parametrize("kind", [b"EDF+C", b"EDF+D"])
def test_rounded_record_onsets_are_continuous(tmp_path, kind):
    values = write_edf(file := tmp_path / "a.edf", data_record_duration=0.1, annotations=[])
    file.write_bytes(file.read_bytes().replace(b"EDF+C", kind))
    np.testing.assert_allclose(LoadedInput(file).truth, values, atol=1e-6)


def test_gap_between_edf_records_is_never_sensed(tmp_path):
    values = write_edf(file := tmp_path / "a.edf", annotations=[])
    file.write_bytes(file.read_bytes().replace(b"EDF+C", b"EDF+D").replace(b"+3\x14", b"+5\x14"))
    expected = np.insert(values, [30] * 20, np.nan, axis=1)
    np.testing.assert_allclose(LoadedInput(file).truth, expected, atol=1e-6)


def test_wfdb_record_is_read_in_physical_units(tmp_path, rng, monkeypatch):
    digital = rng.integers(-999, 999, (2, 30), dtype="<i2")
    digital.T.tofile(tmp_path / "r.dat")
    lines = [f"r.dat 16 200(10)/mV 16 0 0 0 0 {name}\n" for name in ("MLII", "V5")]
    (tmp_path / "r.hea").write_text("r 2 360 30\n" + "".join(lines))
    for name in ("r.hea", "r.dat"):
        loaded = LoadedInput(tmp_path / name, samples=20)
        np.testing.assert_allclose(loaded.truth, (digital[:, :20] - 10) / 200)
        assert (loaded.source.channel_names, loaded.source.sampling_period) == (
            ["MLII", "V5"],
            1 / 360,
        )
    monkeypatch.setitem(sys.modules, "wfdb", None)
    with pytest.raises(InputError, match=r"pip install '\.\[wfdb\]'"):
        LoadedInput(tmp_path / "r.hea")


@pytest.mark.parametrize("is_nested", [False, True])
@pytest.mark.parametrize("is_embedded", [False, True])
def test_eeglab_data_set_is_read(tmp_path, rng, is_embedded, is_nested):
    values = rng.standard_normal((2, 30)).astype("<f4")
    values.T.tofile(tmp_path / "a.fdt")
    labels = np.array([("Fz",), ("Oz",)], [("labels", object)])
    fields = {"nbchan": 2.0, "pnts": 30.0, "trials": 1.0, "srate": 250.0, "chanlocs": labels}
    fields["data"] = values if is_embedded else "before_renaming.fdt"
    scipy.io.savemat(tmp_path / "a.set", {"EEG": fields} if is_nested else fields, appendmat=False)
    loaded = LoadedInput(tmp_path / "a.set")
    np.testing.assert_array_equal(loaded.truth, values)
    assert (loaded.source.channel_names, loaded.source.sampling_period) == (["Fz", "Oz"], 0.004)


@pytest.mark.parametrize(
    ("dtype", "zero", "full_scale"), [("u1", 128, 128), ("i2", 0, 2**15), ("f4", 0, 1)]
)
def test_audio_has_full_scale_one(tmp_path, rng, dtype, zero, full_scale):
    values = rng.integers(-128, 128, (3, 50)) / 128
    scipy.io.wavfile.write(tmp_path / "a.wav", 8000, (values.T * full_scale + zero).astype(dtype))
    loaded = LoadedInput(tmp_path / "a.wav", start=5, samples=20)
    np.testing.assert_array_equal(loaded.truth, values[:, 5:25])
    assert loaded.source.sampling_period == 1 / 8000


def test_matlab_cells_are_channels(tmp_path):
    cells = np.array([np.array([[1.5], [2], [3]]), np.array([4.0, 5])], object)
    scipy.io.savemat(
        tmp_path / "a.mat", {"x": cells, "options": {}, "names": np.array(["a", "bc"], object)}
    )
    np.testing.assert_array_equal(
        LoadedInput(tmp_path / "a.mat").truth, [[1.5, 2, 3], [4, 5, np.nan]]
    )


def pack_element(element_type, content):
    """Return a data element of a version 5 MATLAB file."""
    return struct.pack("<II", element_type, len(content)) + content + bytes(-len(content) % 8)


def pack_matrix(name, matlab_class, element_type, array):
    header = pack_element(6, struct.pack("<II", matlab_class, 0))
    header += pack_element(5, struct.pack("<ii", *array.shape)) + pack_element(1, name)
    return pack_element(14, header + pack_element(element_type, array.tobytes("F")))


MATLAB_HEADER = b"MATLAB 5.0 MAT-file".ljust(124) + b"\x00\x01IM"


def test_matlab_objects_are_skipped_and_doubles_stay_doubles(tmp_path):
    pixels = np.arange(64, dtype=np.uint8).reshape(8, 8)
    names = b"".join(pack_element(1, name) for name in (b"when", b"MCOS", b"datetime"))
    reference = pack_matrix(b"", 13, 6, np.ones((6, 1), np.uint32))
    opaque = pack_element(14, pack_element(6, struct.pack("<II", 17, 0)) + names + reference)
    (tmp_path / "a.mat").write_bytes(MATLAB_HEADER + opaque + pack_matrix(b"x", 6, 2, pixels))
    loaded = LoadedInput(tmp_path / "a.mat", layout="picture")
    np.testing.assert_array_equal(loaded.truth[0, :, :, 0], pixels)
    assert loaded.source.peak is None


def test_oversized_matlab_variable_is_rejected_before_it_is_expanded(tmp_path):
    compressed = zlib.compress(struct.pack("<II", 14, 2 * 10**9))
    (tmp_path / "a.mat").write_bytes(
        MATLAB_HEADER + struct.pack("<II", 15, len(compressed)) + compressed
    )
    with pytest.raises(InputError, match="limit"):
        LoadedInput(tmp_path / "a.mat")
