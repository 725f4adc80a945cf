"""The options of training: their checks, and the values chosen from the data when left at None."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse

from pyoptprog.engines.arrays import Inputs
from pyoptprog.programs import limits
from pyoptprog.programs.smooth import TermSum

Settings = dict[str, Any]

_MANY = 10**9


def default_program(table: bool, outputs: int) -> TermSum:
    """`table` says whether the inputs are a table's encoding with ramps."""
    small = table and outputs <= 10
    return TermSum(100 if small else 500, "q", quadratic_rows=10 if small else 100)


def choose(
    options: Mapping[str, Any], shape: tuple[int, int], classifying: bool, table: bool = False
) -> Settings:
    """`options`, checked, with a value in place of each None that depends on the data."""
    given = {name: value for name, value in options.items() if value is not None}
    _check(given)
    chosen = (_for_table if table else _for_array)(given, *shape, classifying)
    if not classifying:
        del chosen["label_smoothing"]
    if given["optimizer"] == "line_search":
        if given.get("weight_decay") or given.get("dropout"):
            raise ValueError("weight_decay and dropout need optimizer='adam'")
        chosen |= {"epochs": 500, "learning_rate": 1.0, "weight_decay": 0.0, "dropout": 0.0}
        given |= {"batch_size": shape[0], "schedule": "constant"}
    return {**options, **chosen, **given}


def _for_array(given: Settings, rows: int, features: int, classifying: bool) -> Settings:
    small = rows <= 4096
    batch_size = given.get("batch_size", 128 if not small else 32 if rows > 64 else 64)
    # Inputs as wide as images are redundant enough to lose some, and large enough to overfit.
    wide = classifying and features >= 100
    # A small data set gets about as many steps as it needs, not as many passes. Values take
    # longer to learn than classes.
    steps = 2000 if classifying else 6000
    return {
        "epochs": min(max(math.ceil(steps / math.ceil(rows / batch_size)), 20), 200),
        "batch_size": batch_size,
        "learning_rate": 1e-2 if small else 3e-3,
        # Few rows overfit once they have more than a handful of columns.
        "weight_decay": min(max(2 * features**2 / rows, 0.01), 0.5) if small else 0.05,
        "dropout": 0.2 if wide else 0.0,
        "label_smoothing": 0.1 if wide else 0.0,
    }


def _for_table(given: Settings, rows: int, features: int, classifying: bool) -> Settings:
    """Where trials start. Weight decay shrinks a matrix as much in all, however long it trains."""
    batch_size = given.get("batch_size", 128 if rows > 4096 else 64)
    passes = min(max(3_000_000 // rows, 5), 30)
    chosen = {
        "epochs": min(max(math.ceil(1500 / math.ceil(rows / batch_size)), passes), 200),
        "batch_size": batch_size,
        "learning_rate": 0.02,
        "dropout": 0.0,
        "label_smoothing": 0.05,
    }
    return chosen | {"weight_decay": decay(4, chosen | given, rows)}


def travel(settings: Settings, rows: int) -> float:
    """The learning rate times the number of steps."""
    steps = settings["epochs"] * math.ceil(rows / settings["batch_size"])
    return float(settings["learning_rate"] * steps)


def decay(total: float, settings: Settings, rows: int) -> float:
    """The weight decay that comes to `total` over a fit, and to at most 2% in one step."""
    return float(f"{min(total / travel(settings, rows), 0.02 / settings['learning_rate']):.3g}")


def _check(given: Settings) -> None:
    for name in given.keys() & {"epochs", "batch_size", "patience"}:
        limits.check_count(name, given[name], 1, _MANY)
    for name in given.keys() & {"learning_rate", "tol"}:
        limits.check_number(name, given[name])
    for name in given.keys() & {"dropout", "label_smoothing", "validation_fraction"}:
        limits.check_number(name, given[name], zero=True, below=1)
    limits.check_number("weight_decay", given.get("weight_decay", 0), zero=True)
    limits.check_choice("schedule", given.get("schedule"), ("cosine", "constant"))
    limits.check_choice("optimizer", given.get("optimizer"), ("adam", "line_search"))
    if "patience" in given and not given.get("validation_fraction"):
        raise ValueError("patience watches the validation loss: set validation_fraction above 0")


def learning_rates(settings: Settings, epoch: int, batches: int) -> np.ndarray:
    """The learning rate of each batch of `epoch`, counted from zero."""
    rates = np.full(batches, float(settings["learning_rate"]))
    if settings["schedule"] == "cosine":
        done = (epoch * batches + np.arange(batches)) / (settings["epochs"] * batches)
        rates *= (1 + np.cos(np.pi * done)) / 2
    return rates


def input_scales(X: Inputs, rows: np.ndarray) -> np.ndarray:
    """A factor for each column's initial weights and learning rate, so raw inputs train too.

    It is 1 for images in [0, 1] and near 1 for standardised columns. A column of large numbers
    gets less, and a table of nothing but small numbers gets more.
    """
    sample = abs(X[rows[:: math.ceil(len(rows) / 2048)]]).max(axis=0)
    largest = np.ravel(sample.toarray() if sparse.issparse(sample) else sample)
    usual = min(max(largest.max(), 1e-12), 1) if largest.any() else 1
    return (1 / np.maximum(largest / 4, usual)).astype(X.dtype)
