"""`pyoptprog train`: from data and a config to a folder of results."""

import json
import logging
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from pyoptprog._version import __version__
from pyoptprog.data.datasets import Dataset
from pyoptprog.estimators import outputs
from pyoptprog.files import write_text
from pyoptprog.names import listed
from pyoptprog.report.training import training_report
from pyoptprog.runs import diagnostics, models
from pyoptprog.runs.config import Config, anchor_paths, assign, parse_config, read_values
from pyoptprog.runs.folder import RunFolder
from pyoptprog.storage import read_checkpoint
from pyoptprog.storage.configs import METRICS_VERSION
from pyoptprog.training.trials import VARIED, Trial

Changes = Sequence[tuple[str, Any]]

_log = logging.getLogger(__name__)


def train(
    config_file: Path | None,
    changes: Changes,
    out: Path | None,
    *,
    resume: bool = False,
    overwrite: bool = False,
    verbose: bool = False,
) -> tuple[Path, dict[str, Any]]:
    """Run `config_file` with `changes` to its keys, and return the folder and the metrics."""
    config = _config(config_file, changes)
    if out:
        folder = RunFolder(out)
    else:
        folder = RunFolder.default(config.data.source or "", reuse=resume or overwrite)
    with folder.locked():
        resuming = resume and (folder.request.exists() or folder.checkpoint.exists())
        if resuming:
            if folder.request.exists():
                config = _same_run(folder.request, config_file, changes)
        elif resume and not overwrite and (folder.path / "metrics.json").exists():
            _same_run(folder.path / "config.toml", config_file, changes)
            _log.info("The run in %s is finished already.", folder.path)
            return folder.path, json.loads((folder.path / "metrics.json").read_bytes())
        elif not overwrite:
            folder.refuse_to_overwrite()

        data = models.load_data(config)
        header = read_checkpoint(folder.checkpoint)[0] if resuming else {}
        _refuse_other_encoding(header, folder, data)
        config = models.with_program(config, data)
        model = models.estimator_for(config, data)
        model.set_params(encode=data.encoding is not None, verbose=verbose)
        # This comes before the notes, so that a refusal is the only line printed.
        trainer = model.begin_fit(data.inputs(data.train), data.train.y, resumed=header)
        if data.test:
            data.notes.extend(outputs.unseen_notes(model, data.test.y))
        for line in [_describe_data(data), *data.notes]:
            _log.info("%s", line)
        if resuming:
            _log.info("Resuming the run in %s.", folder.path)
        folder.sweep()
        try:
            with nullcontext() if resuming else folder.started(config.to_toml()):
                model.finish_fit(trainer, folder.checkpoint)
            return folder.path, _finish(folder, config, data, model.set_params(verbose=False))
        except (KeyboardInterrupt, OSError):
            if folder.checkpoint.exists():
                _log.info("The run in %s is unfinished: --resume continues it.", folder.path)
            raise


def _describe_data(data: Dataset) -> str:
    """The task and the sizes, in a sentence."""
    classes = f" into {data.outputs:,} classes" if data.train.y.ndim == 1 else ""
    return (
        f"Task: {data.task} of {listed(data.targets)}{classes}, from "
        f"{data.train.X.shape[1]:,} inputs; {len(data.train):,} training rows and "
        f"{len(data.test or ()):,} test rows."
    )


def _config(file: Path | None, changes: Changes) -> Config:
    values = read_values(file) if file else {}
    for key, value in changes:
        assign(values, key, value)
    anchor_paths(values, Path())
    return parse_config(values)


def _same_run(stored_file: Path, file: Path | None, changes: Changes) -> Config:
    """The config in `stored_file`. It is an error if `file` or `changes` contradict it."""
    stored = _config(stored_file, ())
    asked = _config(file or stored_file, changes)
    if key := _difference(asked.model_dump(exclude_unset=True), stored.model_dump(), "config"):
        raise ValueError(
            f"cannot resume the run in {stored_file.parent}, which was started with another "
            f"{key}: leave that option out, choose another --out, or start again with --overwrite"
        )
    return stored


def _difference(asked: Any, stored: Any, key: str) -> str | None:
    """The first key of `asked` to which `stored` gives another value."""
    if isinstance(asked, Mapping) and isinstance(stored, Mapping):
        pairs = [(value, stored.get(name), name) for name, value in asked.items()]
    elif isinstance(asked, list) and isinstance(stored, list) and len(asked) == len(stored):
        pairs = [(value, stored[place], place) for place, value in enumerate(asked)]
    else:
        # A finished run records the engine that "auto" chose.
        return None if asked in (stored, "auto") else key.removeprefix("config.")
    return next(filter(None, (_difference(a, b, f"{key}.{name}") for a, b, name in pairs)), None)


def _refuse_other_encoding(header: dict[str, Any], folder: RunFolder, data: Dataset) -> None:
    """A checkpoint that has no digest of the raw table accepts only the very same encoding."""
    stored = header["table"] if header and not header["digests_table"] else None
    if stored and data.encoding and stored != data.encoding.model_dump():
        raise ValueError(
            f"the run in {folder.path} cannot be resumed exactly: pyoptprog {header['pyoptprog']} "
            "began it, and the table is now split or encoded differently. Finish it with that "
            f"release, use {folder.checkpoint} as a model, or start again with another --out"
        )


def _finish(folder: RunFolder, config: Config, data: Dataset, model: Any) -> dict[str, Any]:
    """Score the fitted model, write the four results, and return the metrics."""
    results, figures = models.score_parts(model, data)
    metrics = _metrics(data, model, figures) | diagnostics.diagnose(model, data, results)
    toml = models.complete_config(config, data, model).to_toml()
    title = Path(config.data.source or "").name
    page = training_report(title, _describe_data(data), model, data, results, metrics, toml)
    folder.finish(
        {
            "model.npz": model.save,
            "config.toml": partial(write_text, text=toml),
            "report.html": partial(write_text, text=page),
            "metrics.json": partial(write_text, text=json.dumps(metrics, indent=2) + "\n"),
        }
    )
    for warning in metrics["warnings"]:
        _log.warning("warning: %s", warning)
    return metrics


def _metrics(data: Dataset, model: Any, figures: dict[str, Any]) -> dict[str, Any]:
    """The values of `metrics.json`, apart from the diagnostics."""
    if data.test is None:
        figures = figures | {name.replace("train_", "test_", 1): None for name in figures}
    loss = {"loss": model.loss_.name} if "train_loss" in figures else {}
    return {
        "format_version": METRICS_VERSION,
        "pyoptprog": __version__,
        "task": data.task,
        "targets": data.targets,
        **loss,
        **figures,
        "monotonic_cst": model.monotonic_cst_,
        "epochs": len(model.history_),
        "seconds_per_epoch": median(epoch["seconds"] for epoch in model.history_),
        "engine": model.engine_,
        "parameters": sum(array.size for array in model.params_.values()),
        "notes": data.notes,
        "history": _as_json(model.history_),
        "trials": [_described(trial, model.settings_) for trial in model.trials_],
        **model.loss_.calibration(),
    }


def _described(trial: Trial, settings: Mapping[str, Any]) -> dict[str, Any]:
    is_chosen = all(trial[name] == settings[name] for name in VARIED)
    return trial | {"history": _as_json(trial["history"]), "chosen": is_chosen}


def _as_json(history: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    return [
        {key: x if isinstance(x, int) else outputs.finite(x) for key, x in epoch.items()}
        for epoch in history
    ]
