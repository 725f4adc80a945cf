"""The derivatives of a fitted model's predictions in its inputs, by one reverse pass an output."""

from collections.abc import Callable
from typing import Any

import numpy as np

from pyoptprog.constraints.regions import Regions
from pyoptprog.data.matrices import Encoded
from pyoptprog.engines.arrays import Inputs, Params
from pyoptprog.engines.solution import Failures, warn_doubtful
from pyoptprog.programs.base import Program

Cotangent = Callable[[np.ndarray, int], np.ndarray]
"""For the program's outputs and the number of a prediction, the latter's gradient in the former."""

_VALUES_AT_ONCE = 2**22


def sensitivities(
    program: Program,
    params: Params,
    X: Inputs,
    regions: Regions | None,
    source: Encoded | None,
    cotangent: Cotangent,
) -> np.ndarray:
    """By rows, outputs, and the columns of `source`'s table, or else of `X`."""
    X = X.astype(float, copy=False)
    params, engine = program.check_params(params, X.shape[1], X.dtype), program.engine()
    (count, width), outputs = X.shape, program.sizes(params)[1]
    table = None if source is None else source.table
    result = np.empty((count, outputs, width if table is None else len(table.names)))
    rules = regions.rules if regions else None
    limited = list(map(rules.inputs.name, rules.columns)) if rules and rules.tabular else []
    states = sum(program.state_widths(params))
    step = max(_VALUES_AT_ONCE // (outputs * width + states), 1)
    failures, doubtful = Failures(), np.zeros(count, bool)
    for start in range(0, count, step):
        rows = slice(start, start + step)
        inputs, own = X[rows], regions and regions[rows]
        solution = program.solve_checked(params, inputs, own, None)
        failures, y = failures.joined(Failures.of(solution)), solution.y
        dX, d_raw = (np.zeros((outputs, len(y), size)) for size in (width, len(limited)))
        finite = np.nan_to_num(y)
        for k in range(outputs):
            dY = cotangent(finite, k)
            doubtful[rows] |= engine.pullback(
                params, inputs, own, solution._states, dY, {}, dX[k], d_raw=d_raw[k]
            )
        if source is not None and table is not None:
            direct: dict[str, Any] = dict(zip(limited, np.moveaxis(d_raw, 2, 0), strict=True))
            dX = source.encoding.pull(table.take(rows), dX, direct)
        result[rows] = np.where(np.isnan(y[:, :1, None]), np.nan, dX.swapaxes(0, 1))
    failures.warn(stacklevel=4)
    warn_doubtful(doubtful)
    return result
