"""Time one call into Julia, and a new process up to its first prediction. Each is a median.

python scripts/time_startup.py
"""

import statistics
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits

import pyoptprog as op
from pyoptprog import runtime

PREDICT = "import sys, numpy, pyoptprog; pyoptprog.load(sys.argv[1]).predict(numpy.ones((1, 64)))"


def seconds(action: Callable[[], object], number: int = 1) -> float:
    return statistics.median(timeit.repeat(action, number=number, repeat=5)) / number


def new_process(code: str, *arguments: Path) -> float:
    return seconds(partial(subprocess.run, [sys.executable, "-c", code, *arguments], check=True))


def main() -> None:
    arrays = [np.zeros((8, 8)) for _ in range(6)]
    call = partial(runtime.call, "Base.isnothing", [*arrays, ["q", 1, [2.0]], 1e-8, 100, None])
    call()
    print(f"a call with ten values, from the main thread  {seconds(call, 2000) * 1e6:5.1f} µs")
    with ThreadPoolExecutor(1) as pool:
        relayed = pool.submit(seconds, call, 2000).result()
    print(f"the same, from another thread                 {relayed * 1e6:5.1f} µs")
    started = new_process("from pyoptprog import runtime; runtime.start()")
    print(f"a new process that starts Julia               {started:5.1f} s")
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "model.npz")
        op.ProgramClassifier(epochs=1).fit(*load_digits(return_X_y=True)).save(model)
        print(f"a new process that loads a model and predicts {new_process(PREDICT, model):5.1f} s")


if __name__ == "__main__":
    main()
