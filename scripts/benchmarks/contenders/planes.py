"""Linear and quadratic programs, beside loops over other solvers."""

import time
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
from scipy import sparse
from scipy.optimize import linprog, minimize

import pyoptprog as op

PLANES, OUTPUTS, GROUPS = 50, 10, 10


def problems(samples: int, planes: int, outputs: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """Slopes, with the heights of `samples` problems each. Half have ties and dependent planes."""
    rng, groups = np.random.default_rng(0), []
    for group in range(GROUPS):
        A, Z = rng.normal(size=(planes, outputs)), rng.normal(size=(samples, planes))
        copies = rng.integers(planes, size=planes)
        groups.append((A.round()[copies], Z.round()[:, copies]) if group % 2 else (A, Z))
    return groups


def highs(A: np.ndarray, z: np.ndarray) -> np.ndarray:
    bounds = [(-1, 1)] * OUTPUTS + [(None, None)]
    return linprog(np.eye(OUTPUTS + 1)[-1], np.c_[A, -np.ones(PLANES)], -z, bounds=bounds).x[:-1]


def slsqp(A: np.ndarray, z: np.ndarray) -> np.ndarray:
    G = np.c_[-A, np.ones(PLANES)]
    return minimize(
        lambda x: (x[-1] + x[:-1] @ x[:-1] / 2, np.r_[x[:-1], 1]),
        np.r_[np.zeros(OUTPUTS), z.max()],
        method="SLSQP",
        jac=True,
        constraints={"type": "ineq", "fun": lambda x: G @ x - z, "jac": lambda x: G},
        tol=1e-10,
    ).x[:-1]


def interior_point(A: np.ndarray, z: np.ndarray) -> np.ndarray:
    import clarabel

    options, last = clarabel.DefaultSettings(), np.eye(OUTPUTS + 1)[-1]
    options.verbose, options.tol_gap_abs, options.tol_gap_rel = False, 1e-10, 1e-10
    P, G = sparse.csc_array(np.diag(1 - last)), sparse.csc_array(np.c_[A, -np.ones(PLANES)])
    solver = clarabel.DefaultSolver(P, last, G, -z, [clarabel.NonnegativeConeT(PLANES)], options)
    return np.array(solver.solve().x[:-1])


def stated(quadratic: bool, A: np.ndarray, Z: np.ndarray) -> np.ndarray:
    """The whole batch in `solve_qp`, on the variables `y` and `t`."""
    planes, outputs = A.shape
    last = np.eye(outputs + 1)[-1]
    G = np.c_[A, -np.ones(planes)]
    if quadratic:
        return op.solve_qp(np.diag(1 - last), last, G, -np.inf, -Z).y[:, :-1]
    G = np.r_[G, np.eye(outputs, outputs + 1)]
    lower = np.r_[np.full(planes, -np.inf), -np.ones(outputs)]
    upper = np.c_[-Z, np.ones((len(Z), outputs))]
    return op.solve_qp(np.diag(0 * last), last, G, lower, upper).y[:, :-1]


def one_by_one(solve: Callable[..., np.ndarray], A: np.ndarray, Z: np.ndarray) -> np.ndarray:
    return np.array([solve(A, z) for z in Z])


PEERS: dict[str, tuple[Any, Callable[..., np.ndarray]]] = {
    "HiGHS": (op.LinearProgram, partial(one_by_one, highs)),
    "SLSQP": (op.QuadraticProgram, partial(one_by_one, slsqp)),
    "Clarabel": (op.QuadraticProgram, partial(one_by_one, interior_point)),
    "solve_qp, linear": (op.LinearProgram, partial(stated, False)),
    "solve_qp, quadratic": (op.QuadraticProgram, partial(stated, True)),
}


def cases() -> list[tuple[str, int, int, int]]:
    """Each peer, with the numbers of problems in a call, of planes and of outputs.

    `solve_qp` gets larger batches, so that the cost of a call does not hide that of the methods.
    """
    others = ["HiGHS", "SLSQP", *(["Clarabel"] if find_spec("clarabel") else [])]
    sizes = (20, 1), (20, 3), (PLANES, OUTPUTS), (500, OUTPUTS)
    own = [(peer, 1000, *size) for peer in PEERS if peer.startswith("solve_qp") for size in sizes]
    return [(peer, 100, PLANES, OUTPUTS) for peer in others] + own


def compare(peer: str, samples: int, planes: int, outputs: int) -> dict[str, float]:
    """Microseconds for each problem, and the largest difference between the objectives."""
    family, solve = PEERS[peer]
    ours = theirs = difference = 0.0
    for A, Z in problems(samples, planes, outputs):
        params = {"A": A, "B": np.eye(planes), "b": np.zeros(planes)}
        family(planes).solve(params, Z[:1])
        solve(A, Z[:1])
        began = time.perf_counter()
        found = family(planes).solve(params, Z).y
        between = time.perf_counter()
        expected = solve(A, Z)
        ours, theirs = ours + between - began, theirs + time.perf_counter() - between
        mine, other = (
            (y @ A.T + Z).max(1) + (family is op.QuadraticProgram) * (y**2).sum(1) / 2
            for y in (found, expected)
        )
        difference = max(difference, abs(mine - other).max())
    scale = 1e6 / GROUPS / samples
    return {"ours": ours * scale, "peer": theirs * scale, "difference": difference}
