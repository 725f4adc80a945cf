"""Measuring outputs against their constraints, and describing violations and conflicts in words."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pyoptprog.constraints.blocks import SampleBounds, dense
from pyoptprog.constraints.columns import quoted
from pyoptprog.constraints.compiled import CompiledConstraints, Regions

_MAX_LINES = 20
_MAX_TERMS_SHOWN = 6


def violations(regions: Regions, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """By how much `y`, in the stated units, breaks each constraint; and the standardised distance.

    Both are negative inside a constraint, and NaN where it needs an output that is NaN.
    """
    compiled, bounds = regions.compiled, regions.bounds()
    values = _multiply(compiled, bounds, compiled.lifted(y), np.positive)
    variances = np.broadcast_to(compiled.scale**2, y.shape)
    # To first order, a product varies by each factor's spread times the other factor.
    of_products = (variances[:, compiled.products] * y[:, compiled.products[:, ::-1]] ** 2).sum(2)
    squares = _multiply(compiled, bounds, np.hstack([variances, of_products]), np.square)
    excess = np.maximum(bounds.lower - values, values - bounds.upper)
    return excess, excess / np.sqrt(np.where(squares == 0, 1, squares))


def term_sizes(regions: Regions, y: np.ndarray) -> np.ndarray:
    """The sum of the absolute values of each constraint's terms."""
    compiled = regions.compiled
    return _multiply(compiled, regions.bounds(), compiled.lifted(abs(y)), np.abs)


def _multiply(
    compiled: CompiledConstraints, bounds: SampleBounds, y: np.ndarray, function: Callable
) -> np.ndarray:
    """Each sample's own matrix, with `function` applied to its entries, times that sample's `y`."""
    shared = compiled.matrix.copy()
    shared.data = function(shared.data)
    shared.data[compiled.varying] = 0
    terms = function(bounds.coefficients) * y[:, compiled.varying_columns]
    return y @ shared.T + terms @ compiled.varying_sums


def share_outside(regions: Regions, y: np.ndarray, distance: float) -> float:
    """The share of samples whose `y` breaks a constraint by over a standardised `distance`."""
    chunks = [violations(chunk, y[samples])[1] > distance for samples, chunk in regions.chunks()]
    return float(np.concatenate([outside.any(axis=1) for outside in chunks]).mean())


def audit(batches: Sequence[tuple[Regions, np.ndarray]], barrier: float) -> list[dict[str, Any]]:
    """For each rule, its worst violation and the share of feasible samples in which it binds.

    A constraint binds where its multiplier is at least its slack, and so within `√barrier` of its
    bound. Each row of a small matrix gets a line of its own.
    """
    compiled = batches[0][0].compiled
    bounded = np.isfinite(compiled.lower) | np.isfinite(compiled.upper)
    lines: list[tuple[str, slice]] = []
    for index, (rule, part) in enumerate(zip(compiled.stated, compiled.parts, strict=False)):
        rows = range(len(compiled))[part.constraints]
        if isinstance(rule, str):
            lines.append((rule, part.constraints))
        elif len(rows) > _MAX_LINES:
            lines.append((f"constraint {index}, of {len(rows):,} rows", part.constraints))
        else:
            shown = [row for row in rows if bounded[row] or len(part.inputs)]
            lines += [(label_of(compiled, row), slice(row, row + 1)) for row in shown]
    worst, binding = np.zeros((2, len(lines)))
    feasible = 0
    for regions, y in batches:
        for samples, chunk in regions.chunks():
            solved = np.isfinite(y[samples]).all(axis=1)
            excess, distance = violations(chunk[solved], y[samples][solved])
            binds = distance >= -np.sqrt(barrier) - 1e-9
            feasible += len(excess)
            for line, (_, constraints) in enumerate(lines):
                worst[line] = excess[:, constraints].max(initial=worst[line])
                binding[line] += binds[:, constraints].any(axis=1).sum()
    return [
        {"constraint": label, "worst_violation": abs(float(most)), "binding": float(share)}
        for (label, _), most, share in zip(lines, worst, binding / max(feasible, 1), strict=True)
    ]


def describe_conflict(regions: Regions, sample: int, multipliers: np.ndarray) -> str:
    """Why the region of a `sample` is empty. The `multipliers` are the solver's proof of that."""
    compiled = regions.compiled
    region = regions[sample : sample + 1]
    assert region.places is not None
    where = f"{regions.row_word} {region.places[0]}"
    lower, upper, _ = region.bounds()
    if len(undefined := np.flatnonzero(np.isnan(lower) | np.isnan(upper))):
        label = label_of(compiled, undefined[0])
        inputs = compiled.parts[_rule_of(compiled, undefined[0])].inputs
        if len(empty := inputs[np.isnan(dense(region.inputs)[0, inputs])]):
            name = compiled.inputs.name(compiled.columns[empty[0]])
            return f"{where}, where {name!r} is empty and {label!r} needs it"
        return f"{where}, where {label!r} divides by zero, overflows or has no real value"
    involved = np.flatnonzero(multipliers)
    if compiled.curved[involved].any():
        # A proof with products may rest on any linear equality, even one without a multiplier.
        is_plane = (lower == upper).ravel() & ~compiled.curved
        involved = np.r_[involved, np.flatnonzero(is_plane & (multipliers == 0))]
    if len(involved) > _MAX_LINES:
        # Known values are the likeliest cause, so they must not be cut off.
        is_rule = involved < compiled.parts[-1].constraints.start
        involved = involved[np.argsort(is_rule, kind="stable")]
    labels = dict.fromkeys(label_of(compiled, row) for row in involved[:_MAX_LINES])
    more = f"; and {len(involved) - _MAX_LINES:,} more" if len(involved) > _MAX_LINES else ""
    return f"{where}, where these cannot all hold: {'; '.join(labels)}{more}"


def _rule_of(compiled: CompiledConstraints, row: int) -> int:
    return next(index for index, part in enumerate(compiled.parts) if row < part.constraints.stop)


def label_of(compiled: CompiledConstraints, row: int) -> str:
    """The constraint in a `row` of the matrix, as a user would recognise it."""
    index = _rule_of(compiled, row)
    part = compiled.parts[index]
    place = row - part.constraints.start
    if index == len(compiled.stated):
        return f"the known value of {quoted(compiled.targets.name(place))}"
    if isinstance(rule := compiled.stated[index], str):
        return rule
    entries = compiled.matrix[[row]]
    lower, upper = compiled.lower[row], compiled.upper[row]
    is_sum = lower == upper == 0 and sorted(entries.data) == [-1] * (entries.nnz - 1) + [1]
    if is_sum and entries.nnz > _MAX_TERMS_SHOWN:
        whole = compiled.targets.name(entries.indices[entries.data.argmax()])
        return f"{quoted(whole)} == the sum of its {entries.nnz - 1:,} parts"
    if len(part.inputs) or not 0 < entries.nnz <= _MAX_TERMS_SHOWN:
        return f"row {place} of constraint {index}"
    total = " + ".join(
        ("" if weight == 1 else f"{weight:g} * ") + quoted(compiled.targets.name(target))
        for weight, target in zip(entries.data, entries.indices, strict=True)
    ).replace("+ -", "- ")
    if lower == upper:
        return f"{total} == {upper:g}"
    if upper == np.inf:
        return f"{total} >= {lower:g}"
    return f"{total} <= {upper:g}" if lower == -np.inf else f"{lower:g} <= {total} <= {upper:g}"
