import sys

import numpy as np
import pytest
import scipy.io
import scipy.sparse

from launch.errors import InputError
from launch.output.measurement_writers import write_measurements, write_truth
from launch.readers.estimates import read_estimates
from launch.readers.measurements import read_measurements
from launch.sources.factory import create_measurement_source
from tests.launch.readers.support import LoadedInput

VALID_ARRAYS = {"y": np.ones(3), "phi": np.ones((3, 6)), "shape": (2, 3)}


@pytest.fixture
def directory(tmp_path):
    for node in range(4):
        write_measurements(tmp_path / "measured", 0, 1, node, VALID_ARRAYS)
    return tmp_path / "measured"


def write_as_measurements(original, directory):
    """Write a source as measurements, and return the options that read it back."""
    source = original.source
    for epoch, inputs in enumerate(original.inputs):
        for node in range(source.nodes):
            node_input = inputs.get(node)
            arrays = node_input and {
                "y": [1],
                "phi": np.ones((1, node_input.signal.size)),
                "shape": node_input.shape,
            }
            write_measurements(directory, epoch, source.epochs, node, arrays)
    write_truth(directory / "truth.npz", original.inputs, source.nodes)
    return {"measurements": str(directory), "truth": str(directory / "truth.npz")}


@pytest.mark.parametrize("store", [np.asarray, scipy.sparse.csc_array])
def test_matlab_matrix_acts_in_column_order(tmp_path, rng, store):
    signal, phi = rng.standard_normal((3, 4)), rng.standard_normal((5, 12))
    y = phi @ signal.ravel(order="F")
    scipy.io.savemat(tmp_path / "a.mat", {"y": y[:, None], "phi": store(phi), "shape": [3.0, 4.0]})
    arrays = read_measurements(tmp_path / "a.mat")
    np.testing.assert_allclose(arrays["phi"] @ signal.ravel(), arrays["y"])
    assert arrays["shape"].tolist() == [3, 4]


@pytest.mark.parametrize("is_sparse", [False, True])
def test_matlab_7_3_is_read_like_the_earlier_format(tmp_path, rng, is_sparse):
    h5py = pytest.importorskip("h5py")
    phi, y = rng.standard_normal((5, 12)), rng.standard_normal((5, 2))
    with h5py.File(file := tmp_path / "new.mat", "w", userblock_size=512) as root:
        root["y"] = y.view([("real", float), ("imag", float)]).T
        root["shape"] = [[3.0], [4.0]]
        if is_sparse:
            stored, group = scipy.sparse.csc_array(phi), root.create_group("phi")
            group.update(data=stored.data, ir=stored.indices, jc=stored.indptr)
            group.attrs["MATLAB_sparse"] = 5
        else:
            root["phi"] = phi.T
        for item in root.values():
            item.attrs["MATLAB_class"] = np.bytes_("double")
    with file.open("r+b") as stream:
        stream.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    scipy.io.savemat(tmp_path / "old.mat", {"y": y @ [1, 1j], "phi": phi, "shape": [3, 4]})
    np.testing.assert_equal(read_measurements(file), read_measurements(tmp_path / "old.mat"))


def test_matlab_7_3_is_rejected_without_h5py(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "h5py", None)
    (file := tmp_path / "new.mat").write_bytes(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    with pytest.raises(InputError, match=r"new.mat: MATLAB 7.3 files need h5py.*Python 3.14.*-v7"):
        read_measurements(file)


def test_matlab_vector_has_one_dimension(tmp_path):
    scipy.io.savemat(tmp_path / "a.mat", VALID_ARRAYS | {"shape": [6, 1]})
    assert read_measurements(tmp_path / "a.mat")["shape"].tolist() == [6]


@pytest.mark.parametrize("flat", [False, True])
def test_complex_separable_measurements_stay_complex(tmp_path, rng, flat):
    left, right = rng.standard_normal((2, 4, 2)) @ [1, 1j], rng.standard_normal((3, 5))
    y = left @ rng.standard_normal((4, 5)) @ right.T
    stored = {"y": y.ravel("F") if flat else y, "left": left, "right": right, "shape": (4, 5)}
    scipy.io.savemat(tmp_path / "a.mat", stored)
    arrays = read_measurements(tmp_path / "a.mat")
    np.testing.assert_array_equal(arrays["y"], y.ravel())
    np.testing.assert_array_equal(arrays["left"], left)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": [1, np.nan, 1]}, "y contains NaN"),
        ({"y": []}, "y is missing or empty"),
        ({"y": np.ones(4)}, "must be 4 x 6"),
        ({"shape": (2, 4)}, "must be 3 x 8"),
        ({"shape": (1.5, 4)}, "integers"),
        ({"phi": np.zeros((3, 6))}, "not all zero"),
        ({"D": np.ones((3, 6))}, "exactly one"),
        ({"origin": [0]}, "origin"),
        ({"y": np.array([{}], object)}, "pickled"),
    ],
)
def test_invalid_file_is_named(tmp_path, change, message):
    np.savez(tmp_path / "node_002.npz", **VALID_ARRAYS | change)
    with pytest.raises(InputError, match=f"node_002.npz: .*{message}"):
        read_measurements(tmp_path / "node_002.npz")


def test_listing_a_directory_opens_no_file(directory):
    for file in directory.iterdir():
        file.write_bytes(file.read_bytes()[:100])
    node_input = LoadedInput(measurements=str(directory)).inputs[0][2]
    with pytest.raises(InputError, match=r"node_002\.npz cannot be read"):
        read_measurements(node_input.file)


def test_lost_file_and_too_many_ranks_are_rejected(directory):
    with pytest.raises(InputError, match="mpirun -n 4"):
        LoadedInput(measurements=str(directory), ranks=5)
    (directory / "node_001.npz").unlink()
    with pytest.raises(InputError, match=r"node_001\.npz is missing"):
        LoadedInput(measurements=str(directory))


def test_blocks_round_trip_at_their_origins_with_epochs_and_relays(tmp_path):
    original = LoadedInput(size=44, block=16, nodes=3)
    reloaded = LoadedInput(**write_as_measurements(original, tmp_path))
    assembled = reloaded.source.assemble(
        reloaded.signals, [], original.map_inputs(lambda p: np.array(p.origin))
    )
    np.testing.assert_array_equal(assembled, original.truth)


def test_blocks_too_far_apart_for_one_image_stay_frames(directory):
    blocks = [{node: np.full((2, 3), node) for node in range(4)}]
    origins = [{node: np.array([node, node]) * 10**6 for node in range(4)}]
    assembled = LoadedInput(measurements=str(directory)).source.assemble(blocks, [], origins)
    np.testing.assert_array_equal(assembled[..., 0], list(blocks[0].values()))


def test_recording_round_trips_with_its_gaps_and_short_last_window(tmp_path, rng):
    signals = rng.standard_normal((3, 21))
    signals[0, 7:16] = np.nan
    np.save(tmp_path / "signals.npy", signals)
    options = write_as_measurements(
        LoadedInput(tmp_path / "signals.npy", window=8), tmp_path / "measured"
    )
    np.savetxt(tmp_path / "signals.csv", signals.T, delimiter=",")
    for truth in (options["truth"], str(tmp_path / "signals.npy"), str(tmp_path / "signals.csv")):
        reloaded = LoadedInput(**options | {"truth": truth})
        assert [list(inputs) for inputs in reloaded.inputs] == [[0, 1, 2], [1, 2], [0, 1, 2]]
        np.testing.assert_array_equal(reloaded.truth, signals)


def test_estimates_are_read_in_each_form(tmp_path, rng):
    signals = rng.standard_normal((4, 2, 3))
    np.save(tmp_path / "flat.npy", signals.reshape(4, 6))
    scipy.io.savemat(tmp_path / "last.mat", {"x": signals.transpose(1, 2, 0)})
    scipy.io.savemat(tmp_path / "columns.mat", {"x": np.transpose([x.ravel("F") for x in signals])})
    for node, signal in enumerate(signals):
        write_measurements(tmp_path / "run/nodes", 0, 1, node, {"estimate": signal, "std": signal})
    for name in ("flat.npy", "last.mat", "columns.mat", "run", "run/nodes"):
        (estimates,) = read_estimates(tmp_path / name, 4, [(2, 3)])
        np.testing.assert_array_equal(list(estimates.values()), signals)


def test_measurements_from_python_are_validated():
    assert create_measurement_source([VALID_ARRAYS] * 2, np.ones((2, 6))).get_node_inputs(0, [])[
        1
    ].signal.shape == (2, 3)
    with pytest.raises(InputError, match=r"require \(2, 2, 3\)"):
        create_measurement_source([VALID_ARRAYS] * 2, np.ones((3, 6)))
    with pytest.raises(InputError, match="node 1: y contains NaN"):
        create_measurement_source([VALID_ARRAYS, VALID_ARRAYS | {"y": [np.nan] * 3}])


def to_cells(arrays):
    return np.fromiter(arrays, object)


@pytest.mark.parametrize("form", ["shared", "rows", "pages", "cells", "cells of A", "struct array"])
def test_workspace_gives_each_node_its_measurements(tmp_path, rng, form):
    signals = rng.standard_normal((3, 8))
    matrices = [rng.standard_normal((4 + node * (form == "cells"), 8)) for node in range(3)]
    matrices = matrices[:1] * 3 if form in ("shared", "rows") else matrices
    ys = [matrix @ signal for matrix, signal in zip(matrices, signals, strict=True)]
    variables = {
        "shared": lambda: {
            "Phi": matrices[0],
            "Y": np.transpose(ys),
            "y": ys[2],
            "A": np.ones((4, 8)),
        },
        "rows": lambda: {"A": scipy.sparse.csc_array(matrices[0]), "y": np.array(ys), "phi": 0.5},
        "pages": lambda: {"A": np.dstack(matrices), "Y": np.transpose(ys), "D": np.arange(3)},
        "cells": lambda: {"Phi": to_cells(matrices), "y": to_cells(y[:, None] for y in ys)},
        "cells of A": lambda: {"A": to_cells(matrices), "Phi": matrices[2], "y": to_cells(ys)},
        "struct array": lambda: {
            "nodes": np.array(list(zip(matrices, ys, strict=True)), [("A", object), ("y", object)])
        },
    }[form]()
    scipy.io.savemat(file := tmp_path / "work.mat", variables | {"X": signals.T, "note": "a"})
    loaded = LoadedInput(measurements=str(file), truth=str(file), variable="X")
    np.testing.assert_array_equal(loaded.truth, signals)
    for node, node_input in loaded.inputs[0].items():
        np.testing.assert_array_equal(node_input.measurements["phi"], matrices[node])
        np.testing.assert_array_equal(node_input.measurements["y"], ys[node])


def test_inconsistent_workspace_names_the_arrays(tmp_path):
    variables = {"Phi": to_cells([np.ones((4, 8))] * 2), "Y": np.ones((4, 3))}
    scipy.io.savemat(file := tmp_path / "work.mat", variables)
    with pytest.raises(InputError, match="y has 3 nodes, but phi has 2"):
        LoadedInput(measurements=str(file))


def test_matlab_7_3_workspace_has_cells_and_may_have_an_empty_struct(tmp_path, rng):
    h5py = pytest.importorskip("h5py")
    phi, ys = rng.standard_normal((4, 8)), rng.standard_normal((2, 4))
    with h5py.File(file := tmp_path / "work.mat", "w", userblock_size=512) as root:
        cells = [root.create_dataset(f"#refs#/{node}", data=y[None]) for node, y in enumerate(ys)]
        root.update(Phi=phi.T, options=np.zeros(2, np.uint64))
        root.create_dataset("y", data=[[cell.ref] for cell in cells], dtype=h5py.ref_dtype)
        for item in (*cells, root["Phi"]):
            item.attrs["MATLAB_class"] = np.bytes_("double")
        root["y"].attrs["MATLAB_class"] = np.bytes_("cell")
        root["options"].attrs.update(MATLAB_class=np.bytes_("struct"), MATLAB_empty=1)
    with file.open("r+b") as stream:
        stream.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    inputs = LoadedInput(measurements=str(file)).inputs[0]
    np.testing.assert_array_equal([item.measurements["y"] for item in inputs.values()], ys)


def test_matlab_node_files_may_count_from_one_and_omit_shape(tmp_path):
    for number in (1, 2, 3):
        scipy.io.savemat(tmp_path / f"node_{number}.mat", {"A": np.ones((2, 5)), "y": [number, 0]})
    arrays = read_measurements(LoadedInput(measurements=str(tmp_path)).inputs[0][0].file)
    assert (arrays["y"].tolist(), arrays["shape"].tolist()) == ([1, 0], [5])
    (tmp_path / "node_2.mat").unlink()
    with pytest.raises(InputError, match=r"node_002\.mat is missing"):
        LoadedInput(measurements=str(tmp_path))


def test_lost_first_numpy_file_is_detected(directory):
    (directory / "node_000.npz").unlink()
    with pytest.raises(InputError, match=r"node_000\.npz is missing"):
        LoadedInput(measurements=str(directory))
