"""Reconcile three public hierarchies with `Reconciler` and with hierarchicalforecast's MinT.

    python scripts/benchmarks/reconciliation.py accuracy FOLDER [--validation] [--history ROWS]
    python scripts/benchmarks/reconciliation.py speed FOLDER
    python scripts/benchmarks/reconciliation.py growth
    python scripts/benchmarks/reconciliation.py regressors

FOLDER is `experiments/data` of the repository rshyamsundar/gluonts-hierarchical-ICML-2021. Every
method gets the same base forecasts and the same past ones, from statsforecast's AutoETS. That is
fitted up to the first origin, and filters the later data. `--cache DIR` keeps those forecasts.
`growth` simulates hierarchies, and needs neither the data nor the peers. It runs on Linux only.
`regressors` measures the coverage of their scenarios, on the tables of `constrained_problems.py`.
"""

import argparse
import multiprocessing
import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import constrained_problems
import numpy as np
import pandas as pd
from scipy import sparse
from scipy.optimize import Bounds
from sklearn.ensemble import HistGradientBoostingRegressor

import pyoptprog as op

SCENARIOS = 200
LEVELS = np.arange(1, 20) / 20
POSITIVE = Bounds(0, np.inf)


class Hierarchy(NamedTuple):
    """A set of series. Its last `origins` forecasts are reported, and as many before validate."""

    folder: str
    season: int
    horizon: int
    origins: int
    level_ends: tuple[int, ...]


HIERARCHIES = {
    "Tourism-L": Hierarchy("tourismlarge", 12, 12, 3, (1, 8, 35, 111, 115, 143, 251, 555)),
    "Traffic": Hierarchy("traffic", 7, 1, 28, (1, 3, 7, 207)),
    "Wiki2": Hierarchy("wiki2", 7, 1, 28, (1, 7, 25, 49, 199)),
}


class Origin(NamedTuple):
    """One-step forecasts of the `past`, the `forecasts` from here, and the values that came."""

    past: np.ndarray
    actuals: np.ndarray
    forecasts: np.ndarray
    outcomes: np.ndarray


def base_forecasts(Y: np.ndarray, hierarchy: Hierarchy) -> dict[str, np.ndarray]:
    from statsforecast.models import AutoETS

    horizon = hierarchy.horizon
    starts = range(len(Y) - 2 * hierarchy.origins * horizon, len(Y), horizon)
    past, forecasts = [], []
    for y in Y.T:
        model = AutoETS(hierarchy.season).fit(y[: starts[0]])
        # With fixed parameters, a one-step forecast does not depend on later values.
        past.append(model.forward(y, 1, fitted=True)["fitted"])
        if horizon == 1:
            forecasts.append(past[-1][starts[0] :, None])
        else:
            forecasts.append([model.forward(y[:start], horizon)["mean"] for start in starts])
    return {"past": np.stack(past, -1), "forecasts": np.stack(forecasts, -1)}


def read(hierarchy: Hierarchy, arguments: argparse.Namespace) -> tuple[np.ndarray, list[Origin]]:
    """The summing matrix, and the origins that were asked for."""
    folder = arguments.folder / hierarchy.folder
    S, Y = (
        pd.read_csv(folder / name, index_col=0).to_numpy(float)
        for name in ("agg_mat.csv", "data.csv")
    )
    kept = arguments.cache and arguments.cache / f"{hierarchy.folder}.npz"
    base = dict(np.load(kept)) if kept and kept.exists() else base_forecasts(Y, hierarchy)
    if kept:
        np.savez(kept, **base)
    origins = []
    for k, forecasts in enumerate(base["forecasts"]):
        start = len(Y) - (len(base["forecasts"]) - k) * hierarchy.horizon
        rows = slice(max(start - arguments.history, 0), start)
        outcomes = Y[start : start + hierarchy.horizon]
        origins.append(Origin(base["past"][rows], Y[rows], forecasts, outcomes))
    return S, origins[: hierarchy.origins] if arguments.validation else origins[hierarchy.origins :]


def mint(S: np.ndarray, origin: Origin, nonnegative: bool = False, **options: Any) -> Any:
    from hierarchicalforecast.methods import MinTrace

    past = {"y_insample": origin.actuals.T, "y_hat_insample": origin.past.T}
    method = MinTrace("mint_shrink", nonnegative)
    return (method.fit if options else method.fit_predict)(S, origin.forecasts.T, **past, **options)


def contenders(S: np.ndarray, origin: Origin) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Each method's name, point forecasts, and scenarios as `(rows, scenarios, series)`."""
    past, actuals, forecasts, _ = origin
    rng = np.random.default_rng(0)
    drawn = rng.integers(len(past), size=(len(forecasts), SCENARIOS))
    scenarios = forecasts[:, None] + (actuals - past)[drawn]
    yield "base forecasts", forecasts, scenarios
    bottom = S.shape[1]
    yield "bottom-up", forecasts[:, -bottom:] @ S.T, scenarios[..., -bottom:] @ S.T
    fitted = mint(S, origin, intervals_method="bootstrap", num_samples=SCENARIOS, seed=0)
    yield "MinT", mint(S, origin)["mean"].T, fitted.sample(SCENARIOS).transpose(1, 2, 0)
    for name, rules in ("Reconciler", []), ("Reconciler, not negative", [POSITIVE]):
        reconciler = op.Reconciler([op.hierarchy(S), *rules]).fit(past, actuals)
        points = reconciler.predict(forecasts)
        yield name, points, reconciler.sample(forecasts, SCENARIOS, random_state=0)


def figures(
    S: np.ndarray, hierarchy: Hierarchy, y: np.ndarray, points: np.ndarray, scenarios: np.ndarray
) -> dict[str, float]:
    """The scaled errors are summed within a level, over the actual values there, and averaged."""
    levels = np.split(np.arange(len(S)), hierarchy.level_ends[:-1])
    misses = y - np.quantile(scenarios, LEVELS, axis=1)
    pinball = 2 * np.mean(misses * (LEVELS[:, None, None] - (misses < 0)), axis=0)
    low, high = np.quantile(scenarios, [0.05, 0.95], axis=1)
    last = slice(-hierarchy.horizon, None)
    inside = (low <= y) & (y <= high)
    sums = scenarios[..., -S.shape[1] :] @ S.T
    return {
        "RMSE": np.sqrt(np.mean((points - y) ** 2)),
        "scaled MAE": np.mean([abs(points - y)[:, at].sum() / y[:, at].sum() for at in levels]),
        "scaled CRPS": np.mean([pinball[:, at].sum() / y[:, at].sum() for at in levels]),
        "at the last origin": np.mean(
            [pinball[last, at].sum() / y[last, at].sum() for at in levels]
        ),
        "90% coverage": inside.mean(),
        "of the total": inside[:, 0].mean(),
        "begin below 0": (low < 0).mean(),
        "worst sum": (abs(scenarios - sums).max(axis=2) / abs(scenarios).max(axis=2)).max(),
    }


def accuracy(arguments: argparse.Namespace) -> None:
    for name, hierarchy in HIERARCHIES.items():
        S, origins = read(hierarchy, arguments)
        results = defaultdict(list)
        for origin in origins:
            for method, *found in contenders(S, origin):
                results[method].append(found)
        y = np.concatenate([origin.outcomes for origin in origins])
        table = {
            method: figures(S, hierarchy, y, *map(np.concatenate, zip(*found, strict=True)))
            for method, found in results.items()
        }
        print(f"\n{name}, {len(origins)} origins")
        print(pd.DataFrame(table).T.to_string(float_format="{:.4g}".format), flush=True)


def seconds(function: Callable[[], object]) -> float:
    began = time.perf_counter()
    function()
    return time.perf_counter() - began


def speed(arguments: argparse.Namespace) -> None:
    """Every time includes the method's fit. The further rows are scenarios of the 12 months."""
    S, origins = read(HIERARCHIES["Tourism-L"], arguments)
    origin = origins[-1]
    past, actuals, forecasts, _ = origin
    errors = (actuals - past)[-4 * len(forecasts) :]
    more = np.r_[forecasts, np.tile(forecasts, (4, 1)) + errors]

    def ours(rows: np.ndarray, *rules: Any) -> np.ndarray:
        return op.Reconciler([op.hierarchy(S), *rules]).fit(past, actuals).predict(rows)

    def theirs(rows: np.ndarray, *rules: Any) -> np.ndarray:
        return mint(S, origin._replace(forecasts=rows), bool(rules))["mean"]

    def both(method: Callable[..., np.ndarray]) -> list[float]:
        calls = (forecasts,), (forecasts, POSITIVE), (more, POSITIVE)
        return [seconds(partial(method, *call)) for call in calls]

    times = np.array([[both(ours), both(theirs)] for _ in range(8)])[1:]
    titles = (
        "equalities, fit and 12 rows",
        "not negative, fit and 12 rows",
        "not negative, fit and 60 rows",
    )
    for title, (own, peer) in zip(titles, times.T, strict=True):
        low, middle, high = np.quantile(peer / own, [0, 0.5, 1])
        print(
            f"{title}: {np.median(own) * 1e3:.2f} ms, and hierarchicalforecast "
            f"{np.median(peer) * 1e3:.1f} ms: {middle:.1f} times ({low:.1f}-{high:.1f})"
        )
    reconciler = op.Reconciler([op.hierarchy(S), POSITIVE]).fit(past, actuals)
    taken = seconds(lambda: reconciler.sample(forecasts, SCENARIOS, random_state=0))
    print(f"{SCENARIOS} scenarios of {len(forecasts)} months: {taken:.2f} s")


def simulated(count: int) -> str:
    """Small counts under three levels of sums, with 100 past rows and 12 to reconcile."""
    rng = np.random.default_rng(0)
    bottom = round(count / 1.11) // 100 * 100
    levels = [
        sparse.kron(sparse.eye_array(bottom // size), np.ones((1, size)))
        for size in (bottom, 100, 10, 1)
    ]
    S = sparse.vstack(levels, format="csr")
    rates = rng.lognormal(0, 1.5, bottom) * rng.lognormal(0, 0.2, (112, 1))
    actuals = rng.poisson(rates) @ S.T
    means = rates.mean(axis=0) @ S.T
    forecasts = means + rng.normal(size=actuals.shape) * np.sqrt(means)
    line = f"{S.shape[0]:7,} series"
    # The first use of a name imports its modules.
    op.Reconciler(op.hierarchy(S))
    for name, rules in ("equalities", []), ("not negative", [POSITIVE]):
        began = time.perf_counter()
        reconciler = op.Reconciler([op.hierarchy(S), *rules]).fit(forecasts[:100], actuals[:100])
        y = reconciler.predict(forecasts[100:])
        line += f", {name} {time.perf_counter() - began:.2f} s"
        np.testing.assert_allclose(y, y[:, -bottom:] @ S.T, atol=1e-9, equal_nan=False)
    peak = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    return f"{line} with {np.mean(y == 0):.0%} at zero, {peak / 1024:.0f} MB"


def growth(_: argparse.Namespace) -> None:
    """Each size gets a process of its own, for its peak memory."""
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for line in pool.imap(simulated, [1_000, 3_000, 10_000, 30_000, 100_000]):
            print(line, flush=True)


def regressors(_: argparse.Namespace) -> None:
    """The share of 500 new rows within the 90% ranges, for three splits of each table."""
    tables = (
        constrained_problems.budget,
        constrained_problems.plant,
        constrained_problems.correlated,
    )
    for make in tables:
        problem, shares = make(), defaultdict(list)
        for seed in range(3):
            rows = np.random.default_rng(seed).permutation(len(problem.X))
            X, Y = problem.X.iloc[rows[:500]], problem.Y.to_numpy()[rows[:500]]
            training = problem.X.iloc[rows[500:2500]], problem.Y.iloc[rows[500:2500]]
            program = op.TermSum(100, quadratic_rows=10, constraints=problem.constraints)
            trees = HistGradientBoostingRegressor(max_iter=50, random_state=seed)
            models = {
                "program": op.ProgramRegressor(program, encode=True, random_state=seed),
                "boosted trees": op.ConstrainedRegressor(trees, problem.constraints),
            }
            for name, model in models.items():
                model.fit(*training)
                first = np.where(np.arange(Y.shape[1]) == 0, Y, np.nan)
                for label, known in (name, None), (f"{name}, first target known", first):
                    scenarios = model.sample(X, SCENARIOS, known=known, random_state=0)
                    low, high = np.quantile(scenarios, [0.05, 0.95], axis=1)
                    # A target that the known one fixes would be covered or not by rounding.
                    shares[label].append(((low <= Y) & (high >= Y))[high - low > 1e-9].mean())
        for label, found in shares.items():
            print(f"{make.__name__}, {label}: {min(found):.1%} to {max(found):.1%}", flush=True)


def main() -> None:
    tasks = {task.__name__: task for task in (accuracy, speed, growth, regressors)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=tasks)
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--cache", type=Path)
    parser.add_argument("--validation", action="store_true", help="score the earlier origins")
    parser.add_argument("--history", type=int, default=10**6, help="the most past rows to use")
    arguments = parser.parse_args()
    if arguments.task in ("accuracy", "speed") and not arguments.folder:
        parser.error("this task needs the FOLDER of the data")
    warnings.filterwarnings("ignore", module="statsforecast|hierarchicalforecast|qpsolvers")
    tasks[arguments.task](arguments)


if __name__ == "__main__":
    main()
