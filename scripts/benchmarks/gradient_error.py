"""How far the gradient that training uses lies from the exact one, in the fifth epoch on MNIST."""

import copy

import numpy as np
from scipy.special import softmax

import pyoptprog as op

PLAIN = {"dropout": 0.0, "label_smoothing": 0.0, "weight_decay": 0.0}


def gradient_error(
    model: op.ProgramClassifier, X: np.ndarray, labels: np.ndarray, starts: np.ndarray
) -> float:
    """The relative error over all parameters, on one batch whose solves begin at `starts`."""
    params = {name: array.astype(float) for name, array in model.params_.items()}
    solution = model.program_.solve(params, X.astype(float), tol=1e-11)
    dY = (softmax(solution.y, axis=1) - (labels[:, None] == model.classes_)) / len(X)
    exact = model.program_.backward(params, X.astype(float), solution, dY)[0]
    if "p" in exact:
        exact["p"] *= params["p"]

    model = copy.deepcopy(model).set_params(batch_size=len(X), **PLAIN)
    model.model_.state.starts[""] = starts.astype(X.dtype)
    # One step then leaves a tenth of its gradient in Adam's running mean.
    means = model.model_.state.first
    for mean in means.values():
        mean[...] = 0
    model.partial_fit(X, labels)
    error = sum(np.sum((10 * means[name] - exact[name]) ** 2) for name in exact)
    return float(np.sqrt(error / sum(np.sum(array**2) for array in exact.values())))


def main() -> None:
    X, labels = op.load_mnist("train")
    batches = np.arange(20 * 128).reshape(20, -1)
    for program in op.TermSum(500, quadratic_rows=100), op.LogSumExp(100):
        model = op.ProgramClassifier(
            program, epochs=4, schedule="constant", calibrate=False, random_state=0
        )
        last = model.fit(X, labels).solve(X).y
        model.partial_fit(X, labels)
        for tol in None, 5e-5:
            model.set_params(tol=tol)
            for name, y in ("the last epoch's solutions", last), ("zero", 0 * last):
                errors = [gradient_error(model, X[at], labels[at], y[at]) for at in batches]
                median, worst = np.median(errors), max(errors)
                print(f"{program}, {tol=}, from {name}: median {median:.3%}, worst {worst:.3%}")


if __name__ == "__main__":
    main()
