import copy
import io

import numpy as np
import pytest
from scipy.optimize import Bounds, LinearConstraint

import pyoptprog as op

torch = pytest.importorskip("torch")
ProgramLayer = pytest.importorskip("pyoptprog.torch").ProgramLayer

SIMPLEX = [Bounds(0, 1), LinearConstraint([1, 1], 1, 1)]
HEADLINE = op.TermSum(4, quadratic_rows=2)


@pytest.mark.parametrize(
    "program",
    [
        HEADLINE,
        op.TermSum(4, "exp", hidden=1),
        op.TermSum(4, "logistic", constraints=SIMPLEX),
        op.LogSumExp(4),
        op.UnrolledDescent(4, 3),
        op.CoordinateCycling(4, 2),
        op.QuadraticProgram(4),
        op.Stack([HEADLINE, op.Dense("tanh")], [3]),
    ],
    ids=repr,
)
def test_gradcheck(program):
    torch.manual_seed(0)
    layer = ProgramLayer(program, 3, 2, tol=1e-12).double()
    names, values = zip(*layer.named_parameters(), strict=True)

    def call(x, *tensors):
        return torch.func.functional_call(layer, dict(zip(names, tensors, strict=True)), x)

    x = torch.randn(2, 3, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(call, (x, *values))


@pytest.mark.parametrize("shape", [(), (5,), (2, 1, 4), (0,)])
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16])
def test_any_leading_shape_and_type(shape, dtype):
    layer, x = ProgramLayer(HEADLINE, 3, 2), torch.ones(*shape, 3, dtype=dtype, requires_grad=True)
    y = layer(x)
    y.sum().backward()
    assert (y.shape, y.dtype, x.grad.shape, x.grad.dtype) == ((*shape, 2), dtype, x.shape, dtype)
    params = {name: value.detach().numpy() for name, value in layer.params().items()}
    expected = torch.tensor(HEADLINE.solve(params, np.ones((1, 3))).y[0])
    assert torch.allclose(y.double(), expected, atol=1e-2)


def test_state_survives_saving_and_copying():
    stack = op.Stack([HEADLINE, HEADLINE], [3])
    layer, other, x = ProgramLayer(stack, 3, 2), ProgramLayer(stack, 3, 2), torch.randn(4, 3)
    assert not torch.equal(layer(x), other(x))
    torch.save(layer.state_dict(), file := io.BytesIO())
    other.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    assert torch.equal(layer(x), other(x)) and torch.equal(layer(x), copy.deepcopy(layer)(x))


def test_a_fitted_classifier_loads_into_a_layer():
    X = np.random.default_rng(0).normal(size=(20, 3))
    model = op.ProgramClassifier(HEADLINE, epochs=3).fit(X, X[:, 0] > 0)
    layer = ProgramLayer(HEADLINE, 3, 2).double()
    layer.load_params(model.params_)
    np.testing.assert_allclose(layer(torch.tensor(X)).detach(), model.solve(X).y, atol=1e-8)


def test_an_optimiser_cannot_break_convexity_or_constraints():
    torch.manual_seed(0)
    layer = ProgramLayer(op.TermSum(4, quadratic_rows=2, constraints=SIMPLEX), 3, 2).double()
    optimiser, x = torch.optim.Adam(layer.parameters(), 0.5), torch.randn(8, 3).double()
    for _ in range(20):
        optimiser.zero_grad()
        (layer.params()["p"].sum() + layer(x)[:, 0].sum()).backward()
        optimiser.step()
    y = layer(x)
    assert (layer.params()["p"] > 0).all() and (y > 0).all()
    assert torch.allclose(y.sum(1), torch.ones(8).double(), atol=1e-12)


def test_a_wrong_input_names_its_cause():
    with pytest.raises(ValueError, match="3 in its last dimension"):
        ProgramLayer(HEADLINE, 3, 2)(torch.ones(3, 4))
