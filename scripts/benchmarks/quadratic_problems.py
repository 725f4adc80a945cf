"""The problems of `quadratic_speed.py`. Equalities come first, and only they have a lower limit."""

from typing import Any, NamedTuple

import numpy as np

ROWS = 128


class Batch(NamedTuple):
    P: np.ndarray
    q: np.ndarray
    A: np.ndarray
    lower: np.ndarray
    upper: np.ndarray

    @property
    def equalities(self) -> int:
        return int(np.isfinite(self.lower[0]).sum())

    def spread(self) -> "Batch":
        """With every array written out for each row."""
        pairs = zip(self, (2, 1, 2, 1, 1), strict=True)
        return Batch(*(np.broadcast_to(a, (ROWS, *a.shape[-axes:])).copy() for a, axes in pairs))


def joined(P: np.ndarray, q: np.ndarray, equal: tuple[Any, Any], most: tuple[Any, Any]) -> Batch:
    sides = [np.broadcast_to(side, (ROWS, side.shape[-1])) for side in (equal[1], most[1])]
    A = np.concatenate([equal[0], most[0]], axis=-2)
    return Batch(P, q, A, np.c_[sides[0], sides[1] - np.inf], np.concatenate(sides, axis=1))


def dc3(index: int) -> Batch:
    """The convex problem of Donti, Rolnick and Kolter (2021). Only the equalities' values vary."""
    random = np.random.RandomState(17)
    curvature, q = random.random_sample((2, 100))
    E, values = random.normal(size=(50, 100)), random.uniform(-1, 1, (10_000, 50))
    G, first = random.normal(size=(50, 100)), index * ROWS % 9_000
    most = np.abs(G @ np.linalg.pinv(E)).sum(axis=1)
    return joined(np.diag(curvature), q, (E, values[first : first + ROWS]), (G, most))


def capped(index: int) -> Batch:
    """The nearest 20 shares that sum to one, under each row's own caps."""
    rng, identity = np.random.default_rng(index), np.eye(20)
    q, caps = rng.normal(0, 0.2, (ROWS, 20)), rng.uniform(0.1, 0.3, (ROWS, 20))
    bounds = np.r_[identity, -identity], np.c_[caps, 0 * caps]
    return joined(identity, q, (np.ones((1, 20)), np.ones(1)), bounds)


def varied(index: int) -> Batch:
    """30 variables, 10 equalities and 30 inequalities. Every array differs in each row."""
    rng = np.random.default_rng(index)
    root, q = rng.normal(size=(ROWS, 30, 30)), rng.normal(0, 3, (ROWS, 30))
    point, E, G = (rng.normal(size=(ROWS, *shape)) for shape in [(30,), (10, 30), (30, 30)])
    most = np.matvec(G, point) + rng.random((ROWS, 30))
    return joined(root @ root.mT / 30 + np.eye(30) / 10, q, (E, np.matvec(E, point)), (G, most))


def box(index: int, turned: bool = False) -> Batch:
    """The nearest point of a cube in 100 dimensions. If `turned`, its bounds are full rows."""
    q, none = np.random.default_rng(index).normal(size=(ROWS, 100)), np.zeros((0, 100))
    axes = (
        np.linalg.qr(np.random.default_rng(0).normal(size=(100, 100)))[0] if turned else np.eye(100)
    )
    return joined(np.eye(100), q @ axes, (none, np.zeros(0)), (np.r_[axes, -axes], np.ones(200)))


def assignment(index: int, size: int) -> Batch:
    """The cheapest way to match `size` workers with as many jobs, for two tables of costs."""
    n, ones = size**2, np.ones(size)
    sums = np.r_[np.kron(np.eye(size), ones), np.kron(ones, np.eye(size))]
    upper = np.tile(np.r_[ones, ones, np.zeros(n)], (2, 1))
    lower, q = np.where(upper == 1, 1, -np.inf), np.random.default_rng(index).random((2, n))
    return Batch(np.zeros((n, n)), q, np.r_[sums, -np.eye(n)], lower, upper)


PROBLEMS = {"dc3": dc3, "capped": capped, "varied": varied}


def in_cvxpy(batch: Batch) -> tuple[Any, dict[str, Any], Any]:
    """The problem, its parameters by the names of the arrays that vary, and its variable."""
    import cvxpy as cp

    y, k = cp.Variable(batch.q.shape[-1]), batch.equalities
    parameters = {"q": cp.Parameter(y.shape), "upper": cp.Parameter(batch.upper.shape[1])}
    if batch.P.ndim == 3:
        parameters["P"] = cp.Parameter(batch.P.shape[1:], PSD=True)
        parameters["A"] = cp.Parameter(batch.A.shape[1:])
    P, q, A, _, upper = (batch._asdict() | parameters).values()
    limits = [A[:k] @ y == upper[:k], A[k:] @ y <= upper[k:]]
    return cp.Problem(cp.Minimize(cp.quad_form(y, P) / 2 + q @ y), limits), parameters, y


class ConeProblem(NamedTuple):
    """A CVXPY problem with one parameter, and how to draw a batch of its values."""

    problem: Any
    parameter: Any
    variable: Any
    mean: float
    spread: float
    rows: int = ROWS

    def draw(self, index: int) -> np.ndarray:
        shape = self.rows, *self.parameter.shape
        return np.random.default_rng(index).normal(self.mean, self.spread, shape)


def risk() -> ConeProblem:
    """The best return of 30 assets, under a bound on the standard deviation."""
    import cvxpy as cp

    rng, weights, returns = np.random.default_rng(17), cp.Variable(30), cp.Parameter(30)
    root = np.r_[rng.normal(0, 0.1, (5, 30)), np.diag(rng.uniform(0.05, 0.2, 30))]
    rules = [cp.norm(root @ weights) <= 0.08, cp.sum(weights) == 1, weights >= 0]
    return ConeProblem(
        cp.Problem(cp.Maximize(returns @ weights), rules), returns, weights, 0.05, 0.03
    )


def entropy() -> ConeProblem:
    """A softmax of 20 scores, with each share capped."""
    import cvxpy as cp

    shares, scores = cp.Variable(20), cp.Parameter(20)
    gain = cp.Maximize(scores @ shares + cp.sum(cp.entr(shares)))
    return ConeProblem(
        cp.Problem(gain, [cp.sum(shares) == 1, shares <= 0.15]), scores, shares, 0, 1
    )


def balls() -> ConeProblem:
    """A projection of 50 variables on 20 second-order cones and 10 equalities."""
    import cvxpy as cp

    rng, y, point = np.random.default_rng(17), cp.Variable(50), cp.Parameter(50)
    rules = [
        cp.norm(rng.normal(size=(10, 50)) @ y) <= rng.normal(size=50) @ y + 8 for _ in range(20)
    ]
    rules.append(rng.normal(size=(10, 50)) @ y == 0)
    return ConeProblem(
        cp.Problem(cp.Minimize(cp.sum_squares(y) / 2 - point @ y), rules), point, y, 0, 1
    )


def control(steps: int = 200) -> ConeProblem:
    """A controller of 12 states and 4 bounded inputs, with 16 variables a step."""
    import cvxpy as cp

    rng = np.random.default_rng(17)
    F, B = 0.98 * np.linalg.qr(rng.normal(size=(12, 12)))[0], rng.normal(0, 0.3, (12, 4))
    x, u, start = cp.Variable((12, steps + 1)), cp.Variable((4, steps)), cp.Parameter(12)
    rules = [x[:, 0] == start, x[:, 1:] == F @ x[:, :-1] + B @ u, u <= 0.5, u >= -0.5]
    cost = cp.Minimize(cp.sum_squares(x) + cp.sum_squares(u))
    return ConeProblem(cp.Problem(cost, rules), start, u, 0, 2, rows=16)
