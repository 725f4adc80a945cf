"""Time a new process that loads a model and predicts, on the NumPy engine and with boosted trees.

Both models have their default settings and the same data. The processes take turns, and the figures
are medians. Linux only.

    python scripts/benchmarks/serving.py [--repeats N] [--rows N]...
"""

import argparse
import pickle
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import pyoptprog as op

TRAINING_ROWS = 2000
LOADERS = {
    "program": "import pyoptprog; model = pyoptprog.load('model.npz', engine='numpy')",
    "trees": "model = pickle.load(open('trees.pickle', 'rb'))",
}
# A child's ru_maxrss starts at that of its parent, which here holds Julia.
PROCESS = """
import pickle
{}
model.predict(pickle.load(open('rows.pickle', 'rb')))
print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])
"""


def array(rows: int) -> tuple[Any, ...]:
    """The inputs, the targets, the program's model and the trees."""
    X = np.random.default_rng(0).normal(size=(rows, 20))
    y = X[:, 0] * X[:, 1] + np.sin(X[:, 2:]).sum(axis=1)
    return X, y, op.ProgramRegressor(random_state=0), HistGradientBoostingRegressor(random_state=0)


def table(rows: int) -> tuple[Any, ...]:
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"feed": rng.uniform(20, 120, rows), "capacity": rng.uniform(30, 90, rows)})
    X["mode"] = rng.choice(["hot", "cold"], rows)
    top = np.minimum(X["feed"] * np.where(X["mode"] == "hot", 0.8, 0.3), 0.8 * X["capacity"])
    rules = ["top + bottom == feed", "0 <= top <= 0.8 * capacity"]
    program = op.TermSum(100, quadratic_rows=10, constraints=rules)
    trees = make_pipeline(
        make_column_transformer((OneHotEncoder(), ["mode"]), remainder="passthrough"),
        MultiOutputRegressor(HistGradientBoostingRegressor(random_state=0)),
    )
    Y = pd.DataFrame({"top": top, "bottom": X["feed"] - top})
    return X, Y, op.ProgramRegressor(program, encode=True, random_state=0), trees


def measure(loader: str, folder: str) -> tuple[float, float]:
    """The seconds from start to exit, and the peak of resident memory in MB."""
    start = time.perf_counter()
    peak = subprocess.check_output([sys.executable, "-c", PROCESS.format(loader)], cwd=folder)
    return time.perf_counter() - start, int(peak) * 1024 / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=7)
    parser.add_argument("--rows", type=int, action="append", help="by default 1, 1,000 and 10,000")
    arguments = parser.parse_args()
    print("| model | rows | seconds | trees | ratio | MB | trees | ratio |\n" + "|---" * 8 + "|")
    for problem in array, table:
        with tempfile.TemporaryDirectory() as folder:
            X, y, model, trees = problem(TRAINING_ROWS)
            model.fit(X, y).save(Path(folder, "model.npz"))
            Path(folder, "trees.pickle").write_bytes(pickle.dumps(trees.fit(X, y)))
            for rows in arguments.rows or (1, 1000, 10_000):
                Path(folder, "rows.pickle").write_bytes(pickle.dumps(problem(rows)[0]))
                runs = [
                    [measure(loader, folder) for loader in LOADERS.values()]
                    for _ in range(arguments.repeats)
                ]
                (seconds, peak), (their_seconds, their_peak) = np.median(runs, axis=0)
                print(
                    f"| {problem.__name__} | {rows:,} "
                    f"| {seconds:.2f} | {their_seconds:.2f} | {seconds / their_seconds:.2f} "
                    f"| {peak:.0f} | {their_peak:.0f} | {peak / their_peak:.2f} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
