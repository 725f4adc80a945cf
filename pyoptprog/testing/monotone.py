"""The check that predictions move only one way with a column."""

from functools import partial
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from pyoptprog.constraints.columns import Columns
from pyoptprog.data.monotone import column_signs
from pyoptprog.data.samples import Samples
from pyoptprog.engines.arrays import check_inputs
from pyoptprog.estimators.inputs import input_columns, read_inputs
from pyoptprog.estimators.sweeps import sweep
from pyoptprog.programs import validation
from pyoptprog.testing.checks import Subject, is_model, solve_quietly

_POINTS_INSIDE = 17
_POINTS_OUTSIDE = 12
_SAMPLES_AT_ONCE = 256
# An error bound leaves out the rounding of the result, which is taken to be so many `eps` of it.
_ROUNDINGS = 8


def check_monotone(
    subject: Subject, *arguments: Any, monotonic_cst: Any = None, reach: float = 1e6
) -> None:
    """Require that no prediction moves against `monotonic_cst`, by default the model's own.

    Call it as `check_monotone(model, X)`, or with `(program, params, X)` and a `monotonic_cst`. In
    each sample, each monotone column takes values across its range in `X`, and out to `reach` times
    that range. Two predictions may be out of order by no more than their error bounds.
    """
    __tracebackhide__ = True
    validation.check_number("reach", reach, zero=True)
    model: Any = subject if is_model(subject, arguments) else None
    if model is None:
        samples = Samples(check_inputs(arguments[1]))
        columns = Columns("x", samples.shape[1])
    else:
        samples, columns = read_inputs(model, arguments[0]), input_columns(model)
    own = model.monotonic_cst_ if model is not None and monotonic_cst is None else {}
    if not (signs := own or column_signs(monotonic_cst, columns)):
        raise ValueError("no column is monotone: pass monotonic_cst, to the model or to this check")
    if samples.table is None and getattr(model, "table_", None) is not None:
        raise ValueError("the model encodes a table: pass the table, and not its encoding")

    for name, sign in signs.items():
        column = (
            name if samples.table else (columns.find_exact(name) or columns.find_numbered(name))[0]
        )
        for start in range(0, samples.shape[0], _SAMPLES_AT_ONCE):
            some = samples[start : start + _SAMPLES_AT_ONCE]
            values, copies = sweep(some, column, partial(_grid, reach=reach))
            if len(values) < 2:
                continue
            predicted, errors = _predictions(subject, arguments[:-1], copies)
            shape = len(values), some.shape[0], -1
            predicted, errors = predicted.reshape(shape), errors.reshape(shape)
            # The true prediction has reached this much, at the least, by each value.
            reached = np.fmax.accumulate(sign * predicted - errors)
            if len(wrong := np.argwhere(sign * predicted + errors < reached)):
                at, row, k = wrong[0]
                before = np.nanargmax((sign * predicted - errors)[:at, row, k])
                raise AssertionError(
                    f"the prediction of row {start + row} {'falls' if sign > 0 else 'rises'} from "
                    f"{predicted[before, row, k]:.9g} to {predicted[at, row, k]:.9g} as {name!r} "
                    f"rises from {values[before]} to {values[at]}"
                )


def _grid(numbers: np.ndarray, reach: float) -> np.ndarray:
    """Quantiles of the `numbers`, even steps across their range, and growing steps beyond it."""
    low, high = numbers.min(), numbers.max()
    shares = np.linspace(0, 1, _POINTS_INSIDE)
    width = high - low or abs(high) or 1
    beyond = reach * width * np.geomspace(1e-2 / max(reach, 1), 1, _POINTS_OUTSIDE)
    inside = np.r_[np.quantile(numbers, shares), low + shares * (high - low)]
    return np.unique(np.r_[low - beyond, inside, high + beyond])


def _predictions(subject: Any, params: tuple, samples: Samples) -> tuple[np.ndarray, np.ndarray]:
    """The predictions that should be monotone, and a bound on the error of each."""
    if params:
        solution = solve_quietly(subject, *params, samples.X)
    else:
        solution = subject.solve_quietly(samples)
    # Without a bound, a result must be in order as it is.
    bound = np.nan_to_num(solution.error_bound, posinf=0)[:, None]
    rounding = _ROUNDINGS * np.finfo(solution.objective.dtype).eps
    if not is_classifier(subject):
        return solution.y, bound + rounding * abs(solution.y)
    loss = subject.loss_
    ordered = loss.rising_directions() > 0
    # A probability moves by less than the logits do, once they are divided by the temperature.
    chances = loss.predict(solution.y)[:, ordered]
    return chances, bound / loss.temperature + rounding * chances
