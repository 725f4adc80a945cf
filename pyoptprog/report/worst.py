"""The rows that a model predicts worst, with their cells or their pictures."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pyoptprog.data.datasets import Dataset
from pyoptprog.report.page import picture

_MOST_ROWS, _MOST_COLUMNS = 24, 12


def worst_rows(
    data: Dataset,
    values: np.ndarray,
    truth: np.ndarray,
    classes: np.ndarray | None,
    columns: Sequence[str],
) -> list[dict[str, Any]]:
    """Among the sampled rows, with the first of `columns`. The rest is as in `training_report`."""
    rows = data.test or data.train
    values, truth = values[rows.sampled], truth[rows.sampled]
    if truth.ndim == 1:
        likelihood = np.where(truth < 0, 0, values[np.arange(len(truth)), truth])
        errors = np.where(values.argmax(axis=1) != truth, 1 - likelihood, 0)[:, None]
    elif classes is None:
        errors = abs(values - truth) / np.ma.masked_invalid(truth).std(axis=0).filled(1).clip(
            1e-300
        )
    else:
        errors = np.where((values > 0.5) != truth, abs(values - truth), 0)
    errors = np.nan_to_num(errors)
    order = np.argsort(-errors.max(axis=1), kind="stable")[:_MOST_ROWS]
    order = order[errors[order].any(axis=1)]

    def said(row: int, k: int) -> tuple[Any, Any, float | None]:
        """The true and the predicted answer for target `k`, and the latter's probability."""
        if classes is None:
            return f"{truth[row, k]:.6g}", f"{values[row, k]:.6g}", None
        if truth.ndim == 1:
            return rows.y[rows.sampled[row]], classes[values[row].argmax()], values[row].max()
        assert data.encoding is not None
        words, actual = data.encoding.answers[k], int(truth[row, k])
        return words[actual], words[1 - actual], errors[row, k]

    cells = {}
    if data.encoding and rows.excerpt:
        names = (columns or [column.name for column in data.encoding.columns])[:_MOST_COLUMNS]
        for each in rows.excerpt.take(order).columns(names):
            codes, texts = each.words
            cells[each.name] = [texts[code] for code in codes]
    return [
        dict(zip(("actual", "predicted", "probability"), said(row, k), strict=True))
        | {
            "place": rows.places[rows.sampled[row]],
            "target": data.targets[k],
            "cells": {name: texts[rank] for name, texts in cells.items()},
            "picture": data.image_shape and _picture(rows.X[rows.sampled[row]], data.image_shape),
        }
        for rank, (row, k) in enumerate(zip(order, errors[order].argmax(axis=1), strict=True))
    ]


def _picture(pixels: np.ndarray, shape: tuple[int, ...]) -> str | None:
    if len(shape) == 3 and shape[2] == 1:
        shape = shape[:2]
    drawable = len(shape) == 2 or shape[2:] == (3,)
    return picture(pixels.reshape(shape)) if drawable else None
