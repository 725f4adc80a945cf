"""The derivatives of a fitted model's predictions in its inputs, by one reverse pass an output."""

from dataclasses import replace

import numpy as np

from pyoptprog.constraints.compiled import Regions
from pyoptprog.constraints.intervals import Intervals
from pyoptprog.data.samples import Samples
from pyoptprog.engines.arrays import Inputs
from pyoptprog.engines.solution import Failures, clipped, warn_wrong_gradients
from pyoptprog.training.model import Model

_VALUES_AT_ONCE = 2**22


def sensitivities(
    model: Model, samples: Samples, X: Inputs, regions: Regions | None, bounds: Regions | None
) -> np.ndarray:
    """The derivatives by sample, prediction, and column of the raw table or else of `X`.

    The program is solved within `regions`, and predictions are clipped to `bounds`.
    """
    program = model.program
    X = X.astype(float, copy=False)
    count, width = X.shape
    params = program.check_params(model.state.params, width, X.dtype)
    outputs = program.sizes(params)[1]
    engine = program.engine(params, regions)
    table, encoding = samples.table, samples.encoding
    raw_names = []
    if (rules := regions or bounds) and rules.compiled.tabular:
        raw_names = [*map(rules.compiled.inputs.name, rules.compiled.columns)]
    result = np.empty((count, outputs, width if table is None else len(table.names)))
    failures = Failures()
    failed = np.zeros(count, bool)
    step = max(_VALUES_AT_ONCE // (outputs * width + sum(engine.state_widths)), 1)
    for start in range(0, count, step):
        chunk = slice(start, start + step)
        inputs, own_regions = X[chunk], regions and regions[chunk]
        solution = program.solve_checked(params, inputs, own_regions, None)
        y = np.nan_to_num(solution.y)
        predicted = model.loss.predict(y)
        if bounds:
            intervals = Intervals(bounds[chunk], model.loss.least)
            solution = clipped(replace(solution, y=predicted), intervals)
        failures = failures.joined(Failures.of(solution))
        dX = np.zeros((outputs, len(y), width))
        d_raw = np.zeros((outputs, len(y), len(raw_names)))
        for k in range(outputs):
            dY = model.loss.prediction_gradient(y, k)
            if bounds:
                dY *= solution.y[:, [k]] == predicted[:, [k]]
            failed[chunk] |= engine.pullback(
                params, inputs, own_regions, solution._states, dY, {}, dX[k], d_raw=d_raw[k]
            )
            if bounds and bounds.compiled.tabular:
                d_raw[k] = intervals.pullback(predicted, k)
            elif bounds:
                dX[k][:, bounds.compiled.columns] += intervals.pullback(predicted, k)
        if table is not None and encoding is not None:
            direct = dict(zip(raw_names, np.moveaxis(d_raw, 2, 0), strict=True))
            dX = encoding.pull(table.take(chunk), dX, direct)
        result[chunk] = np.where(np.isnan(solution.y[:, :1, None]), np.nan, dX.swapaxes(0, 1))
    failures.warn(stacklevel=4)
    warn_wrong_gradients(failed)
    return result
