"""Runs on a Dask cluster. Data and results travel with each run, so workers need no shared disk."""

import logging
import os
import warnings
from collections import Counter, deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from pyoptprog import runtime
from pyoptprog.experiments.execution import FAILED, Job, Record, execute, record_of
from pyoptprog.experiments.plan import Run
from pyoptprog.experiments.training import Files
from pyoptprog.runtime import threads

try:
    import distributed
except ImportError:
    raise ValueError("--jobs and --scheduler need Dask: install pyoptprog[dask]") from None

_log = logging.getLogger(__name__)
_POLL_SECONDS = 2


def run_on_cluster(
    jobs: Iterable[Job], workers: int, scheduler: str | None
) -> Generator[tuple[Job, Record], None, None]:
    """Yield each job with its record as it ends. Dask repeats the run of a worker that dies."""
    waiting = deque(jobs)
    running: dict[Any, Job] = {}
    sent: dict[str, Any] = {}
    with _connect(min(workers, len(waiting)), scheduler) as client:
        had_workers = True
        while waiting or running:
            hosts = Counter(map(distributed.comm.get_address_host, client.nthreads()))
            if had_workers and not hosts:
                _log.warning("The scheduler has no workers: waiting for one.")
            had_workers = bool(hosts)
            # Dask blames a crash on every task that the worker holds, so each holds just one.
            while waiting and len(running) < max(hosts.total(), 1):
                job = waiting.popleft()
                if job.files and job.run.data not in sent:
                    sent[job.run.data] = _send(client, job.files)
                files = sent[job.run.data] if job.files else {}
                running[client.submit(_work, job.run, files, dict(hosts), pure=False)] = job
            with suppress(distributed.TimeoutError):
                distributed.wait(list(running), _POLL_SECONDS, "FIRST_COMPLETED")
            for future in [future for future in running if future.done()]:
                job = running.pop(future)
                yield job, _outcome(future, job.run)


def _outcome(future: Any, run: Run) -> Record:
    try:
        record: Record = future.result()
    except distributed.KilledWorker:
        return record_of(run, FAILED, "every worker that tried this run died")
    except ImportError as error:
        raise runtime.SetupError(f"install pyoptprog on every worker: {error}") from error
    except distributed.CancelledError as error:
        raise ConnectionError(f"the scheduler is gone, or dropped the run: {error}") from error
    return record


def _send(client: Any, files: Files) -> Any:
    """Send data files as a task. Unlike scattered data, a task is redone if its worker dies."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        return client.submit(dict, files, pure=False)


def _work(run: Run, files: Files, hosts: dict[str, int]) -> Record:
    """Execute `run` on a worker, which shares its host's cores with the other workers there."""
    from joblib import cpu_count

    worker = distributed.get_worker()
    neighbours = hosts.get(distributed.comm.get_address_host(worker.address), 1)
    share = max(min(worker.state.nthreads, cpu_count() // neighbours), 1)
    os.environ.setdefault("PYOPTPROG_THREADS", str(share))
    return execute(run, files)


@contextmanager
def _connect(workers: int, scheduler: str | None) -> Iterator[Any]:
    with ExitStack() as stack:
        cluster = scheduler or stack.enter_context(
            distributed.LocalCluster(
                n_workers=workers,
                threads_per_worker=max(threads.count() // workers, 1),
                processes=True,
                memory_limit=0,
                host="127.0.0.1",
                dashboard_address="127.0.0.1:0",
                scheduler_kwargs={"dashboard": False},
                silence_logs=logging.CRITICAL,
            )
        )
        try:
            client = distributed.Client(cluster, set_as_default=False)
        except (OSError, ValueError) as error:
            raise ConnectionError(f"no Dask scheduler answers at {scheduler}: {error}") from error
        with client, client.as_current():
            yield client
