"""The measure `train`: fit the model of a training config, and score it."""

import functools
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any

from pyoptprog.data.datasets import Dataset, load_dataset
from pyoptprog.data.options import DataOptions
from pyoptprog.data.read import idx
from pyoptprog.experiments.definition import merge
from pyoptprog.programs import validation
from pyoptprog.programs.description import describe
from pyoptprog.runs.config import Config, anchor_paths, parse_config
from pyoptprog.runs.models import build_estimator, estimator_for, load_data, score_parts
from pyoptprog.training.options import OPTIONS, without_none

QUICK = {"rows": 512, "test_rows": 512, "training": {"epochs": 2}}

Files = dict[str, bytes]
"""Data files by relative path. They travel with a run, as a worker may have no way to open them."""

_SUBSETS = ("rows", "test_rows")
# The thesis has none of these steps, so an experiment takes them only if it asks for them.
_EXTRAS_OFF = {"ramps": False, "trials": False, "calibrate": False, "group_copies": False}


def prepare(settings: Mapping[str, Any], folder: Path) -> tuple[dict[str, Any], str, Files]:
    """Checked settings with every option spelled out, the engine, and the data files.

    Relative paths start at `folder`. The settings name the data as the returned files do.
    """
    values = {key: value for key, value in settings.items() if key not in _SUBSETS}
    subsets = {key: settings[key] for key in _SUBSETS if key in settings}
    for name, count in subsets.items():
        validation.check_count(name, count, 1, validation.MAX_VALUES)
    if "format_version" not in values:
        values = merge({"training": _EXTRAS_OFF}, values)
    config = parse_config(values)
    # The data decides the task and names the targets, and neither changes the other options.
    model = build_estimator(config.model_copy(update={"constraints": []}), "classification")
    values = config.to_values() | subsets
    del values["seed"]
    # The extras stay as they were stated, since not all of them apply to every task.
    options = without_none(model.get_params(deep=False))
    defaulted = [name for name in OPTIONS if name in options and name not in _EXTRAS_OFF]
    values["training"] |= {name: options[name] for name in defaulted}
    engine = "native"
    if config.policy is None:
        values["program"] = describe(model.program)
        if model.engine == "flux" or not all(p.native for _, p in model.program.layers()):
            engine = "flux"
        if model.engine == "auto":
            values["training"]["engine"] = engine

    data = values["data"]
    files: Files = {}
    data.setdefault("source", "mnist")
    anchor_paths(values, folder)
    for role in ("source", "test"):
        if data.get(role, "mnist") != "mnist":
            data[role], found = read_files(data[role], role)
            files |= found
    return values, engine, files


@functools.cache
def read_files(source: str, role: str) -> tuple[str, Files]:
    """The new name of `source` inside the folder `role`, and the contents of its files there."""
    path = idx.source_path(source)
    if idx.holds_images(source):
        # A file of images needs the file of labels beside it.
        beside = (path if path.is_dir() else path.parent).iterdir()
        paths = [file for file in sorted(beside) if "idx" in file.name.lower() and file.is_file()]
    else:
        paths = [path]
    name = role if path.is_dir() else f"{role}/{path.name}"
    return name, {f"{role}/{file.name}": file.read_bytes() for file in paths}


def train(
    seed: int, files: Files, rows: int | None = None, test_rows: int | None = None, **values: Any
) -> dict[str, Any]:
    """Fit to the first `rows` training samples, and score on those and the first `test_rows`."""
    config = parse_config(values | {"seed": seed})
    data = _load(config, files) if files else _mnist(config.data.model_dump_json())
    test = data.test and data.test.take(slice(test_rows))
    data = replace(data, train=data.train.take(slice(rows)), test=test)
    model = estimator_for(config, data)
    model.fit(data.inputs(data.train), data.train.y)

    _, scores = score_parts(model, data)
    figures = {name: value for name, value in scores.items() if not name.endswith("by_target")}
    seconds = [epoch["seconds"] for epoch in model.history_]
    figures |= {
        "training_seconds": sum(seconds),
        "microseconds_per_sample": 1e6 * median(seconds) / len(data.train),
        "epoch_loss": [epoch["loss"] for epoch in model.history_],
    }
    if data.task == "classification":
        curve = figures["epoch_accuracy"] = [epoch["accuracy"] for epoch in model.history_]
        figures["accuracy_lost"] = max(curve) - curve[-1]
    return figures | {"chosen": model.settings_}


@functools.lru_cache(maxsize=1)
def _mnist(options: str) -> Dataset:
    return load_dataset(DataOptions.model_validate_json(options), 0)


def _load(config: Config, files: Files) -> Dataset:
    with tempfile.TemporaryDirectory() as folder:
        for name, content in files.items():
            Path(folder, name).parent.mkdir(exist_ok=True)
            Path(folder, name).write_bytes(content)
        values = config.to_values()
        anchor_paths(values, Path(folder))
        try:
            return load_data(parse_config(values))
        except ValueError as error:
            raise ValueError(str(error).replace(f"{Path(folder).resolve()}/", "")) from error
