"""Compare `pyoptprog train`, with its defaults, to scikit-learn's MLPs on four small tables.

Each figure is the test accuracy or R², as the mean of five splits that both sides share.

    python scripts/benchmarks/compare_tables.py [--first-seed N] [--set KEY=VALUE]...
"""

import argparse
import tempfile
import warnings
from pathlib import Path

import numpy as np
from sklearn import datasets
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier, MLPRegressor

from pyoptprog.data.datasets import load_dataset
from pyoptprog.data.options import DataOptions
from pyoptprog.runs.config import parse_assignment
from pyoptprog.runs.train import train

TABLES = ("wine", "breast_cancer", "digits", "diabetes")
# The MLPs' default of 200 epochs stops early on small tables, so they also get ten times that.
PEER_EPOCHS = (200, 2000)


def scores(table: Path, seed: int, assignments: list[str]) -> list[float]:
    changes = [("data.source", str(table)), ("seed", seed), *map(parse_assignment, assignments)]
    _, metrics = train(None, changes, table.with_name(f"{table.stem}-{seed}"))
    data = load_dataset(DataOptions(source=str(table)), seed)
    assert data.test is not None
    classifies = data.task == "classification"
    found = [metrics["test_accuracy" if classifies else "test_r2"]]
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        for epochs in PEER_EPOCHS:
            peer = (MLPClassifier if classifies else MLPRegressor)(
                max_iter=epochs, random_state=seed
            )
            peer.fit(data.train.X, data.train.y.ravel())
            found.append(peer.score(data.test.X, data.test.y.ravel()))
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    arguments = parser.parse_args()
    seeds = range(arguments.first_seed, arguments.first_seed + 5)
    print("| table | pyoptprog | MLP | MLP, `max_iter=2000` |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for name in TABLES:
            table = Path(folder, f"{name}.csv")
            getattr(datasets, f"load_{name}")(as_frame=True).frame.to_csv(table, index=False)
            means = np.mean([scores(table, seed, arguments.set) for seed in seeds], axis=0)
            print(f"| {name} | {' | '.join(f'{mean:.3f}' for mean in means)} |", flush=True)


if __name__ == "__main__":
    main()
