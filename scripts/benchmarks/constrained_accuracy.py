"""Compare programs with the usual models, alone and projected, where limits follow the row.

Each model takes the best of its settings on validation rows, is fitted again with those rows, and
is scored on test rows. It needs the extra `pyoptprog[benchmark]`.
"""

import argparse
import itertools
import warnings
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import constrained_problems as problems
import numpy as np
import pandas as pd
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import KFold, ShuffleSplit, cross_val_score
from sklearn.multioutput import MultiOutputRegressor
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import pyoptprog as op

SPLITS = {
    "dispatch": ShuffleSplit(1, train_size=4000, test_size=1000, random_state=0),
    "budget": KFold(5, shuffle=True, random_state=0),
    "plant": ShuffleSplit(1, train_size=4000, test_size=8000, random_state=0),
    "correlated": ShuffleSplit(1, train_size=4000, test_size=8000, random_state=0),
}
RECIPES: list[dict[str, Any]] = [{}, {"epochs": 200, "learning_rate": 0.02, "weight_decay": 0.02}]
FEW_ROWS = 2000
"""Below this, one validation split is too noisy to choose by, and programs need more restraint."""


def programs(constraints: Any, rows: int) -> Iterator[Any]:
    if rows < FEW_ROWS:
        shapes: list[Any] = [{"activation": activation} for activation in ("q", "logistic")]
        recipes = [{"epochs": 20, "learning_rate": 0.01, "weight_decay": w} for w in (0.3, 1, 3)]
    else:
        shapes, recipes = [{"barrier": 0.01}, {"barrier": 0}][: 2 if constraints else 1], RECIPES
    for shape, recipe in itertools.product(shapes, recipes):
        program = op.TermSum(200, quadratic_rows=20, constraints=constraints, **shape)
        yield op.ProgramRegressor(program, encode=True, random_state=0, **recipe)


def networks() -> Iterator[Any]:
    for sizes, alpha in itertools.product([(100,), (200, 200)], (1e-4, 0.1, 3)):
        stopping = {"early_stopping": True, "n_iter_no_change": 30, "tol": 1e-6, "max_iter": 2000}
        network = MLPRegressor(hidden_layer_sizes=sizes, alpha=alpha, random_state=0, **stopping)
        scaled = make_pipeline(StandardScaler(), network)
        yield TransformedTargetRegressor(scaled, transformer=StandardScaler())


def trees() -> Iterator[Any]:
    for leaves, rate in itertools.product((4, 12, 31), (0.03, 0.1)):
        options = {"max_leaf_nodes": leaves, "learning_rate": rate, "max_iter": 1000}
        boosted = HistGradientBoostingRegressor(early_stopping=True, random_state=0, **options)
        yield MultiOutputRegressor(boosted)


def rmse(Y: Any, predicted: np.ndarray) -> float:
    return float(np.sqrt(np.mean((np.asarray(Y) - predicted) ** 2)))


def best(candidates: Any, X: pd.DataFrame, Y: pd.DataFrame) -> Any:
    one = ShuffleSplit(1, test_size=0.25, random_state=0)
    splits = KFold(4, shuffle=True, random_state=0) if len(X) < FEW_ROWS else one

    def score(model: Any) -> float:
        scoring = "neg_mean_squared_error"
        return cross_val_score(model, X, Y, cv=splits, scoring=scoring, error_score="raise").mean()

    return max(candidates, key=score)


def contenders(problem: problems.Problem, X: Any, Y: Any, alone: bool) -> Iterator[tuple[str, Any]]:
    yield "program", best(programs(problem.constraints, len(X)), X, Y)
    default = op.TermSum(100, quadratic_rows=10, constraints=problem.constraints)
    yield "program, untuned", op.ProgramRegressor(default, encode=True, random_state=0)
    peers = {"MLP": networks(), "boosted trees": trees(), "linear": [LinearRegression()]}
    for name, candidates in () if alone else peers.items():
        yield name, (chosen := best(candidates, X, Y))
        yield f"{name}, projected", op.ConstrainedRegressor(chosen, problem.constraints)


def conditioned(model: Any, X: Any, Y: np.ndarray, known: np.ndarray) -> float:
    """The error of the free outputs. A model that takes no `known` predicts them without."""
    told = isinstance(model, op.ProgramRegressor | op.ConstrainedRegressor)
    predicted = model.predict(X, known=known) if told else model.predict(X)
    return rmse(Y[np.isnan(known)], predicted[np.isnan(known)])


def compare(name: str, alone: bool) -> None:
    problem: problems.Problem = getattr(problems, name)()
    figures: dict[str, list[dict[str, float]]] = defaultdict(list)
    for train, test in SPLITS[name].split(problem.X):
        X, Y, X_test = problem.X.iloc[train], problem.Y.iloc[train], problem.X.iloc[test]
        truth = problem.Y.iloc[test].to_numpy()
        half = np.broadcast_to(np.arange(Y.shape[1]) < Y.shape[1] / 2, truth.shape)
        known = np.where(np.random.default_rng(0).permuted(half, axis=1), truth, np.nan)
        for label, model in contenders(problem, X, Y, alone):
            found = {"RMSE": rmse(truth, predicted := model.fit(X, Y).predict(X_test))}
            found |= problem.figures(X_test.to_numpy(float), truth, predicted)
            if problem.constraints is None:
                found["RMSE with half known"] = conditioned(model, X_test, truth, known)
            figures[label].append(found)
        if problem.ideal:
            ideal, free = np.array([*map(problem.ideal, X_test.to_numpy(), known)]), np.isnan(known)
            figures["the true distribution"].append(
                {"RMSE with half known": rmse(truth[free], ideal[free])}
            )
    print(f"\n{name}: {len(problem.X):,} rows")
    for label, rows in figures.items():
        table = pd.DataFrame(rows)
        totals = {k: table[k].max() if k == "worst miss" else table[k].mean() for k in table}
        print(f"  {label:<25}", "; ".join(f"{k} {v:.4g}" for k, v in totals.items()), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*", help=f"any of {', '.join(SPLITS)}; all by default")
    parser.add_argument("--alone", action="store_true", help="leave the peers out")
    arguments = parser.parse_args()
    names = arguments.problems or list(SPLITS)
    if not set(names) <= set(SPLITS):
        parser.error(f"choose from {', '.join(SPLITS)}")
    warnings.simplefilter("once")
    for name in names:
        compare(name, arguments.alone)


if __name__ == "__main__":
    main()
