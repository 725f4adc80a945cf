"""Measure the peak memory of `pyoptprog train` on a CSV file of a million rows and 50 columns.

The table has 45 columns of numbers with 1% of their cells empty, 4 of text, and a class label.
Further arguments go to `train`. Linux only.

    python scripts/large_table.py [--epochs N]
"""

import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

ROWS, ROWS_AT_ONCE = 1_000_000, 20_000


def write_table(path: Path) -> None:
    generator = np.random.default_rng(0)
    for start in range(0, ROWS, ROWS_AT_ONCE):
        numbers = generator.normal(size=(ROWS_AT_ONCE, 45)).round(6)
        label = np.where(numbers[:, 0] * numbers[:, 1] + numbers[:, 2] > 0, "yes", "no")
        numbers[generator.random(numbers.shape) < 0.01] = np.nan
        frame = pd.DataFrame(numbers).add_prefix("number_")
        for column in range(4):
            frame[f"text_{column}"] = generator.choice(list("ABCDEFGH"), ROWS_AT_ONCE)
        frame.assign(label=label).to_csv(path, mode="a", header=start == 0, index=False)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        table = Path(folder, "large.csv")
        write_table(table)
        print(f"file: {table.stat().st_size / 1e9:.2f} GB", flush=True)
        command = [sys.executable, "-m", "pyoptprog", "train", str(table), "--out", f"{folder}/run"]
        subprocess.run([*command, *sys.argv[1:]], check=True)
    print(
        f"peak memory: {resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e9:.2f} GB"
    )


if __name__ == "__main__":
    main()
