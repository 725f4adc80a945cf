"""Tests of a user's own model, with the checks of `pyoptprog.testing`."""

import budget
import numpy as np
import pytest

import pyoptprog as op
from pyoptprog.testing import check_feasible, check_gradients, check_optimal


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    path = tmp_path_factory.mktemp("budget") / "households.csv"
    budget.simulate(path, rows=300)
    return budget.read(path)


@pytest.fixture(scope="module")
def model(data, julia):
    households, amounts = data
    return budget.program().fit(households[:200], amounts[:200])


def test_it_predicts_unseen_households(model, data):
    assert model.score(data[0][200:], data[1][200:]) > 0.9


def test_amounts_add_up_to_each_total_after_a_reload(model, data, tmp_path):
    model.save(tmp_path / "model.npz")
    amounts = op.load(tmp_path / "model.npz").predict(data[0])
    np.testing.assert_allclose(amounts.sum(axis=1), data[0]["total"], rtol=1e-12)
    np.testing.assert_array_equal(amounts, model.predict(data[0]))


def test_solutions_are_optimal_differentiable_and_feasible_far_away(model, data):
    households = data[0][:10]
    check_optimal(model, households)
    check_gradients(model, households)
    check_feasible(model, households.assign(total=1000 * households["total"]))
