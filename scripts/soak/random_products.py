"""Solve on many random regions with rules of degree two. The exit code is 1 if a check fails.

Convex regions are held to Clarabel. The others have products of any sign, and equalities, and a
point that meets them is planted in most. Every output is checked against the rules as they were
drawn, in extended precision, and gradients against central differences.
"""

import argparse
import sys
import warnings
from collections import Counter
from typing import Any, NamedTuple

import numpy as np

import pyoptprog as op

ROWS, TERMS = 50, 6
ROUNDING = 64
"""An equality is met to this many `eps` of the sizes of its terms."""
AGREEMENT = 1e-4
"""Clarabel's solutions with exponential cones are about this accurate."""


class Rule(NamedTuple):
    """`x[2i] Σ (L y)(R y) + a'y`, compared by `sign` with `x[2i + 1]`, for rule number `i`."""

    L: np.ndarray
    R: np.ndarray
    a: np.ndarray
    sign: str

    def text(self, i: int) -> str:
        def form(row: np.ndarray) -> str:
            return " + ".join(f"{weight} * y{j}" for j, weight in enumerate(row))

        pairs = zip(self.L, self.R, strict=True)
        products = [f"({form(left)}) * ({form(right)})" for left, right in pairs]
        quadratic = f"x{2 * i} * ({' + '.join(products)}) + " if products else ""
        return f"{quadratic}{form(self.a)} {self.sign} x{2 * i + 1}"

    def value(self, factor: np.ndarray, y: np.ndarray) -> np.ndarray:
        return factor * ((y @ self.L.T) * (y @ self.R.T)).sum(axis=1) + y @ self.a

    def size(self, factor: np.ndarray, y: np.ndarray) -> np.ndarray:
        return Rule(abs(self.L), abs(self.R), abs(self.a), self.sign).value(abs(factor), abs(y))


class Family(NamedTuple):
    """Rules, with a region for each row of `X`. Those that are `planted` are not empty."""

    rules: list[Rule]
    X: np.ndarray
    planted: np.ndarray
    program: op.TermSum
    params: dict[str, np.ndarray]


def draw(rng: np.random.Generator, convex: bool, barrier: float, rows: int = ROWS) -> Family:
    n = int(rng.integers(1, 8))

    def weights(count: int) -> np.ndarray:
        # Eighths multiply out exactly, so a square stays convex.
        kept = (rng.random((count, n)) < 0.6) | (np.arange(n) == rng.integers(n, size=(count, 1)))
        return kept * rng.integers(1, 13, (count, n)) * rng.choice([-1, 1], (count, n)) / 8

    rules: list[Rule] = []
    for i in range(rng.integers(1, 7)):
        L = weights(int(rng.integers(1, n + 1)) if i == 0 or rng.random() < 0.6 else 0)
        has_room = sum(rule.sign == "==" for rule in rules) < n - 1
        is_equality = has_room and rng.random() < 0.35 and not (convex and len(L))
        R = L if convex or rng.random() < 0.3 else weights(len(L))
        a = weights(1)[0] * (not len(L) or rng.random() < 0.7)
        rules.append(Rule(L, R, a, "==" if is_equality else "<="))
    points, planted = rng.normal(size=(rows, n)), rng.random(rows) < 0.7
    X = np.empty((rows, 2 * len(rules)))
    for i, rule in enumerate(rules):
        X[:, 2 * i] = rng.uniform(0.2, 2, rows) * (1 if convex else rng.choice([-1, 1]))
        room = rng.exponential(1, rows) * (rule.sign == "<=")
        room = np.where(planted, room, rng.normal(-1, 3, rows))
        X[:, 2 * i + 1] = rule.value(X[:, 2 * i], points) + room
    texts = [rule.text(i) for i, rule in enumerate(rules)]
    program = op.TermSum(TERMS, "exp", constraints=texts, barrier=barrier)
    params = program.init(X.shape[1], n, rng.integers(2**31))
    params["B"] /= 1 + abs(X).max()
    params["b"] += rng.normal(size=TERMS)
    return Family(rules, X, planted, program, params)


def breaks_a_rule(family: Family, X: np.ndarray, y: np.ndarray) -> np.ndarray:
    eps = np.finfo(y.dtype).eps
    X, y = X.astype(np.longdouble), y.astype(np.longdouble)
    broken = np.zeros(len(y), bool)
    for i, rule in enumerate(family.rules):
        excess = rule.value(X[:, 2 * i], y) - X[:, 2 * i + 1]
        size = rule.size(X[:, 2 * i], abs(y) + 1e-3 * abs(y).max(axis=1, keepdims=True))
        broken |= abs(excess) > ROUNDING * eps * size if rule.sign == "==" else excess > 0
    return broken


def clarabel(family: Family) -> tuple[np.ndarray, np.ndarray]:
    """Each row's solution, and its status in CVXPY's words."""
    import cvxpy as cp

    params, barrier = family.params, family.program.barrier
    y, z = cp.Variable(params["A"].shape[1]), cp.Parameter(TERMS)
    objective = cp.sum(cp.multiply(params.get("p", 1), cp.exp(params["A"] @ y + z)))
    objective += cp.sum_squares(y) / 2
    inputs = [cp.Parameter(nonneg=place % 2 == 0) for place in range(family.X.shape[1])]
    constraints = []
    for rule, factor, bound in zip(family.rules, inputs[::2], inputs[1::2], strict=True):
        slack = bound - rule.a @ y - (factor * cp.sum_squares(rule.L @ y) if len(rule.L) else 0)
        constraints.append(slack == 0 if rule.sign == "==" else slack >= 0)
        if barrier and rule.sign == "<=":
            objective -= barrier * cp.log(cp.sum(slack))
    problem = cp.Problem(cp.Minimize(objective), constraints)
    solutions, statuses = np.full((len(family.X), y.size), np.nan), []
    for row, x in enumerate(family.X):
        z.value = params["B"] @ x + params["b"]
        for parameter, value in zip(inputs, x, strict=True):
            parameter.value = value
        try:
            problem.solve(cp.CLARABEL, tol_gap_abs=1e-11, tol_gap_rel=1e-11, tol_feas=1e-11)
            statuses.append(problem.status)
            solutions[row] = y.value
        except cp.SolverError:
            statuses.append("failed")
    return solutions, np.array(statuses)


def wrong_gradients(family: Family, solution: op.Solution, rng: np.random.Generator) -> np.ndarray:
    """Whether no step gives the claimed slope along a random move of the inputs and parameters."""
    program, params, X = family.program, family.params, family.X
    dY, move = rng.normal(size=solution.y.shape), rng.normal(size=X.shape)
    claimed = np.vecdot(program.backward(params, X, solution, dY)[1], move)
    wrong = solution.status == op.Status.CONVERGED
    for step in (1e-5, 1e-6, 1e-7, 1e-8, 1e-9):
        ends = [
            program.solve(params, X + t * move, tol=1e-12, y0=solution).y for t in (step, -step)
        ]
        measured = np.vecdot(ends[0] - ends[1], dY) / (2 * step)
        wrong &= ~(abs(measured - claimed) <= 1e-4 * (1 + abs(claimed)))
    return wrong


def check(seed: Any, convex: bool, engines: list[str], rows: int = ROWS) -> Counter[str]:
    """What came of one family. A key that starts with "FAILED" is a fault."""
    rng = np.random.default_rng(seed)
    family = draw(rng, convex, rng.choice([0, 0.01]), rows)
    counts: Counter[str] = Counter(regions=rows)
    if convex:
        reference, verdict = clarabel(family)
        counts["Clarabel undecided"] += (~np.isin(verdict, ["optimal", "infeasible"])).sum()
    for engine in engines:
        solution = family.program.solve(family.params, family.X, engine=engine)
        empty, found = solution.status == op.Status.INFEASIBLE, ~np.isnan(solution.y[:, 0])
        narrow = family.X.astype(np.float32)
        single = family.program.solve(family.params, narrow, engine=engine).y
        flags = {
            "converged": solution.converged,
            "proved empty": empty,
            "feasible, not converged": found & ~solution.converged,
            "no point and no proof": ~found & ~empty,
            "no point, though one was planted": ~found & family.planted,
            "FAILED: breaks a rule": breaks_a_rule(family, family.X, solution.y),
            "FAILED: breaks a rule in float32": breaks_a_rule(family, narrow, single),
            "FAILED: falsely infeasible": empty & family.planted,
        }
        if convex:
            distance = np.linalg.norm(solution.y - reference, axis=1)
            near = distance <= AGREEMENT * (1 + np.linalg.norm(reference, axis=1))
            flags["agrees with Clarabel"] = np.where(verdict == "infeasible", empty, near)
            flags["FAILED: another solution"] = (verdict == "optimal") & ~near
            flags["FAILED: has no error bound"] = solution.converged & np.isinf(
                solution.error_bound
            )
        if engine != "numpy":
            flags["FAILED: gradient"] = wrong_gradients(family, solution, rng)
        for name, flagged in flags.items():
            counts[f"{name} ({engine})"] += int(flagged.sum())
    return +counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--regions", type=int, default=10_000, help="of each kind")
    parser.add_argument("--engines", nargs="+", default=["native", "numpy"])
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    failed = False
    for convex in (True, False):
        counts: Counter[str] = Counter()
        for index in range(arguments.regions // ROWS):
            own = check([arguments.seed, index], convex, arguments.engines)
            if faults := {name: count for name, count in own.items() if name.startswith("FAILED")}:
                print(f"family {index}: {faults}")
                failed = True
            counts += own
        print("Convex rules" if convex else "Any rules")
        for name, count in sorted(counts.items()):
            print(f"{count:8,}  {name}")
    sys.exit(failed)


if __name__ == "__main__":
    main()
