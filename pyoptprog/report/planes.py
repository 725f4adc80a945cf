"""The planes of a linear or quadratic program, as in Figures 3.1 and 3.2 of the thesis."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pyoptprog.programs.piecewise import PiecewiseProgram


def plot_planes(
    program: PiecewiseProgram, params: Mapping[str, Any], x: Any, axes: Axes | None = None
) -> Axes:
    """Draw the planes, their envelope and the optimum of a one-output program, at the input `x`.

    Inactive planes are dashed. Without `axes` it makes a figure, which is `axes.figure`.
    """
    if not isinstance(program, PiecewiseProgram):
        raise ValueError(f"only a LinearProgram or QuadraticProgram has planes, not {program!r}")
    X = np.reshape(x, (1, -1))
    solution = program.solve(params, X)
    if solution.y.shape[1] != 1:
        raise ValueError(f"planes are drawn for one output, and there are {solution.y.shape[1]}")
    best = float(solution.y[0, 0])
    inactive = program.diagnose(params, X).inactive_planes
    y = np.linspace(-1, 1, 401) * (1.5 if program.boxed else max(2, 2 * abs(best)))
    planes = np.asarray(params["A"]) * y + (params["B"] @ X[0] + params["b"])[:, None]

    axes = axes or Figure(layout="constrained").add_subplot()
    axes.plot(y, planes.max(axis=0), color="C0", linewidth=5, alpha=0.35, label="envelope")
    for index, plane in enumerate(planes):
        axes.plot(y, plane, color="0.35", linewidth=1, linestyle="--" if index in inactive else "-")
    if program.boxed:
        axes.axvspan(-1, 1, color="0.5", alpha=0.1, label="box")
    else:
        axes.plot(y, planes.max(axis=0) + y**2 / 2, color="C2", label="objective")
    axes.plot(best, solution.objective[0], "o", color="C3", label="optimum")
    axes.set(xlabel="y", ylabel="t")
    axes.legend()
    return axes
