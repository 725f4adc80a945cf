"""Making a fitted regressor go on straight where a table's number leaves its training range.

Training says nothing about that region, and a program's terms would bend there in any way. So each
column of numbers has two trend inputs, which are 0 inside the range. Their weights are fitted after
training, on invented rows, and change no prediction inside the range.

An invented row is a training row with one number moved beyond an end of its range. Its target
continues the model's own outputs for that row, from their value at the end. The slope is the
gentler of their least-squares slopes over the outer half and the outer quarter of the range, and 0
if those differ in sign, so that a curve which has levelled off stays level. Constraints play no
part in this, and hold for the predictions as they always do.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import optimize, sparse

from pyoptprog.engines.arrays import Inputs, Params
from pyoptprog.programs.base import Program

# The invented rows of each trend input. Many inputs get fewer each, to bound the time.
_MOST_ROWS, _LEAST_ROWS, _ROWS_IN_ALL = 64, 8, 1024
# The slope is that of so many points of the outer half, and the rows lie so many halves beyond it.
_POINTS = 9
_NEAREST, _FURTHEST = 0.25, 16
_ITERATIONS = 60


class _Trend(NamedTuple):
    """A trend input, at `place` among all inputs. Its column has the `code` and the `span`.

    The outer half of the range runs from `start` to `end`.
    """

    place: int
    code: Any
    span: slice
    start: float
    end: float

    def moved(self, rows: sparse.csr_array, halves: np.ndarray) -> sparse.csr_array:
        """`rows`, each with the number that lies so many `halves` beyond the end."""
        inputs = np.empty((len(halves), self.code.width), rows.dtype)
        self.code.block(self.end + halves * (self.end - self.start)).write(inputs)
        parts = [rows[:, : self.span.start], sparse.csr_array(inputs), rows[:, self.span.stop :]]
        return sparse.hstack(parts, "csr")


def fit_trends(
    program: Program, params: Params, encoding: Any, X: Inputs, rows: np.ndarray
) -> None:
    """Set the weights of the trend inputs in `params`, which were trained on the `rows` of `X`."""
    prefix, _ = program.layers()[0]
    trends = _trends(encoding)
    # Only a native program is known to see its inputs through the matrix B.
    if not trends or not all(layer.native for _, layer in program.layers()):
        return
    count = min(max(_ROWS_IN_ALL // len(trends), _LEAST_ROWS), _MOST_ROWS)
    sample = sparse.csr_array(X[np.random.default_rng(0).choice(rows, count)])
    halves = np.geomspace(_NEAREST, _FURTHEST, count)
    invented = sparse.vstack([trend.moved(sample, halves) for trend in trends], "csr")
    targets = np.vstack([_targets(program, params, trend, sample, halves) for trend in trends])
    # An error counts in proportion to the distance, as one in the slope does.
    weights = np.tile(1 / (1 + halves) ** 2, len(trends))[:, None]

    name, places = f"{prefix}B", [trend.place for trend in trends]
    B, engine = params[name].copy("F"), program.engine()
    tried, gradient = params | {name: B}, np.empty_like(B)

    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        B[:, places] = values.reshape(len(B), -1)
        solution = program.solve_checked(tried, invented, None, None)
        errors = solution.y - targets
        if not np.isfinite(errors).all():
            return np.inf, np.zeros_like(values)
        dY = (weights * errors).astype(B.dtype)
        engine.pullback(tried, invented, None, solution._states, dY, {name: gradient}, None)
        return float((dY * errors).sum() / 2), gradient[:, places].ravel().astype(float)

    start, options = np.zeros(len(B) * len(places)), {"maxfun": _ITERATIONS}
    found = optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options=options)
    params[name][:, places] = found.x.reshape(len(B), -1)


def _trends(encoding: Any) -> list[_Trend]:
    trends = []
    for code, span in zip(encoding.columns, encoding.spans, strict=True):
        if getattr(code, "has_trends", False):
            ends = code.extent.low, code.extent.high
            for place, end in zip(code.trend_inputs, ends, strict=True):
                # Where the median is nearer to the end, the middle of the range may hold no rows.
                starts = [ends[0] + code.extent.width / 2]
                if abs(end - code.middle) > code.extent.width / 100:
                    starts.append(code.middle)
                start = min(starts, key=lambda start: abs(end - start))
                trends.append(_Trend(span.start + place, code, span, start, end))
    return trends


def _targets(
    program: Program, params: Params, trend: _Trend, rows: sparse.csr_array, halves: np.ndarray
) -> np.ndarray:
    """The outputs that `rows` should have, so many `halves` beyond the end of the range."""
    count, points = len(halves), np.linspace(-1, 0, _POINTS)
    inside = trend.moved(rows[np.tile(np.arange(count), _POINTS)], points.repeat(count))
    outputs = program.outputs(params, inside, None, None)[0].reshape(_POINTS, count, -1)
    half, quarter = (_slope(points[first:], outputs[first:]) for first in (0, _POINTS // 2))
    gentler = np.median([half, quarter, np.zeros_like(half)], axis=0)
    return outputs[-1] + halves[:, None] * gentler


def _slope(points: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    """The least-squares slope of `outputs`, whose first axis runs over the `points`."""
    centred = points - points.mean()
    return np.tensordot(centred / (centred @ centred), outputs, 1)
