"""The default method on images."""

from dataclasses import replace

import numpy as np
import pytest
from pywt import data
from scipy.interpolate import griddata

from launch.api import run
from node.methods.ep.method import recover
from node.observation import Observation
from node.sensing.operators import DenseOperator
from node.sensing.random_matrices import draw_sensing, gaussian
from tests.support import compute_nmse, measure_signals, run_method

CAMERA, AERIAL = (p.reshape(128, 4, 128, 4).mean((1, 3)) for p in (data.camera(), data.aero()))
ORIGINS = [(top, left) for top in (16, 40, 64) for left in (32, 56, 80)]
BLOCKS = np.array([CAMERA[top : top + 24, left : left + 24] for top, left in ORIGINS])
THREE_BLOCKS = BLOCKS[[0, 1, 4]]


def stack_arrays(results, name="estimate"):
    return np.array([result.arrays[name] for result in results])


def compute_error(signals, observations, **params):
    return compute_nmse(signals, run_method(recover, observations, **params))


def create_frames(count):
    """One textured background, and a bright square at another position in each frame."""
    frames = np.array([AERIAL[40:64, 30:54]] * count)
    for index, frame in enumerate(frames):
        frame[3 * index : 3 * index + 4, 17 - 2 * index : 21 - 2 * index] = 255
    return frames


def test_each_prior_beats_the_simpler_one():
    observations = measure_signals(THREE_BLOCKS, 0.4)
    learned, patches, tree = (
        compute_error(THREE_BLOCKS, observations, prior=prior, components=0)
        for prior in ("auto", "patches", "tree")
    )
    assert learned < 0.95 * patches < 0.75 * tree


@pytest.mark.parametrize(
    ("family", "rate", "snr", "max_error"),
    [
        ("gaussian", 0.4, 40, 0.1),
        ("gaussian", 0.1, 40, 0.3),
        ("gaussian", 0.75, 10, 0.15),
        ("bernoulli", 0.75, np.inf, 0.04),
        ("sparse", 0.4, 40, 0.1),
        ("dct", 0.4, 40, 0.1),
        ("subsample", 0.4, 40, 0.2),
        ("separable", 0.4, 40, 0.15),
    ],
)
def test_accuracy_and_error_bars(family, rate, snr, max_error):
    results = run_method(recover, measure_signals(THREE_BLOCKS, rate, snr, family))
    assert results[0].stop_reason == "converged"
    assert compute_nmse(THREE_BLOCKS, results) < max_error
    assert (
        0.9
        <= np.mean(abs(stack_arrays(results) - THREE_BLOCKS) <= 1.96 * stack_arrays(results, "std"))
        <= 0.98
    )


def test_subsampling_beats_interpolation():
    image = CAMERA[16:48, 40:72]
    observations = measure_signals([image], 0.3, np.inf, "subsample")
    is_sampled = observations[0].sensing.matrix().any(0).reshape(image.shape)
    cubic = griddata(
        np.argwhere(is_sampled), image[is_sampled], tuple(np.indices(image.shape)), "cubic"
    )
    (estimate,) = stack_arrays(run_method(recover, observations))
    inside = np.isfinite(cubic)
    assert np.std((estimate - image)[inside]) < 0.9 * np.std((cubic - image)[inside])


@pytest.mark.parametrize(("scale", "offset"), [(1e-6, 0), (1e6, 0), (1, 1e7)])
def test_units_do_not_matter(scale, offset):
    plain, changed = (
        stack_arrays(run_method(recover, measure_signals(signals, 0.4, family="sparse")))
        for signals in (THREE_BLOCKS[:1], scale * THREE_BLOCKS[:1] + offset)
    )
    np.testing.assert_allclose((changed - offset) / scale, plain, atol=0.05)


def test_flat_blocks_and_relays_make_the_same_requests():
    signals = [BLOCKS[1], np.full((24, 24), 7.0), np.zeros((24, 24))]
    positioned = [replace(o, origin=(0, 24 * o.node)) for o in measure_signals(signals, 0.4)]
    relay = Observation(np.zeros(1), DenseOperator(np.zeros((1, 576)), (24, 24)))
    results = run_method(recover, [*positioned, relay])
    np.testing.assert_allclose(stack_arrays(results[1:3]), signals[1:], atol=1e-9)
    assert compute_nmse(signals[:1], results[:1]) < 0.15


@pytest.mark.parametrize("shape", [(1, 1), (2, 3), (1, 30), (7, 9), (17, 31)])
@pytest.mark.parametrize("prior", ["learned", "learned-large", "patches"])
def test_odd_shapes(shape, prior):
    signals = [AERIAL[: shape[0], : shape[1]]] * 2
    assert compute_error(signals, measure_signals(signals, 0.5), prior=prior) < 0.1


def test_two_measurements_give_a_bounded_error():
    assert compute_error(THREE_BLOCKS, measure_signals(THREE_BLOCKS, 2 / 576), prior="learned") < 1


def test_unsensed_pixels_get_wide_error_bars():
    sensed, block = np.arange(24) < np.full((24, 1), 14), BLOCKS[1]
    sensing = draw_sensing(gaussian, 0.5, sensed, np.random.default_rng(0))
    results = run_method(recover, [Observation(sensing.forward(block), sensing)])
    (estimate,), (std,) = stack_arrays(results), stack_arrays(results, "std")
    assert np.std((estimate - block)[sensed]) < 0.25 * block.std()
    assert std[:, 19:].min() > 0.5 * block[sensed].std() > np.median(std[sensed])


def test_halos_help_and_unrelated_blocks_cost_nothing():
    observations = measure_signals(BLOCKS, 0.3)
    isolated = compute_error(BLOCKS, observations, isolated=True)
    assert compute_error(BLOCKS, observations) < 1.01 * isolated
    positioned = [replace(o, origin=ORIGINS[o.node]) for o in observations]
    assert compute_error(BLOCKS, positioned) < 0.97 * isolated


@pytest.mark.parametrize(("family", "max_ratio"), [("gaussian", 0.6), ("subsample", 0.9)])
def test_a_shared_background_helps_at_any_contrast(family, max_ratio):
    signals = create_frames(6) * np.linspace(0.5, 2, 6)[:, None, None]
    observations = measure_signals(signals, 0.3, family=family)
    results = run_method(recover, observations)
    assert compute_nmse(signals, results) < max_ratio * compute_error(
        signals, observations, isolated=True
    )
    parts = stack_arrays(results, "common") + stack_arrays(results, "innovation")
    np.testing.assert_allclose(parts, stack_arrays(results))


@pytest.mark.parametrize(("family", "rate"), [("dct", 0.6), ("subsample", 0.75)])
def test_the_error_of_a_background_is_not_taken_for_sensor_noise(family, rate):
    signals = create_frames(2)
    observations = measure_signals(signals, rate, np.inf, family)
    results = run_method(recover, observations)
    isolated = compute_error(signals, observations, isolated=True)
    assert compute_nmse(signals, results) < 0.9 * isolated
    assert (
        np.mean(abs(stack_arrays(results) - signals) <= 1.96 * stack_arrays(results, "std")) > 0.85
    )


def test_a_background_is_stable_at_high_rates():
    options = {"scene": "cameras", "size": 24, "nodes": 4, "degree": 2, "rate": 0.85}
    assert run(**options).nmse < run(mode="isolated", **options).nmse


def test_nodes_with_one_matrix_do_not_take_their_noise_for_a_background():
    signals = create_frames(4)
    sensing = measure_signals(signals, 0.3)[0].sensing
    observations = [Observation(sensing.forward(signal), sensing) for signal in signals]
    isolated = compute_error(signals, observations, prior="learned", isolated=True)
    assert compute_error(signals, observations, prior="learned") < 1.02 * isolated


def test_two_scenes_in_one_network_do_not_raise_the_error():
    signals = BLOCKS[[1, 4] * 3]
    observations = measure_signals(signals, 0.3)
    assert compute_error(signals, observations) < 1.02 * compute_error(
        signals, observations, isolated=True
    )


def test_a_lossy_network_matches_fusion():
    options = {"scene": "cameras", "size": 24, "nodes": 6, "degree": 3, "rate": 0.25}
    fusion, lossy = run(mode="fusion", **options), run(loss=0.2, **options)
    assert lossy.summary["nmse"] < 1.03 * fusion.summary["nmse"]


@pytest.mark.parametrize("corruption", ["strong row", "shared pattern"])
def test_a_dominant_direction_costs_no_accuracy(corruption):
    block, phi = CAMERA[20:44, 50:74], np.random.default_rng(0).standard_normal((230, 576))
    mixing = np.eye(230)
    if corruption == "strong row":
        mixing[0, 0] = 1000
    else:
        mixing[1:, 0] = 100
    plain, mixed = (
        compute_error([block], [Observation(m @ block.ravel(), DenseOperator(m, block.shape))])
        for m in (phi, mixing @ phi)
    )
    assert mixed < 1.1 * plain


@pytest.mark.parametrize("family", ["dct", "subsample"])
def test_orthonormal_rows_are_inverted_at_rate_1_and_denoised_if_noisy(family):
    signals = BLOCKS[[1, 4]]
    exact = stack_arrays(run_method(recover, measure_signals(signals, 1, np.inf, family)))
    np.testing.assert_allclose(exact, signals, atol=0.1)
    results = run_method(recover, measure_signals(signals, 1, 10, family))
    errors = stack_arrays(results) - signals
    assert (errors.std((1, 2)) < 0.75 * 10**-0.5 * signals.std((1, 2))).all()
    assert 0.88 <= np.mean(abs(errors) <= 1.96 * stack_arrays(results, "std")) <= 0.99


def test_a_square_random_matrix_is_inverted_without_noise():
    signals = BLOCKS[[1, 4, 7], :16, :16]
    results = run_method(recover, measure_signals(signals, 1, np.inf), prior="learned")
    np.testing.assert_allclose(stack_arrays(results), signals, atol=0.1)


def test_error_bars_cover_grainy_blocks_near_rate_1():
    signals = np.array([data.aero()[top : top + 16, 200:216] for top in range(0, 480, 80)], float)
    results = run_method(recover, measure_signals(signals, 0.9, np.inf), True, prior="learned")
    errors = abs(stack_arrays(results) - signals)
    assert 0.85 <= np.mean(errors <= 1.96 * stack_arrays(results, "std")) <= 0.98


def test_a_smaller_tolerance_buys_more_iterations_and_converges():
    options = {"size": 32, "block": 16, "nodes": 4, "degree": 2, "prior": "patches"}
    loose, tight = (run(tolerance=tolerance, **options) for tolerance in (1e-1, 1e-4))
    assert loose.summary["iterations"] < tight.summary["iterations"] < 60
    assert tight.nmse < loose.nmse


def test_masks_under_a_vignette_do_as_well_as_dividing_by_its_gain():
    block, rng = CAMERA[60:84, 56:80], np.random.default_rng(1)
    gain = 0.05 ** (np.square(np.mgrid[-1:1:24j, -1:1:24j]).sum(0) / 2)
    masks = rng.integers(2, size=(230, 576)).astype(float)
    y = masks @ (gain * block).ravel()
    y += 0.01 * y.std() * rng.standard_normal(230)
    direct, flattened = (
        run_method(recover, [Observation(y, DenseOperator(phi, block.shape))])[0].arrays
        for phi in (masks * gain.ravel(), masks)
    )
    errors = direct["estimate"] - block
    assert np.std(errors) < 1.05 * np.std(flattened["estimate"] / gain - block)
    assert 0.88 <= np.mean(abs(errors) <= 1.96 * direct["std"]) <= 0.99


@pytest.mark.parametrize("family", ["gaussian", "separable", "subsample"])
@pytest.mark.parametrize("prior", ["learned", "patches"])
def test_low_rates_are_stable(family, prior):
    signals = BLOCKS[[1, 4]]
    results = run_method(recover, measure_signals(signals, 0.07, 10, family), prior=prior)
    assert np.std(stack_arrays(results) - signals) < signals.std((1, 2)).mean()


def test_earlier_epochs_lower_the_error_of_a_large_image():
    options = {"size": 64, "block": 16, "nodes": 1, "rate": 0.2, "prior": "patches"}
    assert run(**options).nmse < 0.99 * run(**options, param={"seams": False}).nmse


def test_only_a_shared_scene_is_averaged_and_within_70_kilobytes():
    options = {"size": 64, "nodes": 4, "degree": 2, "prior": "patches"}
    assert not any("gamma" in kind for kind in run(**options).summary["bytes_by_kind"])
    cameras = run(scene="cameras", rate=0.25).summary
    assert cameras["bytes_on_air"] < 70_000
    assert cameras["nmse"] < 0.0189
