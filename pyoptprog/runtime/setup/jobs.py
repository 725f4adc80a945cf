"""Running the steps of set-up in parallel, each after the step that it depends on."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import NamedTuple

from pyoptprog.runtime.setup import cache
from pyoptprog.runtime.setup.children import Child

# A compiler needs about a gigabyte.
_MAX_JOBS = 4


class Job(NamedTuple):
    name: str
    description: str
    child: Child
    after: str = ""
    """The name of a job that must come first, if it is among those that run."""
    finish: Callable[[], object] = lambda: None


def run(jobs: Sequence[Job]) -> None:
    """Start the jobs in order, as cores become free. A failure or Ctrl-C stops them all."""
    from joblib import cpu_count

    waiting = list(jobs)
    running: list[Job] = []
    # One more than the cores, so that a short job does not wait behind long ones.
    max_running = min(cpu_count() + 1, _MAX_JOBS)
    with ExitStack() as stack:
        while unfinished := {job.name for job in waiting + running}:
            ready = [job for job in waiting if job.after not in unfinished]
            for job in ready[: max_running - len(running)]:
                waiting.remove(job)
                cache.notify(f"step {len(jobs) - len(waiting)} of {len(jobs)}: {job.description}")
                stack.enter_context(job.child.started())
                running.append(job)
            time.sleep(0.05)
            for job in [job for job in running if job.child.process.poll() is not None]:
                job.child.result()
                job.finish()
                running.remove(job)
