"""The folder of a reproduction: a JSON file for each run, under `runs/`, and the report."""

import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from pyoptprog.experiments.execution import DONE, NOT_RUN, Record, record_of
from pyoptprog.experiments.plan import Run
from pyoptprog.files import write_text
from pyoptprog.storage.configs import migrate_report, migrate_run_record


def save(out: Path, record: Record) -> None:
    (out / "runs").mkdir(parents=True, exist_ok=True)
    write_text(out / "runs" / f"{record['key']}.json", json.dumps(record, indent=1) + "\n")


def load(out: Path, runs: Iterable[Run]) -> dict[str, Record]:
    """The record of each of `runs`, by its key. A missing or damaged one counts as not run."""
    records = {
        run.key: record_of(run, NOT_RUN, "The folder holds no result for it.") for run in runs
    }
    for path in sorted(out.glob("runs/*.json")):
        with suppress(KeyError, TypeError, ValueError):
            stored = migrate_run_record(_read(path))
            # Migration can change the settings, and with them the key.
            key = Run(**{name: stored[name] for name in Run.__dataclass_fields__}).key
            if stored.keys() >= records[key].keys() and records[key]["status"] != DONE:
                records[key] = stored | {"key": key}
    return records


def load_report(out: Path) -> dict[str, Any]:
    """The values of the folder's `report.json`, or none if it is missing or damaged."""
    report = _read(out / "report.json")
    return report and migrate_report(report)


def earlier_sources(out: Path, quick: bool) -> list[str]:
    """The experiments of the folder's report, if that was made at the same size."""
    report = load_report(out)
    if report.get("quick") != quick:
        return []
    return [experiment["source"] for experiment in report["experiments"]]


def refuse_other_use(out: Path) -> None:
    is_reproduction = (out / "report.json").exists() or (out / "runs").exists()
    if (out / "report.html").exists() and not is_reproduction:
        raise ValueError(f"{out} holds a report.html of something else: choose another --out")


def _read(path: Path) -> dict[str, Any]:
    try:
        values = json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return {}
    return values if isinstance(values, dict) else {}
