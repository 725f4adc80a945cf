"""Solve Maros and Mészáros's quadratic programs with `solve_qp`, PIQP and Clarabel, on one core.

The argument is the folder `data` of the repository qpsolvers/maros_meszaros_qpbenchmark. Each
result is judged here from its point and multipliers alone. It is right if its primal residual, dual
residual and gap are each within 1e-6 of the size of their terms, or of 1 if that is more. A solver
that claims a solution which is not right, or claims that there is none, is counted as wrong.
"""

import argparse
import time
import warnings
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.io
from scipy import sparse

import pyoptprog as op

TOLERANCE = 1e-6
DENSE_SIZE = 1_000


class Problem(NamedTuple):
    """The last rows of `A` are the identity, and bound the variables."""

    P: Any
    q: np.ndarray
    A: Any
    lower: np.ndarray
    upper: np.ndarray

    @property
    def is_in_dense_subset(self) -> bool:
        """By the repository's rule, which counts each side of a constraint, and each bound once."""
        n, equal = len(self.q), self.lower == self.upper
        sides = np.isfinite(self.lower).astype(int) + (np.isfinite(self.upper) & ~equal)
        return n <= DENSE_SIZE and sides[:-n].sum() + n <= DENSE_SIZE


Result = tuple[str, Any, Any]
"""The claim, which is "solved", "none" or "failed", then the point and the multipliers."""


def read(path: Path) -> Problem:
    arrays = scipy.io.loadmat(path)
    q, lower, upper = (arrays[name].astype(float).ravel() for name in "qlu")
    lower[lower < -9e19], upper[upper > 9e19] = -np.inf, np.inf
    P, A = (sparse.csr_array(arrays[name].astype(float)) for name in "PA")
    return Problem(P, q, A, lower, upper)


def ours(problem: Problem) -> Result:
    try:
        found = op.solve_qp(*problem)
    except ValueError as error:
        print(f"  solve_qp refuses: {error}")
        return "failed", None, None
    has_none = found.status in (op.Status.INFEASIBLE, op.Status.UNBOUNDED)
    return (
        "solved" if found.converged else "none" if has_none else "failed",
        found.y,
        found.multipliers,
    )


def with_piqp(problem: Problem) -> Result:
    import piqp

    P, q, A, lower, upper = problem
    rows = len(lower) - len(q)
    equal, other = (np.flatnonzero((lower == upper)[:rows] == each) for each in (True, False))
    solver = piqp.SparseSolver()
    E, G = (sparse.csc_matrix(A[each]) for each in (equal, other))
    bounds = lower[other], upper[other], lower[rows:], upper[rows:]
    solver.setup(sparse.csc_matrix(P), q, E, upper[equal], G, *bounds)
    status, found = solver.solve().name, solver.result
    multipliers = np.r_[np.zeros(rows), found.z_bu - found.z_bl]
    multipliers[equal], multipliers[other] = found.y, found.z_u - found.z_l
    claim = "solved" if "SOLVED" in status else "none" if "INFEASIBLE" in status else "failed"
    return claim, np.array(found.x), multipliers


def with_clarabel(problem: Problem) -> Result:
    import clarabel

    P, q, A, lower, upper = problem
    equal = lower == upper
    groups = [
        np.flatnonzero(each)
        for each in (equal, ~equal & (upper < np.inf), ~equal & (lower > -np.inf))
    ]
    rows, signs = np.concatenate(groups), np.repeat([1.0, 1, -1], [len(each) for each in groups])
    G, h = (
        sparse.csc_matrix(A[rows] * signs[:, None]),
        np.where(signs > 0, upper[rows], -lower[rows]),
    )
    cones = [clarabel.ZeroConeT(len(groups[0])), clarabel.NonnegativeConeT(len(h) - len(groups[0]))]
    settings = clarabel.DefaultSettings()
    settings.verbose, settings.max_threads = False, 1
    found = clarabel.DefaultSolver(sparse.triu(P, format="csc"), q, G, h, cones, settings).solve()
    status = str(found.status)
    claim = (
        "solved" if status == "Solved" else "none" if status.endswith("Infeasible") else "failed"
    )
    return claim, np.array(found.x), np.bincount(rows, signs * found.z, len(lower))


SOLVERS: dict[str, Callable[[Problem], Result]] = {
    "solve_qp": ours,
    "PIQP": with_piqp,
    "Clarabel": with_clarabel,
}


def relative_error(problem: Problem, y: np.ndarray, multipliers: np.ndarray) -> float:
    P, q, A, lower, upper = problem
    values, curved, forces = A @ y, P @ y, multipliers @ A
    bounds = np.where(multipliers > 0, upper, lower)
    support = multipliers[np.isfinite(bounds)] @ bounds[np.isfinite(bounds)]

    def share(residual: Any, *terms: Any) -> float:
        return np.max(abs(residual)) / max(1, *(np.max(abs(term)) for term in terms))

    return max(
        share(values - values.clip(lower, upper), values),
        share(np.r_[curved + q + forces, multipliers[np.isinf(bounds)]], curved, q, forces),
        share(y @ curved + q @ y + support, y @ curved, q @ y, support),
    )


def judge(problem: Problem, result: Result) -> tuple[str, float]:
    claim, y, multipliers = result
    error = np.inf if y is None else relative_error(problem, y, multipliers)
    if claim == "failed":
        return "failed", error
    return "right" if claim == "solved" and error <= TOLERANCE else "wrong", error


def summarise(title: str, outcomes: dict[str, list[tuple[str, float]]]) -> None:
    print(title)
    for name, own in outcomes.items():
        verdicts, seconds = zip(*own, strict=True)
        counts = ", ".join(f"{verdicts.count(v)} {v}" for v in ("right", "wrong", "failed"))
        times = f"median {np.median(seconds) * 1e3:.1f} ms, total {sum(seconds):.1f} s"
        print(f"  {name:10}{counts}; {times}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--solvers", nargs="*", default=list(SOLVERS))
    parser.add_argument("--only", nargs="*", help="the names of some problems")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    # These start Julia, and load both routes.
    for n in (1, 500):
        op.solve_qp(sparse.eye_array(n), np.ones(n), sparse.eye_array(n), 0, 1)
    subsets: dict[str, dict[str, list]] = {
        name: defaultdict(list) for name in ("dense subset", "all")
    }
    for path in sorted(arguments.folder.glob("*.mat"), key=lambda path: path.stat().st_size):
        if arguments.only and path.stem not in arguments.only:
            continue
        problem, line = read(path), f"{path.stem:10}"
        for name in arguments.solvers:
            began = time.perf_counter()
            result = SOLVERS[name](problem)
            seconds = time.perf_counter() - began
            verdict, error = judge(problem, result)
            for subset in subsets if problem.is_in_dense_subset else ["all"]:
                subsets[subset][name].append((verdict, seconds))
            line += f"  {name} {verdict:6} {error:.0e} {seconds:7.3f} s"
        print(line, flush=True)
    for title, outcomes in subsets.items():
        summarise(title, outcomes)


if __name__ == "__main__":
    main()
