"""Kill `pyoptprog train` at random moments, resume it, and compare it with an unbroken run.

After each kill every file of the run must open. With `--small-disk`, the folder of a file system
of a few megabytes that holds nothing else, runs also meet a full disk.

    python scripts/soak/interrupt_training.py [--kills N] [--small-disk DIR]
"""

import argparse
import json
import random
import shutil
import subprocess
import sys
import tempfile
import time
import tomllib
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits

import pyoptprog as op

SETTINGS = ["--epochs", "40", "--set", "training.dropout=0.1", "--set", "program.terms=200"]


def start(table: Path, out: Path) -> subprocess.Popen[str]:
    command = [sys.executable, "-m", "pyoptprog", "train", str(table), *SETTINGS]
    return subprocess.Popen(
        [*command, "--out", str(out), "--resume"],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(table: Path, out: Path) -> dict[str, bytes]:
    """Run to the end, and return the model's arrays."""
    process = start(table, out)
    errors = process.communicate()[1]
    assert process.returncode == 0, errors
    assert len(open_all(out)) == len(list(out.iterdir())) == 4, list(out.iterdir())
    with np.load(out / "model.npz") as model:
        return {name: model[name].tobytes() for name in model.files if name != "header"}


def open_all(out: Path) -> list[str]:
    """Open each file of a run but the hidden, half-written ones, and return their names."""
    files = sorted(out.glob("[!.]*"))
    for file in files:
        match file.suffix:
            case ".npz":
                op.load(file)
            case ".toml":
                tomllib.loads(file.read_text("utf-8"))
            case ".json":
                json.loads(file.read_bytes())
            case _:
                assert file.read_text("utf-8").endswith("</html>"), file
    return [file.name for file in files]


def changed(file: Path) -> int | None:
    try:
        return file.stat().st_mtime_ns
    except FileNotFoundError:
        return None


def wait_for_checkpoint(process: subprocess.Popen[str], out: Path) -> None:
    """Skip the start-up, in which a kill would find nothing being written."""
    before = changed(out / "checkpoint.npz")
    while process.poll() is None and changed(out / "checkpoint.npz") == before:
        time.sleep(0.01)


def kill_runs(table: Path, kills: int, expected: dict[str, bytes], seconds: float) -> None:
    moments = random.Random(0)
    out = table.with_name("killed")
    done = 0
    while done < kills:
        process = start(table, out)
        wait_for_checkpoint(process, out)
        time.sleep(moments.uniform(0, seconds / 3))
        process.kill()
        process.communicate()
        if process.returncode != 0:
            done += 1
            print(f"kill {done}: {', '.join(open_all(out))} open", flush=True)
        if done == kills or not (out / "checkpoint.toml").exists():
            assert finish(table, out) == expected
            print("the resumed run equals the unbroken one", flush=True)
            shutil.rmtree(out)


def fill_disk(table: Path, disk: Path, expected: dict[str, bytes]) -> None:
    free = shutil.disk_usage(disk).free
    if free > 2**27:
        raise SystemExit(f"{disk} has {free:,} bytes free: give a file system of a few megabytes")
    with tempfile.TemporaryDirectory(dir=disk) as folder:
        out, ballast = Path(folder, "run"), Path(folder, "ballast")
        process = start(table, out)
        wait_for_checkpoint(process, out)
        with ballast.open("wb", buffering=0) as file:
            while process.poll() is None:
                try:
                    file.write(bytes(2**16))
                except OSError:
                    time.sleep(0.01)
        message = process.communicate()[1].splitlines()[-1]
        print(f"full disk: exit code {process.returncode}, {message}; {open_all(out)} open")
        ballast.unlink()
        assert finish(table, out) == expected
        print("the resumed run equals the unbroken one")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--small-disk", type=Path, metavar="DIR")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        table, out = Path(folder, "digits.csv"), Path(folder, "unbroken")
        load_digits(as_frame=True).frame.to_csv(table, index=False)
        process = start(table, out)
        wait_for_checkpoint(process, out)
        began = time.monotonic()
        process.communicate()
        seconds = time.monotonic() - began
        expected = finish(table, out)
        kill_runs(table, arguments.kills, expected, seconds)
        if arguments.small_disk:
            fill_disk(table, arguments.small_disk, expected)


if __name__ == "__main__":
    main()
