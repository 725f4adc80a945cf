"""Time the first `train mnist --epochs 1` of one or more installs, each from an empty cache.

Every cache is a new folder: pyoptprog's, Julia's depot, and those of pip and conda. With Julia on
PATH, its download is left out. `--then setup` also times preparing everything else. Processor time
is the sum over the command and the compilers that it starts.

    python scripts/benchmarks/first_run.py mirror=old/bin/pyoptprog registry=new/bin/pyoptprog
"""

import argparse
import os
import subprocess
import tempfile
import time
from pathlib import Path

FIRST = "train mnist --epochs 1"


def megabytes(folder: Path) -> float:
    """A file with several names counts once."""
    files = (file.lstat() for file in folder.rglob("*"))
    return sum({file.st_ino: file.st_size for file in files}.values()) / 1e6


def processor_seconds() -> float:
    """The processor time of all child processes that have ended, and of theirs."""
    times = os.times()
    return times.children_user + times.children_system


def measure(way: str, executable: str, commands: list[str]) -> None:
    with tempfile.TemporaryDirectory() as work, tempfile.TemporaryDirectory() as caches:
        variables = {
            "PYOPTPROG_SETUP": way,
            "PYOPTPROG_CACHE": f"{caches}/pyoptprog",
            "JULIA_DEPOT_PATH": f"{caches}/depot{os.pathsep}",
            "XDG_CACHE_HOME": f"{caches}/others",
        }
        for command in commands:
            began = time.perf_counter()
            used_before = processor_seconds()
            subprocess.run(
                [os.path.abspath(executable), *command.split()],
                cwd=work,
                env=os.environ | variables,
                stdout=subprocess.DEVNULL,
                check=True,
            )
            seconds = time.perf_counter() - began
            used = processor_seconds() - used_before
            figures = f"{seconds:.0f} | {used:.0f} | {megabytes(Path(caches)):,.0f}"
            print(f"| {way} | {executable} | {command} | {figures} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("installs", nargs="+", metavar="WAY=COMMAND")
    parser.add_argument("--then", action="append", default=[], help="a further command to time")
    options = parser.parse_args()
    print("| way | install | command | seconds | processor seconds | MB |")
    print("|---|---|---|---|---|---|", flush=True)
    for install in options.installs:
        way, _, executable = install.partition("=")
        measure(way, executable, [FIRST, *options.then])


if __name__ == "__main__":
    main()
