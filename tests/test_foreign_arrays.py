"""Arrays as the readers of files return them give the plain array's result."""

import io

import numpy as np
import pytest
from scipy import sparse
from scipy.io import loadmat, savemat

import pyoptprog as op
from pyoptprog.linear import HingeClassifier, LeastSquares, MatrixRecovery, TunedLeastSquares

pytestmark = pytest.mark.usefixtures("julia")

X = np.random.default_rng(0).normal(size=(30, 3))
PROGRAM = op.TermSum(5, quadratic_rows=2)


def from_matlab(array):
    savemat(file := io.BytesIO(), {"array": array})
    return loadmat(file)["array"].reshape(array.shape)


def little_endian(array):
    return array.astype(array.dtype.newbyteorder("<"))


def big_endian(array):
    return array.astype(array.dtype.newbyteorder(">"))


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


forms = pytest.mark.parametrize("form", [from_matlab, little_endian, big_endian, unaligned])


@forms
@pytest.mark.parametrize(
    "model",
    [
        op.ProgramRegressor(PROGRAM, epochs=2, random_state=0),
        op.ProgramRegressor(PROGRAM, epochs=2, encode=True, random_state=0),
        op.ProgramClassifier(PROGRAM, epochs=2, random_state=0),
        op.ConstrainedRegressor(LeastSquares(), "y0 <= x0"),
        LeastSquares(l1=0.01),
        TunedLeastSquares(),
        HingeClassifier(),
        MatrixRecovery(),
    ],
    ids=lambda model: type(model).__name__,
)
def test_estimators(model, form):
    y = np.sign(X[:, 0])
    expected = model.fit(X, y).predict(X)
    np.testing.assert_allclose(model.fit(form(X), form(y)).predict(form(X)), expected, atol=1e-9)


@pytest.mark.parametrize("convert", [np.float32, sparse.csr_array])
def test_single_precision_and_sparse_matrices_from_matlab(convert):
    model = op.ProgramRegressor(PROGRAM, epochs=2, random_state=0)
    plain, weights = convert(X), abs(X[:, 0])
    expected = model.fit(plain, X, weights).predict(plain)
    model.fit(from_matlab(plain), from_matlab(X), from_matlab(weights))
    np.testing.assert_array_equal(model.predict(from_matlab(plain)), expected)


@forms
def test_a_program_forwards_and_backwards(form):
    def results(form):
        params = {name: form(array) for name, array in PROGRAM.init(3, 3, 0).items()}
        known = form(np.where([True, False, False], X, np.nan))
        solution = PROGRAM.solve(params, form(X), y0=form(X), known=known)
        return solution.y, PROGRAM.backward(params, form(X), solution, form(X))

    np.testing.assert_equal(results(form), results(np.array))


@forms
def test_solve_qp(form):
    arrays = np.eye(3), X, np.eye(3), np.zeros(3), np.ones(3)
    np.testing.assert_allclose(op.solve_qp(*map(form, arrays)).y, np.clip(-X, 0, 1), atol=1e-9)
