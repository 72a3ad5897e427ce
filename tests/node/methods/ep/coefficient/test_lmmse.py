"""The linear step against the dense Gaussian posterior."""

import numpy as np
import pytest

from node.bases.transforms import make_basis
from node.methods.ep.coefficient.lmmse import LinearStep
from node.observation import Observation
from node.sensing.operators import DenseOperator


def test_linear_step_matches_the_dense_posterior_with_a_free_offset(monkeypatch):
    monkeypatch.setattr("node.methods.ep.coefficient.lmmse.FLOAT32_RANGE", 0)
    rng = np.random.default_rng(1)
    basis, phi = make_basis((20,), "db2"), rng.standard_normal((9, 20))
    y = phi @ (rng.standard_normal(20) + 50)
    mean, variance = rng.standard_normal(20), rng.uniform(0.1, 3, 20)
    linear_step = LinearStep(Observation(y, DenseOperator(phi, (20,))), basis)
    posterior = linear_step.compute_posterior(mean, variance, step_size=0.0)

    # The unknowns are the coefficients and the offset. The noise is relative to what of `y` the
    # offset cannot explain.
    to_signal = np.column_stack([linear_step.synthesise_variation(np.eye(20)).T, np.ones(20)])
    design = phi @ to_signal
    noise = linear_step.noise_variance * np.linalg.lstsq(design[:, -1:], y)[1][0] / (len(y) - 1)
    covariance = np.linalg.inv(design.T @ design / noise + np.diag([*(1 / variance), 0]))
    expected = covariance @ (design.T @ y / noise + [*(mean / variance), 0])
    np.testing.assert_allclose(posterior.posterior_mean, expected[:-1], 1e-5)
    np.testing.assert_allclose(posterior.posterior_variance, np.diag(covariance)[:-1], 1e-5)
    np.testing.assert_allclose(
        linear_step.synthesise_signal(posterior.posterior_mean), to_signal @ expected
    )
    samples = to_signal @ covariance @ to_signal.T
    np.testing.assert_allclose(linear_step.compute_std(posterior), np.diag(samples) ** 0.5, 1e-5)
    np.testing.assert_allclose(linear_step.compute_covariance(3), samples[3], 1e-6)
    step_variance = samples[3, 3] + samples[2, 2] - 2 * samples[2, 3]
    assert linear_step.compute_step_variance(3) == pytest.approx(step_variance)
    combined = (
        posterior.extrinsic_mean / posterior.extrinsic_variance + mean / variance
    ) * posterior.posterior_variance
    np.testing.assert_allclose(combined, expected[:-1], 1e-5)


@pytest.mark.parametrize("noise", [1e-2, 4e-4, 1e-6, 1e-9])
def test_float32_is_used_only_where_it_changes_nothing(noise, monkeypatch):
    rng = np.random.default_rng(3)
    phi, variance = rng.standard_normal((100, 256)), 10 * np.geomspace(1, noise, 256) ** 4
    y = phi @ (np.sqrt(variance) * rng.standard_normal(256))
    linear_step = LinearStep(
        Observation(y, DenseOperator(phi, (256,))), make_basis((256,), "identity")
    )
    linear_step.noise_variance = noise
    actual = linear_step.compute_posterior(np.zeros(256), variance, step_size=0.0)
    monkeypatch.setattr("node.methods.ep.coefficient.lmmse.FLOAT32_RANGE", 0)
    exact = linear_step.compute_posterior(np.zeros(256), variance, step_size=0.0)
    np.testing.assert_allclose(actual.extrinsic_variance, exact.extrinsic_variance, 0.02)
    assert (
        np.max((actual.extrinsic_mean - exact.extrinsic_mean) ** 2 / exact.extrinsic_variance)
        < 1e-3
    )
