"""Splitting samples into a training part and a held-out part, with copies on the same side."""

from typing import Any

import numpy as np
from sklearn.model_selection import KFold

from pyoptprog.data.copies import originals_in

Split = tuple[np.ndarray, np.ndarray]
"""The positions of the training samples, and those of the held-out samples."""


def hold_out(
    y: np.ndarray, task: str, fraction: float, seed: int, originals: np.ndarray | None = None
) -> Split:
    """Hold out a `fraction` of the samples, or of each class, which keeps a training sample.

    Given the `originals` that `copies` finds, only those are drawn, and their copies follow them.
    """
    # pandas takes long to import, and `folds` does without it.
    import pandas as pd

    originals = np.arange(len(y)) if originals is None else originals
    order = np.random.default_rng(seed).permutation(np.unique(originals))
    by_class = task == "classification" and y.ndim == 1
    classes = pd.factorize(y)[0] if by_class else np.zeros(len(y), np.intp)
    groups = classes[order]
    sizes = np.bincount(groups)
    quotas = np.minimum(np.round(fraction * sizes), sizes - 1)
    rank_in_group = pd.Series(groups).groupby(groups).cumcount().to_numpy()
    held = np.isin(originals, order[rank_in_group < quotas[groups]])
    # A copy may be of another class than its original, and the only sample of that class.
    untrained = ~np.isin(classes, classes[~held])
    held &= ~np.isin(originals, originals[untrained])
    return np.flatnonzero(~held), np.flatnonzero(held)


def folds(X: Any, count: int, shuffle: bool = False) -> list[Split]:
    """The splits of `KFold(count)`, with each copy in the fold of its original."""
    originals = originals_in(X)
    distinct = np.unique(originals)
    if len(distinct) < len(originals):
        count = min(count, len(distinct))
    splitter = KFold(count, shuffle=shuffle, random_state=0 if shuffle else None)
    masks = (np.isin(originals, distinct[held]) for _, held in splitter.split(distinct))
    return [(np.flatnonzero(~held), np.flatnonzero(held)) for held in masks]
