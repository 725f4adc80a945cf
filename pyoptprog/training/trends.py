"""Making a fitted regressor go on straight where a table's number leaves its training range.

Training says nothing about that region, and a program's terms would bend there in any way. So each
column of numbers has two trend inputs, which are 0 inside the range. Their weights are fitted after
training, on invented samples, and change no prediction inside the range.

An invented sample is a training sample with one number moved beyond an end of its range. Its target
continues the model's own outputs for that sample, from their value at the end. The slope is the
gentler of their least-squares slopes over the outer half and the outer quarter of the range, and 0
if those differ in sign, so that a curve which has levelled off stays level.

If that slope is only `r` times the one over the inner half, with `r` between 0 and 0.8, the curve
is flattening. It then goes on as a logarithm does: `t` halves beyond the end, its slope is smaller
by the factor `1 + k t`, where `k = 1 - r / 0.8`.

Constraints play no part in this, and hold for the predictions as they always do. The weights of a
monotone column's trend inputs keep their signs, as its others do.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import optimize, sparse

from pyoptprog.data.encode.matrices import expanded
from pyoptprog.engines.arrays import Params
from pyoptprog.programs.base import Program
from pyoptprog.training.model import Model
from pyoptprog.training.signs import SignRule
from pyoptprog.training.training_set import TrainingSet

# The invented samples of each trend input. Many inputs get fewer each, to bound the time.
_MOST_SAMPLES, _LEAST_SAMPLES, _SAMPLES_IN_ALL = 64, 8, 1024
# Slopes are measured at these distances from the end of the range, in halves of that range.
_POINTS = np.linspace(-2, 0, 17)
# The invented samples lie between these distances.
_NEAREST, _FURTHEST = 0.25, 16
_ITERATIONS = 60
# The slopes of a line that was fitted to few or noisy samples differ by up to about this ratio.
_STRAIGHT = 0.8


class _Trend(NamedTuple):
    """A trend input, at `place` among all inputs. Its column has the `code` and the `span`.

    The outer half of the range runs from `start` to `end`.
    """

    place: int
    code: Any
    span: slice
    start: float
    end: float

    def inputs_at(self, halves: np.ndarray) -> np.ndarray:
        """The column's inputs, so many `halves` beyond the end."""
        inputs = np.empty((len(halves), self.code.width))
        self.code.block(self.end + halves * (self.end - self.start)).write(inputs)
        return inputs


def fit_trends(model: Model, data: TrainingSet) -> None:
    """Set the weights of the trend inputs of `model`, which was trained on `data`."""
    program, params = model.program.without_constraints(), model.state.params
    prefix, _ = program.layers()[0]
    trends = _trends(data.encoding)
    # Only a native program is known to see its inputs through the matrix B.
    if not trends or not all(layer.native for _, layer in program.layers()):
        return
    count = min(max(_SAMPLES_IN_ALL // len(trends), _LEAST_SAMPLES), _MOST_SAMPLES)
    samples = expanded(data.X[np.random.default_rng(0).choice(data.rows, count)])
    halves = np.geomspace(_NEAREST, _FURTHEST, count)
    name = f"{prefix}B"
    all_columns = samples @ params[name].T
    offsets, distances, targets = [], [], []
    for trend in trends:
        own = params[name][:, trend.span]
        others = all_columns - samples[:, trend.span] @ own.T
        moved = trend.inputs_at(halves)
        offsets.append(others + moved @ own.T)
        distances.append(moved[:, [trend.place - trend.span.start]])
        targets.append(_continued(_curves(program, params, name, trend, others), halves))
    # An error counts in proportion to the distance, as one in the slope does.
    weights = np.tile(1 / (1 + halves) ** 2, len(trends))[:, None]

    # Only the trend inputs' weights change, so one input for each sample stands for all the others.
    places = [trend.place for trend in trends]
    total, dtype = count * len(trends), samples.dtype
    invented = sparse.csr_array(
        sparse.hstack([sparse.eye_array(total), sparse.block_diag(distances)]), dtype=dtype
    )
    B = np.asfortranarray(np.vstack([*offsets, params[name][:, places].T]).T, dtype)
    free, wanted = slice(total, None), np.vstack(targets)
    gradient = np.empty_like(B)
    tried = params | {name: B}
    engine = program.engine(tried)

    last = None

    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal last
        B[:, free] = values.reshape(len(B), -1)
        solution = program.solve_checked(tried, invented, None, None, y0=last)
        errors = solution.y - wanted
        if not np.isfinite(errors).all():
            return np.inf, np.zeros_like(values)
        if all(layer.warm_starts for _, layer in program.layers()):
            last = solution
        dY = (weights * errors).astype(B.dtype)
        engine.pullback(tried, invented, None, solution._states, dY, {name: gradient}, None)
        return float((dY * errors).sum() / 2), gradient[:, free].ravel().astype(float)

    start = np.zeros(len(B) * len(places))
    bounds = None
    if data.directions is not None:
        signs = SignRule.of(program, model.loss, data.directions).of_columns(places).ravel()
        bounds = optimize.Bounds(np.where(signs > 0, 0, -np.inf), np.where(signs < 0, 0, np.inf))
    found = optimize.minimize(
        loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options={"maxfun": _ITERATIONS}
    )
    params[name][:, places] = found.x.reshape(len(B), -1)


def _trends(encoding: Any) -> list[_Trend]:
    """The lower and the upper trend input of each column that has them."""
    trends = []
    for code, span in zip(encoding.columns, encoding.spans, strict=True):
        if getattr(code, "has_trends", False):
            ends = code.extent.low, code.extent.high
            for place, end in zip(code.trend_inputs, ends, strict=True):
                # Where the median is nearer to the end, the middle of the range may be empty.
                starts = [ends[0] + code.extent.width / 2]
                if abs(end - code.middle) > code.extent.width / 100:
                    starts.append(code.middle)
                start = min(starts, key=lambda start: abs(end - start))
                trends.append(_Trend(span.start + place, code, span, start, end))
    return trends


def _curves(
    program: Program, params: Params, name: str, trend: _Trend, others: np.ndarray
) -> np.ndarray:
    """The outputs at each of the `_POINTS`, for samples whose other columns give these offsets."""
    count, dtype = len(others), others.dtype
    own = trend.inputs_at(_POINTS).repeat(count, axis=0)
    X = np.hstack([np.tile(np.eye(count), (len(_POINTS), 1)), own], dtype=dtype)
    B = np.asfortranarray(np.hstack([others.T, params[name][:, trend.span]]), dtype)
    outputs, _ = program.outputs(params | {name: B}, X, None, None)
    return outputs.reshape(len(_POINTS), count, -1)


def _continued(outputs: np.ndarray, halves: np.ndarray) -> np.ndarray:
    """What each sample's curve of `outputs` should be, so many `halves` beyond its end."""
    inner, outer, quarter = (_slope(outputs, *ends) for ends in [(-2, -1), (-1, 0), (-0.5, 0)])
    slope = np.median([outer, quarter, np.zeros_like(outer)], axis=0)
    flattens = (slope * inner > 0) & (abs(slope) < abs(inner))
    ratio = np.divide(slope, inner, out=np.ones_like(slope), where=flattens)
    # At this least value, the logarithm is a straight line but for rounding.
    k = np.maximum(1 - ratio / _STRAIGHT, 1e-12)
    return outputs[-1] + slope * np.log1p(k * halves[:, None]) / k


def _slope(outputs: np.ndarray, first: float, last: float) -> np.ndarray:
    """The least-squares slope of `outputs` over those of the `_POINTS` from `first` to `last`."""
    chosen = np.flatnonzero((first <= _POINTS) & (last >= _POINTS))
    centred = _POINTS[chosen] - _POINTS[chosen].mean()
    return np.tensordot(centred / (centred @ centred), outputs[chosen], 1)
