"""The layers in float32 and in half precision: which rows are feasible, and which limits hold."""

import numpy as np
import pytest
from scipy.optimize import LinearConstraint

import pyoptprog as op

pytestmark = pytest.mark.usefixtures("julia")
TRANSPORT = np.r_[np.kron(np.eye(3), np.ones(4)), np.tile(np.eye(4), 3), np.eye(12)]


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def polytope():
    """Points to project, and limits on them of which several are active at each projection."""
    rng = np.random.default_rng(0)
    return 3 * rng.normal(size=(60, 8)), rng.normal(size=(12, 8)), rng.uniform(0.5, 1, 12)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_softmax_marginals_are_feasible(torch, dtype):
    from pyoptprog.torch import solve_qp

    generator, dtype = torch.Generator().manual_seed(0), getattr(torch, dtype)
    logits = torch.randn(200, 7, generator=generator).to(dtype).requires_grad_()
    totals = torch.cat([logits[:, :3].softmax(1), logits[:, 3:].softmax(1)], 1)
    lower, upper = (torch.nn.functional.pad(totals, (0, 12), value=v) for v in (0, np.inf))
    y = solve_qp(np.eye(12), torch.rand(12, generator=generator).to(dtype), TRANSPORT, lower, upper)
    assert y.dtype == dtype and (y >= 0).all()
    missed = y.detach().double().numpy() @ TRANSPORT[:7].T - totals.detach().double().numpy()
    assert abs(missed).max() < 4 * torch.finfo(dtype).eps
    y[:, 0].sum().backward()
    assert logits.grad.isfinite().all() and logits.grad.any()


def test_float32_parameters_of_a_cvxpy_layer_are_judged_as_such(torch):
    cp = pytest.importorskip("cvxpy")
    from pyoptprog.torch import CvxpyLayer

    plan, sources, sinks = cp.Variable((2, 2), nonneg=True), cp.Parameter(2), cp.Parameter(2)
    rules = [cp.sum(plan, axis=1) == sources, cp.sum(plan, axis=0) == sinks]
    layer = CvxpyLayer(cp.Problem(cp.Minimize(plan[0, 0]), rules), [sources, sinks], [plan])
    (found,) = layer(torch.tensor([0.1, 0.9]), torch.tensor([0.4, 0.6]))
    np.testing.assert_allclose(found, [[0, 0.1], [0.4, 0.5]], atol=2e-7)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_a_solution_meets_its_inequalities_in_the_type_returned(torch, dtype):
    from pyoptprog.torch import solve_qp

    dtype = getattr(torch, dtype)
    points, A, upper = (torch.tensor(array).to(dtype) for array in polytope())
    y = solve_qp(np.eye(8), -points, A, -np.inf, upper)
    assert (y.double() @ A.double().T <= upper.double()).all() and (y @ A.T <= upper).all()
    exact = solve_qp(np.eye(8), -points.double(), A, -np.inf, upper)
    assert (y - exact).abs().max() < 200 * torch.finfo(dtype).eps


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_layer_in_half_precision_meets_its_inequalities(torch, dtype):
    from pyoptprog.torch import ProgramLayer

    points, A, upper = polytope()
    rules = [LinearConstraint(A, ub=upper / 5), "y0 <= 0.01"]
    layer = ProgramLayer(op.TermSum(30, constraints=rules, barrier=0), 8, 8, random_state=0)
    x = torch.tensor(points).to(getattr(torch, dtype))
    y, exact = layer(x).detach(), layer(x.float()).detach()
    assert y.dtype == x.dtype and (abs(exact.numpy() @ A.T - upper / 5) < 1e-5).any(axis=1).all()
    assert (y.double().numpy() @ A.T <= upper / 5).all() and (y[:, 0].double() <= 0.01).all()
    assert (y - exact).abs().max() < 100 * torch.finfo(x.dtype).eps


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_layer_holds_known_outputs_that_agree_but_for_rounding(torch, dtype):
    from pyoptprog.torch import ProgramLayer

    layer = ProgramLayer(op.TermSum(4, constraints="y0 + y1 == x0"), 1, 2, random_state=0)
    known = torch.tensor(np.random.default_rng(0).random((50, 2)))
    x, known = (array.to(getattr(torch, dtype)) for array in (known.sum(1, keepdim=True), known))
    assert torch.equal(layer(x, known), known)


def test_jax_judges_and_rounds_in_float32():
    jax = pytest.importorskip("jax")
    from pyoptprog.jax import solve, solve_qp

    with jax.enable_x64(False):
        totals = [0.1, 0.6, 0.3, 0.4, 0.2, 0.3, 0.1]
        limits = (np.r_[totals, np.full(12, bound)] for bound in (0, np.inf))
        y = solve_qp(np.eye(12), np.zeros(12), TRANSPORT, *limits)
        np.testing.assert_allclose(TRANSPORT[:7] @ np.asarray(y), totals, atol=2e-7)

        points, A, upper = (array.astype(np.float32) for array in polytope())
        assert (np.asarray(solve_qp(np.eye(8), -points, A, -np.inf, upper)) @ A.T <= upper).all()

        program, known = op.TermSum(4, constraints="y0 + y1 == x0"), abs(polytope()[0][:, :2])
        y = solve(program, program.init(1, 2, 0), known.sum(axis=1, keepdims=True), known=known)
        np.testing.assert_array_equal(y, known.astype(np.float32))
