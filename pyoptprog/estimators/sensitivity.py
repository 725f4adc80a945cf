"""The derivatives of a fitted model's predictions in its inputs, by one reverse pass an output."""

from dataclasses import replace

import numpy as np

from pyoptprog.constraints.blocks import SampleBounds
from pyoptprog.constraints.compiled import Regions
from pyoptprog.constraints.intervals import Intervals
from pyoptprog.data.samples import Samples
from pyoptprog.engines.arrays import Inputs
from pyoptprog.engines.solution import Failures, clipped, warn_wrong_gradients
from pyoptprog.estimators.similar_rows import SizeRange, pull_resizing
from pyoptprog.names import locate
from pyoptprog.training.model import Model

_VALUES_AT_ONCE = 2**22


def sensitivities(
    model: Model,
    samples: Samples,
    X: Inputs,
    regions: Regions | None,
    bounds: Regions | None,
    ranges: list[SizeRange],
) -> np.ndarray:
    """The derivatives by sample, prediction, and column of the raw table or else of `X`.

    The program is solved within `regions`, and predictions are clipped to `bounds`. The `samples`
    were brought into the `ranges` of sizes.
    """
    program = model.program
    X = X.astype(float, copy=False)
    count, width = X.shape
    params = program.check_params(model.state.params, width, X.dtype)
    outputs = program.sizes(params)[1]
    engine = program.engine(params, regions)
    table = samples.table
    rules = regions or bounds
    columns, raw_names = rules.compiled.columns if rules else np.zeros(0, int), []
    if rules and rules.compiled.tabular and table is not None:
        raw_names = [*map(rules.compiled.inputs.name, columns)]
        columns = np.array(locate(raw_names, table.names), int)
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
        # These come through the constraints, and those in `dX` through the energy.
        d_rules = np.zeros((outputs, len(y), len(columns)))
        for k in range(outputs):
            dY = model.loss.prediction_gradient(y, k)
            if bounds:
                dY *= solution.y[:, [k]] == predicted[:, [k]]
            elif own_regions:
                dY *= own_regions.target_units()
            failed[chunk] |= engine.pullback(
                params, inputs, own_regions, solution._states, dY, {}, dX[k], d_raw=d_rules[k]
            )
            if bounds:
                d_rules[k] = intervals.pullback(predicted, k)
            elif own_regions and own_regions.compiled.row_scale:
                unmoved = SampleBounds(*map(np.zeros_like, own_regions.bounds()))
                d_units = predicted * (np.arange(outputs) == k)
                d_rules[k] += own_regions.pullback(unmoved, d_units)[0]
        if raw_names:
            dX = _in_raw_columns(samples, chunk, dX, raw_names)
        if own_regions:
            pull_resizing(dX, columns, own_regions, ranges)
        dX[..., columns] += d_rules
        if not raw_names:
            dX = _in_raw_columns(samples, chunk, dX, [])
        result[chunk] = np.where(np.isnan(solution.y[:, :1, None]), np.nan, dX.swapaxes(0, 1))
    failures.warn(stacklevel=4)
    warn_wrong_gradients(failed)
    return result


def _in_raw_columns(samples: Samples, chunk: slice, dX: np.ndarray, read: list[str]) -> np.ndarray:
    """Gradients in the columns of any raw table, of which constraints `read` some."""
    if samples.table is None or samples.encoding is None:
        return dX
    return samples.encoding.pull(samples.table.take(chunk), dX, read)
