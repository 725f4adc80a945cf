"""Run an experiment on a Dask scheduler with two workers, kill one, and compare with a serial run.

Everything listens on loopback. The workers start in folders of their own, without the data file.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from sklearn.datasets import load_digits

import pyoptprog as op

EXPERIMENT = """
seeds = [0, 1, 2, 3]
settings.data.source = "digits.csv"
settings.training.epochs = {epochs}
grid.program.terms = [100, 200]
"""
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


def start(stack: ExitStack, folder: Path, *arguments: str) -> "subprocess.Popen[bytes]":
    folder.mkdir(exist_ok=True)
    command = [sys.executable, "-m", *arguments]
    environment = {**os.environ, "PYOPTPROG_THREADS": "1"}
    process = subprocess.Popen(command, cwd=folder, env=environment, stderr=subprocess.DEVNULL)
    stack.enter_context(process)
    stack.callback(process.kill)
    return process


def wait_for(folder: Path, pattern: str, count: int, writer: "subprocess.Popen[bytes]") -> None:
    while True:
        has_ended = writer.poll() is not None
        if sum(path.stat().st_size > 0 for path in folder.glob(pattern)) >= count:
            return
        if has_ended:
            sys.exit(f"{writer.args!r} ended early")
        time.sleep(0.05)


def curves(folder: Path) -> dict[str, object]:
    return {
        path.name: json.loads(path.read_bytes())["curves"] for path in folder.glob("runs/*.json")
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=50)
    epochs = parser.parse_args().epochs
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        home = Path(name)
        load_digits(as_frame=True).frame.to_csv(home / "digits.csv", index=False)
        (home / "digits.toml").write_text(EXPERIMENT.format(epochs=epochs))
        op.reproduce(home / "digits.toml", out=home / "serial")

        options = *LOOPBACK, "--port", "0", "--scheduler-file", "address.json"
        scheduler = start(stack, home, "dask", "scheduler", *options)
        wait_for(home, "address.json", 1, scheduler)
        address = json.loads((home / "address.json").read_bytes())["address"]
        worker = "dask", "worker", address, *LOOPBACK, "--nthreads", "1", "--no-nanny"
        workers = [start(stack, home / folder, *worker) for folder in ("first", "second")]
        reproduce = "pyoptprog", "reproduce", "digits.toml", "--out", "cluster"
        client = start(stack, home, *reproduce, "--scheduler", address)
        wait_for(home, "cluster/runs/*.json", 3, client)
        time.sleep(0.3)
        workers[0].kill()
        print(f"killed a worker with {len(curves(home / 'cluster'))} runs stored")
        client.wait()
        serial, cluster = curves(home / "serial"), curves(home / "cluster")
    same = sum(cluster.get(key) == curve for key, curve in serial.items())
    print(f"{same} of {len(serial)} runs have the serial run's curves, bit for bit")
    sys.exit(0 if serial and same == len(serial) else 1)


if __name__ == "__main__":
    main()
