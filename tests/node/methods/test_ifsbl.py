from dataclasses import replace

import numpy as np
import pytest

from launch.api import run
from node.bases.transforms import make_basis
from node.methods import sl0
from node.methods.ifsbl import ifsbl_2d, recover_2d, recover_stacked
from tests.node.sparse_frames import draw_points, measure_frames, to_measurement_files
from tests.support import compute_nmse, read_manual_blocks, run_method

SMALL = {"shape": (19, 24), "own": 4}


def test_the_error_is_small_in_the_published_setting():
    signals = draw_points(nodes=5)
    assert (
        compute_nmse(signals, run_method(recover_2d, measure_frames(signals, 55), isolated=True))
        < 0.012
    )


@pytest.mark.parametrize("is_complex", [False, True])
def test_flattened_problem_gives_the_same_estimate(is_complex):
    signals = draw_points(nodes=2, common=2, is_complex=is_complex, **SMALL)
    observations = measure_frames(signals, 12)
    separable, stacked = (
        run_method(method, observations, max_iterations=300)[0].arrays["estimate"]
        for method in (recover_2d, recover_stacked)
    )
    assert np.linalg.norm(separable - signals[0]) < 0.5 * np.linalg.norm(signals[0])
    np.testing.assert_allclose(separable, stacked, atol=1e-9)


@pytest.mark.parametrize("scale", [1e-6, 1e6j])
def test_standalone_function_equals_one_node(scale):
    signals = scale * draw_points(**SMALL)
    (observation,) = measure_frames(signals, 14, snr=40, basis_name="identity")
    estimate = ifsbl_2d(
        observation.y.reshape(14, 14), observation.sensing.left, observation.sensing.right
    )
    np.testing.assert_array_equal(
        estimate, run_method(recover_2d, [observation])[0].arrays["estimate"]
    )
    assert np.linalg.norm(estimate - signals[0]) < 0.01 * np.linalg.norm(signals[0])


@pytest.mark.parametrize(
    ("y", "message"), [(np.ones((3, 2)), "shapes"), (np.full((2, 3), np.nan), "finite")]
)
def test_bad_arrays_are_rejected(y, message):
    with pytest.raises(ValueError, match=message):
        ifsbl_2d(y, np.ones((2, 5)), np.ones((3, 5)))


def test_network_recovers_where_isolated_nodes_fail():
    signals = draw_points(nodes=5, common=8, own=0, shape=(16, 16))
    inputs = {
        "measurements": to_measurement_files(measure_frames(signals, 7, snr=40)),
        "truth": signals,
    }
    errors = {
        mode: run(**inputs, method="2d-ifsbl", basis="identity", mode=mode, max_iterations=500).nmse
        for mode in ("decentralized", "fusion", "isolated")
    }
    assert errors["fusion"] < 0.1 * errors["isolated"]
    assert errors["decentralized"] == pytest.approx(errors["fusion"], rel=0.1)


@pytest.mark.parametrize("method", [recover_2d, sl0.recover])
def test_a_basis_is_used_and_zero_stays_zero(method):
    signals = make_basis((19, 24), "db2").synthesise(draw_points(**SMALL).reshape(1, -1))
    (observation,) = measure_frames(signals, 14, snr=40, basis_name="db2")
    assert compute_nmse(signals, run_method(method, [observation])) < 0.03
    zero_observation = replace(observation, y=0 * observation.y)
    assert not run_method(method, [zero_observation])[0].arrays["estimate"].any()


def test_sl0_as_published_fits_the_measurements_exactly():
    signals = draw_points(is_complex=True, **SMALL)
    (observation,) = measure_frames(signals, 12, snr=np.inf)
    results = run_method(sl0.recover, [observation], cut=0, last_width=1e-5)
    estimate = results[0].arrays["estimate"]
    np.testing.assert_allclose(observation.sensing.forward(estimate), observation.y, atol=1e-9)
    assert compute_nmse(signals, results) < 1e-4


@pytest.mark.parametrize(("scale", "message"), [(1, "separable"), (1j, "complex")])
def test_other_methods_reject_separable_and_complex_data(scale, message):
    files = to_measurement_files(measure_frames(scale * draw_points(nodes=2, **SMALL), 12))
    with pytest.raises(ValueError, match=f"cannot take {message}"):
        run(measurements=files, method="wbdcs-bkf")


def test_manual_example():
    namespace = {}
    exec(read_manual_blocks("separable.md", "python")[1], namespace)
    assert np.linalg.norm(namespace["estimate"] - namespace["x"]) < 0.02 * np.linalg.norm(
        namespace["x"]
    )
