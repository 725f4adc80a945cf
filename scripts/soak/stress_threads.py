"""Predict from many threads at once, and check that results and memory stay the same.

Each round makes all the calls, from new threads, and compares every result bit for bit with one
computed beforehand. The first round lets Julia's heap reach its working size. Needs psutil.

    python scripts/soak/stress_threads.py [--calls N] [--threads N] [--rounds N]
"""

import argparse
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
from sklearn.datasets import load_digits

import pyoptprog as op


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--calls", type=int, default=10_000)
    parser.add_argument("--threads", type=int, default=8)
    parser.add_argument("--rounds", type=int, default=6)
    options = parser.parse_args()

    X, labels = load_digits(return_X_y=True)
    X /= 16
    model = op.ProgramClassifier(epochs=2, random_state=0).fit(X, labels)
    batches = [X[100 * index :][:rows] for index, rows in enumerate((1, 2, 3, 7, 16, 33, 64))]
    expected = [model.predict_proba(batch) for batch in batches]

    def count_changed(first_call: int) -> int:
        calls = range(first_call, options.calls, options.threads)
        cases = (call % len(batches) for call in calls)
        return sum(
            not np.array_equal(model.predict_proba(batches[case]), expected[case]) for case in cases
        )

    total = 0
    for number in range(1, options.rounds + 1):
        with ThreadPoolExecutor(options.threads) as pool:
            changed = sum(pool.map(count_changed, range(options.threads)))
        total += changed
        megabytes = psutil.Process().memory_info().rss / 1e6
        print(f"round {number}: {changed} of {options.calls} results changed, {megabytes:.0f} MB")
    sys.exit(total > 0)


if __name__ == "__main__":
    main()
