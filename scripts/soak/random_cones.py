"""Solve random cone programs, and hold each to Clarabel and to its own certificate.

A program is built around a solution, a proof of infeasibility or a ray, so its verdict is known.
In the degenerate family, slacks and multipliers vanish together, cones sit at their tips, and
constraints repeat. The exit code is 1 if a verdict is wrong, or is not found.
"""

import warnings
from collections import Counter
from typing import Any, NamedTuple

import clarabel
import numpy as np
from random_programs import AGREED, CLARABEL_VERDICTS, VERDICTS, parse_arguments, report
from scipy import sparse

import pyoptprog as op
from pyoptprog.quadratic.passes import QuadraticPasses

FAMILIES = ("regular", "degenerate", "regular", "infeasible", "unbounded")
CERTIFIED = 1e-7
EPS = np.finfo(float).eps


class Problem(NamedTuple):
    """`min y'P y / 2 + q'y` with `A y - b` in the `cones`, each a kind and a size."""

    P: np.ndarray
    q: np.ndarray
    A: np.ndarray
    b: np.ndarray
    cones: list[tuple[str, int]]

    def parts(self, vector: np.ndarray) -> list[tuple[str, np.ndarray]]:
        pieces = np.split(vector, np.cumsum([size for _, size in self.cones])[:-1])
        return [(kind, piece) for (kind, _), piece in zip(self.cones, pieces, strict=True)]


def pair(rng: np.random.Generator, kind: str, size: int, state: str) -> tuple[Any, Any]:
    """A slack in a cone and a multiplier in its dual. They are complementary unless `interior`."""
    zeros, (a, b) = np.zeros(size), rng.uniform(0.2, 2, 2)
    if kind == "zero":
        return zeros, rng.normal(size=size) * (state != "idle")
    if kind == "linear":
        edge, normal, inside = np.ones(1), zeros, np.ones(1)
    elif kind == "second order":
        tail = rng.normal(size=size - 1)
        tail /= np.linalg.norm(tail)
        edge, normal, inside = np.r_[1, tail], np.r_[1, -tail], np.eye(size)[0]
    else:
        ratio = rng.normal(0, 1.5)
        edge, normal = (
            np.array([ratio, 1, np.exp(ratio)]),
            np.array([-1, ratio - 1, np.exp(-ratio)]),
        )
        inside = np.array([-0.8, 0.8, 1.3])
    return {
        "interior": (a * edge + inside, b * normal + inside),
        "slack": (a * edge + inside, zeros),
        "boundary": (a * edge, b * normal),
        "tip": (zeros, b * normal + inside),
        "touching": (a * edge, zeros),
        "weak tip": (zeros, b * normal),
        "idle": (zeros, zeros),
    }[state]


def draw(rng: np.random.Generator, family: str, most: int) -> Problem:
    n, counts = int(rng.integers(2, most + 1)), rng.integers(0, 4, 2)
    counts[rng.integers(2)] += not counts.any()
    cones = [("zero", 1)] * int(rng.integers(n // 3 + 1)) + [("linear", 1)] * int(rng.integers(n))
    cones += [("second order", int(size)) for size in rng.integers(2, 9, counts[0])]
    cones += [("exponential", 3)] * int(counts[1])
    m = sum(size for _, size in cones)
    A = rng.normal(size=(m, n)) * (rng.random((m, n)) < rng.choice([0.3, 1]))
    root = rng.normal(size=(int(rng.integers(n + 1) * rng.integers(2)), n))
    y = rng.normal(size=n)

    def pairs(*states: str) -> list[np.ndarray]:
        drawn = [pair(rng, *cone, str(rng.choice(states))) for cone in cones]
        return [np.concatenate(each) for each in zip(*drawn, strict=True)]

    s, z = pairs("interior")
    if family == "degenerate":
        s, z = pairs("slack", "boundary", "tip", "touching", "weak tip", "idle")
        linear = sum(size == 1 for _, size in cones)
        for i in range(1, linear, 3):
            A[i] = A[rng.integers(i)]
    elif family == "regular" and rng.random() < 0.5:
        s, z = pairs("slack", "slack", "boundary", "boundary", "tip")
    elif family == "infeasible":
        proof = pairs("interior")[1]
        A -= np.outer(proof, proof @ A) / (proof @ proof)
        s -= proof * (s @ proof + rng.uniform(0.1, 1)) / (proof @ proof)
    ray = rng.normal(size=n) if family == "unbounded" else np.zeros(n)
    ray /= max(np.linalg.norm(ray), EPS)
    if family == "unbounded":
        equalities = sum(kind == "zero" for kind, _ in cones)
        A += np.outer(pairs("interior")[0] - A @ ray, ray)
        A[:equalities] -= np.outer(A[:equalities] @ ray, ray)
        root -= np.outer(root @ ray, ray)
    P = root.T @ root
    q = A.T @ z - P @ y
    q -= ray * (q @ ray + rng.uniform(0.1, 1))
    return Problem(P, q, A, A @ y - s, cones)


def solve(problem: Problem) -> dict[str, Any]:
    """The whole solution, of which `CvxpyLayer` shows only the variables and the status."""
    P, q, A, b, cones = problem
    upper = np.where(np.arange(len(b)) < sum(kind == "zero" for kind, _ in cones), b, np.inf)
    sizes = [size for kind, size in cones if kind == "second order"]
    sizes.append(sum(kind == "exponential" for kind, _ in cones))
    passes = QuadraticPasses(0.0, (EPS,) * 5, EPS, (), sizes)
    return {
        name: array[0] for name, array in passes.forward([P, q, A, b, upper], whole=True).items()
    }


def with_clarabel(problem: Problem) -> tuple[str, float]:
    kinds = {
        "zero": clarabel.ZeroConeT,
        "linear": clarabel.NonnegativeConeT,
        "second order": clarabel.SecondOrderConeT,
        "exponential": lambda size: clarabel.ExponentialConeT(),
    }
    settings = clarabel.DefaultSettings()
    settings.verbose = False
    P, A = sparse.csc_matrix(np.triu(problem.P)), sparse.csc_matrix(-problem.A)
    cones = [kinds[kind](size) for kind, size in problem.cones]
    found = clarabel.DefaultSolver(P, problem.q, A, -problem.b, cones, settings).solve()
    return CLARABEL_VERDICTS.get(str(found.status).removeprefix("Almost"), "failed"), found.obj_val


def is_within(problem: Problem, vector: np.ndarray, margin: float, dual: bool = False) -> bool:
    """Whether moving `vector` inwards by `margin` puts it in the cones, or in their duals."""
    for kind, v in problem.parts(vector):
        if kind == "zero":
            holds = dual or abs(v[0]) <= margin
        elif kind == "exponential":
            x, y, z = np.add((v[0] - v[1], -v[0], v[2]) if dual else v, (-margin, margin, margin))
            holds = y > 0 and z > 0 and y * np.log(z / y) >= x
        else:
            holds = np.linalg.norm(v[1:]) <= v[0] + margin
        if not holds:
            return False
    return True


def is_certified(problem: Problem, verdict: str, found: dict[str, Any]) -> bool:
    """Whether the proof of `verdict` holds, from the arguments alone."""
    P, q, A, b, _ = problem
    y, z, ray = found["y"], -found["multipliers"], found["ray"]
    if verdict == "UNBOUNDED":
        return is_within(problem, A @ ray, CERTIFIED) and abs(P @ ray).max() < CERTIFIED < -q @ ray
    force = (abs(z) @ abs(A)).max() + abs(z).max()
    if not is_within(problem, z, CERTIFIED * force + EPS, dual=True):
        return False
    if verdict == "INFEASIBLE":
        return abs(z @ A).max() <= CERTIFIED * force and z @ b > CERTIFIED * force
    size = 1 + abs(y).max()
    force += 1 + abs(q).max() + abs(P).max() * size
    is_stationary = abs(P @ y + q - z @ A).max() <= CERTIFIED * force
    is_complementary = abs(z @ (A @ y - b)) <= CERTIFIED * force * size
    return is_stationary and is_complementary and is_within(problem, A @ y - b, CERTIFIED * size)


def judge(problem: Problem, family: str) -> tuple[str, str]:
    """Our status, and how it compares."""
    found = solve(problem)
    status = op.Status(found["status"]).name
    verdict = VERDICTS.get(status, status)
    if verdict != (family.upper() if family in ("infeasible", "unbounded") else "solved"):
        return status, "WRONG: verdict"
    if not is_certified(problem, verdict, found):
        return status, "WRONG: certificate"
    theirs, objective = with_clarabel(problem)
    if theirs != verdict:
        return status, f"certified, and Clarabel says {theirs}"
    if verdict == "solved":
        size = abs(found["y"]) @ abs(problem.q) + found["y"] @ problem.P @ found["y"] + 1
        if abs(found["objective"] - objective) > AGREED * size:
            return status, "certified, and Clarabel's objective differs"
    return status, "agrees"


def main() -> None:
    arguments = parse_arguments(__doc__, 10_000, routes=False)
    counts: Counter[tuple[str, ...]] = Counter()
    warnings.simplefilter("ignore")
    for index in range(arguments.problems):
        family = FAMILIES[index % len(FAMILIES)]
        rng = np.random.default_rng([arguments.seed, index])
        status, outcome = judge(draw(rng, family, arguments.variables), family)
        counts[outcome, family, status] += 1
        if outcome != "agrees":
            print(f"program {index} ({family}): {status}, {outcome}", flush=True)
    report(counts)


if __name__ == "__main__":
    main()
