"""Predicting the shares of a row of unseen size as those of a similar row of a size that was seen.

If doubling some inputs doubles the bounds of a group of targets, then those inputs only set the
row's size. Where they lie beyond their training range, the program sees them all divided by one
factor, which brings them back as far as their ratios allow. Constraints see the row as it is.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from pyoptprog.constraints.blocks import dense
from pyoptprog.constraints.compiled import CompiledConstraints, Regions
from pyoptprog.data.samples import Samples, encode_table

# Each input that constraints read is tried in turn, on a few samples.
_MOST_INPUTS = 1000
_SAMPLES = 16
# The range is wider by this factor, so that no training sample lies on the kink at its end.
_MARGIN = 1.001


class SizeRange(NamedTuple):
    """The range in training of the inputs at these `places` among those that constraints read."""

    places: list[int]
    least: list[float]
    most: list[float]

    def widened(self, inputs: Any) -> "SizeRange":
        """This range, with room for some more training `inputs`."""
        values = dense(inputs[:, self.places])
        least, most = np.fmin.reduce(values), np.fmax.reduce(values)
        least, most = np.fmin(least, self.least), np.fmax(most, self.most)
        return SizeRange(self.places, least.tolist(), most.tolist())

    def factors(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each sample's factor, and which of its `values` is thereby put on an end of its range."""
        # An empty cell neither needs a factor nor limits it.
        with np.errstate(all="ignore"):
            needed = np.fmax(values / self.most / _MARGIN, 0)
            allowed = np.fmin(values / self.least * _MARGIN, np.inf)
        low, high = needed.max(axis=1), allowed.min(axis=1)
        factors = np.minimum(np.maximum(np.minimum(low, high), 1), np.maximum(low, high))
        deciding = np.where(factors == low, needed.argmax(axis=1), allowed.argmin(axis=1))
        return np.where((factors > 0) & (factors < np.inf), factors, 1), deciding


def size_ranges(regions: Regions, samples: Samples) -> list[SizeRange]:
    """One for each group whose bounds are proportional to some inputs, in training `regions`."""
    compiled = regions.compiled
    if (scale := compiled.row_scale) is None or len(compiled.columns) > _MOST_INPUTS:
        return []
    some = regions[:: max(len(regions) // _SAMPLES, 1)].as_stated()
    inputs, before = dense(some.inputs), some.bounds()

    def doubled(places: Any) -> Any:
        factors = np.ones(inputs.shape[1])
        factors[places] = 2
        return replace(some, inputs=inputs * factors).bounds()

    def differ(one: np.ndarray, other: np.ndarray) -> np.ndarray:
        return ~np.isclose(one, other, rtol=1e-9, atol=0, equal_nan=True).all(axis=0)

    places_of: dict[int, list[int]] = {}
    for place in np.flatnonzero(_are_numbers(compiled, samples)):
        after = doubled(place)
        if not differ(after.coefficients, before.coefficients).any():
            moved = differ(after.lower, before.lower) | differ(after.upper, before.upper)
            for group in np.unique(scale.of_constraint[moved]):
                places_of.setdefault(group, []).append(int(place))
    places_of.pop(len(compiled.groups), None)

    ranges: dict[tuple[int, ...], SizeRange] = {}
    for group, places in places_of.items():
        # Each of the group's bounds must stay as it is, or grow as its targets' terms do.
        sides = zip(doubled(places)[:2], before, strict=False)
        odd = [differ(new, old) & differ(new, 2**scale.degrees * old) for new, old in sides]
        proportional = not (np.any(odd, axis=0) & (scale.of_constraint == group)).any()
        unseen = [np.nan] * len(places)
        found = SizeRange(places, unseen, unseen).widened(regions.inputs)
        is_free = not any(set(places) & set(taken) for taken in ranges)
        if proportional and is_free and min(found.least) >= 0:
            ranges[tuple(places)] = found
    return list(ranges.values())


def _are_numbers(compiled: CompiledConstraints, samples: Samples) -> list[bool]:
    """Whether each input that constraints read is no category or date to the program."""
    codes = samples.encoding.columns if samples.encoding else ()
    others = {code.name for code in codes if not code.kind.startswith("number")}
    return [compiled.inputs.name(column) not in others for column in compiled.columns]


def resized(samples: Samples, regions: Regions, ranges: list[SizeRange]) -> Samples:
    """The similar samples, which keep the given ones as their `original`."""
    compiled = regions.compiled
    changed: dict[int, np.ndarray] = {}
    for each in ranges:
        values = dense(regions.inputs[:, each.places])
        factors, _ = each.factors(values)
        if (factors != 1).any():
            changed.update(zip(compiled.columns[each.places], values.T / factors, strict=True))
    similar = samples
    if changed and compiled.tabular:
        assert samples.table is not None and samples.encoding is not None
        named = {compiled.inputs.name(column): values for column, values in changed.items()}
        similar = encode_table(samples.encoding, samples.table.with_values(named))
    elif changed:
        X = samples.matrix()
        X = sparse.lil_array(X) if sparse.issparse(X) else X.copy()
        X[:, list(changed)] = np.column_stack(list(changed.values()))
        similar = Samples(X.tocsr() if sparse.issparse(X) else X)
    return replace(similar, original=samples)


def pull_resizing(
    gradients: np.ndarray, columns: np.ndarray, regions: Regions, ranges: list[SizeRange]
) -> None:
    """Turn `gradients` in the columns of the similar samples into those in the given ones.

    The inputs that constraints read are at these `columns` of the last axis.
    """
    for each in ranges:
        values = dense(regions.inputs[:, each.places])
        factors, deciding = each.factors(values)
        own = gradients[..., columns[each.places]] / factors[:, None]
        samples = np.flatnonzero(factors != 1)
        # The factor is proportional to the value that decides it.
        through = np.nansum(own * values, axis=-1)[:, samples] / values[samples, deciding[samples]]
        own[:, samples, deciding[samples]] -= through
        gradients[..., columns[each.places]] = own
