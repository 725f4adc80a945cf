"""How long Ctrl-C takes to stop long computations, at several moments of each."""

import os
import signal
import threading
import time
from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.optimize import LinearConstraint

import pyoptprog as op
from pyoptprog.linear import HingeClassifier, LeastSquares

MOMENTS = 0.3, 0.7, 1.5, 3.0
rng = np.random.default_rng(0)


def solving(program: op.TermSum | op.LinearProgram, outputs: int, rows: int) -> Callable:
    return partial(program.solve, program.init(5, outputs, 0), rng.normal(size=(rows, 5)))


def delay(work: Callable, moment: float) -> float | None:
    """The seconds from the signal to its exception, or None if the work ends first."""
    timer = threading.Timer(moment, os.kill, (os.getpid(), signal.SIGINT))
    began = time.perf_counter()
    timer.start()
    try:
        work()
    except KeyboardInterrupt:
        return time.perf_counter() - began - moment
    timer.cancel()
    return None


def main() -> None:
    X, y = rng.normal(size=(20_000, 1000)), rng.normal(size=20_000)
    limits = LinearConstraint(rng.normal(size=(300, 10)), ub=1)
    cases: dict[str, Callable] = {
        "least squares, 20,000 × 1,000": partial(LeastSquares().fit, X, y),
        "hinge loss, 20,000 × 1,000": partial(HingeClassifier().fit, X, y > 0),
        "2,000 planes, 300 outputs": solving(op.LinearProgram(2000), 300, 200),
        "300 inequalities, 100,000 rows": solving(op.TermSum(20, constraints=[limits]), 10, 10**5),
        "Cholesky, 3,000 outputs": solving(op.TermSum(3000, solver="cholesky"), 3000, 50),
    }
    solving(op.TermSum(2), 1, 1)()
    for name, work in cases.items():
        delays = [late for moment in MOMENTS if (late := delay(work, moment)) is not None]
        print(f"{name}: stopped {len(delays)} times, within {max(delays):.2f} s", flush=True)


if __name__ == "__main__":
    main()
