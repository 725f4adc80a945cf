"""Time the prediction of one row, beside LightGBM's. It needs the extra `pyoptprog[benchmark]`.

The table has 15 columns of numbers and 5 of categories, and three targets under four rules.
LightGBM has a default model for each target. The array has the 15 numbers, and no rules. Each
repeat times every contender in turn on the same 200 rows, one at a time.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd

import pyoptprog as op
from pyoptprog import runtime

RULES = [
    "top + middle + bottom == feed",
    "0 <= top <= 0.8 * capacity",
    "middle >= 0",
    "bottom >= 0",
]
ROWS = 200
RATIOS = [
    ("table, Julia", "table, LightGBM"),
    ("table, NumPy", "table, LightGBM"),
    ("array, Julia", "array, the call into Julia alone"),
]

Contender = tuple[Callable[[Any], Any], list[Any]]
"""A function, and its argument for each row."""


def plant(rows: int, seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(rows, 13))).add_prefix("sensor")
    X["feed"], X["capacity"] = rng.uniform(20, 120, rows), rng.uniform(30, 90, rows)
    for place, count in enumerate((2, 3, 5, 8, 20)):
        kinds = [f"kind{kind}" for kind in range(count)]
        X[f"setting{place}"] = pd.Categorical(rng.choice(kinds, rows), kinds)
    logits = X[["sensor0", "sensor1", "sensor2"]].to_numpy() + rng.normal(0, 0.1, (rows, 3))
    logits[:, 0] += X["setting1"].cat.codes
    shares = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    top = np.minimum(shares[:, 0] * X["feed"], 0.8 * X["capacity"])
    middle = shares[:, 1] * X["feed"]
    return X, pd.DataFrame({"top": top, "middle": middle, "bottom": X["feed"] - top - middle})


def contenders() -> dict[str, Contender]:
    from lightgbm import LGBMRegressor

    X, Y = plant(5000, 0)
    new = plant(ROWS, 1)[0]
    frames = [new.iloc[[row]] for row in range(ROWS)]
    program = op.TermSum(100, quadratic_rows=10, constraints=RULES)
    table = op.ProgramRegressor(program, encode=True, trials=False, random_state=0).fit(X, Y)
    with tempfile.TemporaryDirectory() as folder:
        table.save(Path(folder, "model.npz"))
        on_numpy = op.load(Path(folder, "model.npz"), engine="numpy")
    trees = [LGBMRegressor(verbose=-1).fit(X, Y[name]) for name in Y]

    numbers = X.select_dtypes("number").to_numpy()
    arrays = [frame.select_dtypes("number").to_numpy().copy() for frame in frames]
    array = op.ProgramRegressor(calibrate=False, random_state=0).fit(numbers, Y.to_numpy())
    with mock.patch.object(runtime, "call", wraps=runtime.call) as spy:
        for row in arrays:
            array.predict(row)
    requests = [call.args[1] for call in spy.call_args_list if call.args[0] == "Calls.solve"]
    return {
        "table, Julia": (table.predict, frames),
        "table, NumPy": (on_numpy.predict, frames),
        "table, LightGBM": (lambda frame: [each.predict(frame) for each in trees], frames),
        "array, Julia": (array.predict, arrays),
        "array, the call into Julia alone": (lambda r: runtime.call("Calls.solve", r), requests),
    }


def seconds(function: Callable[[Any], Any], arguments: list[Any]) -> float:
    began = time.perf_counter()
    for argument in arguments:
        function(argument)
    return (time.perf_counter() - began) / len(arguments)


def spread(values: Any, digits: int) -> str:
    low, middle, high = np.quantile(values, [0, 0.5, 1])
    return f"{middle:,.{digits}f} ({low:,.{digits}f} to {high:,.{digits}f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=7)
    repeats = parser.parse_args().repeats
    timed = contenders()
    runs = [{name: seconds(*each) for name, each in timed.items()} for _ in range(repeats + 1)]
    times = pd.DataFrame(runs[1:])
    for name in times:
        print(f"{name:<34} {spread(1e6 * times[name], 0)} µs")
    for ours, theirs in RATIOS:
        print(f"{ours} over {theirs}: {spread(times[ours] / times[theirs], 2)}")


if __name__ == "__main__":
    main()
