"""Price motor policies: a Poisson frequency times a gamma severity, each monotone where it must be.

A better no-claims class never costs more, and neither does a cheaper vehicle. The portfolio is
simulated.
"""

from typing import Any

import numpy as np
import pandas as pd

import pyoptprog as op

BONUS = pd.CategoricalDtype(["none", "bronze", "silver", "gold"], ordered=True)
INPUTS = ["age", "value", "bonus", "area"]


def simulate(count: int, seed: int) -> pd.DataFrame:
    """Policies with their years in force, their claims, and what those cost in all."""
    rng = np.random.default_rng(seed)
    age, value = rng.integers(18, 80, count), rng.lognormal(9.5, 0.5, count).round(-2)
    bonus, area = rng.integers(0, 4, count), rng.choice(["city", "town", "country"], count)
    years = rng.uniform(0.1, 1, count)
    rate = 0.15 * (1 + 2 * np.exp(-(age - 18) / 8)) * 0.8**bonus * np.where(area == "city", 1.5, 1)
    claims = rng.poisson(rate * years)
    cost = rng.gamma(2 * claims, 10 * np.sqrt(value))
    columns = {"age": age, "value": value, "area": area, "years": years, "claims": claims}
    return pd.DataFrame(columns).assign(
        bonus=pd.Categorical.from_codes(bonus, dtype=BONUS), cost=cost
    )


def fit(policies: pd.DataFrame, **options: Any) -> tuple[op.ProgramRegressor, op.ProgramRegressor]:
    """The models of claims a year, and of the cost of one claim."""
    options |= {"monotonic_cst": {"bonus": -1, "value": 1}, "encode": True, "random_state": 0}
    frequency = op.ProgramRegressor(loss="poisson", **options)
    frequency.fit(policies[INPUTS], policies["claims"] / policies["years"], policies["years"])

    claimed = policies[policies["claims"] > 0]
    severity = op.ProgramRegressor(loss="gamma", **options)
    severity.fit(claimed[INPUTS], claimed["cost"] / claimed["claims"], claimed["claims"])
    return frequency, severity


def premium(models: tuple[op.ProgramRegressor, ...], policies: pd.DataFrame) -> np.ndarray:
    """The expected cost of a year. A product of positive, monotone factors is monotone too."""
    frequency, severity = models
    return frequency.predict(policies[INPUTS]) * severity.predict(policies[INPUTS])


def main() -> None:
    models, next_year = fit(simulate(20_000, seed=0)), simulate(20_000, seed=1)
    income = premium(models, next_year) @ next_year["years"]
    print(f"Next year's premiums are {income / next_year['cost'].sum():.1%} of its costs.\n")

    grid = pd.MultiIndex.from_product([[20, 30, 60], BONUS.categories], names=["age", "bonus"])
    quotes = grid.to_frame(index=False).assign(value=15_000, area="town")
    print(pd.Series(premium(models, quotes), grid).unstack(sort=False).round().to_string())


if __name__ == "__main__":
    main()
