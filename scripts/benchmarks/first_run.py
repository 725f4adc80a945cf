"""Time the first `train mnist --epochs 1` of one or more installs, each from an empty cache.

Every cache is a new folder: pyoptprog's, Julia's depot, and those of pip and conda. With Julia on
PATH, its download is left out. `--then setup` also times preparing everything else.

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
            subprocess.run(
                [os.path.abspath(executable), *command.split()],
                cwd=work,
                env=os.environ | variables,
                stdout=subprocess.DEVNULL,
                check=True,
            )
            seconds, size = time.perf_counter() - began, megabytes(Path(caches))
            print(f"| {way} | {executable} | {command} | {seconds:.0f} | {size:,.0f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("installs", nargs="+", metavar="WAY=COMMAND")
    parser.add_argument("--then", action="append", default=[], help="a further command to time")
    options = parser.parse_args()
    print("| way | install | command | seconds | MB |\n|---|---|---|---|---|", flush=True)
    for install in options.installs:
        way, _, executable = install.partition("=")
        measure(way, executable, [FIRST, *options.then])


if __name__ == "__main__":
    main()
