"""What is chosen from the data if the user leaves it open: the program, settings and scales."""

import math

import numpy as np
from scipy import sparse

from pyoptprog.engines.arrays import Inputs
from pyoptprog.programs.smooth import TermSum
from pyoptprog.training.options import SETTINGS, Options, Settings, without_none

_FOR_LINE_SEARCH = {"epochs": 500, "learning_rate": 1.0, "weight_decay": 0.0, "dropout": 0.0}


def default_program(ramps: bool, outputs: int, monotone: bool = False) -> TermSum:
    """A table that is encoded with `ramps` needs fewer terms than an array does."""
    if ramps and outputs <= 10:
        return TermSum(100, "q", quadratic_rows=10)
    # The outputs of a monotone program share no terms.
    terms = max(500, 10 * outputs) if monotone else 500
    return TermSum(terms, "q", quadratic_rows=100)


def choose_settings(
    options: Options, shape: tuple[int, int], classifies: bool, ramps: bool = False
) -> Settings:
    """The settings that checked `options` give for training inputs of this shape."""
    count, features = shape
    stated = {name: options[name] for name in SETTINGS}
    given = without_none(stated)
    chosen = _for_table(given, count) if ramps else _for_array(given, count, features, classifies)
    settings = stated | chosen | given
    if options["optimizer"] == "line_search":
        settings |= _FOR_LINE_SEARCH | given | {"batch_size": count, "schedule": "constant"}
    if not classifies:
        del settings["label_smoothing"]
    return settings


def _for_array(given: Settings, count: int, features: int, classifies: bool) -> Settings:
    if count > 4096:
        batch_size, learning_rate, weight_decay = 128, 3e-3, 0.05
    else:
        batch_size = 32 if count > 64 else 64
        learning_rate = 1e-2
        # Few samples overfit once they have more than a handful of columns.
        weight_decay = min(max(2 * features**2 / count, 0.01), 0.5)
    # A small data set gets about as many steps as it needs, not as many passes. Values take
    # longer to learn than classes.
    steps = 2000 if classifies else 6000
    batches = math.ceil(count / given.get("batch_size", batch_size))
    # Inputs as wide as images are redundant enough to lose some, and large enough to overfit.
    wide = classifies and features >= 100
    return {
        "epochs": min(max(math.ceil(steps / batches), 20), 200),
        "batch_size": batch_size,
        "learning_rate": learning_rate,
        "weight_decay": weight_decay,
        "dropout": 0.2 if wide else 0.0,
        "label_smoothing": 0.1 if wide else 0.0,
    }


def _for_table(given: Settings, count: int) -> Settings:
    """The settings of a table that has no trials."""
    batch_size = 128 if count > 4096 else 64
    batches = math.ceil(count / given.get("batch_size", batch_size))
    least_epochs = min(max(3_000_000 // count, 5), 30)
    chosen = {
        "epochs": min(max(math.ceil(1500 / batches), least_epochs), 200),
        "batch_size": batch_size,
        "learning_rate": 0.02,
        "dropout": 0.0,
        "label_smoothing": 0.05,
    }
    # A matrix shrinks by the same factor over the whole fit, but by at most 2% in one step.
    settings = chosen | given
    steps = settings["epochs"] * batches
    decay = min(4 / steps, 0.02) / settings["learning_rate"]
    return chosen | {"weight_decay": float(f"{decay:.3g}")}


def input_scales(X: Inputs, rows: np.ndarray) -> np.ndarray:
    """A factor for each column's initial weights and learning rate, so raw inputs train too.

    It is 1 for images in [0, 1] and near 1 for standardised columns. A column of large numbers
    gets less, and a table of nothing but small numbers gets more.
    """
    some = rows[:: math.ceil(len(rows) / 2048)]
    largest = abs(X[some]).max(axis=0)
    largest = np.ravel(largest.toarray() if sparse.issparse(largest) else largest)
    usual = min(max(largest.max(), 1e-12), 1) if largest.any() else 1
    return (1 / np.maximum(largest / 4, usual)).astype(X.dtype)
