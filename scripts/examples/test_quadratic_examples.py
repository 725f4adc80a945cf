"""Short runs of the two examples of `solve_qp`."""

import importlib

import pytest

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.usefixtures("julia")


def test_a_network_learns_through_the_projection_and_breaks_no_constraint():
    dc3 = importlib.import_module("dc3")
    torch.manual_seed(0)
    x = dc3.VALIDATION[:100]
    y = dc3.project(dc3.train(epochs=1, rate=0.01)(x.float()), x)
    assert dc3.objective(y) < -10
    assert (y @ dc3.E.T - x).abs().max() < 1e-12 and (y @ dc3.G.T - dc3.h).max() < 1e-12


def test_learning_through_the_routes_makes_them_cheaper():
    decisions = importlib.import_module("decisions")
    torch.manual_seed(0)
    x, costs = decisions.simulate(200)
    squares = torch.linalg.lstsq(x, costs).solution
    through = decisions.learn_through_routes(squares, x, costs, 0.03, steps=40)
    assert 0 < decisions.excess(through, x, costs) < decisions.excess(squares, x, costs)
