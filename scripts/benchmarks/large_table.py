"""Measure the peak memory of `pyoptprog train` on a long CSV file, and on one of many categories.

Further arguments go to `train`. Linux only.

    python scripts/benchmarks/large_table.py [--epochs N]
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

ROWS_AT_ONCE = 20_000
# The rows, the columns of numbers, and the categories in each column of text.
TABLES = (1_000_000, 45, [8] * 4), (100_000, 5, [9_999])


def write_table(path: Path, rows: int, width: int, categories: list[int]) -> None:
    """1% of the numbers are missing, and the last column is a class label."""
    generator = np.random.default_rng(0)
    for start in range(0, rows, ROWS_AT_ONCE):
        numbers = generator.normal(size=(ROWS_AT_ONCE, width)).round(6)
        label = np.where(numbers[:, 0] * numbers[:, 1] + numbers[:, 2] > 0, "yes", "no")
        numbers[generator.random(numbers.shape) < 0.01] = np.nan
        frame = pd.DataFrame(numbers).add_prefix("number_")
        for column, count in enumerate(categories):
            codes = generator.permutation(ROWS_AT_ONCE) % count
            frame[f"text_{column}"] = [f"kind {code}" for code in codes]
        frame.assign(label=label).to_csv(path, mode="a", header=start == 0, index=False)


def main() -> None:
    for rows, width, categories in TABLES:
        with tempfile.TemporaryDirectory() as folder:
            table = Path(folder, "large.csv")
            write_table(table, rows, width, categories)
            command = ["-m", "pyoptprog", "train", str(table), "--out", f"{folder}/run"]
            process = subprocess.Popen([sys.executable, *command, *sys.argv[1:]])
            _, status, usage = os.wait4(process.pid, 0)
            assert status == 0
            print(
                f"{rows:,} rows, {width} numbers and {categories=}, in a file of "
                f"{table.stat().st_size / 1e9:.2f} GB: peak {usage.ru_maxrss * 1024 / 1e9:.2f} GB",
                flush=True,
            )


if __name__ == "__main__":
    main()
