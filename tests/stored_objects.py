"""One of every public object that can be stored, and the results by which a test recognises it.

`python tests/stored_objects.py tests/formats/objects-N` writes them with the installed release,
whose model files have format N. Run it once for each new format.
"""

import json
import pickle
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint
from sklearn.base import clone, is_classifier

import pyoptprog as op
from pyoptprog import linear, logic

STEPS = np.arange(60)
X = np.column_stack([2 + np.sin(STEPS), 1 + np.cos(3 * STEPS) / 2])
Y = np.column_stack([X[:, 0] * X[:, 1] / 2, X[:, 0] * (1 - X[:, 1] / 2)])
CLASSES = np.array(["fox", "owl", "elk"])[STEPS % 3]
TABLE = pd.DataFrame(
    {
        "total": X[:, 0],
        "size": np.where(STEPS % 7 == 3, np.nan, X[:, 1]),
        "town": np.array(["a", "b"])[STEPS % 2],
        "day": [f"2020-03-{1 + step % 28:02}" for step in STEPS],
    }
)
NAMED_X, NAMED_Y = pd.DataFrame(X, columns=["total", "size"]), pd.DataFrame(Y, columns=["a", "b"])
FACTS = [("Father", "ann", "bo"), ("Father", "bo", "cy"), ("Father", "bo", "di")]
KNOWN = np.array([[1.0, np.nan], [np.nan, np.nan], [np.nan, 0.5]])

# What each estimator is fitted to, by the first word of its name.
DATA = {
    "classes": (X, CLASSES),
    "labels": (X, (Y > 1).astype(int)),
    "vector": (X, Y[:, 0]),
    "matrix": (X, Y),
    "named": (NAMED_X, NAMED_Y),
    "table": (TABLE, NAMED_Y),
    "birds": (TABLE, CLASSES),
    "forecasts": (NAMED_Y + X / 9, NAMED_Y),
    "graded": (TABLE.astype({"town": pd.CategoricalDtype(["b", "a"], True)}), NAMED_Y["a"]),
}


def limited(constraints, **options):
    return op.TermSum(3, quadratic_rows=1, constraints=constraints, **options)


def programs():
    return {
        "term-sum": op.TermSum(3, quadratic_rows=1, hidden=1),
        "log-sum-exp": op.LogSumExp(3, constraints=Bounds(-0.1, 0.1)),
        "linear": op.LinearProgram(5),
        "quadratic": op.QuadraticProgram(3),
        "cycling": op.CoordinateCycling(3, 2),
        "descent": op.UnrolledDescent(3, 2),
        "stack": op.Stack([op.Dense(), op.TermSum(3, quadratic_rows=1)], [3]),
        "text": limited(["y0 + y1 == x0", "x1 * y0 <= 1"]),
        "exact": limited(op.InputConstraint([[1, 1]], [[-1, 0]], 0, 1), barrier=0),
        "sparse": limited(LinearConstraint(sparse.csr_array([[1.0, 1.0]]), 1, 2)),
    }


def estimators():
    # With so small a tolerance, training does not depend on how the solver reaches it.
    common = {"epochs": 2, "tol": 1e-10, "random_state": 0}
    small = op.TermSum(3, quadratic_rows=1)
    shared = [Bounds(0, 3), LinearConstraint([[1, 1]], 1.5, 2.5)]
    by_input = op.InputConstraint([[1, 1]], [[-1, 0]], 0, 0)
    return {
        "classes": op.ProgramClassifier(small, validation_fraction=0.2, **common),
        "classes-policy": op.PolicyClassifier(3, epochs=2, random_state=0),
        "classes-hinge": linear.HingeClassifier(),
        "labels": op.ProgramClassifier(small, **common),
        "vector": op.ProgramRegressor(op.LogSumExp(3), **common),
        "vector-least-squares": linear.LeastSquares(0.01, 0.1),
        "vector-tuned": linear.TunedLeastSquares(),
        "vector-recovery": linear.MatrixRecovery(random_state=0),
        "matrix": op.ProgramRegressor(limited(shared), **common),
        "matrix-inputs": op.ProgramRegressor(limited(by_input, barrier=0), **common),
        "matrix-wrapped": op.ConstrainedRegressor(op.ProgramRegressor(small, **common), shared),
        "named": op.ProgramRegressor(limited("a + b == total"), **common),
        "named-wrapped": op.ConstrainedRegressor(
            op.ProgramRegressor(small, **common), "a + b == total"
        ),
        "table": op.ProgramRegressor(limited(["a + b == total", "a >= 0"]), encode=True, **common),
        "table-shares": op.ProgramRegressor(
            limited("a + b == total"), scale_rows=True, encode=True, **common
        ),
        "named-products": op.ProgramRegressor(limited("a**2 + b**2 <= total**2"), **common),
        "birds": op.ProgramClassifier(small, encode=True, **common),
        "forecasts": op.Reconciler(
            [op.hierarchy(pd.DataFrame([[0.5], [1]], ["b", "a"], ["a"])), Bounds(0, 1.2)]
        ),
        "matrix-poisson": op.ProgramRegressor(
            limited("y0 <= x0"), loss="poisson", monotonic_cst={0: 1}, **common
        ),
        "graded": op.ProgramRegressor(
            limited("a >= 0.4"),
            loss="quantile",
            quantile=[0.1, 0.9],
            monotonic_cst={"total": 1, "town": -1},
            encode=True,
            **common,
        ),
    }


def data_of(name):
    return DATA[name.split("-")[0]]


def predictions(name, model):
    inputs = data_of(name)[0][:3]
    if is_classifier(model):
        return getattr(model, "predict_proba", None) or model.decision_function, inputs
    return model.predict, inputs


def estimator_results(name, model):
    """The predictions of a fitted model: as it is, given known targets, and after more training."""
    predict, inputs = predictions(name, model)
    results = {"predictions": predict(inputs)}
    if getattr(model, "covariance_", None) is not None:
        results["known"] = predict(inputs, known=KNOWN)
    # Only a model of format 7 or later has residuals, and one of quantiles has none.
    with suppress(AttributeError, ValueError):
        results["scenarios"] = model.sample(inputs, 2, random_state=0)
    if hasattr(model, "partial_fit"):
        model.partial_fit(*data_of(name))
        results["after partial_fit"] = predict(inputs)
    return results


def program_results(program, params, solution):
    """A new solution, and the gradients that come from the stored one."""
    grads, dX = program.backward(params, X[:3], solution, Y[:3])
    return {"y": program.solve(params, X[:3]).y, "dX": dX, **grads}


def theory_results(theory):
    answers = dict(theory.query("Grand(x, z)", {"x": "ann"}, find="z", threshold=0))
    return {"scores": [answers[name] for name in theory.objects_]}


def layer_results(layer):
    import torch

    inputs = torch.tensor(X[:3], requires_grad=True)
    y = layer(inputs)
    y = y[0] if isinstance(y, tuple) else y
    (y * torch.tensor(Y[:3])).sum().backward()
    return {"y": y.detach().numpy(), "dX": inputs.grad.numpy()}


def _pickle(path, value):
    path.write_bytes(pickle.dumps(value, protocol=4))


def write_estimators(folder):
    _pickle(folder / "unfitted.pickle", estimators())
    fitted = {name: model.fit(*data_of(name)) for name, model in estimators().items()}
    _pickle(folder / "fitted.pickle", fitted)
    for name, model in fitted.items():
        if hasattr(model, "save"):
            model.save(folder / f"{name}.npz")
    return {name: estimator_results(name, model) for name, model in fitted.items()}


def write_checkpoints(folder):
    """Each is from the end of the first of two epochs."""
    replace = Path.replace

    def stop_after_writing(partial, path):
        replace(partial, path)
        raise KeyboardInterrupt

    Path.replace = stop_after_writing
    for name in "classes", "matrix", "birds":
        with suppress(KeyboardInterrupt):
            estimators()[name].fit(*data_of(name), checkpoint=folder / f"{name}-checkpoint.npz")
    Path.replace = replace


def write_programs(folder):
    stored = {}
    for name, program in programs().items():
        params = program.init(2, 2, 0)
        stored[name] = program, params, program.solve(params, X[:3])
    program, params, _ = stored["text"]
    stored["known"] = program, params, program.solve(params, X[:3], known=KNOWN / 4)
    model = estimators()["matrix"].fit(X, Y)
    stored["fitted"] = model.program_, model.params_, model.program_.solve(model.params_, X[:3])
    _pickle(folder / "programs.pickle", stored)
    others = {
        "flux": op.FluxProgram("(n, m) -> Dense(n + m => 1)"),
        "regressor's solution": estimators()["table"].fit(TABLE, NAMED_Y).solve(TABLE[:3]),
        "solve_qp": op.solve_qp(np.eye(2), -Y[:3], np.ones((1, 2)), [1.0], [1.0]),
        "status": op.Status.INFEASIBLE,
    }
    _pickle(folder / "others.pickle", others)
    results = {name: program_results(*each) for name, each in stored.items()}
    return results | {name: {"y": others[name].y} for name in ("regressor's solution", "solve_qp")}


def write_theory(folder):
    theory = logic.Theory(dimension=3, penalty=0.01, steps=100, random_state=0)
    unfitted = clone(theory)
    theory.fit(FACTS).define("Grand(x, z)", "Father(x, y), Father(y, z)").save(
        folder / "theory.npz"
    )
    _pickle(folder / "theory.pickle", [unfitted, theory])
    return theory_results(theory)


def write_layers(folder):
    import cvxpy as cp
    import torch

    import pyoptprog.jax
    import pyoptprog.torch

    layers = {
        name: pyoptprog.torch.ProgramLayer(programs()[name], 2, 2, random_state=0).double()
        for name in ("term-sum", "stack", "text", "exact")
    }
    target, y = cp.Parameter(2, nonneg=True), cp.Variable(2)
    problem = cp.Problem(cp.Minimize(cp.sum_squares(y - target)), [cp.sum(y) <= 3])
    layers["cvxpy"] = pyoptprog.torch.CvxpyLayer(problem, [target], [y])
    results = {name: layer_results(layer) for name, layer in layers.items()}
    states = {name: layer.state_dict() for name, layer in layers.items()}
    torch.save({"layers": layers, "state_dicts": states}, folder / "layers.pt")
    _pickle(folder / "jax-layer.pickle", pyoptprog.jax.CvxpyLayer(problem, [target], [y]))
    return results


if __name__ == "__main__":
    out = Path(sys.argv[1])
    out.mkdir()
    write_checkpoints(out)
    expected = {
        "estimators": write_estimators(out),
        "programs": write_programs(out),
        "theory": write_theory(out),
        "layers": write_layers(out),
    }
    (out / "expected.json").write_text(json.dumps(expected, default=np.ndarray.tolist) + "\n")
