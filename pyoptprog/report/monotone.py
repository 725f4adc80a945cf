"""Plots of a model's prediction along each of its monotone columns."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from pyoptprog.data.datasets import Dataset
from pyoptprog.data.samples import encode_table
from pyoptprog.estimators.sweeps import sweep
from pyoptprog.report.page import plot

_MOST_PLOTS = 24
_SAMPLES = 100
_SAMPLES_DRAWN = 20
_POINTS = 50
_MOST_LINES_NAMED = 9


def monotone_plots(model: Any, data: Dataset) -> list[tuple[str, str]]:
    """A captioned plot for each monotone column of a table, and each target."""
    if not (data.monotone and data.encoding and data.train.excerpt):
        return []
    table = data.train.excerpt
    rows = np.arange(0, len(table), math.ceil(len(table) / _SAMPLES))
    samples = encode_table(data.encoding, table.take(rows))
    plots: list[tuple[str, str]] = []
    for name, sign in data.monotone.items():
        values, copies = sweep(samples, name, _grid)
        if len(values) < 2:
            continue
        y = model.solve_quietly(copies).y
        predicted = model.loss_.predict(y) if model.loss_.classifies else y
        predicted = predicted.reshape(len(values), len(rows), -1)
        for quantity, columns, labels in _quantities(model.loss_, data.targets):
            if len(plots) == _MOST_PLOTS:
                return plots
            draw = partial(_draw, name, values, quantity, predicted[..., columns], labels)
            plots.append(
                (f"{quantity} never {'falls' if sign > 0 else 'rises'} with {name}", plot(draw))
            )
    return plots


def _grid(numbers: np.ndarray) -> np.ndarray:
    low, high = np.quantile(numbers, [0.01, 0.99])
    return np.unique(np.linspace(low, high, _POINTS))


def _quantities(loss: Any, targets: Sequence[str]) -> list[tuple[str, list[int], list[str]]]:
    """What each plot shows, with the predictions that it draws and any labels for them."""
    if loss.several_labels:
        return [(f"P({target})", [k], []) for k, target in enumerate(targets)]
    if loss.classifies:
        return [(f"P({targets[0]} = {loss.classes[1]})", [1], [])]
    if loss.is_list:
        return [(targets[0], [*range(loss.n_outputs)], [str(level) for level in loss.quantile])]
    return [(target, [k], []) for k, target in enumerate(targets)]


def _draw(
    name: str, values: Any, quantity: str, predicted: np.ndarray, labels: list[str], axes: Axes
) -> None:
    """`predicted` has the axes values, samples and predictions."""
    # A sample that is infeasible anywhere would make the mean jump.
    predicted = predicted[:, np.isfinite(predicted).all(axis=(0, 2))]
    axes.set(xlabel=name, ylabel=quantity)
    if not predicted.size:
        return
    if not labels:
        step = math.ceil(predicted.shape[1] / _SAMPLES_DRAWN)
        axes.plot(values, predicted[:, ::step, 0], color="grey", alpha=0.4, lw=0.7)
    means = axes.plot(values, predicted.mean(axis=1), lw=2)
    if 0 < len(labels) <= _MOST_LINES_NAMED:
        axes.legend(means, labels, fontsize="x-small")
    if values.dtype.kind in "OM":
        axes.tick_params(axis="x", labelrotation=30)
