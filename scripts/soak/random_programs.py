"""Solve random quadratic programs, and hold each to HiGHS or Clarabel and to its own certificate.

The certificates are checked here in extended precision, from the arguments alone. Where the peers
disagree with a solution, its certificate and their own points decide. The exit code is 1 if a
solution is shown to be wrong, or is not found.
"""

import argparse
import sys
import warnings
from collections import Counter
from dataclasses import replace
from typing import Any, NamedTuple

import clarabel
import numpy as np
from scipy import sparse
from scipy.optimize import linprog

import pyoptprog as op

ROWS = 10
PADDING = 150
FAMILIES = ("integer", "linear", "deficient", "rotated", "scaled", "bounds")
AGREED = 1e-6
"""Objectives agree to this share of the size of their terms."""
CERTIFIED = 1e-9
VERDICTS = {"CONVERGED": "solved", "DEGENERATE": "solved"}
CLARABEL_VERDICTS = {
    "Solved": "solved",
    "PrimalInfeasible": "INFEASIBLE",
    "DualInfeasible": "UNBOUNDED",
}


class Problem(NamedTuple):
    P: np.ndarray
    q: np.ndarray
    A: np.ndarray
    lower: np.ndarray
    upper: np.ndarray


def draw(rng: np.random.Generator, family: str, most: int) -> Problem:
    """`ROWS` programs that share their matrices."""
    n = int(rng.integers(1, most + 1))
    m, whole = int(rng.integers(0, 3 * n + 1)), family in ("integer", "linear")

    def numbers(*shape: int) -> np.ndarray:
        return rng.integers(-2, 3, shape).astype(float) if whole else rng.normal(size=shape)

    A, root = numbers(m, n), numbers(int(rng.integers(0, n + 1)) * (family != "linear"), n)
    P, q = root.T @ root, numbers(ROWS, n)
    spectrum = 10 ** (-rng.uniform(0, 10) * rng.permutation(np.linspace(0, 1, n)))
    if family == "deficient":
        rank = int(rng.integers(1, n + 1))
        A = numbers(m, rank) @ numbers(rank, n)
    elif family == "rotated":
        Q = np.linalg.qr(numbers(n, n))[0]
        P = Q * spectrum @ Q.T
    elif family == "bounds":
        P = np.diag(spectrum**0.5 * (rng.random(n) < rng.choice([1, 1, 0.5])))
        A = np.r_[A[: rng.integers(3)], np.eye(n), -np.eye(n)[: rng.integers(n + 1)]]
    m = len(A)
    for i in range(1, m):
        if (chance := rng.random()) < 0.15:
            A[i] = (
                rng.choice([-1, 1, 2]) * A[rng.integers(i)] + (chance < 0.05) * A[rng.integers(i)]
            )
        elif chance < 0.3:
            A[i] = np.eye(n)[rng.integers(n)]
    values = numbers(ROWS, n) @ A.T
    below, above = abs(numbers(2, ROWS, m)) * (rng.random((2, ROWS, m)) < 0.7)
    values += (rng.random((ROWS, 1)) < 0.25) * (rng.random((ROWS, m)) < 0.3) * 3 * numbers(ROWS, m)
    kinds = rng.choice(4, m, p=[0.35, 0.3, 0.25, 0.1])
    lower = values - np.choose(kinds, [np.inf, below, below, 0])
    upper = values + np.choose(kinds, [above, np.inf, above, 0])
    # Half of the costs are balanced by the limits, which keeps a singular program bounded.
    pull = abs(numbers(ROWS, m)) * np.choose(kinds, [1, -1, 1, -1]) * (rng.random((ROWS, m)) < 0.5)
    q = np.where(rng.random((ROWS, 1)) < 0.5, q, -pull @ A - numbers(ROWS, n) @ P)
    if family == "scaled":
        columns, rows = spectrum**0.5, 10 ** rng.uniform(-5, 5, m)
        P = (P + rng.integers(2) * np.eye(n)) * np.outer(columns, columns)
        q, A, lower, upper = q * columns, A * np.outer(rows, columns), lower * rows, upper * rows
    return Problem((P + P.T) / 2, q, A, lower, upper)


def inequalities(problem: Problem) -> tuple[np.ndarray, np.ndarray, int]:
    """`G y <= h` in rows of length one, of which the first so many are equalities."""
    _, _, A, lower, upper = problem
    equal = lower == upper
    G, h = (
        np.r_[A[equal], A[~equal], -A[~equal]],
        np.r_[upper[equal], upper[~equal], -lower[~equal]],
    )
    lengths = np.where(G.any(axis=1), np.linalg.norm(G, axis=1), 1)
    return (G / lengths[:, None])[h < np.inf], (h / lengths)[h < np.inf], int(equal.sum())


def with_clarabel(problem: Problem, tol: float = 1e-10) -> tuple[str, np.ndarray]:
    G, h, k = inequalities(problem)
    settings = clarabel.DefaultSettings()
    settings.verbose = False
    settings.tol_gap_abs = settings.tol_gap_rel = settings.tol_feas = tol
    cones = [clarabel.ZeroConeT(k), clarabel.NonnegativeConeT(len(h) - k)]
    P = sparse.csc_matrix(np.triu(problem.P))
    found = clarabel.DefaultSolver(P, problem.q, sparse.csc_matrix(G), h, cones, settings).solve()
    status = str(found.status).removeprefix("Almost")
    return CLARABEL_VERDICTS.get(status, "failed"), np.array(found.x)


def with_highs(problem: Problem) -> tuple[str, np.ndarray]:
    """It solves a linear program, and of a quadratic one says only whether it has a solution."""
    (G, h, k), (P, q) = inequalities(problem), problem[:2]

    def lowest(cost: np.ndarray, h: np.ndarray, E: np.ndarray, most: float | None = None) -> Any:
        equal, bounds = np.r_[h[:k], np.zeros(len(E))], (most and -most, most)
        return linprog(cost, G[k:], h[k:], np.r_[G[:k], E], equal, bounds)

    if lowest(0 * q, h, P[:0]).status == 2:
        return "INFEASIBLE", q
    values, vectors = np.linalg.eigh(P)
    ray = lowest(q, 0 * h, vectors.T[values > 1e-13 * values[-1]], 1)
    if ray.status == 0 and ray.fun < -1e-7 * np.linalg.norm(q):
        return "UNBOUNDED", q
    found = None if P.any() else lowest(q, h, P[:0])
    return ("solved", found.x) if found and found.status == 0 else ("failed", q)


def extended(problem: Problem) -> Problem:
    return Problem(*(array.astype(np.longdouble) for array in problem))


def objective(problem: Problem, y: np.ndarray) -> float:
    P, q = extended(problem)[:2]
    return float(y @ (P @ y / 2 + q))


def violation(problem: Problem, y: np.ndarray) -> float:
    G, h, k = inequalities(problem)
    excess = G.astype(np.longdouble) @ y - h
    return float(np.r_[abs(excess[:k]), excess[k:], 0].max() / max(np.linalg.norm(y), 1))


def certificate_error(problem: Problem, verdict: str, y: Any, weights: Any, ray: Any) -> float:
    """How far the proof of `verdict` is from exact, as a share of its terms."""
    P, q, A, lower, upper = extended(problem)
    norm, pressed = np.linalg.norm, weights != 0
    limit, lengths = np.where(weights > 0, upper, lower)[pressed], norm(A, axis=1)
    if verdict == "INFEASIBLE":
        proved = weights[pressed] @ limit < 0
        return float(norm(weights @ A) / max(abs(weights) @ lengths, 1e-300)) if proved else np.inf
    if verdict == "UNBOUNDED":
        cone = (np.where(np.isfinite(side), 0, side) for side in problem[3:])
        bend = ray @ P @ ray / max(abs(P).max(), 1e-300)
        return max(violation(Problem(*problem[:3], *cone), ray), bend) if q @ ray < 0 else np.inf
    size = max(norm(y), 1)
    forces = norm(q) + abs(P).max() * size + 1e-300
    slack = abs(A[pressed] @ y - limit) / lengths[pressed] / size
    return float(max(violation(problem, y), norm(P @ y + q + weights @ A) / forces, *slack))


def judge(problem: Problem, solution: Any, row: int) -> tuple[str, str]:
    """Our verdict on a row, and how it compares."""
    name, y = solution.status[row].name, solution.y[row]
    verdict = VERDICTS.get(name, name)
    if verdict not in ("solved", "INFEASIBLE", "UNBOUNDED"):
        return verdict, "WRONG: not solved"
    proof = y, solution.multipliers[row], solution.ray[row]
    if not certificate_error(problem, verdict, *proof) <= CERTIFIED:
        return verdict, "WRONG: certificate"
    outcome = "certified, and the peers fail"
    for peer in (with_highs, with_clarabel, lambda same: with_clarabel(same, 1e-8)):
        theirs, point = peer(problem)
        if theirs == verdict != "solved":
            return verdict, "agrees"
        if theirs == verdict:
            size = abs(y) @ abs(problem.q) + y @ problem.P @ y + 1e-3
            if abs(lead := objective(problem, y) - objective(problem, point)) <= AGREED * size:
                return verdict, "agrees"
            if lead > 0 and violation(problem, point) <= 1e-13:
                return verdict, "WRONG: a peer's point is better"
            outcome = f"certified, and a peer's point is {'worse' if lead < 0 else 'outside'}"
        elif theirs != "failed" and outcome.endswith("fail"):
            outcome = f"certified, and a peer says {theirs}"
    return verdict, outcome


def solve(problem: Problem, is_sparse: bool) -> Any:
    """With `is_sparse`, enough variables are added, and fixed at zero, to take the sparse route."""
    if not is_sparse:
        return op.solve_qp(*problem)
    (m, n), zeros = problem.A.shape, np.zeros((len(problem.q), PADDING), np.float32)
    P = sparse.block_diag([problem.P, sparse.coo_array((PADDING, PADDING))])
    A = sparse.block_diag([problem.A, sparse.eye_array(PADDING, dtype=problem.A.dtype)])
    q, lower, upper = (np.c_[array, zeros] for array in (problem.q, *problem[3:]))
    found = op.solve_qp(P, q, A, lower, upper)
    return replace(
        found, y=found.y[:, :n], ray=found.ray[:, :n], multipliers=found.multipliers[:, :m]
    )


def parse_arguments(
    description: str | None, problems: int, routes: bool = True
) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    if routes:
        parser.add_argument("--sparse", action="store_true", help="take the sparse route")
    parser.add_argument("--problems", type=int, default=problems)
    parser.add_argument("--variables", type=int, default=25)
    parser.add_argument("--seed", type=int, default=0)
    return parser.parse_args()


def report(counts: Counter[tuple[str, ...]]) -> None:
    """Print the counts, and exit with 1 if the outcome that begins any key is wrong."""
    for key, count in sorted(counts.items()):
        print(count, *key)
    sys.exit(any(key[0].startswith("WRONG") for key in counts))


def main() -> None:
    arguments = parse_arguments(__doc__, 10_000)
    counts: Counter[tuple[str, ...]] = Counter()
    warnings.simplefilter("ignore")
    for index in range(arguments.problems // ROWS):
        family = FAMILIES[index % len(FAMILIES)]
        drawn = draw(np.random.default_rng([arguments.seed, index]), family, arguments.variables)
        solution = solve(drawn, arguments.sparse)
        for row in range(ROWS):
            one = Problem(drawn.P, drawn.q[row], drawn.A, drawn.lower[row], drawn.upper[row])
            verdict, outcome = judge(one, solution, row)
            counts[outcome, family, verdict] += 1
            if outcome != "agrees":
                print(f"batch {index} ({family}), row {row}: {verdict}, {outcome}", flush=True)
    report(counts)


if __name__ == "__main__":
    main()
