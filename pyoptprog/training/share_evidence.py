"""Choosing the targets that a regressor learns as shares of a total or a cap.

The evidence for a size `s` is the *gain* in the normal log-likelihood of a target, from "its value
is constant" to "its share is constant": `log std(y) - log std(y / s) - mean(log s)`.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from pyoptprog.constraints.blocks import SampleBounds
from pyoptprog.constraints.compiled import CompiledConstraints, Regions
from pyoptprog.constraints.row_scale import Group, Measures

# Shares are used above the first gain, where they vary a third less than values do, and not below
# the last. In between a trial decides, or without trials the middle one.
_CLEAR_GAIN, _LIKELY_GAIN, _LEAST_GAIN = 0.4, 0.1, 0.02
_MOST_SAMPLES = 2000
_MOST_VALUES = 2**22
_LEAST_SAMPLES = 5
# A large group tries the sides that have the most targets, and judges each by some of its targets.
_MOST_SIDES, _MOST_TARGETS = 64, 64


class _Candidate(NamedTuple):
    group: Group
    gain: float


def choose_groups(
    regions: Regions,
    y: np.ndarray,
    forced: bool,
    trial_error: Callable[[list[Group]], float] | None,
) -> list[Group]:
    """The groups to learn as shares, from the training samples' `regions` and targets."""
    found = _candidates(regions, y)

    def above(gain: float) -> list[Group]:
        return [candidate.group for candidate in found if candidate.gain > gain]

    if forced:
        return above(-math.inf)
    clear, possible = above(_CLEAR_GAIN), above(_LEAST_GAIN)
    if clear == possible or trial_error is None:
        return above(_LIKELY_GAIN)
    return min(clear, possible, key=trial_error)


def _candidates(regions: Regions, y: np.ndarray) -> list[_Candidate]:
    """The best size of each group of targets that has any, in the training samples `regions`."""
    compiled = regions.compiled
    count = max(min(_MOST_SAMPLES, _MOST_VALUES // len(compiled)), _LEAST_SAMPLES)
    some = slice(None, None, math.ceil(len(y) / count))
    stated, y = regions[some].bounds(), y[some]
    constraints, upper, measures = _growing_bounds(compiled, stated)
    of_target, of_constraint = _components(compiled)
    usable = ~np.isin(of_constraint, of_constraint[_has_mixed_units(compiled)])[constraints]
    lengths = np.diff(compiled.matrix.indptr)[constraints]
    found = []
    for component in np.unique(of_constraint[constraints[usable]]):
        targets = np.flatnonzero(of_target == component)
        places = np.flatnonzero(of_constraint[constraints] == component)
        places = places[np.argsort(-lengths[places], kind="stable")[:_MOST_SIDES]]
        judged = y[:, targets[:: math.ceil(len(targets) / _MOST_TARGETS)]]
        tried = []
        for place in places:
            typical, least, gain = _judge(measures[:, place], judged)
            side = int(constraints[place]), bool(upper[place])
            tried.append(_Candidate(Group(targets.tolist(), *side, typical, least), gain))
        found.append(max(tried, key=lambda candidate: candidate.gain))
    return found


def _growing_bounds(
    compiled: CompiledConstraints, stated: SampleBounds
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The sides whose bounds keep one sign and whose measures vary, with those measures."""
    rows = np.flatnonzero(np.diff(compiled.matrix.indptr))
    constraints, upper = np.tile(rows, 2), np.repeat([True, False], len(rows))
    sides = Measures(compiled, constraints, upper)
    bounds, measures = sides.bounds(stated), sides.of(stated)
    positive = np.isfinite(measures) & (measures > 0)
    least = measures.min(axis=0, where=positive, initial=np.inf)
    varies = measures.max(axis=0, where=positive, initial=0) > least
    # A few bounds of the other sign are mistakes in the data.
    kept = varies & (np.minimum((bounds > 0).mean(axis=0), (bounds < 0).mean(axis=0)) < 0.05)
    return constraints[kept], upper[kept], measures[:, kept]


def _components(compiled: CompiledConstraints) -> tuple[np.ndarray, np.ndarray]:
    """A label for each target and each constraint, which is equal where constraints join them."""
    n, entries = len(compiled.mean), compiled.matrix.tocoo()
    factors = np.r_[np.c_[np.arange(n), np.arange(n)], compiled.products][entries.col]
    ends = np.repeat(n + entries.row, 2), factors.ravel()
    graph = sparse.coo_array((np.ones(factors.size), ends), (n + len(compiled),) * 2)
    labels = connected_components(graph, directed=False)[1]
    return labels[:n], labels[n:]


def _has_mixed_units(compiled: CompiledConstraints) -> np.ndarray:
    """Whether a constraint has a product, and is no sum of squares. One size cannot then serve."""
    first, second = compiled.products.T
    is_no_square = np.r_[np.ones(len(compiled.mean)), first != second]
    return compiled.curved & (abs(compiled.matrix) @ is_no_square > 0)


def _judge(measures: np.ndarray, y: np.ndarray) -> tuple[float, float, float]:
    """The typical and the least measure, and the mean gain of the targets `y`."""
    positive = measures[np.isfinite(measures) & (measures > 0)]
    typical = float(np.exp(np.log(positive).mean()))
    least = float(max(positive.min() / 100, 1e-9 * typical))
    # A sample whose measure and targets are all zero fits any share.
    telling = np.isfinite(measures) & ((measures > least) | (np.nan_to_num(y) != 0).any(axis=1))
    sizes = np.maximum(measures[telling], least) / typical
    gains = [_gain(values, sizes) for values in y[telling].T]
    return typical, least, float(np.mean(gains))


def _gain(values: np.ndarray, sizes: np.ndarray) -> float:
    """That of one target. It is bounded, so that a single target cannot outvote all the others."""
    present = ~np.isnan(values)
    values, sizes = values[present], sizes[present]
    if len(values) < _LEAST_SAMPLES or not values.any():
        return 0.0
    values = values / abs(values).max()
    spread, of_shares = (max(array.std(), 1e-12) for array in (values, values / sizes))
    return float(np.clip(math.log(spread / of_shares) - np.log(sizes).mean(), -4, 4))
