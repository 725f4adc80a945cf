"""The report of a reproduction, as a page, as JSON and as CSV."""

import json
import re
from pathlib import Path
from typing import Any

import pandas as pd

from pyoptprog.data.export import write_table
from pyoptprog.files import write_text
from pyoptprog.report import claims, page
from pyoptprog.report.claims import Values

QUICK_NOTICE = "This was a quick run, at reduced sizes: it gives no verdicts on accuracy or speed."

_CSV_HEADER = (
    "experiment,case,recipe,engine,done,failed,not_run,reason,"
    "figure,mean,spread,published,tolerance,at_least,at_most,versus,ratio,goal,verdict"
)


def write_report(report: Values, folder: Path) -> None:
    write_text(folder / "report.json", json.dumps(report, indent=1) + "\n")
    write_table(_table(report), folder / "report.csv")
    write_text(folder / "report.html", page.render("reproduction.html", **for_templates(report)))


def for_templates(report: Values) -> Values:
    """The variables of the report's template. The manual's page of results uses them too."""
    sections = [
        experiment
        | {
            "about": _paragraphs(experiment["about"]),
            "conclusion": "".join(_paragraphs(experiment["findings"])[:1]),
            "findings": _paragraphs(experiment["findings"])[1:],
            "rows": claims.rows(experiment),
            "pictures": _pictures(experiment),
            "warnings": [
                (case["name"], text)
                for case in experiment["cases"]
                for text in next((run["warnings"] for run in case["runs"] if run["warnings"]), [])
            ],
        }
        for experiment in report["experiments"]
    ]
    machines = "; ".join(
        f"{each['system']} with {each['cores']} cores, Julia {each['julia']}, "
        f"threads per run: {each['threads']}"
        for each in report["machines"]
    )
    return {
        "report": report,
        "sections": sections,
        "machines": machines,
        "recipes": claims.RECIPES,
        "quick_notice": QUICK_NOTICE,
        "flux_notice": flux_notice(report),
    }


def flux_notice(report: Values) -> str:
    """A notice if the report has runs for Flux and none of them was run, and otherwise ""."""
    cases = [case for experiment in report["experiments"] for case in experiment["cases"]]
    runs = [run for case in cases if case["engine"] == "flux" for run in case["runs"]]
    if not runs or any(run["status"] != "not run" for run in runs):
        return ""
    return (
        "No figure here comes from Flux, and native runs stand in where a case has them. "
        + runs[0]["reason"]
    )


def _paragraphs(text: str) -> list[str]:
    return [" ".join(part.split()) for part in re.split(r"\n\s*\n", text) if part.strip()]


def _pictures(experiment: Values) -> list[tuple[str, str]]:
    cases, name = experiment["cases"], experiment["curve"]
    pictures = [(case["name"], source) for case in cases for source in case["pictures"].values()]
    curves = {
        case["name"]: pd.DataFrame(found, dtype=float).mean().to_numpy()
        for case in cases
        if (found := [run["curves"][name] for run in case["runs"] if name in run["curves"]])
    }
    if curves:
        caption = "The mean over seeds, taken during each epoch with any dropout switched on"
        pictures.append((caption, page.plot_epochs(name.removeprefix("epoch_"), curves)))
    return pictures


def _table(report: Values) -> pd.DataFrame:
    """A row for each claim, for each other figure, and for each case that has neither."""
    table: list[dict[str, Any]] = []
    for experiment in report["experiments"]:
        for case in experiment["cases"]:
            statuses = [run["status"] for run in case["runs"]]
            head = {
                "experiment": experiment["name"],
                "case": case["name"],
                "recipe": case["recipe"],
                "engine": case["engine"],
                **{s.replace(" ", "_"): statuses.count(s) for s in ("done", "failed", "not run")},
                "reason": next((run["reason"] for run in case["runs"] if run["reason"]), ""),
            }
            claimed = {claim["figure"] for claim in case["claims"] if claim["versus"] is None}
            lines = [
                claim | ({"tolerance": None} if claim["published"] is None else {})
                for claim in case["claims"]
            ]
            lines += [{"figure": n, **v} for n, v in case["figures"].items() if n not in claimed]
            table += [head | line for line in lines or [{}]]
    return pd.DataFrame(table, columns=_CSV_HEADER.split(","))
