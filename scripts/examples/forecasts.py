"""Reconcile a forecasting library's long table, with a fan of scenarios for each series.

    python scripts/examples/forecasts.py [fan.png]

The tables have the columns that statsforecast and its relatives use: `unique_id`, `ds`, the actual
`y`, and one for each model. The sales here are simulated.
"""

import sys

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.optimize import Bounds

import pyoptprog as op

SHOPS = ["north", "south", "kiosk"]
S = pd.DataFrame(np.r_[np.ones((1, 3)), np.eye(3)], index=["total", *SHOPS], columns=SHOPS)
PERCENTS = (5, 25, 50, 75, 95)


def simulate(seed: int = 0) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The long tables of a back-test over eight years, and of the next year's forecasts."""
    rng = np.random.default_rng(seed)
    months = pd.date_range("2016-01", periods=108, freq="MS", name="ds")
    means = np.outer(1 + 0.5 * np.sin(np.arange(108) * np.pi / 6), [60, 40, 2]) @ S.T.to_numpy()
    sales = rng.poisson(means[:, 1:] * rng.lognormal(0, 0.1, (108, 1))) @ S.T.to_numpy()
    columns = {"y": sales, "model": means + 0.7 * np.sqrt(means) * rng.normal(size=means.shape)}
    index = pd.MultiIndex.from_product([months, S.index], names=["ds", "unique_id"])
    table = pd.DataFrame(
        {name: each.ravel() for name, each in columns.items()}, index
    ).reset_index()
    is_past = table["ds"] < months[-12]
    return table[is_past], table[~is_past].drop(columns="y")


def reconcile(past: pd.DataFrame, future: pd.DataFrame) -> pd.DataFrame:
    """`future`, with a reconciled forecast and its quantiles beside the model's own."""

    def wide(table: pd.DataFrame, values: str) -> pd.DataFrame:
        return table.pivot(index="ds", columns="unique_id", values=values)

    reconciler = op.Reconciler([op.hierarchy(S), Bounds(0, np.inf)])
    reconciler.fit(wide(past, "model"), wide(past, "y"))
    forecasts = wide(future, "model")
    scenarios = reconciler.sample(forecasts, 500, random_state=0)
    results = {"reconciled": reconciler.predict(forecasts)}
    results |= {f"q{percent}": np.percentile(scenarios, percent, axis=1) for percent in PERCENTS}
    index = pd.MultiIndex.from_product([forecasts.index, forecasts.columns])
    long = pd.DataFrame({name: values.ravel() for name, values in results.items()}, index)
    return future.join(long, on=["ds", "unique_id"])


def plot_fans(past: pd.DataFrame, result: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(10, 6), layout="constrained")
    for axes, name in zip(figure.subplots(2, 2).flat, S.index, strict=True):
        before, after = (table[table["unique_id"] == name] for table in (past, result))
        axes.plot(before["ds"][-24:], before["y"][-24:], color="black", label="sales")
        axes.plot(after["ds"], after["reconciled"], color="C0", label="forecast")
        for low, high, label in ("q5", "q95", "90% and 50%"), ("q25", "q75", "_inner"):
            axes.fill_between("ds", low, high, data=after, color="C0", alpha=0.2, label=label)
        axes.set_title(name)
    figure.axes[0].legend()
    figure.autofmt_xdate()
    return figure


if __name__ == "__main__":
    history, next_year = simulate()
    reconciled = reconcile(history, next_year)
    print(reconciled.head(8).to_string(index=False, float_format="{:.1f}".format))
    plot_fans(history, reconciled).savefig(sys.argv[1] if len(sys.argv) > 1 else "fan.png")
