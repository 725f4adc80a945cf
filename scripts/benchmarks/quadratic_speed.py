"""Time `solve_qp` and `CvxpyLayer` against every peer that is installed, in µs a row.

The contenders take turns. In its turn, one solves the first batch for 50 ms, as if in a training
loop, and is then timed on a new one. A ratio is the peer's time over ours: its median, and its
range. A peer's solutions are compared with ours.
"""

import argparse
import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
import quadratic_problems as problems
import torch
from contenders import quadratic as ways

from pyoptprog.torch import CvxpyLayer

BACKENDS = ("active_set", "ipm", "diffcp")
CONTESTS: dict[str, dict[str, Callable[[problems.Batch], ways.Step]]] = {
    "layers": {
        "solve_qp": ways.ours,
        "Moreau, active set": partial(ways.moreau, method="active_set"),
        "Moreau, interior point": partial(ways.moreau, method="ipm"),
        "ProxSuite": ways.proxsuite,
        "qpax": ways.qpax,
        "qpth": ways.qpth,
    },
    "forward": {"solve_qp": partial(ways.ours, reverse=False), "DAQP": ways.daqp},
    "cvxpy": {
        "CvxpyLayer": ways.cvxpy_layer,
        **{f"cvxpylayers, {b}": partial(ways.with_cvxpylayers, backend=b) for b in BACKENDS},
    },
}


def race(title: str, steps: dict[str, Any], batches: Iterable[Any]) -> None:
    """The first of `steps` is ours."""
    times: dict[str, list[float]] = {name: [] for name in steps}
    apart = dict.fromkeys(steps, 0.0)
    first, *rest = batches
    for batch in rest:
        ours = None
        for name, step in steps.items():
            # Meanwhile the threads of the last contender stop spinning.
            warm = time.perf_counter() + 0.05
            while time.perf_counter() < warm:
                step(first)
            began = time.perf_counter()
            y = step(batch)
            times[name].append((time.perf_counter() - began) / len(y) * 1e6)
            ours = y if ours is None else ours
            apart[name] = max(apart[name], abs(y - ours).max())
    print(title)
    for name, own in times.items():
        ratios = np.divide(own, next(iter(times.values())))
        print(
            f"  {name:26}{np.median(own):10.1f}  ratio {np.median(ratios):.2f} "
            f"({ratios.min():.2f} to {ratios.max():.2f}), apart by {apart[name]:.0e}",
            flush=True,
        )


def contest(name: str, repeats: int) -> None:
    for title, draw in problems.PROBLEMS.items():
        batches, steps = [draw(index) for index in range(repeats + 1)], {}
        for contender, prepare in CONTESTS[name].items():
            try:
                steps[contender] = prepare(batches[0])
            except Exception as error:
                print(f"{contender} cannot run {title}: {error!r:.200}")
        race(f"{name}, {title}", steps, batches)


def bounds(repeats: int) -> None:
    pairs = [(problems.box(k), problems.box(k, turned=True)) for k in range(repeats + 1)]
    step, axes = ways.ours(pairs[0][0]), pairs[0][1].A[:100]
    steps = {
        "bounds": lambda pair: step(pair[0]),
        # A matrix product would leave the threads of BLAS spinning.
        "full rows": lambda pair: np.einsum("rj,ij->ri", step(pair[1]), axes),
    }
    race("a cube, as bounds and turned", steps, pairs)


def sizes(repeats: int) -> None:
    def step(layer: Any, values: list[torch.Tensor]) -> np.ndarray:
        (u,) = layer(values[0].clone().requires_grad_(), values[1])
        u.backward(u.detach())
        return u.detach().numpy()

    def draw(own: bool) -> list[torch.Tensor]:
        """Starting states, and rotations for the dynamics, which change with each batch."""
        turns = torch.linalg.qr(torch.randn(problems.ROWS, 8, 8, dtype=torch.float64))[0]
        return [2 * torch.randn_like(turns[:, 0]), turns if own else turns[0]]

    torch.manual_seed(0)
    makers = {"CvxpyLayer": CvxpyLayer, "cvxpylayers, ipm": ways.cvxpylayers("ipm")}
    for own, horizons in ((False, (5, 10, 20, 40, 60, 80)), (True, (5, 10, 15, 20))):
        for horizon in horizons:
            problem, parameters, u = problems.controller(horizon)
            steps = {k: partial(step, make(problem, parameters, [u])) for k, make in makers.items()}
            title = f"{12 * horizon} variables, dynamics {'for each row' if own else 'shared'}"
            race(title, steps, [draw(own) for _ in range(min(repeats, 3) + 1)])


def assignments(repeats: int) -> None:
    for size in (5, 10, 20, 28):
        batches = [problems.assignment(index, size) for index in range(min(repeats, 3) + 1)]
        steps = {
            "solve_qp": ways.ours(batches[0], reverse=False),
            "Clarabel": ways.clarabel(batches[0]),
        }
        race(f"an assignment of {size} to {size}", steps, batches)


def main() -> None:
    parts = {name: partial(contest, name) for name in CONTESTS} | {
        "bounds": bounds,
        "sizes": sizes,
        "assignments": assignments,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    parser.add_argument("--repeats", type=int, default=9)
    arguments = parser.parse_args()
    for name in arguments.parts:
        parts[name](arguments.repeats)


if __name__ == "__main__":
    main()
