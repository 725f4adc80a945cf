"""How long Ctrl-C takes to stop long computations, at several moments of each.

The exit code is 1 if a small solve gives another result after an interrupt than before.
"""

import argparse
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.optimize import LinearConstraint

import pyoptprog as op
from pyoptprog.linear import HingeClassifier, LeastSquares

rng = np.random.default_rng(0)


def solving(program: op.TermSum | op.LinearProgram, outputs: int, samples: int) -> Callable:
    return partial(program.solve, program.init(5, outputs, 0), rng.normal(size=(samples, 5)))


def delay(work: Callable, moment: float) -> float:
    """The seconds from the signal to its exception. The work is repeated until the signal comes."""
    timer = threading.Timer(moment, os.kill, (os.getpid(), signal.SIGINT))
    began = time.perf_counter()
    try:
        timer.start()
        while True:
            work()
    except KeyboardInterrupt:
        return time.perf_counter() - began - moment


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--moments", type=float, nargs="+", default=[0.3, 0.7, 1.5, 3.0])
    moments = parser.parse_args().moments
    # A shell starts a background job with SIGINT ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    X, y = rng.normal(size=(20_000, 1000)), rng.normal(size=20_000)
    limits = LinearConstraint(rng.normal(size=(300, 10)), ub=1)
    cases: dict[str, Callable] = {
        "least squares, 20,000 × 1,000": partial(LeastSquares().fit, X, y),
        "hinge loss, 20,000 × 1,000": partial(HingeClassifier().fit, X, y > 0),
        "2,000 planes, 300 outputs": solving(op.LinearProgram(2000), 300, 200),
        "300 inequalities, 100,000 samples": solving(
            op.TermSum(20, constraints=[limits]), 10, 10**5
        ),
        "Cholesky, 3,000 outputs": solving(op.TermSum(3000, solver="cholesky"), 3000, 50),
    }
    small_solve = solving(op.TermSum(2), 1, 1)
    expected = small_solve().y
    for name, work in cases.items():
        delays = [delay(work, moment) for moment in moments]
        print(f"{name}: stopped {len(delays)} times, within {max(delays):.2f} s", flush=True)
        if not np.array_equal(small_solve().y, expected):
            sys.exit("The interrupt changed a later result.")


if __name__ == "__main__":
    main()
