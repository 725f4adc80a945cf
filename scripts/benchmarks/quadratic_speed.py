"""Time `solve_qp` and `CvxpyLayer` against every peer that is installed, in µs a row.

The contenders take turns on each batch, and the first batch is not timed. A ratio is the peer's time
over ours: its median, and its range. A peer's solutions are compared with ours.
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
        **{
            f"cvxpylayers, {b}": lambda first, b=b: ways.cvxpy_layer(first, ways.cvxpylayers(b))  # type: ignore[misc]
            for b in BACKENDS
        },
    },
}


def race(title: str, steps: dict[str, Any], batches: Iterable[Any]) -> None:
    """The first of `steps` is ours."""
    times: dict[str, list[float]] = {name: [] for name in steps}
    apart = dict.fromkeys(steps, 0.0)
    for batch in batches:
        ours = None
        for name, step in steps.items():
            # The threads of the last contender spin for a while.
            time.sleep(0.05)
            began = time.perf_counter()
            y = step(batch)
            times[name].append((time.perf_counter() - began) / len(y) * 1e6)
            ours = y if ours is None else ours
            apart[name] = max(apart[name], abs(y - ours).max())
    print(title)
    for name, own in times.items():
        ratios = np.divide(own, next(iter(times.values())))[1:]
        print(
            f"  {name:26}{np.median(own[1:]):10.1f}  ratio {np.median(ratios):.2f} "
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
    steps = {"bounds": lambda pair: step(pair[0]), "full rows": lambda pair: step(pair[1]) @ axes.T}
    race("a cube, as bounds and turned", steps, pairs)


def sizes(repeats: int) -> None:
    def step(layer: Any, start: torch.Tensor) -> np.ndarray:
        (u,) = layer(start.clone().requires_grad_())
        u.backward(u.detach())
        return u.detach().numpy()

    torch.manual_seed(0)
    makers = {"CvxpyLayer": CvxpyLayer, "cvxpylayers, ipm": ways.cvxpylayers("ipm")}
    for rows in (problems.ROWS, 1):
        for horizon in (5, 10, 20, 40, 80):
            problem, start, u = problems.controller(horizon)
            steps = {k: partial(step, make(problem, [start], [u])) for k, make in makers.items()}
            starts = 2 * torch.randn(repeats + 1, rows, 8, dtype=torch.float64)
            race(f"a controller of {12 * horizon} variables, in batches of {rows}", steps, starts)


def main() -> None:
    parts = {name: partial(contest, name) for name in CONTESTS} | {"bounds": bounds, "sizes": sizes}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    parser.add_argument("--repeats", type=int, default=9)
    arguments = parser.parse_args()
    for name in arguments.parts:
        parts[name](arguments.repeats)


if __name__ == "__main__":
    main()
