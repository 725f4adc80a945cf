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


def layer_step(make: Callable[..., Any], stated: problems.ConeProblem) -> Callable[..., np.ndarray]:
    layer = make(stated.problem, [stated.parameter], [stated.variable])

    def step(values: np.ndarray) -> np.ndarray:
        (found,) = layer(torch.tensor(values, requires_grad=True))
        (found.square().sum() / 2).backward()
        return found.detach().numpy()

    return step


def cones(repeats: int) -> None:
    """Moreau's interior point is the fastest back end of cvxpylayers that solves these."""
    makers = {"CvxpyLayer": CvxpyLayer, "cvxpylayers, ipm": ways.cvxpylayers("ipm")}
    for make in (problems.risk, problems.entropy, problems.balls, problems.control):
        stated = make()
        steps = {name: layer_step(maker, stated) for name, maker in makers.items()}
        race(make.__name__, steps, map(stated.draw, range(repeats + 1)))


def horizons(repeats: int) -> None:
    for steps in (50, 200, 800, 3200):
        stated = problems.control(steps)
        step = {"CvxpyLayer": layer_step(CvxpyLayer, stated)}
        race(f"control over {steps} steps", step, map(stated.draw, range(min(repeats, 3) + 1)))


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
        "cones": cones,
        "horizons": horizons,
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
