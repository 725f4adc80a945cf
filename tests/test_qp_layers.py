"""`solve_qp` in PyTorch and JAX. The former is held to finite differences, and the latter to it."""

import io
import warnings

import numpy as np
import pytest
from scipy import sparse

import pyoptprog as op

torch = pytest.importorskip("torch")
solve_qp = pytest.importorskip("pyoptprog.torch").solve_qp
pytestmark = pytest.mark.usefixtures("julia")

NAMES = ("P", "q", "A", "lower", "upper")


def problem(batched, seed=0):
    """Four variables and five limits, in a batch of three for the arguments that are `batched`."""
    rng = np.random.default_rng(seed)
    root, A = rng.normal(size=(3, 4, 4)), rng.normal(size=(3, 5, 4))
    A[:, 0] = [0, 2, 0, 0]
    P, q = root @ root.swapaxes(1, 2) + np.eye(4), 4 * rng.normal(size=(3, 4))
    arrays = P, q, A, -rng.random((3, 5)), rng.random((3, 5))
    return [a if name in batched else a[0] for name, a in zip(NAMES, arrays, strict=True)]


def leaves(arrays, dtype=torch.float64):
    return [torch.tensor(array, dtype=dtype, requires_grad=True) for array in arrays]


@pytest.mark.parametrize("batched", [(), *[(name,) for name in NAMES], NAMES], ids="+".join)
@pytest.mark.parametrize("smoothing", [0, 0.05])
def test_gradcheck(batched, smoothing):
    arrays = leaves(problem(batched))
    assert smoothing or op.solve_qp(*problem(batched)).multipliers.any()
    assert torch.autograd.gradcheck(lambda *a: solve_qp(*a, smoothing=smoothing), arrays)


@pytest.mark.parametrize("kind", ["dense", "diagonal", "singular", "linear", "units"])
def test_gradcheck_with_equalities(kind):
    rng = np.random.default_rng(3)
    root = {"singular": rng.normal(size=(2, 6)), "linear": np.zeros((1, 6))}.get(kind)
    root = np.diag(1 + rng.random(6)) + (kind != "diagonal") * 0.2 if root is None else root
    units = torch.logspace(0, -4 * (kind == "units"), 6, dtype=torch.float64)
    E, equal = rng.normal(size=(1 if kind == "diagonal" else 2, 6)), rng.normal(0, 0.2, (3, 2))

    def call(root, q, E, equal, caps):
        A, P = torch.cat([E, torch.eye(6)]), root.T @ root
        lower, upper = (torch.cat([equal, side], 1) for side in (-caps, caps))
        return solve_qp(P * units * units[:, None], q * units, A * units, lower, upper) * units

    arrays = root, 2 * rng.normal(size=(3, 6)), E, equal[:, : len(E)], 0.5 + rng.random((3, 6))
    assert torch.autograd.gradcheck(call, leaves(arrays))


def test_a_linear_programs_cost_has_a_gradient_only_with_smoothing():
    (q,) = leaves([[0.3, 0.1, 0.2]])
    rest = np.r_[np.ones((1, 3)), np.eye(3)], [1, 0, 0, 0], 1
    assert not torch.autograd.grad(solve_qp(np.zeros((3, 3)), q, *rest)[0], q)[0].any()

    def smoothed(q):
        return solve_qp(np.zeros((3, 3)), q, *rest, smoothing=0.03)

    assert torch.autograd.grad(smoothed(q)[0], q)[0][0] < -0.1
    assert torch.autograd.gradcheck(smoothed, [q])


def test_gradients_are_finite_at_degenerate_points():
    rng, found = np.random.default_rng(0), 0
    for _ in range(40):
        root, A = rng.integers(-1, 2, (2, 4)), rng.integers(-1, 2, (7, 4))
        slack = rng.integers(0, 2, (2, 7))
        arrays = leaves([root.T @ root, rng.integers(-1, 2, (9, 7)) @ A, A, -slack[0], slack[1]])
        y, status = solve_qp(*arrays, return_status=True)
        found += (status == op.Status.DEGENERATE).sum()
        assert all(abs(grad).max() < 1e4 for grad in torch.autograd.grad(y.sum(), arrays))
    assert found > 200


@pytest.mark.parametrize("smoothing", [0, 0.05])
def test_a_row_without_a_solution_adds_nothing_to_any_gradient(smoothing):
    arrays = problem(("q", "lower"))
    arrays[3][1] = 5
    whole, rest = leaves(arrays), leaves([a[[0, 2]] if len(a) == 3 else a for a in arrays])
    with pytest.warns(UserWarning, match="1 of 3 rows are infeasible"):
        y, status = solve_qp(*whole, smoothing=smoothing, return_status=True)
    assert status.tolist() == [0, op.Status.INFEASIBLE, 0] and y[1].isnan().all()
    y.square().sum().backward()
    solve_qp(*rest, smoothing=smoothing).square().sum().backward()
    for ours, theirs in zip(whole, rest, strict=True):
        if len(ours) == 3:
            assert not ours.grad[1].any()
        assert torch.allclose(ours.grad[[0, 2]] if len(ours) == 3 else ours.grad, theirs.grad)


@pytest.mark.parametrize("smoothing", [0, 0.05])
def test_an_overflow_in_the_loss_passes_through_and_leaves_no_trace(smoothing):
    arrays = leaves(problem(("q",)))

    def gradient(first):
        dy = torch.ones(3, 4, dtype=torch.float64)
        dy[0] = first
        return torch.autograd.grad(solve_qp(*arrays, smoothing=smoothing), arrays, dy)

    before, spoilt = gradient(1), gradient(torch.inf)
    assert not spoilt[2].isfinite().all() and torch.equal(spoilt[1][1:], before[1][1:])
    assert all(map(torch.equal, gradient(1), before))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_results_and_gradients_keep_their_types(dtype):
    (q,) = leaves([[[-3.0, 0.25]]], dtype)
    y = solve_qp(np.eye(2), q, [[1, 0], [0, 1]], -1, torch.tensor([1, 2]))
    y.sum().backward()
    assert (y.dtype, q.grad.dtype) == (dtype, dtype)
    assert y.tolist() == [[1, -0.25]] and q.grad.tolist() == [[0, -1]]
    with torch.autocast("cpu", torch.bfloat16):
        assert solve_qp(np.eye(2), q, np.eye(2), -1, 1).dtype == torch.float32
    empty = solve_qp(np.eye(2), q[:0], np.eye(2), -1, 1)
    assert empty.shape == (0, 2) and not torch.autograd.grad(empty.sum(), q)[0].any()


def test_compiling_and_transforms():
    P, q, A, lower, upper = arrays = leaves(problem(("q", "upper")))

    def loss(*arrays):
        return solve_qp(*arrays).square().sum()

    expected = torch.autograd.grad(loss(*arrays), arrays)
    compiled = torch.compile(loss, fullgraph=True, backend="aot_eager")
    mapped = torch.func.vmap(loss, (None, 0, None, None, 0))
    each = torch.func.vmap(torch.func.grad(loss, (0, 1)), (None, 0, None, None, 0))(*arrays)
    for found in (
        torch.autograd.grad(compiled(*arrays), arrays),
        torch.func.grad(loss, (0, 1, 2, 3, 4))(*arrays),
        torch.autograd.grad(mapped(*arrays).sum(), arrays),
        (each[0].sum(0), each[1]),
    ):
        assert all(map(torch.allclose, found, expected))
    nested = torch.func.vmap(solve_qp, (None, None, None, 1, None))
    both = nested(P, q, A, torch.stack([lower, 2 * lower], 1), upper)
    assert torch.allclose(both[1], solve_qp(P, q, A, 2 * lower, upper))
    with pytest.raises(RuntimeError, match="second derivatives"):
        torch.autograd.functional.hessian(lambda q: loss(P, q, A, lower, upper), q)


@pytest.mark.parametrize("wide", [False, True])
@pytest.mark.parametrize("smoothing", [0, 0.05])
def test_jax_agrees_with_pytorch(wide, smoothing, request):
    if wide:
        request.getfixturevalue("x64")
    jax = pytest.importorskip("jax")
    from pyoptprog.jax import solve_qp as in_jax

    arrays = problem(("q", "A", "upper"))
    arrays[4][1] = -5
    tensors = leaves(arrays)

    def loss(*arrays):
        return jax.numpy.nansum(in_jax(*arrays, smoothing=smoothing) ** 2)

    def mapped(*arrays):
        return jax.vmap(loss, (None, 0, 0, None, 0))(*arrays).sum()

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        solve_qp(*tensors, smoothing=smoothing).square().nansum().backward()
        given = list(map(jax.numpy.asarray, arrays))
        y, status = jax.jit(lambda *a: in_jax(*a, return_status=True))(*given)
        assert y.dtype == given[0].dtype and status.tolist() == [0, op.Status.INFEASIBLE, 0]
        for function in (loss, mapped):
            grads = jax.jit(jax.grad(function, range(5)))(*given)
            for grad, tensor in zip(grads, tensors, strict=True):
                np.testing.assert_allclose(grad, tensor.grad, atol=1e-10 if wide else 1e-4)
        assert in_jax(given[0], given[1][:0], given[2][0], -1, 1).shape == (0, 4)


class Box(torch.nn.Module):
    def forward(self, q):
        return solve_qp(np.eye(3), q, np.eye(3), 0, 1)


def cvxpy_box():
    cp = pytest.importorskip("cvxpy")
    from pyoptprog.torch import CvxpyLayer

    x, q = cp.Variable(3, bounds=[0, 1]), cp.Parameter(3, bounds=[-9, 9])
    return CvxpyLayer(cp.Problem(cp.Minimize(cp.sum_squares(x) / 2 + q @ x)), [q], [x])


def program_layer():
    from pyoptprog.torch import ProgramLayer

    return ProgramLayer(op.TermSum(4), 3, 3)


def only(result):
    return result[0] if isinstance(result, tuple) else result


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("make", [Box, cvxpy_box, program_layer])
def test_a_trace_that_would_record_the_answer_is_refused(make):
    module, q = make(), torch.ones(2, 3)
    with pytest.raises(RuntimeError, match="cannot be recorded by torch.jit.trace"):
        torch.jit.trace(module, q)
    with pytest.raises(RuntimeError, match="or exported to ONNX"):
        torch.onnx.export(module, (q,), io.BytesIO(), dynamo=False)


@pytest.mark.parametrize("make", [Box, cvxpy_box])
def test_a_default_device_and_a_vectorized_jacobian(make):
    module, q = make(), torch.tensor([-0.5, 2, -0.25])
    with torch.device("meta"):
        assert only(module(q)).tolist() == pytest.approx([0.5, 0, 0.25])
    jacobian = torch.autograd.functional.jacobian(lambda q: only(module(q)), q, vectorize=True)
    torch.testing.assert_close(jacobian, torch.diag(torch.tensor([-1.0, 0, -1])))


@pytest.mark.parametrize("make", [Box, cvxpy_box, program_layer])
def test_types_change_only_on_the_processor(make, monkeypatch):
    from torch._subclasses import FakeTensorMode
    from torch.utils._python_dispatch import TorchDispatchMode

    transfers = []

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            if function is torch.ops.aten._to_copy.default and result.device != args[0].device:
                transfers.append((args[0].dtype, result.dtype))
            return result

    # Tensors without data stand in for those of a GPU. Their device has no autocast.
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda *device: False)
    module = make().requires_grad_(False)
    with FakeTensorMode(allow_non_fake_inputs=True), Recorder():
        q = torch.ones(2, 3, dtype=torch.float16, device="meta", requires_grad=True)
        only(module(q)).sum().backward()
    assert transfers.count((torch.float16, torch.float16)) == 4
    assert all(before == after for before, after in transfers)


@pytest.mark.filterwarnings("ignore:Sparse")
def test_a_sparse_value_is_made_dense_only_within_the_size_limit():
    def as_tensor(matrix):
        return torch.sparse_coo_tensor(np.array(matrix.coords), matrix.data, matrix.shape)

    for convert in (sparse.csr_array, as_tensor):
        small, large = (convert(sparse.eye_array(n, format="coo")) for n in (2, 300_000))
        assert solve_qp(small, [-3, 0.5], small, -1, 1).tolist() == [1, -0.5]
        with pytest.raises(ValueError, match="q has shape .* above the limit"):
            solve_qp(large, large, large, -1, 1)
        with pytest.raises(ValueError, match=r"must end in \(3,\)"):
            cvxpy_box()(large)
