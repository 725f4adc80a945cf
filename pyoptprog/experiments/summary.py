"""The values of `report.json`, from which the page and the CSV file are made."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from pyoptprog._version import __version__
from pyoptprog.experiments import verdicts
from pyoptprog.experiments.definition import Claim, Values
from pyoptprog.experiments.execution import DONE, FAILED, NOT_RUN, Record
from pyoptprog.experiments.plan import Plan, Variant
from pyoptprog.experiments.verdicts import Estimate
from pyoptprog.storage.configs import REPORT_VERSION

_TRAINING_FIGURES = ["train_accuracy", "test_accuracy", "train_r2", "test_r2", "training_seconds"]
_RUN_KEYS = ("key", "seed", "status", "reason", "seconds", "figures", "curves", "warnings")


def summarise(plans: Sequence[Plan], records: Mapping[str, Record], quick: bool) -> Values:
    experiments = [_experiment(plan, records, quick) for plan in plans]
    claims = [claim for each in experiments for case in each["cases"] for claim in case["claims"]]
    statuses = Counter(record["status"] for record in records.values())
    machines = [record["machine"] for record in records.values() if record["machine"]]
    return {
        "format_version": REPORT_VERSION,
        "pyoptprog": __version__,
        "quick": quick,
        "rule": list(verdicts.RULE),
        "runs": {status: statuses[status] for status in (DONE, FAILED, NOT_RUN)},
        "verdicts": dict(Counter(claim["verdict"] for claim in claims).most_common()),
        "seconds": {
            engine: sum(r["seconds"] for r in records.values() if r["engine"] == engine)
            for engine in ("native", "flux")
        },
        "machines": list({str(machine): machine for machine in machines}.values()),
        "experiments": experiments,
    }


def _experiment(plan: Plan, records: Mapping[str, Record], quick: bool) -> Values:
    found = {each.name: [records[run.key] for run in each.runs] for each in plan.variants}
    claims = _claims_by_case(plan, found)
    return {
        "name": plan.name,
        "source": plan.source,
        "title": plan.experiment.title or plan.name,
        "about": plan.experiment.about,
        # The findings describe a full run, so a quick one omits them.
        "findings": "" if quick else plan.experiment.findings,
        "curve": plan.experiment.curve,
        "cases": [_case(each, claims[each.name], found, quick) for each in plan.variants],
    }


def _claims_by_case(plan: Plan, found: Mapping[str, list[Record]]) -> dict[str, list[Claim]]:
    """A case that was not run gives its claims to its stand-in, unless they compare the two."""
    claims: dict[str, list[Claim]] = {variant.name: [] for variant in plan.variants}
    for variant in plan.variants:
        stand_in = variant.case.stand_in
        absent = all(record["status"] == NOT_RUN for record in found[variant.name])
        for claim in variant.case.claims:
            if absent and stand_in is not None and claim.versus != stand_in:
                claims[stand_in].append(claim)
            else:
                claims[variant.name].append(claim)
    return claims


def _case(
    variant: Variant, claims: list[Claim], found: Mapping[str, list[Record]], quick: bool
) -> Values:
    case, first = variant.case, variant.runs[0]
    own = found[variant.name]
    figures = {}
    for name in dict.fromkeys(name for record in own for name in record["figures"]):
        if values := _values(own, name):
            figures[name] = _mean_and_spread(Estimate.of(values)) | {"runs": len(values)}
    usual = _TRAINING_FIGURES if first.measure == "train" else list(figures)
    return {
        "name": variant.name,
        "recipe": case.recipe,
        "measure": first.measure,
        "engine": first.engine,
        "settings": first.settings,
        "chosen": own[0].get("chosen"),
        "published_minutes": case.published_minutes,
        "show": [name for name in (usual if case.show is None else case.show) if name in figures],
        "figures": figures,
        "claims": [_claim(claim, own, found, quick) for claim in claims],
        "pictures": own[0]["pictures"],
        "runs": [{name: record[name] for name in _RUN_KEYS} for record in own],
    }


def _claim(
    claim: Claim, own: list[Record], found: Mapping[str, list[Record]], quick: bool
) -> Values:
    groups = [own] if claim.versus is None else [own, found[claim.versus]]
    values = [_values(group, claim.figure) for group in groups]
    ours = Estimate.of(values[0]) if all(values) else None
    if ours and claim.versus is not None:
        other = Estimate.of(values[1])
        ours = ours.over(other) if claim.ratio else ours.minus(other)
    complete = all(len(each) == len(group) for each, group in zip(values, groups, strict=True))
    verdict = (
        verdicts.judge(claim, ours) if ours and complete and not quick else verdicts.NO_VERDICT
    )
    return claim.model_dump() | _mean_and_spread(ours) | {"verdict": verdict}


def _values(records: list[Record], figure: str) -> list[float]:
    return [value for record in records if (value := record["figures"].get(figure)) is not None]


def _mean_and_spread(estimate: Estimate | None) -> dict[str, Any]:
    return {"mean": estimate and estimate.mean, "spread": estimate and estimate.spread}
