"""The data of an unfinished run. Its checkpoint accepts only the very inputs that it began with."""

from pathlib import Path
from typing import Any

from pyoptprog.data.datasets import Dataset
from pyoptprog.runs.config import Config
from pyoptprog.runs.loading import load
from pyoptprog.storage import read_checkpoint


def resumed(config: Config, checkpoint: Path) -> tuple[Config, Dataset]:
    """The run's config and data, by the rules of the version in which it began."""
    header = read_checkpoint(checkpoint)[0] if checkpoint.exists() else {}
    if header.get("began_as", 3) < 3:
        config = config.model_copy(update={"format_version": 1})
    return config, load(_with_task(config, header))


def _with_task(config: Config, header: dict[str, Any]) -> Config:
    """`config` with the task that the run began with, which need not be the one inferred now."""
    if "kind" not in header or not header.get("table"):
        return config
    task = "regression" if header["kind"] == "ProgramRegressor" else "classification"
    return config.model_copy(update={"data": config.data.model_copy(update={"task": task})})
