"""Restate random quadratic programs in other units, and check that no verdict changes.

Each variable and each constraint is scaled by its own factor from 1e-10 to 1e10. The result is
taken back to the first units, where its certificate must hold and its objective must be that of the
program as first stated. The exit code is 1 if a verdict is wrong. One that is not found is counted.
"""

import warnings
from collections import Counter
from typing import Any

import numpy as np
from random_programs import (
    AGREED,
    ROWS,
    VERDICTS,
    Problem,
    certificate_error,
    draw,
    objective,
    parse_arguments,
    report,
    solve,
)

import pyoptprog as op

FAMILIES = ("integer", "linear", "deficient", "rotated", "bounds")
DECADES = 10


def restated(problem: Problem, columns: np.ndarray, rows: np.ndarray) -> Problem:
    """The program in the variables `y / columns`, with its constraints multiplied by `rows`."""
    P, q, A, lower, upper = problem
    P, A = P * np.outer(columns, columns), A * np.outer(rows, columns)
    return Problem(P, q * columns, A, lower * rows, upper * rows)


def verdict_of(solution: Any, row: int) -> str:
    return VERDICTS.get(solution.status[row].name, solution.status[row].name)


def judge(problem: Problem, expected: tuple[str, np.ndarray], verdict: str, *proof: Any) -> str:
    """How a restated program's `verdict` and `proof`, in the first units, meet the `expected`."""
    if verdict not in ("solved", "INFEASIBLE", "UNBOUNDED"):
        return "not found"
    if verdict != expected[0]:
        return f"WRONG: {verdict}, where the first is {expected[0]}"
    if not certificate_error(problem, verdict, *proof) <= AGREED:
        return "WRONG: certificate"
    if verdict == "solved":
        y = expected[1]
        size = abs(y) @ abs(problem.q) + y @ problem.P @ y + 1e-3
        if abs(objective(problem, proof[0]) - objective(problem, y)) > AGREED * size:
            return "WRONG: objective"
    return "agrees"


def main() -> None:
    arguments = parse_arguments(__doc__, 20_000)
    counts: Counter[tuple[str, ...]] = Counter()
    warnings.simplefilter("ignore")
    for index in range(arguments.problems // ROWS):
        rng, family = (
            np.random.default_rng([arguments.seed, index]),
            FAMILIES[index % len(FAMILIES)],
        )
        drawn = draw(rng, family, arguments.variables)
        rows, columns = (10 ** rng.uniform(-DECADES, DECADES, (size,)) for size in drawn.A.shape)
        first, second = op.solve_qp(*drawn), solve(restated(drawn, columns, rows), arguments.sparse)
        for row in range(ROWS):
            one = Problem(drawn.P, drawn.q[row], drawn.A, drawn.lower[row], drawn.upper[row])
            expected, ray = (verdict_of(first, row), first.y[row]), second.ray[row] * columns
            proof = second.y[row] * columns, second.multipliers[row] * rows
            ray /= max(np.linalg.norm(ray), 1e-300)
            outcome = judge(one, expected, verdict_of(second, row), *proof, ray)
            counts[outcome, family, expected[0]] += 1
            if outcome != "agrees":
                print(f"batch {index} ({family}), row {row}: {expected[0]}, {outcome}", flush=True)
    report(counts)


if __name__ == "__main__":
    main()
