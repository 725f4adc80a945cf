"""The versions of the text formats, and their migration: configs, experiments and their results."""

from typing import Any

CONFIG_VERSION = 5
EXPERIMENT_VERSION = 1
METRICS_VERSION = 1
RUN_RECORD_VERSION = 1
REPORT_VERSION = 1

Values = dict[str, Any]

# What a config did before each version, as the training options that now ask for it.
_IMPLIED_BEFORE = {
    2: {"ramps": False, "trials": False, "calibrate": False},
    3: {"group_copies": False},
}


def migrate_config(values: Values) -> Values:
    """The values of a config, in the present version. An invalid value is left for validation."""
    version = check_version(values, CONFIG_VERSION)
    training = values.get("training", {})
    if version is None or not isinstance(training, dict):
        return values
    for first_without, implied in _IMPLIED_BEFORE.items():
        if version < first_without:
            training = implied | training
    if version < 5 and _has_constraints(values):
        training = {"scale_rows": False} | training
    return values | {"format_version": CONFIG_VERSION, "training": training}


def _has_constraints(section: Any) -> bool:
    """Whether a config or its program states any, or the last program of its stack does."""
    if not isinstance(section, dict):
        return False
    stack = section.get("programs")
    inner = stack[-1] if isinstance(stack, list) and stack else section.get("program")
    return bool(section.get("constraints")) or _has_constraints(inner)


def migrate_run_record(record: Values) -> Values:
    """The stored record of an experiment's run. The settings of a training run are a config."""
    check_version(record, RUN_RECORD_VERSION)
    if record["measure"] == "train":
        return record | {"settings": migrate_config(record["settings"])}
    return record


def migrate_report(report: Values) -> Values:
    """The values of a `report.json`. In the first ones, every published figure was comparable."""
    for experiment in report.get("experiments", ()):
        for case in experiment["cases"]:
            for claim in case["claims"]:
                claim.setdefault("comparable", True)
    return report


def check_version(values: Values, present: int) -> int | None:
    """The version that `values` states, if it is a whole number. A later one is refused."""
    version = values.get("format_version")
    if type(version) is not int:
        return None
    if version > present:
        raise ValueError(f"format_version: this release reads up to {present}: upgrade pyoptprog")
    return version
