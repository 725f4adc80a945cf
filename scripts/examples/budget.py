"""Predict how households split a budget, with shares that are never negative and sum to one.

Constraints are the same for every row, so the model predicts shares, and each row's amounts are
its shares times its total. The CSV file is simulated and written to the output folder first.
"""

import argparse
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
from scipy.optimize import Bounds, LinearConstraint
from scipy.special import softmax
from sklearn.base import BaseEstimator
from sklearn.compose import make_column_transformer
from sklearn.metrics import r2_score
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import pyoptprog as op

ITEMS = ["housing", "food", "transport", "savings"]
CONSTRAINTS = [Bounds(0, np.inf), LinearConstraint(np.ones((1, len(ITEMS))), 1, 1)]


def simulate(path: Path, rows: int = 2000, seed: int = 0) -> None:
    """Write households whose spending follows a smooth rule, with noise."""
    rng = np.random.default_rng(seed)
    wealth, people, age = rng.normal(size=rows), rng.integers(1, 6, rows), rng.uniform(20, 80, rows)
    city = rng.random(rows) < 0.5
    appeal = [
        1 + 0.6 * city - 0.3 * wealth,
        0.25 * people - 0.5 * wealth,
        0.3 - 1.2 * city + 0.2 * wealth,
        1.5 * wealth - 0.3 * people - ((age - 50) / 20) ** 2,
    ]
    shares = softmax(np.transpose(appeal) + rng.normal(0, 0.1, (rows, len(ITEMS))), axis=1)
    total = 3000 * np.exp(0.3 * wealth)
    area = np.where(city, "city", "country")
    table = pd.DataFrame({"total": total, "people": people, "age": age, "area": area})
    table[ITEMS] = shares * total[:, None]
    table.to_csv(path, index=False)


def read(path: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The households, and the share of its total that each spends on each item."""
    table = pd.read_csv(path)
    return table.drop(columns=ITEMS), table[ITEMS].div(table["total"], axis=0)


def pipeline(regressor: BaseEstimator) -> Pipeline:
    columns = make_column_transformer((OneHotEncoder(), ["area"]), remainder=StandardScaler())
    return make_pipeline(columns, regressor)


def constrained() -> Pipeline:
    program = op.TermSum(100, quadratic_rows=10, constraints=CONSTRAINTS)
    return pipeline(op.ProgramRegressor(program, random_state=0))


def amounts(model: Pipeline, households: pd.DataFrame) -> pd.DataFrame:
    shares = pd.DataFrame(model.predict(households), households.index, ITEMS)
    return shares.mul(households["total"], axis=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/budget"))
    folder = parser.parse_args().out
    folder.mkdir(parents=True, exist_ok=True)
    simulate(folder / "households.csv")
    X, held, shares, held_shares = train_test_split(
        *read(folder / "households.csv"), random_state=0
    )

    joblib.dump(constrained().fit(X, shares), folder / "pipeline.joblib")
    program = joblib.load(folder / "pipeline.joblib")
    network = MLPRegressor(hidden_layer_sizes=(100, 100), tol=1e-7, max_iter=1000, random_state=0)
    for name, model in ("program", program), ("network", pipeline(network).fit(X, shares)):
        predicted = model.predict(held)
        negative, off = (predicted < 0).any(axis=1), abs(predicted.sum(axis=1) - 1) > 1e-3
        print(
            f"{name}: R² {r2_score(held_shares, predicted):.3f}; {negative.mean():.1%} of rows "
            f"have a negative share, and {off.mean():.1%} miss their total by more than 0.1%"
        )
    print(held.join(amounts(program, held)).head().round(2).to_string(index=False))


if __name__ == "__main__":
    main()
