"""Executing one run of an experiment, in this process or on a Dask worker."""

import inspect
import platform
import threading
import time
import warnings
from dataclasses import asdict, dataclass
from numbers import Real
from typing import Any

from pyoptprog import runtime
from pyoptprog._version import __version__
from pyoptprog.estimators.outputs import finite
from pyoptprog.experiments import measures
from pyoptprog.experiments.plan import Run
from pyoptprog.experiments.training import Files
from pyoptprog.runtime.bridge import calls
from pyoptprog.storage.configs import RUN_RECORD_VERSION

DONE, FAILED, NOT_RUN = "done", "failed", "not run"

Record = dict[str, Any]
"""A run's identity and outcome, as JSON values."""

# Runs in one process would share Julia's threads and Python's filters of warnings.
_one_at_a_time = threading.Lock()


@dataclass(frozen=True)
class Job:
    run: Run
    files: Files
    label: str


def record_of(run: Run, status: str, reason: str = "") -> Record:
    """The record of a run that has no results."""
    head = {"format_version": RUN_RECORD_VERSION, "key": run.key, **asdict(run)}
    results: Record = {"figures": {}, "curves": {}, "pictures": {}, "warnings": []}
    return head | {"status": status, "reason": reason, "seconds": 0.0, "machine": None} | results


def execute(run: Run, files: Files) -> Record:
    """Measure `run`. A failure is recorded, and only a broken set-up raises an error."""
    if run.version != __version__:
        raise runtime.SetupError(
            f"a worker has pyoptprog {__version__}, and this process {run.version}: "
            "install the same version on both"
        )
    with _one_at_a_time, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        # Compile everything first, so that no timing includes compilation.
        calls.require_all()
        machine = _machine()
        if run.engine == "flux":
            try:
                runtime.require_flux()
            except runtime.SetupError as error:
                return record_of(run, NOT_RUN, str(error))
        began = time.perf_counter()
        try:
            record = _measure(run, files)
        except Exception as error:
            record = record_of(run, FAILED, f"{type(error).__name__}: {error}")
        seconds = time.perf_counter() - began
    messages = list(dict.fromkeys(str(warning.message) for warning in caught))
    return record | {"seconds": seconds, "machine": machine, "warnings": messages[:10]}


def _measure(run: Run, files: Files) -> Record:
    """Call the run's measure, and sort its results into the record by their types."""
    measure = measures.find(run.measure)
    wanted = inspect.signature(measure).parameters
    given = {"seed": run.seed, "files": files}
    results = measure(**run.settings, **{name: given[name] for name in given if name in wanted})
    record = record_of(run, DONE)
    for name, value in results.items():
        if value is None or isinstance(value, Real):
            record["figures"][name] = finite(value)  # type: ignore[arg-type]
        elif isinstance(value, list):
            record["curves"][name] = [finite(point) for point in value]
        elif isinstance(value, str):
            record["pictures"][name] = value
        else:
            record[name] = value
    return record


def _machine() -> dict[str, Any]:
    from joblib import cpu_count

    info = runtime.info()
    return {
        "system": f"{platform.system()} {platform.machine()}",
        "cores": cpu_count(),
        "julia": info["julia"],
        "threads": info["threads"],
    }
