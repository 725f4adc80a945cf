"""Send a million predictions through a pipe that is read slowly, and through one that closes."""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import pyoptprog as op


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=1_000_000)
    samples = parser.parse_args().samples
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(samples, 2)), columns=["a", "b"])
    model = op.ProgramRegressor(op.TermSum(10), epochs=2, random_state=0).fit(X[:500], X["a"][:500])
    with tempfile.TemporaryDirectory() as folder:
        files = Path(folder, "model.npz"), Path(folder, "rows.csv")
        model.save(files[0])
        X.to_csv(files[1], index=False)
        command = [sys.executable, "-m", "pyoptprog", "predict", *map(str, files)]

        with subprocess.Popen(command, stdout=subprocess.PIPE) as slow:
            assert slow.stdout
            lines = [slow.stdout.readline()]
            # The pipe fills, and the writer has to wait.
            time.sleep(0.5)
            for line in slow.stdout:
                lines.append(line)
                if len(lines) % 2000 == 0:
                    time.sleep(0.03)
        print(f"slow reader: {len(lines) - 1:,} predictions, exit code {slow.returncode}")
        arrived = [float(line.partition(b",")[0]) for line in lines[1:]]
        np.testing.assert_allclose(arrived, model.predict(X), atol=1e-6)

        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as closed:
            assert closed.stdout and closed.stderr
            closed.stdout.readline()
            closed.stdout.close()
            errors = closed.stderr.read()
        print(f"closed early: exit code {closed.returncode}, standard error {errors!r}")
        assert (slow.returncode, closed.returncode, errors) == (0, 141, b"")


if __name__ == "__main__":
    main()
