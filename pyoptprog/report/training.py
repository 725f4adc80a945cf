"""The report of one training run."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from pyoptprog.data.datasets import Dataset
from pyoptprog.report.page import plot, render
from pyoptprog.report.worst_samples import worst_samples

_MOST_CONFUSIONS = 24
_MOST_CLASSES = 30
_MOST_TARGETS = 8
_MOST_POINTS = 3000

History = Sequence[Mapping[str, Any]]


def training_report(
    *,
    title: str,
    summary: str,
    data: Dataset,
    metrics: Mapping[str, Any],
    values: np.ndarray,
    truth: np.ndarray,
    calibration: np.ndarray | None,
    classes: np.ndarray | None,
    iterations: Any,
    config: str,
) -> str:
    """Render the page about the test samples of `data`, or if it has none its training samples.

    `values` are those samples' probabilities or predictions, and `truth` their positions among
    `classes` (-1 for an unseen class) or their targets. `calibration` is `Outputs.calibration`.
    """
    part = "train" if data.test is None else "test"
    subset = data.test or data.train
    history = metrics["history"]
    score = "R²" if classes is None else "accuracy"
    curves = {
        "loss": {"training": "loss", "validation": "validation_loss"},
        score: {"training": "accuracy", "validation": "validation_score"},
    }
    solver = [
        (f"Iterations on the {part} rows", plot(partial(_iterations, iterations))),
        *_curves(history, {"mean iterations": {"training": "iterations"}}),
    ]
    if classes is None:
        template, details = "regression.html", _regression(data.targets, values, truth)
    elif truth.ndim == 2:
        template, details = "labels.html", {}
    else:
        template = "classification.html"
        details = _classification(subset.y, values, truth, classes)
    trials = [trial for trial in metrics["trials"] if trial["loss"] is not None]
    chosen = min(trials, key=lambda trial: trial["loss"], default=None)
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
        calibration=calibration is not None
        and [("Calibration", plot(partial(_calibration, calibration)))],
        sampled=len(data.train.sampled) < len(data.train) or len(subset.sampled) < len(subset),
        worst=worst_samples(data, values, truth, classes, [*metrics["importance"]]),
        solver=solver,
        config=config,
        **details,
    )


def _curves(history: History, plots: Mapping[str, Mapping[str, str]]) -> list[tuple[str, str]]:
    """A captioned plot for each quantity of which `history` has a line."""

    def draw(quantity: str, lines: Mapping[str, str], axes: Axes) -> None:
        for label, key in lines.items():
            points = np.array([row.get(key) for row in history], float)
            marker = "." if len(history) <= 50 else None
            axes.plot(range(1, len(history) + 1), points, marker=marker, label=label)
        axes.set(xlabel="epoch", ylabel=quantity)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.legend()

    figures = []
    for quantity, lines in plots.items():
        known = {
            label: key
            for label, key in lines.items()
            if any(row.get(key) is not None for row in history)
        }
        if known:
            caption = f"{quantity[0].upper()}{quantity[1:]} in each epoch"
            figures.append((caption, plot(partial(draw, quantity, known))))
    return figures


def _calibration(bins: np.ndarray, axes: Axes) -> None:
    shares, confidence, accuracy = bins
    axes.axline((1, 1), slope=1, color="grey", lw=1)
    axes.scatter(confidence, accuracy, s=10 + 300 * shares, alpha=0.8, lw=0)
    axes.set(xlabel="probability given to the answer", ylabel="share of right answers")


def _iterations(iterations: np.ndarray, axes: Axes) -> None:
    counts, samples = np.unique(iterations, return_counts=True)
    axes.bar(counts, samples)
    axes.set(xlabel="iterations", ylabel="rows", xlim=(counts[0] - 1.5, counts[-1] + 1.5))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))


def _classification(
    labels: np.ndarray, probabilities: np.ndarray, truth: np.ndarray, classes: np.ndarray
) -> dict[str, Any]:
    predicted = probabilities.argmax(axis=1)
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
        step = -(-len(actual) // _MOST_POINTS)
        axes.scatter(actual[::step], predicted[::step], s=10, alpha=0.5, lw=0, rasterized=True)
        on_line = next(iter(actual[np.isfinite(actual)]), 0.0)
        axes.axline((on_line, on_line), slope=1, color="grey", lw=1)
        axes.set(xlabel="actual", ylabel="predicted")

    def errors(actual: np.ndarray, predicted: np.ndarray, axes: Axes) -> None:
        residuals = predicted - actual
        axes.hist(residuals[np.isfinite(residuals)], bins=30, range=_span(residuals))
        axes.set(xlabel="predicted − actual", ylabel="rows")

    fits = [
        (f"{target}: {caption}", plot(partial(draw, truth[:, place], values[:, place])))
        for place, target in enumerate(targets[:_MOST_TARGETS])
        for caption, draw in (("predicted against actual", fit), ("errors", errors))
    ]
    return {"fits": fits, "plotted": min(len(targets), _MOST_TARGETS)}


def _span(residuals: np.ndarray) -> tuple[float, float]:
    """A range around zero, so that a bias shows and equal errors still fill a bin."""
    largest = float(np.abs(residuals[np.isfinite(residuals)]).max(initial=0)) or 1.0
    return -largest, largest
