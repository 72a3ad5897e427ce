import numpy as np
import pytest
from scipy.special import softmax

from node.numerics import (
    compute_softmax,
    invert_cholesky_factor,
    multiply_lower_triangular,
    solve_conjugate_gradients,
)

RNG = np.random.default_rng(0)


def test_softmax_does_not_overflow():
    logits = 1e4 + RNG.standard_normal((3, 5))
    np.testing.assert_allclose(compute_softmax(logits), softmax(logits, axis=0))


def test_conjugate_gradients_solve_a_hermitian_system():
    factor = RNG.standard_normal((8, 20, 2)) @ [1, 1j]
    matrix, expected = factor @ factor.conj().T, factor[:, 0]
    actual = solve_conjugate_gradients(
        matrix.dot,
        matrix @ expected,
        factor[:, 1],
        matrix.diagonal().real,
        max_iterations=20,
        tolerance=1e-24,
    )
    np.testing.assert_allclose(actual, expected)


@pytest.mark.parametrize("size", [5, 71])
def test_the_inverse_cholesky_factor_and_its_product_match_numpy(size):
    rows = RNG.standard_normal((size, 90))
    expected = np.linalg.inv(np.linalg.cholesky(rows @ rows.T))
    actual = invert_cholesky_factor(rows @ rows.T)
    np.testing.assert_allclose(actual, expected, atol=1e-12)
    np.testing.assert_allclose(multiply_lower_triangular(actual, rows), expected @ rows, atol=1e-12)
