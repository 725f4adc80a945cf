"""Kill a real set-up again and again, in an empty cache, and check that the next run repairs it.

Each run continues from what the last one left, and lives longer, so the kills fall in the
downloads, the unpacking and the compilation. Every other kill spares the run's children, which
then race with the next run. Two runs at once finish the job. It takes a few minutes.

    python scripts/soak/interrupt_setup.py [--kills N] [--seed N]
"""

import argparse
import os
import random
import signal
import subprocess
import sys
import tempfile

RUN = [sys.executable, "-c", "from pyoptprog import runtime; print(runtime.call('Base.max', 1, 2))"]
SHORTEST_SECONDS, LONGEST_SECONDS = 0.5, 25.0


def start(cache: str) -> subprocess.Popen[str]:
    return subprocess.Popen(
        RUN,
        env={**os.environ, "PYOPTPROG_CACHE": cache},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def kill_after(cache: str, seconds: float, with_children: bool) -> None:
    run = start(cache)
    try:
        _, said = run.communicate(timeout=seconds)
    except subprocess.TimeoutExpired:
        (os.killpg if with_children else os.kill)(run.pid, signal.SIGKILL)
        _, said = run.communicate()
        last = said.strip().rpartition("\n")[2] or "no message yet"
        print(f"killed at {seconds:4.1f} s, {'with' if with_children else 'not'} children: {last}")
    else:
        if run.returncode != 0:
            sys.exit(f"A run after a kill failed:\n{said}")
        print("finished before its kill")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--kills", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    generator = random.Random(options.seed)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache:
        for kill in range(options.kills):
            share = (kill + generator.random()) / options.kills
            seconds = SHORTEST_SECONDS * (LONGEST_SECONDS / SHORTEST_SECONDS) ** share
            kill_after(cache, seconds, with_children=kill % 2 == 1)
        for run in [start(cache), start(cache)]:
            output, said = run.communicate()
            if (run.returncode, output) != (0, "2\n"):
                sys.exit(f"Set-up was not repaired:\n{said}")
    print("Repaired: both final runs called Julia.")


if __name__ == "__main__":
    main()
