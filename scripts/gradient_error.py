"""How far the gradient that training uses lies from the exact one, at several tolerances."""

import copy

import numpy as np
from scipy.special import softmax

import pyoptprog as op

PLAIN = {"dropout": 0.0, "label_smoothing": 0.0, "weight_decay": 0.0}


def gradient_error(model: op.ProgramClassifier, X: np.ndarray, labels: np.ndarray) -> float:
    """The largest relative error among the parameter arrays, on one batch that starts from zero."""
    params = {name: array.astype(float) for name, array in model.params_.items()}
    solution = model.program_.solve(params, X.astype(float), tol=1e-11)
    dY = (softmax(solution.y, axis=1) - (labels[:, None] == model.classes_)) / len(X)
    exact = model.program_.backward(params, X.astype(float), solution, dY)[0]
    if "p" in exact:
        exact["p"] *= params["p"]

    model = copy.deepcopy(model).set_params(batch_size=len(X), **PLAIN)
    # One step then leaves a tenth of its gradient in Adam's running mean.
    means = model._state.first
    for mean in means.values():
        mean[...] = 0
    model.partial_fit(X, labels)
    return max(
        float(np.linalg.norm(10 * means[name] - gradient) / np.linalg.norm(gradient))
        for name, gradient in exact.items()
    )


def main() -> None:
    X, labels = op.load_mnist("train")
    model = op.ProgramClassifier(epochs=1, random_state=0).fit(X, labels)
    batches = np.arange(20 * 128).reshape(20, -1)
    for tol in None, 1e-3, 5e-5:
        errors = [gradient_error(model.set_params(tol=tol), X[at], labels[at]) for at in batches]
        print(f"{tol=}: median {np.median(errors):.3%}, worst {max(errors):.3%}")


if __name__ == "__main__":
    main()
