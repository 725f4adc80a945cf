"""The derivatives of a fitted model's predictions in its inputs, by one reverse pass an output."""

import numpy as np

from pyoptprog.constraints.compiled import Regions
from pyoptprog.data.samples import Samples
from pyoptprog.engines.arrays import Inputs
from pyoptprog.engines.solution import Failures, warn_wrong_gradients
from pyoptprog.training.model import Model

_VALUES_AT_ONCE = 2**22


def sensitivities(model: Model, samples: Samples, X: Inputs, regions: Regions | None) -> np.ndarray:
    """The derivatives by sample, prediction, and column of the raw table or else of `X`."""
    program = model.program
    X = X.astype(float, copy=False)
    count, width = X.shape
    params = program.check_params(model.state.params, width, X.dtype)
    outputs = program.sizes(params)[1]
    engine = program.engine(params, regions)
    table, encoding = samples.table, samples.encoding
    raw_names = []
    if regions and regions.compiled.tabular:
        raw_names = [*map(regions.compiled.inputs.name, regions.compiled.columns)]
    result = np.empty((count, outputs, width if table is None else len(table.names)))
    failures = Failures()
    failed = np.zeros(count, bool)
    step = max(_VALUES_AT_ONCE // (outputs * width + sum(engine.state_widths)), 1)
    for start in range(0, count, step):
        chunk = slice(start, start + step)
        inputs, own_regions = X[chunk], regions and regions[chunk]
        solution = program.solve_checked(params, inputs, own_regions, None)
        failures = failures.joined(Failures.of(solution))
        y = np.nan_to_num(solution.y)
        dX = np.zeros((outputs, len(y), width))
        d_raw = np.zeros((outputs, len(y), len(raw_names)))
        for k in range(outputs):
            dY = model.loss.prediction_gradient(y, k)
            failed[chunk] |= engine.pullback(
                params, inputs, own_regions, solution._states, dY, {}, dX[k], d_raw=d_raw[k]
            )
        if table is not None and encoding is not None:
            direct = dict(zip(raw_names, np.moveaxis(d_raw, 2, 0), strict=True))
            dX = encoding.pull(table.take(chunk), dX, direct)
        result[chunk] = np.where(np.isnan(solution.y[:, :1, None]), np.nan, dX.swapaxes(0, 1))
    failures.warn(stacklevel=4)
    warn_wrong_gradients(failed)
    return result
