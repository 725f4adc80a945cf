"""Measurements for chapters 3 and 4 of the thesis that need no data set."""

import itertools
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from pyoptprog.data.samples import Samples
from pyoptprog.engines.arrays import Params
from pyoptprog.programs.description import build
from pyoptprog.programs.smooth import TermSum
from pyoptprog.programs.tabulate import tabulate
from pyoptprog.report import page
from pyoptprog.report.planes import plot_planes
from pyoptprog.training.defaults import choose_settings
from pyoptprog.training.epochs import run_epochs
from pyoptprog.training.losses import SquaredError
from pyoptprog.training.model import Model, State
from pyoptprog.training.options import check_options
from pyoptprog.training.training_set import TrainingSet

_CORNERS = np.array([[0.0, 0], [0, 1], [1, 0], [1, 1]])
_XOR = np.array([[-1.0], [1], [1], [-1]])


def xor(program: dict[str, Any], iterations: int = 500, seed: int = 0) -> dict[str, float]:
    """Learn XOR by the line search, from standard normal parameters."""
    model = build(program)
    rng = np.random.default_rng(seed)
    params = {name: rng.normal(size=array.shape) for name, array in model.init(2, 1).items()}
    options = check_options({"optimizer": "line_search", "epochs": iterations, "tol": 1e-8})
    settings = choose_settings(options, _CORNERS.shape, classifies=False)
    loss = SquaredError(mean=np.zeros(1), scale=np.ones(1))
    state = State.begin(seed, params, np.ones(2))
    data = TrainingSet(
        _CORNERS, _XOR, weights=np.zeros(0), rows=np.arange(4), source=Samples(_CORNERS)
    )
    run_epochs(Model(model, loss, "native", settings, state), data)
    y = model.solve(state.params, _CORNERS).y
    return {
        "solved_share": float(np.mean((y - _XOR) ** 2) < 0.01),
        "right_signs_share": float((y * _XOR > 0).all()),
    }


def printed_xor(kind: str) -> dict[str, float]:
    """The three planes that section 3.1.3 gives for XOR."""
    params = _planes([[-1, 4, 4, -2], [1, 0, 0, 0], [1, 8, 8, -8]])
    return {"error": abs(build({"kind": kind, "terms": 3}).solve(params, _CORNERS).y - _XOR).max()}


def flat_gradient(kind: str, planes: list[list[float]]) -> dict[str, Any]:
    """The gradient of the last of `planes`, each a slope and a height, for the target 1."""
    program: Any = build({"kind": kind, "terms": len(planes)})
    params, X = _planes([[slope, 0, height] for slope, height in planes]), [[0.0]]
    solution = program.solve(params, X)
    grads, _ = program.backward(params, X, solution, 2 * (solution.y - 1))
    figures = {"last_plane_gradient": np.hypot(grads["A"][-1, 0], grads["b"][-1])}
    if not hasattr(program, "diagnose"):
        return figures
    return figures | {"planes": page.plot(partial(plot_planes, program, params, X))}


def activations() -> dict[str, str]:
    """Figure 4.1. With `A = 0` and `B = 1`, the objective of one term is `g(x)`."""
    u = np.linspace(-3, 2, 101)

    def draw(axes: Axes) -> None:
        for name in ("exp", "q", "logistic"):
            solution = TermSum(1, name).solve(_planes([[0, 1, 0]]), u[:, None])
            axes.plot(u, solution.objective, label=name)
        axes.set(xlabel="u", ylabel="g(u)")
        axes.legend()

    return {"activations": page.plot(draw)}


def table_error(
    activation: str, bits: int = 8, epsilon: float = 1e-6, seed: int = 0
) -> dict[str, float]:
    """The worst error of `tabulate`, over a random table of 3 outputs for each `p` up to `bits`."""
    rng, errors = np.random.default_rng(seed), []
    for p in range(1, bits + 1):
        values = rng.normal(size=(2**p, 3))
        program, params = tabulate(values, epsilon, activation)
        y = program.solve(params, list(itertools.product([0, 1], repeat=p))).y
        errors.append(np.linalg.norm(y - values, axis=1).max())
    return {"error": max(errors)}


def _planes(rows: list[list[float]]) -> Params:
    table = np.array(rows, float)
    return {"A": table[:, :1], "B": table[:, 1:-1], "b": table[:, -1]}
