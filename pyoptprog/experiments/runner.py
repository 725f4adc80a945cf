"""`reproduce`: plan the runs, carry out those that are not stored, and write the report."""

import logging
import os
from collections.abc import Iterable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from pyoptprog.experiments import definition, execution, store
from pyoptprog.experiments.execution import DONE, Job
from pyoptprog.experiments.plan import Plan, forget_files, make_plan
from pyoptprog.experiments.summary import summarise
from pyoptprog.files import StrPath
from pyoptprog.programs import validation
from pyoptprog.report.reproduction import write_report
from pyoptprog.runs.folder import RunFolder

_log = logging.getLogger(__name__)


def reproduce(
    names: StrPath | Iterable[StrPath] | None = None,
    *,
    quick: bool = False,
    jobs: int = 1,
    scheduler: str | None = None,
    out: StrPath | None = None,
    report_only: bool = False,
) -> dict[str, Any]:
    """Run experiments, write the report to `out`, and return what its `report.json` holds.

    Parameters
    ----------
    names : names of the package's experiments, or paths of TOML files. By default, all of the
        package's. The report also keeps the experiments that `out` reported before.
    quick : run at a reduced size, with one seed, and give no verdicts.
    jobs : how many processes of a local Dask cluster run at once. They are spawned, so a script
        must make this call under `if __name__ == "__main__"`.
    scheduler : the address of an existing Dask cluster to use instead.
    out : the folder, by default `runs/reproduce` or `runs/reproduce-quick`. A run that is stored
        there is not repeated, unless it failed.
    report_only : run nothing, and write the report from what is stored.
    """
    validation.check_count("jobs", jobs, 1, 1024)
    if scheduler and jobs > 1:
        raise ValueError("give either jobs or scheduler: an existing cluster has its own workers")
    folder = output_folder(out, quick)
    names = [names] if isinstance(names, str | os.PathLike) else names
    wanted = [os.fspath(name) for name in names or definition.shipped()]
    try:
        plans = {plan.source: plan for plan in (make_plan(name, quick) for name in wanted)}
        earlier = [name for name in store.earlier_sources(folder, quick) if name not in plans]
        reported = [*_still_readable(earlier, quick), *plans.values()]
    finally:
        forget_files()
    reported.sort(key=lambda plan: (plan.experiment.position, plan.source))

    with RunFolder(folder).locked():
        store.refuse_other_use(folder)
        if report_only and not (folder / "runs").is_dir():
            raise ValueError(f"{folder} holds no runs to report")
        folder.mkdir(parents=True, exist_ok=True)
        try:
            if not report_only:
                _run(_missing(plans.values(), folder), folder, jobs, scheduler)
        except KeyboardInterrupt:
            _log.info("Finished runs are kept in %s: the same command goes on from there.", folder)
            _report(reported, folder, quick)
            raise
        return _report(reported, folder, quick)


def output_folder(out: StrPath | None, quick: bool) -> Path:
    return Path(out or ("runs/reproduce-quick" if quick else "runs/reproduce"))


def _still_readable(sources: Sequence[str], quick: bool) -> Iterable[Plan]:
    for source in sources:
        try:
            yield make_plan(source, quick)
        except (OSError, ValueError) as error:
            _log.warning(
                "The report leaves out an earlier experiment, and keeps its runs: %s", error
            )


def _missing(plans: Iterable[Plan], folder: Path) -> list[Job]:
    """The runs to do. Slow ones start first, so that no worker is left alone with one."""
    variants = [(plan, variant) for plan in plans for variant in plan.variants]
    jobs: dict[str, Job] = {}
    for plan, variant in sorted(variants, key=lambda pair: not pair[1].case.slow):
        for run in variant.runs:
            label = f"{plan.name}: {variant.name}, seed {run.seed}"
            jobs.setdefault(run.key, Job(run, variant.files, label))
    records = store.load(folder, [job.run for job in jobs.values()])
    missing = [job for key, job in jobs.items() if records[key]["status"] != DONE]
    _log.info("%d runs: %d stored, %d to do.", len(jobs), len(jobs) - len(missing), len(missing))
    return missing


def _run(jobs: list[Job], folder: Path, workers: int, scheduler: str | None) -> None:
    if jobs and (scheduler or workers > 1):
        from pyoptprog.experiments.cluster import run_on_cluster

        outcomes = run_on_cluster(jobs, workers, scheduler)
    else:
        outcomes = ((job, execution.execute(job.run, job.files)) for job in jobs)
    with closing(outcomes):
        for number, (job, record) in enumerate(outcomes, 1):
            store.save(folder, record)
            outcome = f"{record['status']}: {record['reason']}"
            if record["status"] == DONE:
                outcome = f"{record['seconds']:.1f} s"
            _log.info("[%d/%d] %s: %s", number, len(jobs), job.label, outcome)


def _report(plans: Sequence[Plan], folder: Path, quick: bool) -> dict[str, Any]:
    runs = [run for plan in plans for variant in plan.variants for run in variant.runs]
    report = summarise(plans, store.load(folder, runs), quick)
    write_report(report, folder)
    return report
