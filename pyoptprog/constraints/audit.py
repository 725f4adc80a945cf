"""How a set of outputs stands to its constraints."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pyoptprog.constraints.regions import Regions

_MOST_LINES = 20


def share_outside(regions: Regions, y: np.ndarray, distance: float) -> float:
    """The share of the rows of `y` that lie more than a standardised `distance` beyond a limit."""
    blocks = [block.excess(y[rows])[1] > distance for rows, block in regions.blocks()]
    return float(np.concatenate([outside.any(axis=1) for outside in blocks]).mean())


def audit(batches: Sequence[tuple[Regions, np.ndarray]], barrier: float) -> list[dict[str, Any]]:
    """For each constraint, its worst violation and the share of feasible rows in which it binds.

    A limit binds where its multiplier is at least its slack, and so within `√barrier` of it. Each
    row of a small matrix counts as a constraint of its own.
    """
    rules, lines = batches[0][0].rules, list[tuple[str, slice]]()
    for index, part in enumerate(rules.parts[: len(rules.stated)]):
        rows = range(len(rules))[part.limits]
        if isinstance(part.stated, str):
            lines.append((part.stated, part.limits))
        elif len(rows) > _MOST_LINES:
            lines.append((f"constraint {index}, of {len(rows):,} limits", part.limits))
        else:
            limited = np.isfinite(rules.lower) | np.isfinite(rules.upper) | bool(len(part.places))
            lines += [(rules.label(row), slice(row, row + 1)) for row in rows if limited[row]]
    worst, binding, feasible = np.zeros(len(lines)), np.zeros(len(lines)), 0
    for regions, y in batches:
        for block, some in regions.blocks():
            solved = np.isfinite(y[block]).all(axis=1)
            excess, distance = some[solved].excess(y[block][solved])
            close, feasible = distance >= -np.sqrt(barrier) - 1e-9, feasible + len(excess)
            for place, (_, limits) in enumerate(lines):
                worst[place] = excess[:, limits].max(initial=worst[place])
                binding[place] += close[:, limits].any(axis=1).sum()
    return [
        {"constraint": label, "worst_violation": abs(float(most)), "binding": float(count)}
        for (label, _), most, count in zip(lines, worst, binding / max(feasible, 1), strict=True)
    ]
