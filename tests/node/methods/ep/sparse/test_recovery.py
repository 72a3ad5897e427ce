import numpy as np
import pytest
from pywt import data
from scipy.io import savemat

from launch.api import run
from node.bases.selection import select_sparsest_basis
from node.bases.transforms import make_basis
from node.methods import sl0
from node.methods.ep.method import recover
from node.observation import Observation
from node.sensing.operators import DenseOperator, SeparableOperator
from tests.node.sparse_frames import (
    compute_oracle_error,
    draw_aircraft,
    draw_normal,
    draw_points,
    measure_frames,
    sample_half_spectrum,
    to_measurement_files,
)
from tests.support import compute_nmse, read_manual_blocks, run_method

SMALL = {"shape": (33, 40)}


def run_decentralized(signals, observations, **options):
    return run(measurements=to_measurement_files(observations), truth=signals, **options)


@pytest.mark.parametrize(
    ("rows", "count", "is_complex"), [(20, 10, False), (60, 10, False), (20, 10, True)]
)
def test_point_error_approaches_the_oracle_support_error(rows, count, is_complex):
    signals = draw_points(nodes=20, own=count, is_complex=is_complex)
    observations = measure_frames(signals, rows)
    oracle = np.mean(list(map(compute_oracle_error, signals, observations, strict=False)))
    assert compute_nmse(signals, run_method(recover, observations, isolated=True)) < 1.5 * oracle


def test_support_above_the_search_limit_is_recovered():
    signals = draw_points(own=400)
    observations = measure_frames(signals, 50, snr=40)
    error = compute_nmse(signals, run_method(recover, observations))
    assert error < 1.5 * compute_oracle_error(signals[0], observations[0])


@pytest.mark.parametrize(("common", "rows"), [(8, 8), (150, 16)])
def test_a_common_part_reduces_the_error_with_inexact_averages(common, rows):
    signals = draw_points(nodes=8, common=common, own=1, **SMALL)
    observations = measure_frames(signals, rows, snr=30)
    joint = run_decentralized(signals, observations, max_iterations=30)
    isolated = run_method(recover, observations[:3], isolated=True, max_iterations=30)
    assert joint.nmse < 0.2 * compute_nmse(signals[:3], isolated)
    shared = np.median(signals, axis=0)
    actual = joint.nodes[0][0]
    assert np.linalg.norm(actual["common"] - shared) < 0.2 * np.linalg.norm(shared)
    np.testing.assert_allclose(
        actual["common"] + actual["innovation"], actual["estimate"], atol=1e-9
    )


def test_sharing_does_not_increase_the_error_of_unrelated_nodes():
    signals = draw_points(nodes=8, **SMALL)
    observations = measure_frames(signals, 18)
    joint = run_decentralized(signals, observations)
    assert joint.summary["stop_reason"] == "converged"
    assert joint.nmse < 1.01 * compute_nmse(
        signals, run_method(recover, observations, isolated=True)
    )


@pytest.mark.parametrize(("nodes", "count"), [(20, 10), (2, 200)])
def test_error_bars_cover_the_points(nodes, count):
    signals = draw_points(nodes=nodes, own=count, **SMALL)
    results = run_method(recover, measure_frames(signals, 30, snr=30), isolated=True)
    estimate, std = (np.array([o.arrays[name] for o in results]) for name in ("estimate", "std"))
    assert 0.85 < np.mean((np.abs(estimate - signals) < 1.96 * std)[signals != 0]) < 0.99


def test_a_compressible_scene_beats_sl0_and_gains_from_other_looks():
    rng = np.random.default_rng(0)
    scene = draw_aircraft(rng)
    looks = [sample_half_spectrum(scene, rng, node) for node in range(3)]
    isolated = compute_nmse([scene], run_method(recover, looks[:1]))
    competitors = [
        run_method(sl0.recover, looks[:1], last_width=w, cut=0) for w in (0.1, 0.03, 0.01, 0.003)
    ]
    assert isolated < 0.9 * min(compute_nmse([scene], competitor) for competitor in competitors)
    assert compute_nmse([scene] * 3, run_method(recover, looks)) < 0.7 * isolated


def test_complex_data_with_one_matrix():
    rng = np.random.default_rng(0)
    signal = make_basis((200,), "dct").synthesise(draw_points(shape=(200,), is_complex=True)[0])
    sensing = DenseOperator(draw_normal(rng, (70, 200), True), signal.shape)
    assert (
        compute_nmse([signal], run_method(recover, [Observation(sensing.forward(signal), sensing)]))
        < 1e-6
    )


def test_noiseless_nodes_of_any_scale_beside_a_silent_one_and_a_relay():
    signals = draw_points(common=5, own=0, **SMALL) * np.array([1e-6, 1, 1e6, 0])[:, None, None]
    relay = Observation(np.zeros(1), SeparableOperator(np.eye(1, 33), np.eye(1, 40)))
    results = run_method(recover, [*measure_frames(signals, 16, snr=np.inf), relay])
    assert compute_nmse(signals[:3], results[:3]) < 1e-6
    assert not results[3].arrays["estimate"].any()


@pytest.mark.parametrize("level", [3.0, 3j])
def test_a_constant_frame_is_exact(level):
    signals = np.full((1, 16, 16), level)
    assert compute_nmse(signals, run_method(recover, measure_frames(signals, 8, snr=np.inf))) < 1e-6


def test_more_measurements_than_samples():
    signals = draw_normal(np.random.default_rng(0), (1, 9, 11), True)
    assert (
        compute_nmse(signals, run_method(recover, measure_frames(signals, 15, snr=np.inf))) < 1e-3
    )


def test_a_photograph_selects_the_image_model():
    signals = data.camera()[None, 100:164, 200:264].astype(float)
    observations = measure_frames(signals, 32, snr=40)
    in_wavelets = compute_nmse(
        signals, run_method(recover, measure_frames(signals, 32, snr=40, basis_name="haar"))
    )
    assert compute_nmse(signals, run_method(recover, observations)) < in_wavelets < 0.2


def test_the_manuals_radar_example(tmp_path, monkeypatch):
    scene = np.zeros((256, 64), complex)
    scene[104:152, 8:56] = draw_aircraft(np.random.default_rng(0))
    echoes = np.fft.ifft(np.fft.ifftshift(scene, axes=1), axis=1)
    savemat(tmp_path / "yak42.mat", {"y": np.tile(echoes, 4)})
    monkeypatch.chdir(tmp_path)
    actual = {}
    exec(read_manual_blocks("separable.md", "python")[0], actual)
    assert actual["error"] < 0.5
    assert (tmp_path / "yak42.png").is_file()


@pytest.mark.parametrize(("common_sparsity", "max_bytes"), [(7, 1e5), (0, 3e3)])
def test_points_are_shared_in_proportion_to_their_overlap(common_sparsity, max_bytes):
    options = {"scene": "points", "size": 48, "nodes": 8, "rate": 0.15, "snr": 20}
    options["common_sparsity"] = common_sparsity
    result = run(**options)
    assert result.summary["bytes_on_air"] < max_bytes
    gain = 0.7 if common_sparsity else 1.01
    assert result.nmse < gain * run(**options, mode="isolated").nmse


@pytest.mark.parametrize("basis_name", ["identity", "haar", "dct"])
def test_the_basis_is_found_from_64_measurements(basis_name):
    basis = make_basis((40, 40), basis_name)
    for seed in range(4):
        signals = basis.synthesise(draw_points(own=3, shape=basis.shape, seed=seed).reshape(1, -1))
        program = select_sparsest_basis(measure_frames(signals, 8, snr=30, seed=seed)[0])
        assert next(program).values["survey"].argmax() == ["identity", "haar", "dct"].index(
            basis_name
        )
