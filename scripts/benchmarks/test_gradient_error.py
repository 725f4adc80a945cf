import pytest
from gradient_error import gradient_error
from sklearn.datasets import load_digits

import pyoptprog as op


@pytest.mark.usefixtures("julia")
@pytest.mark.parametrize("program", [op.TermSum(50, quadratic_rows=10), op.LogSumExp(50)], ids=repr)
@pytest.mark.parametrize(("tol", "bound"), [(None, 0.1), (5e-5, 1e-3)])
def test_the_gradient_of_training_is_near_the_exact_one(program, tol, bound):
    X, labels = load_digits(return_X_y=True)
    X = X / 16
    model = op.ProgramClassifier(
        program, epochs=4, schedule="constant", calibrate=False, tol=tol, random_state=0
    )
    last = model.fit(X, labels).solve(X[:128]).y
    model.partial_fit(X, labels)
    for starts in last, 0 * last:
        assert gradient_error(model, X[:128], labels[:128], starts) < bound
