"""What the regressors share under constraints: the rows' regions, known outputs and the score."""

from dataclasses import replace
from typing import Any

import numpy as np

from pyoptprog.constraints.precision import column_eps, eps_of, matrix_eps
from pyoptprog.constraints.regions import Regions, check_known
from pyoptprog.constraints.rules import Rules
from pyoptprog.constraints.text import Columns
from pyoptprog.data.matrices import Encoded
from pyoptprog.names import column_names, locate


def regions_of(
    rules: Rules, X: Any, source: Encoded | None, known: Any, eps: np.ndarray | None = None
) -> Regions:
    """The feasible region of each sample in the matrix `X`, with the outputs that are `known`.

    `X` came from `source` unless that is None. `eps` is the `column_eps` of what the user passed,
    if that has been converted to `X`.
    """
    table = None if source is None else source.table
    missing = source.encoding.missing if source is not None and source.encoding else ()
    if not rules.tabular:
        inputs = X[:, rules.columns].astype(float)
        eps = matrix_eps(X, eps)[rules.columns]
    else:
        inputs, eps = np.empty((X.shape[0], len(rules.columns))), np.empty(len(rules.columns))
        if len(rules.columns):
            if table is None:
                raise ValueError(
                    "the constraints read raw columns: pass the table, not its encoding"
                )
            for place, cells in enumerate(
                table.columns(map(rules.inputs.name, rules.columns), missing)
            ):
                inputs[:, place], eps[place] = cells.numbers(), eps_of(cells.values.dtype)
    regions = with_known(Regions(rules, inputs, input_eps=eps), known)
    if table is None:
        return regions
    return replace(regions, places=table.places, row_word=table.row_word)


def with_known(regions: Regions, known: Any) -> Regions:
    """`regions`, in which the outputs that the user gave as `known` are fixed."""
    if known is None:
        return regions
    values = _known_values(known, len(regions), regions.rules.targets)
    return replace(regions, known=values, known_eps=column_eps(known).max(initial=0))


def _known_values(known: Any, rows: int, targets: Columns) -> np.ndarray:
    """`known`, checked. A table goes by the targets' names, and may leave some out."""
    names, shape = column_names(known), (rows, targets.count or 0)
    known = known.to_pandas() if hasattr(type(known), "to_pandas") else known
    if hasattr(known, "iloc"):
        known = known.astype(object).where(known.notna(), np.nan)
    if names and not targets.names and all(map(targets.numbered, names)):
        # Targets without names of their own are y0, y1 and so on, as in constraints.
        targets = replace(targets, names=tuple(map(targets.name, range(shape[1]))))
    if not (names and targets.names):
        return check_known(known, shape)
    values = np.full(shape, np.nan)
    places = locate(names, targets.names, "known can hold only targets, and the list of targets")
    values[:, places] = check_known(known, (rows, len(names)))
    return values
