"""A short run of the example that prices claims."""

import numpy as np
import pytest
from claims import BONUS, INPUTS, fit, premium, simulate

from pyoptprog.testing import check_monotone


def test_premiums_cover_the_costs_and_fall_with_the_bonus(julia):
    policies = simulate(4000, seed=0)
    models = fit(policies, epochs=5, trials=False)
    income = premium(models, policies) @ policies["years"]
    assert income == pytest.approx(policies["cost"].sum(), rel=0.05)
    quotes = [premium(models, policies[:50].assign(bonus=bonus)) for bonus in BONUS.categories]
    assert (np.diff(quotes, axis=0) <= 1e-4).all()
    for model in models:
        check_monotone(model, policies[INPUTS][:10])
