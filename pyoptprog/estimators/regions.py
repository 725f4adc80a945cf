"""Binding constraints to what users pass to an estimator: a matrix or a table, and `known`."""

from dataclasses import replace
from typing import Any

import numpy as np

from pyoptprog.constraints.columns import Columns
from pyoptprog.constraints.compiled import CompiledConstraints, Regions, check_known
from pyoptprog.constraints.rounding_errors import DOUBLE, column_eps, eps_of
from pyoptprog.data.samples import Samples
from pyoptprog.names import column_names, locate


def bind_samples(compiled: CompiledConstraints, samples: Samples, known: Any = None) -> Regions:
    """The feasible region of each of the `samples`, with the outputs that are `known`."""
    eps: Any = DOUBLE
    if compiled.reads_table:
        inputs, dtypes = samples.raw_numbers([*map(compiled.inputs.name, compiled.columns)])
        eps = [*map(eps_of, dtypes)]
    elif len(compiled.columns):
        inputs, eps = samples.matrix(), column_eps(samples.given)
    else:
        inputs = np.empty((samples.shape[0], 0))
    regions = bind_by_name(compiled, inputs, known, eps)
    if samples.table is None:
        return regions
    return replace(regions, places=samples.table.places, row_word=samples.table.row_word)


def bind_by_name(
    compiled: CompiledConstraints, inputs: Any, known: Any, input_eps: Any = DOUBLE
) -> Regions:
    """`compiled.bind`, where `known` may be a table that names some of the targets."""
    if known is None:
        return compiled.bind(inputs, None, input_eps)
    values = _arranged(known, inputs.shape[0], compiled.targets)
    return compiled.bind(inputs, values, input_eps, column_eps(known).max(initial=0))


def _arranged(known: Any, count: int, targets: Columns) -> Any:
    """`known` with a column for each target, in their order, if both have names."""
    names, outputs = column_names(known), targets.count or 0
    if hasattr(type(known), "to_pandas"):
        known = known.to_pandas()
    if hasattr(known, "iloc"):
        known = known.astype(object).where(known.notna(), np.nan)
    if not names or not (targets.names or all(map(targets.find_numbered, names))):
        return known
    # Targets without names of their own are y0, y1 and so on, as in constraints.
    target_names = [*map(targets.name, range(outputs))]
    places = locate(names, target_names, "known can hold only targets, and the list of targets")
    values = np.full((count, outputs), np.nan)
    values[:, places] = check_known(known, (count, len(names)))
    return values
