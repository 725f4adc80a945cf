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


def risk_limit(rng):
    w, mean, root = cp.Variable(4), cp.Parameter(4), cp.Parameter((3, 4))
    rules = [cp.norm(root @ w) <= 1, cp.sum(w) == 1, w >= -1]
    values = {mean: rng.normal(size=(2, 4)), root: rng.normal(size=(3, 4))}
    return cp.Problem(cp.Maximize(mean @ w), rules), values, [w, *duals_of(rules)]


def group_lasso(rng):
    """The second group is zero, where its cone is at its tip."""
    x, target, weight = cp.Variable((2, 3)), cp.Parameter((2, 3)), cp.Parameter(nonneg=True)
    problem = cp.Problem(cp.Minimize(cp.sum_squares(x - target) + weight * cp.mixed_norm(x, 2, 1)))
    return problem, {target: rng.normal(size=(2, 2, 3)) * [[3], [0.1]], weight: np.array(1.0)}, [x]


def softmax(rng):
    y, scores, cap = cp.Variable(4), cp.Parameter(4), cp.Parameter()
    rules = [cp.sum(y) == 1, y <= cap]
    problem = cp.Problem(cp.Maximize(scores @ y + cp.sum(cp.entr(y))), rules)
    values = {scores: 2 * rng.normal(size=(2, 4)), cap: np.array(0.45)}
    return problem, values, [y, *duals_of(rules)]


def logistic(rng):
    w, X, signs = cp.Variable(2), cp.Parameter((5, 2)), np.array([1, -1, 1, 1, -1])
    loss = cp.sum(cp.logistic(cp.multiply(-signs, X @ w))) + 0.1 * cp.norm(w)
    return cp.Problem(cp.Minimize(loss)), {X: rng.normal(size=(2, 5, 2))}, [w]


def stated_cones(rng):
    X, t, e, C = cp.Variable((2, 3)), cp.Variable(3), cp.Variable((3, 2)), cp.Parameter((2, 3))
    rules = [cp.SOC(t, X), cp.ExpCone(e[0], e[1], e[2]), cp.NonNeg(t - 0.1), X[0, :2] + e[0] == 1]
    fit = cp.sum_squares(X - C) + cp.sum_squares(t) + cp.sum_squares(e - C.T)
    problem = cp.Problem(cp.Minimize(fit), rules)
    return problem, {C: rng.normal(size=(2, 2, 3))}, [X, e, *duals_of(rules)]


def powers(rng):
    x, c = cp.Variable(3), cp.Parameter(3)
    objective = cp.Minimize(cp.sum(cp.power(x, 3)) - cp.geo_mean(x) + c @ x)
    return cp.Problem(objective, [x <= 2]), {c: rng.normal(size=(2, 3))}, [x]


def linear_duals(rng):
    X, C, total = cp.Variable((2, 3)), cp.Parameter((2, 3)), cp.Parameter(3)
    rules = [X >= 0, cp.sum(X, axis=0) == total]
    values = {C: 2 * rng.normal(size=(2, 2, 3)), total: 1 + rng.random(3)}
    return cp.Problem(cp.Minimize(cp.sum_squares(X - C)), rules), values, duals_of(rules)


def box_volume(rng):
    """A geometric program, in which `power` is an exponent and `area` enters by its logarithm."""
    x, area, power = cp.Variable(3, pos=True), cp.Parameter(pos=True), cp.Parameter()
    rules = [x[0] * x[1] + x[0] * x[2] + x[1] * x[2] <= area, x[0] >= 2 * x[1] ** power]
    values = {area: 1 + rng.random(2), power: np.array(0.5)}
    return cp.Problem(cp.Minimize(1 / cp.prod(x)), rules), values, [x, *duals_of(rules)]


def duals_of(rules):
    return [dual for rule in rules for dual in rule.dual_variables]


PROBLEMS = [lasso, portfolio, controller, linear, structured, unconstrained, linear_duals]
CONE_PROBLEMS = [risk_limit, group_lasso, softmax, logistic, stated_cones, powers, box_volume]


@pytest.mark.parametrize("make", PROBLEMS + CONE_PROBLEMS)
def test_it_matches_cvxpy_and_finite_differences(make):
    problem, values, variables = make(np.random.default_rng(0))
    gp = make is box_volume
    layer = CvxpyLayer(problem, parameters=list(values), variables=variables, gp=gp)
    tensors = [torch.tensor(value, requires_grad=True) for value in values.values()]
    found = layer(*tensors)
    for row in range(2):
        for parameter, value in values.items():
            parameter.value = value[row] if value.ndim > parameter.ndim else value
        problem.solve(cp.CLARABEL, gp=gp, tol_gap_abs=1e-12, tol_gap_rel=1e-12, tol_feas=1e-12)
        for variable, tensor in zip(variables, found, strict=True):
            assert tensor.shape == (2, *variable.shape)
            expected = variable.value @ np.eye(3) if variable.attributes["diag"] else variable.value
            # With cones, Clarabel's error is about the root of its gap.
            atol = 1e-4 if make in CONE_PROBLEMS else 1e-6
            np.testing.assert_allclose(tensor[row].detach(), expected, atol=atol)
    assert torch.autograd.gradcheck(layer, tensors)


@pytest.mark.parametrize("make", [lasso, controller, softmax, stated_cones])
def test_jax_agrees_with_pytorch(make):
    jax = pytest.importorskip("jax")
    from pyoptprog.jax import CvxpyLayer as JaxLayer

    problem, values, variables = make(np.random.default_rng(0))
    tensors = [torch.tensor(value, requires_grad=True) for value in values.values()]
    arguments = problem, list(values), variables
    smoothing = 0 if make in CONE_PROBLEMS else 0.01

    def loss(layer, given):
        return sum((found**2).sum() for found in layer(*given))

    loss(CvxpyLayer(*arguments, smoothing=smoothing), tensors).backward()
    gradient = jax.jit(jax.grad(functools.partial(loss, JaxLayer(*arguments, smoothing=smoothing))))
    for grad, tensor in zip(gradient(list(values.values())), tensors, strict=True):
        np.testing.assert_allclose(grad, tensor.grad, atol=1e-4)


def test_cones_are_solved_to_rounding():
    y, scores = cp.Variable(5), cp.Parameter(5)
    values = torch.randn(200, 5, generator=torch.manual_seed(0), dtype=torch.float64)
    values *= torch.logspace(-2, 1.5, 200)[:, None]
    shares = cp.Problem(cp.Maximize(scores @ y + cp.sum(cp.entr(y))), [cp.sum(y) == 1])
    ball = cp.Problem(cp.Minimize(cp.sum_squares(y - scores)), [cp.norm(y) <= 1])
    nearest = values / values.norm(dim=1, keepdim=True).clamp(min=1)
    for problem, expected in ((shares, values.softmax(1)), (ball, nearest)):
        (found,) = CvxpyLayer(problem, [scores], [y])(values)
        torch.testing.assert_close(found, expected, rtol=0, atol=1e-10)


def test_a_cone_holds_in_float32():
    y, scores = cp.Variable(5), cp.Parameter(5)
    problem = cp.Problem(cp.Maximize(scores @ y), [cp.norm(y) <= 1, y[0] + y[1] <= 0.3])
    (found,) = CvxpyLayer(problem, [scores], [y])(
        torch.randn(200, 5, generator=torch.manual_seed(0))
    )
    lengths = found.double().norm(dim=1)
    assert found.dtype == torch.float32 and lengths.min() > 1 - 1e-5 and lengths.max() <= 1
    assert found.double()[:, :2].sum(1).max() <= 0.3


def test_bounds_hold_in_float32_beside_a_cone():
    y, scores = cp.Variable(12), cp.Parameter(12)
    root = np.random.default_rng(0).normal(0, 0.1, (12, 12))
    rules = [cp.norm(root @ y) <= 0.15, cp.sum(y) == 1, y >= 0]
    layer = CvxpyLayer(cp.Problem(cp.Maximize(scores @ y), rules), [scores], [y])
    assert layer(torch.randn(50, 12, generator=torch.manual_seed(0)))[0].min() == 0


def test_gradients_are_finite_where_a_cone_has_none():
    """The projections of the tip itself, and of the edges of the cone and of its polar."""
    y, point = cp.Variable(3), cp.Parameter(3)
    for cone, points in (
        (cp.SOC(y[0], y[1:]), [[0, 0, 0], [5, 3, 4], [-5, 3, 4], [-1, 0, 0]]),
        (cp.ExpCone(y[0], y[1], y[2]), [[0, 0, 0], [0, 1, 1], [1, 1, -1], [-1, 0, 0], [-1, -1, 1]]),
    ):
        layer = CvxpyLayer(cp.Problem(cp.Minimize(cp.sum_squares(y - point)), [cone]), [point], [y])
        values = torch.tensor(points, dtype=torch.float64, requires_grad=True)
        found, status = layer(values, return_status=True)
        assert set(status.tolist()) <= {op.Status.CONVERGED, op.Status.DEGENERATE}
        assert found[0].abs().max() < 1e-6
        # A projection moves no further than its point does.
        assert torch.autograd.grad(found.sum(), values)[0].norm(dim=1).max() <= 3**0.5 + 1e-6


def test_rows_of_a_cone_program_without_a_solution():
    y, cost, radius = cp.Variable(3), cp.Parameter(3), cp.Parameter()
    problem = cp.Problem(cp.Minimize(cost @ y), [cp.norm(y[:2]) <= radius, cp.exp(y[2]) <= 2])
    costs = torch.tensor([[3.0, 4, -1], [3, 4, -1], [3, 4, 1]], requires_grad=True)
    with pytest.warns(UserWarning, match="infeasible|unbounded"):
        found, status = CvxpyLayer(problem, [cost, radius], [y])(
            costs, torch.tensor([5.0, -1, 5]), return_status=True
        )
    assert status[1:].tolist() == [op.Status.INFEASIBLE, op.Status.UNBOUNDED]
    assert found[0].tolist() == pytest.approx([-3, -4, np.log(2)], abs=1e-4)
    found[0, 0].backward()
    assert found[1:].isnan().all() and costs.grad[0].any() and not costs.grad[1:].any()


def test_a_long_controller_stays_sparse():
    x, u, start = cp.Variable(20_001), cp.Variable(20_000), cp.Parameter()
    rules = [x[0] == start, x[1:] == x[:-1] + u]
    problem = cp.Problem(cp.Minimize(cp.sum_squares(x) + cp.sum_squares(u)), rules)
    value = torch.tensor(2.0, dtype=torch.float64, requires_grad=True)
    first = CvxpyLayer(problem, [start], [u])(value)[0][0]
    first.backward()
    gain = (5**0.5 - 1) / 2
    assert (first.item(), value.grad.item()) == pytest.approx((-2 * gain, -gain), abs=1e-12)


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
    wide, whole = cp.Variable(10**7 + 1), cp.Variable(2, integer=True)
    positive = cp.Variable(pos=True)
    S, Q = cp.Parameter((2, 2), symmetric=True, name="S"), cp.Parameter((2, 2), PSD=True)
    for objective, rules, parameters, variables, message in [
        (cp.quad_form(x, S), [], [S], [x], "the matrix S is convex.* PSD=True"),
        (c @ x, [cp.quad_form(x, Q) <= 1], [c, Q], [x], "a constraint has a quad_form"),
        (other * cp.norm1(x), [], [other], [x], "not convex .* nonneg=True"),
        (cp.lambda_max(cp.diag(x - c)), [], [c], [x], "semi-definite .* Use cvxpylayers"),
        (1 / positive + positive**2 * positive, [], [], [positive], "gp=True"),
        (c @ whole, [], [c], [whole], "integer variables"),
        (other * c @ x, [], [c, other], [x], "DPP"),
        (cp.sum(wide), [], [], [wide], "10,000,001 variables, above the limit"),
        (c @ x + other, [], [c], [x], "must list other once, not 0"),
        (c @ x, [], [c, other], [x], "other, which is not one of the problem's parameters"),
        (c @ x, [], [c], [2 * x], "not one of the problem's variables"),
        (c @ x, [], c, [x], "parameters must be a list"),
    ]:
        with pytest.raises(ValueError, match=message):
            CvxpyLayer(cp.Problem(cp.Minimize(objective), rules), parameters, variables)
    with pytest.raises(ValueError, match="log-log convex"):
        CvxpyLayer(cp.Problem(cp.Minimize(c @ x)), [c], [x], gp=True)
    with pytest.raises(ValueError, match="smoothing is only for linear constraints"):
        CvxpyLayer(cp.Problem(cp.Minimize(cp.norm(x - c))), [c], [x], smoothing=0.1)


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


def test_a_layer_that_was_pickled_with_a_cone_and_a_dual_still_solves():
    """It minimises `c @ x` under `norm(x) <= 1`, and returns that constraint's dual too."""
    layer = pickle.loads((Path(__file__).parent / "formats/cvxpy-layer-2.pickle").read_bytes())
    x, dual = layer([3, 4])
    np.testing.assert_allclose([*x, dual], [-0.6, -0.8, 5], atol=1e-12)
