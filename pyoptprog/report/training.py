"""The report of one training run."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from pyoptprog.data.datasets import Dataset
from pyoptprog.estimators.outputs import MEASURES, Answers, Outputs, class_places
from pyoptprog.report.monotone import monotone_plots
from pyoptprog.report.page import picture, plot, plot_epochs, render

_MOST_WORST_SAMPLES = 24
_MOST_COLUMNS = 12
_MOST_CONFUSIONS = 24
_MOST_CLASSES = 30
_MOST_TARGETS = 8
_MOST_POINTS = 3000

History = Sequence[Mapping[str, Any]]


def training_report(
    title: str,
    summary: str,
    model: Any,
    data: Dataset,
    results: Mapping[str, Outputs],
    metrics: Mapping[str, Any],
    config: str,
) -> str:
    """Render the page about the test samples of `data`, or if it has none its training samples."""
    part = "train" if data.test is None else "test"
    outputs, y = results[part], data.parts[part].y
    classes, history = outputs.classes, metrics["history"]
    score = MEASURES[outputs.measure]
    curves = {
        "loss": {"training": "loss", "validation": "validation_loss"},
        score: {"training": "accuracy", "validation": "validation_score"},
    }
    solver = [
        (f"Iterations on the {part} rows", plot(partial(_iterations, outputs.iterations))),
        *_curves(history, {"mean iterations": {"training": "iterations"}}),
    ]
    if classes is None:
        template, details = "regression.html", _regression(data.targets, outputs.points, y)
    elif y.ndim == 2:
        template, details = "labels.html", {}
    else:
        template, details = "classification.html", _classification(y, outputs.values, classes)
    chosen = next((trial for trial in metrics["trials"] if trial["chosen"]), None)
    return render(
        template,
        title=title,
        summary=summary,
        metrics=metrics,
        part=part,
        row_word=data.row_word,
        measure=score,
        curves=_curves(history, curves),
        chosen=chosen,
        trial_curves=_curves(chosen["history"], curves) if chosen else [],
        calibration=classes is not None and plot(partial(_calibration, Answers.of(outputs, y))),
        sampled=any(len(each.sampled) < len(each) for each in data.parts.values()),
        worst=_worst_samples(data, outputs, [*metrics["importance"]]),
        monotone=monotone_plots(model, data),
        solver=solver,
        config=config,
        **details,
    )


def _curves(history: History, plots: Mapping[str, Mapping[str, str]]) -> list[tuple[str, str]]:
    """A captioned plot for each quantity of which `history` has a line."""
    figures = []
    for quantity, keys in plots.items():
        lines = {label: [epoch[key] for epoch in history] for label, key in keys.items()}
        known = {label: values for label, values in lines.items() if set(values) != {None}}
        if known:
            caption = f"{quantity[0].upper()}{quantity[1:]} in each epoch"
            figures.append((caption, plot_epochs(quantity, known)))
    return figures


def _calibration(answers: Answers, axes: Axes) -> None:
    shares, confidence, accuracy = answers.calibration()
    axes.axline((1, 1), slope=1, color="grey", lw=1)
    axes.scatter(confidence, accuracy, s=10 + 300 * shares, alpha=0.8, lw=0)
    axes.set(xlabel="probability given to the answer", ylabel="share of right answers")


def _iterations(iterations: np.ndarray, axes: Axes) -> None:
    counts, samples = np.unique(iterations, return_counts=True)
    axes.bar(counts, samples)
    axes.set(xlabel="iterations", ylabel="rows", xlim=(counts[0] - 1.5, counts[-1] + 1.5))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))


def _classification(labels: np.ndarray, values: np.ndarray, classes: np.ndarray) -> dict[str, Any]:
    truth, predicted = class_places(labels, classes), values.argmax(axis=1)
    confusion = None
    if len(classes) <= _MOST_CLASSES:
        counts = np.zeros((len(classes), len(classes)), int)
        np.add.at(counts, (truth[truth >= 0], predicted[truth >= 0]), 1)
        confusion = list(zip(classes, counts.tolist(), strict=True))
    wrong = np.flatnonzero(predicted != truth)
    mistakes = Counter(zip(labels[wrong], classes[predicted[wrong]], strict=True))
    return {"confusion": confusion, "mistakes": mistakes.most_common(_MOST_CONFUSIONS)}


def _regression(targets: Sequence[str], values: np.ndarray, truth: np.ndarray) -> dict[str, Any]:
    def fit(actual: np.ndarray, predicted: np.ndarray, axes: Axes) -> None:
        step = math.ceil(len(actual) / _MOST_POINTS)
        axes.scatter(actual[::step], predicted[::step], s=10, alpha=0.5, lw=0, rasterized=True)
        on_line = next(iter(actual[np.isfinite(actual)]), 0.0)
        axes.axline((on_line, on_line), slope=1, color="grey", lw=1)
        axes.set(xlabel="actual", ylabel="predicted")

    def errors(actual: np.ndarray, predicted: np.ndarray, axes: Axes) -> None:
        residuals = predicted - actual
        residuals = residuals[np.isfinite(residuals)]
        # The range is centred on zero, so that a bias shows and equal errors still fill a bin.
        largest = float(abs(residuals).max(initial=0)) or 1.0
        axes.hist(residuals, bins=30, range=(-largest, largest))
        axes.set(xlabel="predicted − actual", ylabel="rows")

    fits = [
        (f"{target}: {caption}", plot(partial(draw, truth[:, place], values[:, place])))
        for place, target in enumerate(targets[:_MOST_TARGETS])
        for caption, draw in (("predicted against actual", fit), ("errors", errors))
    ]
    return {"fits": fits, "plotted": min(len(targets), _MOST_TARGETS)}


def _worst_samples(data: Dataset, outputs: Outputs, columns: list[str]) -> list[dict[str, Any]]:
    """Describe the worst samples of the excerpt, each with its cells in the first of `columns`."""
    subset, classes = data.test or data.train, outputs.classes
    values, y = outputs.points[subset.sampled], subset.y[subset.sampled]
    if classes is None:
        spread = np.ma.masked_invalid(y).std(axis=0).filled(1)
        errors = np.nan_to_num(abs(values - y) / spread.clip(1e-300))
    else:
        answers = Answers.of(Outputs(values, classes), y)
        errors = np.nan_to_num(np.where(answers.right, 0, 1 - answers.likelihood))
    worst = np.argsort(-errors.max(axis=1), kind="stable")[:_MOST_WORST_SAMPLES]
    worst = worst[errors[worst].any(axis=1)]

    cells = {}
    if data.encoding and subset.excerpt:
        names = (columns or [column.name for column in data.encoding.columns])[:_MOST_COLUMNS]
        for column in subset.excerpt.take(worst).columns(names):
            codes, texts = column.words
            cells[column.name] = [texts[code] for code in codes]
    described = []
    for rank, sample in enumerate(worst):
        k, position = errors[sample].argmax(), subset.sampled[sample]
        if classes is None:
            actual, predicted = f"{y[sample, k]:.6g}", f"{values[sample, k]:.6g}"
        elif y.ndim == 2 and data.encoding:
            no, yes = data.encoding.answers[k]
            actual, predicted = (yes, no) if y[sample, k] else (no, yes)
        else:
            actual, predicted = y[sample], classes[values[sample].argmax()]
        described.append(
            {
                "actual": actual,
                "predicted": predicted,
                "probability": None if classes is None else answers.confidence[sample, k],
                "place": subset.places[position],
                "target": data.targets[k],
                "cells": {name: texts[rank] for name, texts in cells.items()},
                "picture": data.image_shape and picture(subset.X[position], data.image_shape),
            }
        )
    return described
