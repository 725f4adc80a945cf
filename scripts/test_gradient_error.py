import pytest
from gradient_error import gradient_error
from sklearn.datasets import load_digits

import pyoptprog as op


@pytest.mark.usefixtures("julia")
@pytest.mark.parametrize("program", [op.TermSum(50, quadratic_rows=10), op.LogSumExp(50)], ids=repr)
@pytest.mark.parametrize(("tol", "bound"), [(None, 0.1), (5e-5, 1e-3)])
def test_the_gradient_of_training_is_near_the_exact_one(program, tol, bound):
    X, labels = load_digits(return_X_y=True)
    model = op.ProgramClassifier(program, epochs=2, tol=tol, random_state=0).fit(X / 16, labels)
    assert gradient_error(model, X[:128] / 16, labels[:128]) < bound
