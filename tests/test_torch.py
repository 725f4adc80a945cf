import copy
import functools
import gc
import io
import subprocess
import sys
import warnings

import numpy as np
import pytest
from naming import steady_repr
from scipy.optimize import Bounds, LinearConstraint
from sklearn.exceptions import ConvergenceWarning

import pyoptprog as op
from pyoptprog import runtime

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
    ids=steady_repr,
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


def gradients(layer, function, x):
    return torch.autograd.grad(function(x).square().sum(), [x, *layer.parameters()])


def assert_all_close(found, expected):
    for one, other in zip(found, expected, strict=True):
        torch.testing.assert_close(one, other)


@pytest.mark.parametrize(
    "program", [HEADLINE, op.Stack([op.Dense(), HEADLINE], [3])], ids=steady_repr
)
def test_it_compiles_to_one_graph_for_any_batch(program):
    torch.compiler.reset()
    layer = ProgramLayer(program, 3, 2, random_state=0)
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    for rows in 4, 7, 9:
        x = torch.randn(rows, 3, requires_grad=True)
        assert_all_close(gradients(layer, compiled, x), gradients(layer, layer, x))
        assert len(layer.solution.y) == rows
    with torch.no_grad():
        assert torch.equal(compiled(x), layer(x))


def test_the_operator_describes_its_results_truly():
    layer, x = ProgramLayer(HEADLINE, 3, 2), torch.randn(4, 3)
    arrays = [x, *(value.detach() for value in layer.params().values())]
    for widths in layer._widths[False]:
        arguments = [layer._handle, *arrays], 2, widths, [torch.finfo(x.dtype).eps] * 3
        checks = "test_schema", "test_faketensor"
        found = torch.library.opcheck(torch.ops.pyoptprog.solve, arguments, test_utils=checks)
        assert set(found.values()) == {"SUCCESS"}


def test_function_transforms_agree_with_loops():
    layer = ProgramLayer(HEADLINE, 3, 2, tol=1e-12, random_state=0).double()
    params, x = dict(layer.named_parameters()), torch.randn(3, 4, 3).double()

    def loss(params, x):
        return torch.func.functional_call(layer, params, x).square().sum()

    torch.testing.assert_close(torch.vmap(layer, in_dims=1)(x), layer(x).transpose(0, 1))
    each = torch.vmap(torch.func.grad(loss), in_dims=(None, 0))(params, x)
    for index, rows in enumerate(x):
        expected = torch.autograd.grad(loss(params, rows), list(params.values()))
        assert_all_close([each[name][index] for name in params], expected)
    jacobian = torch.autograd.functional.jacobian(layer, x[0])
    torch.testing.assert_close(torch.func.jacrev(layer)(x[0]), jacobian)
    ensemble = {name: torch.stack([value, 2 * value]) for name, value in params.items()}
    doubled = {name: 2 * value for name, value in params.items()}
    losses = torch.vmap(loss, in_dims=(0, None))(ensemble, x)
    assert_all_close(losses, [loss(params, x), loss(doubled, x)])


def test_a_second_derivative_is_an_error_and_never_zero():
    layer, x = ProgramLayer(HEADLINE, 3, 2), torch.randn(3, requires_grad=True)
    with pytest.raises(RuntimeError, match="no second derivatives"):
        torch.autograd.functional.hessian(lambda x: layer(x).sum(), x)
    (slope,) = torch.autograd.grad(layer(x).sum(), x, create_graph=True)
    with pytest.raises(RuntimeError, match="no second derivatives"):
        slope.square().sum().backward()
    with pytest.raises(RuntimeError, match="no second derivatives"):
        torch.func.jacrev(torch.func.grad(lambda x: layer(x).sum()))(x)


def test_a_scaler_skips_the_steps_that_overflow():
    torch.manual_seed(0)
    layer = ProgramLayer(HEADLINE, 3, 2)
    model = torch.nn.Sequential(torch.nn.Linear(3, 3), layer, torch.nn.Linear(2, 1))
    optimiser, scaler = torch.optim.SGD(model.parameters(), 0.1), torch.amp.GradScaler("cpu", 2**20)
    moved = []
    for _ in range(10):
        before = layer.b.clone()
        optimiser.zero_grad()
        with torch.autocast("cpu", torch.float16):
            loss = model(torch.ones(1, 3)).float().sum()
        scaler.scale(loss).backward()
        scaler.step(optimiser)
        scaler.update()
        moved.append(not torch.equal(before, layer.b))
    assert not moved[0] and moved[-1] and layer.b.isfinite().all()


def test_outputs_stay_in_their_bounds_under_autocast():
    layer = ProgramLayer(op.TermSum(4, constraints=Bounds(10.2, 20.3)), 3, 2, random_state=0)
    with torch.autocast("cpu", torch.bfloat16):
        y = layer(torch.nn.Linear(3, 3)(torch.randn(50, 3)))
    assert y.dtype == torch.float32 and y.min() >= 10.2 and y.max() <= 20.3


def test_the_last_solution_tells_which_rows_to_mask():
    layer = ProgramLayer(op.TermSum(4, "exp"), 3, 2, random_state=0)
    assert layer.solution is None
    x = torch.tensor([[0.1, 0.2, 0.3], [1e30, -1e30, 1e30], [0.3, 0.2, 0.1]])
    with pytest.warns(ConvergenceWarning, match="1 of 3 rows"):
        y = layer(x)
    assert layer.solution.converged.tolist() == [True, False, True]
    with warnings.catch_warnings(action="error"):
        masked = torch.autograd.grad(y[layer.solution.converged].sum(), layer.parameters())
    assert_all_close(masked, torch.autograd.grad(layer(x[::2]).sum(), layer.parameters()))


@pytest.mark.parametrize("asked", ["x", "0_B", "0_A", "1_B", "1_log_p"])
def test_only_the_gradients_that_are_asked_for_are_made(asked, monkeypatch):
    layer = ProgramLayer(op.Stack([HEADLINE, HEADLINE], [3]), 3, 2, random_state=0)
    tensors = {"x": torch.randn(5, 3, requires_grad=True), **dict(layer.named_parameters())}
    expected = dict(zip(tensors, gradients(layer, layer, tensors["x"]), strict=True))
    for name, tensor in tensors.items():
        tensor.requires_grad_(name == asked)
    y, requests, call = layer(tensors["x"]), [], runtime.call
    monkeypatch.setattr(runtime, "call", lambda *parts: requests.append(parts[1]) or call(*parts))
    y.square().sum().backward()
    torch.testing.assert_close(tensors[asked].grad, expected[asked])
    (request,) = requests
    made = sum(len(layer["gradients"]) for layer in request["layers"])
    assert made + (request["dx"] is not None) == 1


@pytest.mark.parametrize("rows", [1, 20, 600])
def test_a_change_by_any_means_reaches_the_next_result(rows):
    layer, x = ProgramLayer(HEADLINE, 3, 2, tol=1e-12).double(), torch.randn(rows, 3).double()
    x.requires_grad_()
    changes = [
        *(functools.partial(value.data.add_, 0.25) for value in layer.parameters()),
        *(functools.partial(value.detach().numpy().put, 0, 0.5) for value in layer.parameters()),
        lambda: setattr(layer, "B", torch.nn.Parameter(2 * layer.B)),
        lambda: layer.program.set_params(activation="logistic"),
        lambda: layer.program.set_params(constraints=[Bounds([0.0, 0.0], 1)]),
        lambda: layer.program.constraints[0].lb.put(0, 0.5),
        lambda: setattr(layer, "tol", 1e-4),
    ]
    for change in changes:
        before = layer(x)
        before.sum().backward()
        change()
        params = {name: value.detach().numpy() for name, value in layer.params().items()}
        found = layer(x), gradients(layer, layer, x)[0]
        # More inputs, all zero, make a problem of which nothing can have been kept.
        extra = ((0, 0), (0, 1 + changes.index(change)))
        params["B"], X = np.pad(params["B"], extra), np.pad(x.detach().numpy(), extra)
        solution = layer.program.solve(params, X, tol=layer.tol)
        dX = layer.program.backward(params, X, solution, 2 * solution.y)[1][:, :3]
        assert not torch.equal(found[0], before)
        assert_all_close(found, map(torch.tensor, (solution.y, dX)))


def test_a_new_number_of_steps_reaches_the_next_result():
    layer, x = ProgramLayer(op.UnrolledDescent(4, steps=2), 3, 2), torch.randn(4, 3)
    layer(x)
    layer.program.set_params(steps=5)
    layer(x).sum().backward()
    assert layer.solution.iterations.tolist() == [5] * 4


def test_a_graph_outlives_its_layer():
    layer, x = ProgramLayer(HEADLINE, 3, 2), torch.randn(4, 3, requires_grad=True)
    expected, y = gradients(layer, layer, x)[0], layer(x)
    del layer
    gc.collect()
    torch.testing.assert_close(torch.autograd.grad(y.square().sum(), x)[0], expected)


@pytest.mark.parametrize("name", ["B", "A", "x"])
def test_a_value_that_is_not_finite_is_named(name):
    layer, x = ProgramLayer(HEADLINE, 3, 2), torch.ones(20, 3)
    (x if name == "x" else getattr(layer, name)).data[-1, -1] = torch.nan
    with pytest.raises(ValueError, match="X contains NaN" if name == "x" else f"'{name}'.* NaN"):
        layer(x)


def test_a_vectorized_jacobian_agrees_with_a_loop():
    layer, x = ProgramLayer(HEADLINE, 3, 2, random_state=0), torch.randn(4, 3, requires_grad=True)
    jacobian = functools.partial(torch.autograd.functional.jacobian, layer, x)
    torch.testing.assert_close(jacobian(vectorize=True), jacobian())
    with pytest.raises(RuntimeError, match="no second derivatives"):
        jacobian(vectorize=True, create_graph=True).square().sum().backward()


def test_a_default_device_holds_the_parameters_and_nothing_else():
    layer, x = ProgramLayer(HEADLINE, 3, 2), torch.randn(4, 3, requires_grad=True)
    expected = gradients(layer, layer, x)
    with torch.device("meta"):
        assert ProgramLayer(HEADLINE, 3, 2).B.is_meta
        assert_all_close(gradients(layer, layer, x), expected)


def test_an_exported_graph_never_solves_another_layers_program():
    layer, x = ProgramLayer(HEADLINE, 3, 2).requires_grad_(False), torch.randn(4, 3)
    torch.export.save(torch.export.export(layer, (x,)), file := io.BytesIO())
    graph = torch.export.load(io.BytesIO(file.getvalue())).module()
    assert torch.equal(graph(x), layer(x))
    # A new process has other layers, of the same sizes or not.
    script = (
        "import io, sys, torch, pyoptprog as op; from pyoptprog.torch import ProgramLayer\n"
        "layers = [ProgramLayer(op.TermSum(4, 'exp', quadratic_rows=2), 3, 2) for _ in range(99)]\n"
        "torch.export.load(io.BytesIO(sys.stdin.buffer.read())).module()(torch.ones(4, 3))"
    )
    command = [sys.executable, "-c", script]
    result = subprocess.run(command, input=file.getvalue(), capture_output=True, timeout=600)
    assert b"exported with a ProgramLayer that does not exist here" in result.stderr
