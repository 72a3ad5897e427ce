from types import SimpleNamespace

import numpy as np
import pytest

from node.bases.transforms import make_basis
from node.sensing import BUILT_IN_SENSING
from node.sensing.conformance import check_operator
from node.sensing.operators import BasisOperator, MatrixFreeOperator, SeparableOperator
from node.sensing.random_matrices import as_sensing_family, draw_sensing, gaussian
from protocol.requests import ValidationError
from tests.support import load_sensing

RNG = np.random.default_rng(0)
SHAPE = 7, 9


def draw_complex(*shape):
    return RNG.standard_normal(shape) + 1j * RNG.standard_normal(shape)


def make_plugin(phi, shape, **overrides):
    members = {
        "shape": shape,
        "forward": lambda signal: phi @ signal.ravel(),
        "adjoint": lambda measurements: (phi.conj().T @ measurements).reshape(shape),
    }
    return SimpleNamespace(**members | overrides)


OPERATORS = {
    name: draw_sensing(load_sensing(name), 0.4, np.ones(SHAPE, bool), RNG)
    for name in BUILT_IN_SENSING
}
OPERATORS["complex"] = SeparableOperator(draw_complex(3, 7), draw_complex(5, 9))
OPERATORS["plug-in"] = MatrixFreeOperator(make_plugin(draw_complex(20, 63), SHAPE))


@pytest.mark.parametrize("name", OPERATORS)
def test_operators_conform_and_match_their_matrix(name):
    sensing, signal = OPERATORS[name], draw_complex(*SHAPE)
    check_operator(sensing, SHAPE)
    y = sensing.forward(signal)
    probe = draw_complex(len(y))
    assert np.vdot(probe, y) == pytest.approx(np.vdot(sensing.adjoint(probe), signal))
    np.testing.assert_allclose(y, sensing.matrix() @ signal.ravel())
    assert sensing.compute_energy() == pytest.approx(np.sum(np.abs(sensing.matrix()) ** 2))
    assert sensing.is_separable == (name in ("separable", "complex"))


@pytest.mark.parametrize("name", OPERATORS)
def test_orthogonal_rows_give_the_minimum_norm_solution(name):
    sensing = OPERATORS[name]
    y = sensing.forward(draw_complex(*SHAPE))
    rotated, rotated_y, energies = sensing.orthogonalise(y)
    solution = rotated.adjoint(rotated_y / energies)
    np.testing.assert_allclose(solution.ravel(), np.linalg.pinv(sensing.matrix()) @ y, atol=1e-9)


@pytest.mark.parametrize("name", ["gaussian", "complex"])
@pytest.mark.parametrize("basis_name", ["identity", "dct", "db2"])
def test_column_energies_match_the_dictionary(name, basis_name):
    sensing, basis = OPERATORS[name], make_basis(SHAPE, basis_name)
    dictionary = sensing.matrix() @ basis.synthesise(np.eye(basis.size)).reshape(basis.size, -1).T
    actual = BasisOperator(sensing, basis).compute_column_energies()
    np.testing.assert_allclose(actual, np.sum(np.abs(dictionary) ** 2, 0))


@pytest.mark.parametrize(
    "family",
    [
        gaussian,
        as_sensing_family(lambda shape, rate, rng: make_plugin(np.ones((6, *shape)), shape)),
    ],
)
def test_missing_samples_have_zero_columns(family):
    sensed = np.arange(20) % 4 > 0
    phi = draw_sensing(family, 0.4, sensed, RNG).matrix()
    assert phi.shape == (6, 20)
    assert phi.any(axis=0).tolist() == sensed.tolist()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"forward": lambda signal: signal[:3] + 1}, "linear"),
        ({"forward": lambda signal: signal[:3, None]}, r"shape \(3, 1\)"),
        ({"forward": lambda signal: np.negative(signal, out=signal)[:3]}, "modify"),
        ({"adjoint": lambda y: y}, r"shape \(5,\), not \(3,\)"),
        ({"adjoint": lambda y: 1.01 * np.pad(y, (0, 2))}, "adjoint"),
    ],
)
def test_violations_are_reported(overrides, message):
    with pytest.raises(ValidationError, match=message):
        check_operator(make_plugin(np.eye(3, 5), (5,), **overrides), (5,))
