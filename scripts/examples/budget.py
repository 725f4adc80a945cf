"""Predict what households spend, in amounts that are never negative and sum to each one's total.

The CSV file is simulated and written to the output folder first.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import pyoptprog as op

ITEMS = ["housing", "food", "transport", "savings"]
CONSTRAINTS = [f"{' + '.join(ITEMS)} == total", *(f"{item} >= 0" for item in ITEMS)]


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
    """The households, and what each spends."""
    table = pd.read_csv(path)
    return table.drop(columns=ITEMS), table[ITEMS]


def program() -> op.ProgramRegressor:
    energy = op.TermSum(100, quadratic_rows=10, constraints=CONSTRAINTS)
    return op.ProgramRegressor(energy, encode=True, random_state=0)


def network() -> Pipeline:
    columns = make_column_transformer((OneHotEncoder(), ["area"]), remainder=StandardScaler())
    layers = MLPRegressor(hidden_layer_sizes=(100, 100), tol=1e-7, max_iter=1000, random_state=0)
    return make_pipeline(columns, TransformedTargetRegressor(layers, transformer=StandardScaler()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/budget"))
    folder = parser.parse_args().out
    folder.mkdir(parents=True, exist_ok=True)
    simulate(folder / "households.csv")
    X, held, Y, held_Y = train_test_split(*read(folder / "households.csv"), random_state=0)

    program().fit(X, Y).save(folder / "model.npz")
    models = {
        "program": op.load(folder / "model.npz"),
        "network": network().fit(X, Y),
        "network, projected": op.ConstrainedRegressor(network(), CONSTRAINTS).fit(X, Y),
    }
    for name, model in models.items():
        amounts = model.predict(held)
        negative = (amounts < 0).any(axis=1)
        off = abs(amounts.sum(axis=1) / held["total"] - 1) > 1e-3
        print(
            f"{name}: R² {model.score(held, held_Y):.3f}; {negative.mean():.1%} of rows have a "
            f"negative amount, and {off.mean():.1%} miss their total by more than 0.1%"
        )

    print("\nWith the cost of housing known:")
    amounts = models["program"].predict(held, known=held_Y[["housing"]])
    print(
        held.join(pd.DataFrame(amounts, held.index, ITEMS)).head().round(2).to_string(index=False)
    )


if __name__ == "__main__":
    main()
