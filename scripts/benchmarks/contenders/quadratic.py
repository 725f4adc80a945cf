"""Each way to solve a batch of quadratic programs: a function of the first batch that gives a step.

A step returns the solutions. That of a layer also finds the gradients of `‖y‖² / 2` in `q` and
`upper`, or in more if the layer cannot be asked for less.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from quadratic_problems import ROWS, Batch, in_cvxpy
from scipy import sparse

import pyoptprog.torch

Step = Callable[[Batch], np.ndarray]


def through(layer: Callable[..., Any], batch: Batch, reverse: bool = True) -> np.ndarray:
    P, q, A, lower, upper = map(torch.from_numpy, batch)
    y = layer(P, q.requires_grad_(reverse), A, lower, upper.requires_grad_(reverse))
    if reverse:
        y.backward(y.detach())
    return y.detach().numpy()


def ours(first: Batch, reverse: bool = True) -> Step:
    return lambda batch: through(pyoptprog.torch.solve_qp, batch, reverse)


def cvxpy_layer(first: Batch, make: Callable[..., Any] = pyoptprog.torch.CvxpyLayer) -> Step:
    problem, parameters, y = in_cvxpy(first)
    layer = make(problem, list(parameters.values()), [y])
    places = [Batch._fields.index(name) for name in parameters]
    return functools.partial(through, lambda *arrays: layer(*(arrays[k] for k in places))[0])


def cvxpylayers(backend: str) -> Callable[..., Any]:
    from cvxpylayers.torch import CvxpyLayer

    if backend == "diffcp":
        return functools.partial(CvxpyLayer, solver="DIFFCP", solver_args={"eps": 1e-8})
    return functools.partial(CvxpyLayer, solver="MOREAU", solver_args={"solver": backend})


def with_cvxpylayers(first: Batch, backend: str) -> Step:
    return cvxpy_layer(first, cvxpylayers(backend))


def moreau(first: Batch, method: str) -> Step:
    """On NumPy arrays, which spares it PyTorch's costs."""
    import moreau

    (m, n), k = first.A.shape[-2:], first.equalities
    in_P, in_A = (matrices.any(axis=0) for matrices in (first.spread().P, first.spread().A))
    P, A = sparse.csr_array(in_P), sparse.csr_array(in_A)
    solver = moreau.CompiledSolver(
        n=n,
        m=m,
        P_row_offsets=P.indptr,
        P_col_indices=P.indices,
        A_row_offsets=A.indptr,
        A_col_indices=A.indices,
        cones=moreau.Cones(num_zero_cones=k, num_nonneg_cones=m - k),
        settings=moreau.Settings(device="cpu", solver=method, batch_size=ROWS, enable_grad=True),
    )
    nothing = np.zeros((ROWS, m))

    def step(batch: Batch) -> np.ndarray:
        if batch is first or batch.P.ndim == 3:
            solver.setup(batch.P[..., in_P], batch.A[..., in_A])
        y = np.array(solver.solve(batch.q + np.zeros((ROWS, n)), batch.upper).x)
        solver.backward(y, nothing, nothing)
        return y

    return step


def proxsuite(first: Batch) -> Step:
    from proxsuite.torch.qplayer import QPFunction

    function, k = QPFunction(eps=1e-8), first.equalities

    def layer(P: Any, q: Any, A: Any, lower: Any, upper: Any) -> Any:
        inequalities = A[:, k:], lower[:, k:].clamp(min=-1e20), upper[:, k:]
        return function(P, q, A[:, :k], upper[:, :k], *inequalities)[0]

    return lambda batch: through(layer, batch.spread())


def qpth(first: Batch) -> Step:
    from qpth.qp import QPFunction

    function, k = QPFunction(verbose=-1, check_Q_spd=False), first.equalities

    def layer(P: Any, q: Any, A: Any, lower: Any, upper: Any) -> Any:
        return function(P, q, A[..., k:, :], upper[:, k:], A[..., :k, :], upper[:, :k])

    return functools.partial(through, layer)


def qpax(first: Batch) -> Step:
    import jax
    import qpax

    jax.config.update("jax_enable_x64", True)
    k, axes = first.equalities, [0 if a.ndim == 3 else None for a in (first.P, first.A)]

    def half_square(P: Any, A: Any, q: Any, upper: Any) -> tuple[Any, Any]:
        y = qpax.solve_qp_primal(P, q, A[:k], upper[:k], A[k:], upper[k:], solver_tol=1e-8)
        return (y**2).sum() / 2, y

    gradients = jax.grad(half_square, (2, 3), has_aux=True)
    run = jax.jit(jax.vmap(gradients, (*axes, 0 if first.q.ndim == 2 else None, 0)))
    return lambda b: np.asarray(jax.block_until_ready(run(b.P, b.A, b.q, b.upper))[1])


def daqp(first: Batch) -> Step:
    """Forward only. Where the matrices are shared it keeps its workspace."""
    import daqp

    equality = 5
    kinds, model = (equality * np.isfinite(first.lower[0])).astype(np.intc), daqp.Model()
    P, q, A, lower, upper = (array[0] for array in first.spread())
    model.setup(P, q, A, upper, lower.clip(min=-1e30), kinds)

    def update(cost: Any, lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
        model.update(f=cost, bupper=upper, blower=lower)
        return model.solve()[0]

    def step(batch: Batch) -> np.ndarray:
        P, q, A, lower, upper = batch._replace(lower=batch.lower.clip(min=-1e30))
        if P.ndim == 3:
            rows = zip(P, q, A, upper, lower, strict=True)
            return np.array([daqp.solve(*row, kinds)[0] for row in rows])
        return np.array(list(map(update, q if q.ndim == 2 else [None] * ROWS, lower, upper)))

    return step


def clarabel(first: Batch) -> Step:
    """Forward only, one row after another, for programs that share their matrices."""
    import clarabel

    P, A, k = sparse.triu(first.P, format="csc"), sparse.csc_matrix(first.A), first.equalities
    cones = [clarabel.ZeroConeT(k), clarabel.NonnegativeConeT(len(first.A) - k)]
    settings = clarabel.DefaultSettings()
    settings.verbose = False

    def step(batch: Batch) -> np.ndarray:
        rows = zip(batch.q, batch.upper, strict=True)
        solvers = (clarabel.DefaultSolver(P, q, A, upper, cones, settings) for q, upper in rows)
        return np.array([solver.solve().x for solver in solvers])

    return step
