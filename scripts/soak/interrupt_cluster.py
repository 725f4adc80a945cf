"""Run an experiment on a Dask scheduler with two workers, kill one, and compare with a serial run.

Everything listens on loopback. The workers start in folders of their own, without the data file.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from sklearn.datasets import load_digits

EXPERIMENT = """
seeds = [0, 1, 2, 3]
settings.data.source = "digits.csv"
grid.program.terms = [100, 200]
"""
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


def start(stack: ExitStack, folder: Path, *arguments: str) -> "subprocess.Popen[bytes]":
    folder.mkdir(exist_ok=True)
    command = [sys.executable, "-m", *arguments]
    process = stack.enter_context(subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL))
    stack.callback(process.kill)
    return process


def wait_for(folder: Path, pattern: str, count: int, writer: "subprocess.Popen[bytes]") -> None:
    while sum(path.stat().st_size > 0 for path in folder.glob(pattern)) < count:
        if writer.poll() is not None:
            sys.exit(f"{writer.args!r} ended early")
        time.sleep(0.05)


def curves(folder: Path) -> dict[str, object]:
    return {path.name: json.loads(path.read_bytes())["curves"] for path in folder.glob("runs/*")}


def main() -> None:
    os.environ["PYOPTPROG_THREADS"] = "1"
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        home = Path(name)
        load_digits(as_frame=True).frame.to_csv(home / "digits.csv", index=False)
        (home / "digits.toml").write_text(EXPERIMENT)
        reproduce = "pyoptprog", "reproduce", "digits.toml", "--out"
        start(stack, home, *reproduce, "serial").wait()

        options = *LOOPBACK, "--port", "0", "--scheduler-file", "address.json"
        scheduler = start(stack, home, "dask", "scheduler", *options)
        wait_for(home, "address.json", 1, scheduler)
        address = json.loads((home / "address.json").read_bytes())["address"]
        worker = "dask", "worker", address, *LOOPBACK, "--nthreads", "1", "--no-nanny"
        workers = [start(stack, home / folder, *worker) for folder in ("first", "second")]
        client = start(stack, home, *reproduce, "cluster", "--scheduler", address)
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
