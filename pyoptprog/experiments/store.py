"""The folder of a reproduction: a JSON file for each run, under `runs/`, and the report."""

import json
from pathlib import Path
from typing import Any

from pyoptprog.experiments.execution import FORMAT_VERSION, NOT_RUN, Record, record_of
from pyoptprog.experiments.plan import Run
from pyoptprog.storage import write_text


def save(out: Path, record: Record) -> None:
    (out / "runs").mkdir(parents=True, exist_ok=True)
    write_text(out / "runs" / f"{record['key']}.json", json.dumps(record, indent=1) + "\n")


def load(out: Path, run: Run) -> Record:
    """The stored record of `run`. One that is missing or damaged counts as not run."""
    blank = record_of(run, NOT_RUN, "The folder holds no result for it.")
    stored = _read(out / "runs" / f"{run.key}.json")
    whole = stored.keys() >= blank.keys() and stored["key"] == run.key
    return stored if whole and stored["format_version"] <= FORMAT_VERSION else blank


def earlier_sources(out: Path, quick: bool) -> list[str]:
    """The experiments of the folder's report, if that was made at the same size."""
    report = _read(out / "report.json")
    if report.get("quick") != quick:
        return []
    return [experiment["source"] for experiment in report["experiments"]]


def refuse_other_use(out: Path) -> None:
    if (out / "report.html").exists() and not any(
        (out / name).exists() for name in ("report.json", "runs")
    ):
        raise ValueError(f"{out} holds a report.html of something else: choose another --out")


def _read(path: Path) -> dict[str, Any]:
    try:
        values = json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return {}
    return values if isinstance(values, dict) else {}
