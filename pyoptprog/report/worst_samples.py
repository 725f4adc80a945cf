"""The samples that a model predicts worst, with their cells or their pictures."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pyoptprog.data.datasets import Dataset
from pyoptprog.report.page import picture

_MOST_SAMPLES, _MOST_COLUMNS = 24, 12


def worst_samples(
    data: Dataset,
    values: np.ndarray,
    truth: np.ndarray,
    classes: np.ndarray | None,
    columns: Sequence[str],
) -> list[dict[str, Any]]:
    """Describe the worst samples of the excerpt, each with its cells in the first of `columns`.

    The other arguments are those of `training_report`.
    """
    subset = data.test or data.train
    values, truth = values[subset.sampled], truth[subset.sampled]
    errors = np.nan_to_num(_errors(values, truth, classifies=classes is not None))
    worst = np.argsort(-errors.max(axis=1), kind="stable")[:_MOST_SAMPLES]
    worst = worst[errors[worst].any(axis=1)]

    def answers(sample: int, k: int) -> tuple[Any, Any, float | None]:
        """The true and the predicted answer for target `k`, and the latter's probability."""
        if classes is None:
            return f"{truth[sample, k]:.6g}", f"{values[sample, k]:.6g}", None
        if truth.ndim == 1:
            label = subset.y[subset.sampled[sample]]
            return label, classes[values[sample].argmax()], values[sample].max()
        assert data.encoding is not None
        words, actual = data.encoding.answers[k], int(truth[sample, k])
        return words[actual], words[1 - actual], errors[sample, k]

    cells = {}
    if data.encoding and subset.excerpt:
        names = (columns or [column.name for column in data.encoding.columns])[:_MOST_COLUMNS]
        for column in subset.excerpt.take(worst).columns(names):
            codes, texts = column.words
            cells[column.name] = [texts[code] for code in codes]
    described = []
    for rank, sample in enumerate(worst):
        target, position = errors[sample].argmax(), subset.sampled[sample]
        actual, predicted, probability = answers(sample, target)
        described.append(
            {
                "actual": actual,
                "predicted": predicted,
                "probability": probability,
                "place": subset.places[position],
                "target": data.targets[target],
                "cells": {name: texts[rank] for name, texts in cells.items()},
                "picture": data.image_shape and _picture(subset.X[position], data.image_shape),
            }
        )
    return described


def _errors(values: np.ndarray, truth: np.ndarray, classifies: bool) -> np.ndarray:
    """The error of each sample in each target. A right class or label has the error 0."""
    if not classifies:
        spread = np.ma.masked_invalid(truth).std(axis=0).filled(1)
        return abs(values - truth) / spread.clip(1e-300)
    if truth.ndim == 2:
        return np.where((values > 0.5) != truth, abs(values - truth), 0)
    likelihood = np.where(truth < 0, 0, values[np.arange(len(truth)), truth])
    return np.where(values.argmax(axis=1) != truth, 1 - likelihood, 0)[:, None]


def _picture(pixels: np.ndarray, shape: tuple[int, ...]) -> str | None:
    if len(shape) == 3 and shape[2] == 1:
        shape = shape[:2]
    drawable = len(shape) == 2 or shape[2:] == (3,)
    return picture(pixels.reshape(shape)) if drawable else None
