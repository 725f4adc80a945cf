"""Tests of a user's own model, with the checks of `pyoptprog.testing`."""

import budget
import joblib
import numpy as np
import pytest

from pyoptprog.testing import check_feasible, check_gradients, check_optimal


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    path = tmp_path_factory.mktemp("budget") / "households.csv"
    budget.simulate(path, rows=300)
    return budget.read(path)


@pytest.fixture(scope="module")
def model(data, julia):
    households, shares = data
    return budget.constrained().fit(households[:200], shares[:200])


def test_it_predicts_unseen_households(model, data):
    assert model.score(data[0][200:], data[1][200:]) > 0.9


def test_amounts_add_up_to_each_total_after_a_reload(model, data, tmp_path):
    joblib.dump(model, tmp_path / "pipeline.joblib")
    amounts = budget.amounts(joblib.load(tmp_path / "pipeline.joblib"), data[0])
    np.testing.assert_allclose(amounts.sum(axis=1), data[0]["total"], rtol=1e-12)
    assert amounts.equals(budget.amounts(model, data[0]))


def test_solutions_are_optimal_differentiable_and_feasible_far_away(model, data):
    X = model[0].transform(data[0][:10])
    check_optimal(model[-1], X)
    check_gradients(model[-1], X)
    check_feasible(model[-1], 1000 * X)
