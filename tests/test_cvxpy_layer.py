import copy
import functools
import pickle
from pathlib import Path

import numpy as np
import pytest

import pyoptprog as op

cp = pytest.importorskip("cvxpy")
torch = pytest.importorskip("torch")
CvxpyLayer = pytest.importorskip("pyoptprog.torch").CvxpyLayer
pytestmark = pytest.mark.usefixtures("julia")


def lasso(rng):
    x, A, b, weight = (
        cp.Variable(3),
        cp.Parameter((5, 3)),
        cp.Parameter(5),
        cp.Parameter(nonneg=True),
    )
    problem = cp.Problem(cp.Minimize(cp.sum_squares(A @ x - b) + weight * cp.norm1(x)))
    return (
        problem,
        {A: rng.normal(size=(2, 5, 3)), b: rng.normal(size=5), weight: rng.random(2)},
        [x],
    )


def portfolio(rng):
    w, mean, risk = cp.Variable(4, nonneg=True), cp.Parameter(4), cp.Parameter((4, 4), PSD=True)
    problem = cp.Problem(cp.Maximize(mean @ w - cp.quad_form(w, risk)), [cp.sum(w) == 1, w <= 0.6])
    root = rng.normal(size=(4, 6))
    return problem, {mean: 3 * rng.normal(size=(2, 4)), risk: root @ root.T}, [w]


def controller(rng):
    x, u = cp.Variable((2, 4)), cp.Variable((1, 3), bounds=[-0.4, 0.5])
    start, F = cp.Parameter(2), cp.Parameter((2, 2))
    rules = [x[:, 0] == start, x[:, 1:] == F @ x[:, :-1] + np.ones((2, 1)) @ u]
    problem = cp.Problem(cp.Minimize(cp.sum_squares(x) + cp.sum(cp.huber(u, 0.3))), rules)
    return problem, {start: rng.normal(size=(2, 2)), F: rng.normal(size=(2, 2))}, [u, x]


def linear(rng):
    x, t, cost, caps = cp.Variable(3), cp.Variable(), cp.Parameter(3), cp.Parameter(3)
    problem = cp.Problem(cp.Minimize(cost @ x + 0.1 * t), [cp.abs(x) <= caps, cp.max(x) <= t])
    return problem, {cost: rng.normal(size=3), caps: 1 + rng.random((2, 3))}, [t, x]


def structured(rng):
    S, D = cp.Variable((3, 3), symmetric=True), cp.Variable((3, 3), diag=True)
    M, N = cp.Parameter((3, 3)), cp.Parameter((3, 3), symmetric=True)
    fit = cp.sum_squares(S - M) + cp.sum_squares(D - M) + cp.sum(cp.multiply(N, S))
    half = rng.normal(size=(2, 3, 3))
    values = {M: rng.normal(size=(3, 3)), N: half + half.swapaxes(1, 2)}
    return cp.Problem(cp.Minimize(fit), [cp.trace(S) <= -1]), values, [D, S]


def unconstrained(rng):
    x, c = cp.Variable(2), cp.Parameter(2)
    return cp.Problem(cp.Minimize(cp.sum_squares(x) + c @ x)), {c: rng.normal(size=(2, 2))}, [x]


PROBLEMS = [lasso, portfolio, controller, linear, structured, unconstrained]


@pytest.mark.parametrize("make", PROBLEMS)
def test_it_matches_cvxpy_and_finite_differences(make):
    problem, values, variables = make(np.random.default_rng(0))
    layer = CvxpyLayer(problem, parameters=list(values), variables=variables)
    tensors = [torch.tensor(value, requires_grad=True) for value in values.values()]
    found = layer(*tensors)
    for row in range(2):
        for parameter, value in values.items():
            parameter.value = value[row] if value.ndim > parameter.ndim else value
        problem.solve(cp.CLARABEL, tol_gap_abs=1e-12, tol_gap_rel=1e-12, tol_feas=1e-12)
        for variable, tensor in zip(variables, found, strict=True):
            assert tensor.shape == (2, *variable.shape)
            expected = variable.value @ np.eye(3) if variable.attributes["diag"] else variable.value
            np.testing.assert_allclose(tensor[row].detach(), expected, atol=1e-6)
    assert torch.autograd.gradcheck(layer, tensors)


@pytest.mark.parametrize("make", [lasso, controller])
def test_jax_agrees_with_pytorch(make):
    jax = pytest.importorskip("jax")
    from pyoptprog.jax import CvxpyLayer as JaxLayer

    problem, values, variables = make(np.random.default_rng(0))
    tensors = [torch.tensor(value, requires_grad=True) for value in values.values()]
    CvxpyLayer(problem, list(values), variables, smoothing=0.01)(*tensors)[0].sum().backward()
    layer = JaxLayer(problem, list(values), variables, smoothing=0.01)
    gradient = jax.jit(jax.grad(lambda given: layer(*given)[0].sum()))
    for grad, tensor in zip(gradient(list(values.values())), tensors, strict=True):
        np.testing.assert_allclose(grad, tensor.grad, atol=1e-4)


def test_the_call_of_cvxpylayers():
    problem, values, variables = portfolio(np.random.default_rng(0))
    layer = CvxpyLayer(problem, list(values), variables, solver="SCS", solver_args={"eps": 1e-3})
    root = torch.randn(4, 2, generator=torch.manual_seed(0))
    mean, risk = torch.ones(4), (root @ root.T).requires_grad_()
    (w,) = layer(mean, risk, solver_args={"eps": 1e-3}, warm_start=True)
    assert (w.shape, w.dtype) == ((4,), torch.float32) and (w >= 0).all()
    w.square().sum().backward()
    assert torch.equal(risk.grad, risk.grad.T)
    assert layer(mean[None], risk)[0].shape == (1, 4)
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    for twin in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer)), compiled):
        assert torch.equal(twin(mean, risk)[0], w)
    with pytest.raises(ValueError, match="each of 2 parameters, and was given 1"):
        layer(mean)
    with pytest.raises(ValueError, match=r"parameter 1 .* \(4, 2\), which must end in \(4, 4\)"):
        layer(mean, root)
    with pytest.raises(ValueError, match=r"parameter 1 .* batch axes \(3,\)"):
        layer(mean.expand(2, 4), risk.expand(3, 4, 4))
    with pytest.raises(ValueError, match="q contains NaN .* row 1"):
        layer(torch.stack([mean, mean * torch.nan]), risk)


def test_rows_without_a_solution():
    problem, values, variables = linear(np.random.default_rng(0))
    caps = torch.tensor([[1, 1, 1], [1, -1, 1], [1, torch.inf, 1]])
    with pytest.warns(UserWarning, match="infeasible|unbounded"):
        _, x, status = CvxpyLayer(problem, list(values), variables)(
            torch.ones(3), caps, return_status=True
        )
    assert status[1:].tolist() == [op.Status.INFEASIBLE, op.Status.UNBOUNDED]
    assert x[0].tolist() == pytest.approx([-1] * 3) and x[1:].isnan().all()


def test_other_problems_are_refused_with_the_reason():
    x, c, other = cp.Variable(2, name="x"), cp.Parameter(2, name="c"), cp.Parameter(name="other")
    wide, whole = cp.Variable(1001), cp.Variable(2, integer=True)
    S, Q = cp.Parameter((2, 2), symmetric=True, name="S"), cp.Parameter((2, 2), PSD=True)
    for objective, rules, parameters, variables, message in [
        (cp.quad_form(x, S), [], [S], [x], "the matrix S is convex.* PSD=True"),
        (c @ x, [cp.quad_form(x, Q) <= 1], [c, Q], [x], "a constraint has a quad_form"),
        (other * cp.norm1(x), [], [other], [x], "not convex .* nonneg=True"),
        (cp.norm(x - c), [], [c], [x], "second-order cones.*Use cvxpylayers"),
        (c @ x, [cp.sum_squares(x) <= 1], [c], [x], "second-order cones"),
        (c @ x - cp.sum(cp.entr(x)), [], [c], [x], "exponential cones"),
        (c @ whole, [], [c], [whole], "integer variables"),
        (other * c @ x, [], [c, other], [x], "DPP"),
        (cp.sum(wide), [], [], [wide], "1,001 variables, .* too large .* cvxpylayers"),
        (cp.norm1(np.ones((999, 2)) @ x - other), [], [other], [x], "1,001 variables and 1,998"),
        (c @ x + other, [], [c], [x], "must list other once, not 0"),
        (c @ x, [], [c, other], [x], "other, which is not one of the problem's parameters"),
        (c @ x, [], [c], [2 * x], "not one of the problem's variables"),
        (c @ x, [], c, [x], "parameters must be a list"),
    ]:
        with pytest.raises(ValueError, match=message):
            CvxpyLayer(cp.Problem(cp.Minimize(objective), rules), parameters, variables)
    with pytest.raises(ValueError, match="geometric program"):
        CvxpyLayer(cp.Problem(cp.Minimize(c @ x)), [c], [x], gp=True)


def test_reductions_that_earlier_releases_of_cvxpy_get_wrong(monkeypatch):
    x, S = cp.Variable(3), cp.Parameter((3, 3), symmetric=True)
    problem = cp.Problem(cp.Minimize(cp.sum_squares(S @ x - 1) + cp.sum_squares(x)))
    value = np.array([[2.0, 1, 0], [1, 3, 1], [0, 1, 4]])
    expected = np.linalg.solve(value @ value + np.eye(3), value.sum(axis=1))
    np.testing.assert_allclose(CvxpyLayer(problem, [S], [x])(value)[0], expected)

    X, c = cp.Variable((2, 2)), cp.Parameter(7)
    joined = cp.Problem(cp.Minimize(cp.sum_squares(cp.concatenate([X, x], axis=None) - c)))
    np.testing.assert_allclose(CvxpyLayer(joined, [c], [X])(np.arange(1, 8))[0], [[1, 2], [3, 4]])

    monkeypatch.setattr(cp, "__version__", "1.9.3")
    with pytest.raises(ImportError, match="needs CVXPY 1.9.4 or later, since 1.9.3"):
        CvxpyLayer(problem, [S], [x])


def nearest(Layer, shape, **attributes):
    """A layer that returns the value of its one parameter."""
    x, c = cp.Variable(shape), cp.Parameter(shape, name="c", **attributes)
    return Layer(cp.Problem(cp.Minimize(cp.sum_squares(x - c))), [c], [x])


@pytest.mark.parametrize(
    "attributes, good, bad, message",
    [
        ({"nonneg": True}, 0, -1, "nonneg=True, but it is -1"),
        ({"pos": True}, [1, 2], [1, -2], r"pos=True, but its entry \[1\] is -2"),
        ({"nonpos": True}, [0, -1], [1e-6, -1], "nonpos=True"),
        ({"neg": True}, -1, 1, "neg=True"),
        ({"bounds": [0.7, None]}, [0.7, 5], [0.6, 5], "with a lower bound"),
        ({"bounds": [0, np.array([0.1, 2])]}, [0.1, 2], [0.2, 2], "with an upper bound"),
        ({"boolean": True}, [0, 1], [0, 2], "boolean=True"),
        ({"integer": [(1,)]}, [0.5, 3], [1, 2.5], "integer"),
        ({"diag": True}, [[1, 0], [0, 2]], [[1, 3], [0, 2]], r"diag=True, .* \[0, 1\] is 3"),
        ({"sparsity": [(0,), (1,)]}, [[0, 3], [0, 0]], [[0, 0], [3, 0]], "with a sparsity"),
        ({"symmetric": True}, [[4, 1], [1, 2]], [[4, 1], [0, 2]], "symmetric, .* diagonal is 0"),
        ({"PSD": True}, [[4, 1], [1, 2]], [[4, 1], [0, 2]], "symmetric"),
    ],
)
def test_a_value_must_be_as_declared(attributes, good, bad, message):
    layer = nearest(CvxpyLayer, np.shape(good), **attributes)
    good, bad = (torch.tensor(value, dtype=torch.float32) for value in (good, bad))
    torch.testing.assert_close(layer(good)[0], good)
    with pytest.raises(ValueError, match=rf"parameter 0 \(c\) was declared {message}"):
        layer(bad)
    with pytest.raises(ValueError, match=r"its entry \[1"):
        layer(torch.stack([good, bad]))


@pytest.mark.parametrize("framework", ["torch", "jax"])
def test_declarations_are_checked_under_transforms(framework):
    if framework == "jax":
        jax = pytest.importorskip("jax")
        from pyoptprog.jax import CvxpyLayer as Layer

        array, jit, grad, vmap = jax.numpy.asarray, jax.jit, jax.grad, jax.vmap
    else:
        Layer, array, grad, vmap = CvxpyLayer, torch.tensor, torch.func.grad, torch.vmap
        jit = functools.partial(torch.compile, fullgraph=True, backend="aot_eager")
    layer = nearest(Layer, (), nonneg=True)

    def square(c):
        return (layer(c, solver_args={"eps": 1e-8})[0] ** 2).sum()

    for function, expected in [
        (square, 5),
        (jit(square), 5),
        (grad(square), [2, 4]),
        (vmap(square), [1, 4]),
        (vmap(grad(square)), [2, 4]),
    ]:
        np.testing.assert_allclose(function(array([1.0, 2])), expected, rtol=1e-6)
        with pytest.raises(Exception, match="was declared nonneg=True, but .* is -2"):
            function(array([1.0, -2])).tolist()


@pytest.mark.parametrize("framework", ["torch", "jax"])
def test_an_unknown_solver_setting_is_refused(framework):
    Layer = pytest.importorskip(f"pyoptprog.{framework}").CvxpyLayer
    with pytest.raises(ValueError, match="setting 'max_itres'. Did you mean 'max_iters?'"):
        nearest(Layer, ())(1.0, solver_args={"max_itres": 10})
    with pytest.raises(ValueError, match=r"setting 'smoothing'.* CvxpyLayer\(..., smoothing=\)"):
        nearest(functools.partial(Layer, solver_args={"smoothing": 0.1}), ())
    for smoothed in ({"mode": "lpgd"}, {"ipm_settings": {"diff_method": "smoothed"}}):
        with pytest.raises(ValueError, match="asks for smoothed gradients"):
            nearest(Layer, ())(1.0, solver_args=smoothed)
    with pytest.raises(TypeError, match="no option 'solver_arg'"):
        nearest(functools.partial(Layer, solver_arg={}), ())


def test_a_layer_that_was_pickled_without_declarations_still_solves():
    """It minimises `sum_squares(x - c) + weight * norm1(x)`."""
    layer = pickle.loads((Path(__file__).parent / "formats/cvxpy-layer-1.pickle").read_bytes())
    np.testing.assert_allclose(layer([2, -0.25], 1)[0], [1.5, 0], atol=1e-12)
