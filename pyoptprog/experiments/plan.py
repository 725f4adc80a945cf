"""From an experiment file to its runs: one for each case, point of its grid, and seed."""

import copy
import functools
import hashlib
import inspect
import itertools
import json
import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from pyoptprog._version import __version__
from pyoptprog.experiments import measures, training
from pyoptprog.experiments.definition import Case, Experiment, Values, locate, merge, read
from pyoptprog.runs.config import assign, unknown_key

MAX_RUNS = 100_000


@dataclass(frozen=True)
class Run:
    """Everything that decides a result. Names and prose are left out, so they may change freely."""

    measure: str
    settings: Values
    engine: str
    seed: int
    data: str
    """A digest of the data files, or nothing where the measure makes or brings its own data."""
    version: str = __version__

    @functools.cached_property
    def key(self) -> str:
        return _digest(json.dumps(asdict(self), sort_keys=True).encode())


@dataclass(frozen=True)
class Variant:
    """A case at one point of its grid."""

    name: str
    case: Case
    runs: list[Run]
    files: training.Files = field(repr=False)


@dataclass(frozen=True)
class Plan:
    source: str
    """The name of the package's experiment, or the full path of a user's."""
    experiment: Experiment
    variants: list[Variant]

    @property
    def name(self) -> str:
        return Path(self.source).stem


def make_plan(name: str, quick: bool) -> Plan:
    """Read and check the experiment `name`. Nothing starts Julia."""
    path = locate(name)
    experiment = read(path)
    variants: dict[str, Variant] = {}
    for number, case in enumerate(map(experiment.complete, experiment.case), 1):
        try:
            for variant in _variants(case, quick, path.parent):
                if variants.setdefault(variant.name, variant) is not variant:
                    raise ValueError(f"the name {variant.name!r} is taken: give each case its own")
        except (ValueError, FileNotFoundError) as error:
            raise ValueError(f"{path}, case {case.name or number!r}: {error}") from error
    for variant in variants.values():
        others = [("versus", claim.versus) for claim in variant.case.claims]
        for key, other in [*others, ("stand_in", variant.case.stand_in)]:
            if other is not None and other not in variants:
                raise ValueError(f"{path}: {key} = {other!r} names no case")
    return Plan(name if name == path.stem else str(path), experiment, list(variants.values()))


def _variants(case: Case, quick: bool, folder: Path) -> Iterator[Variant]:
    axes = dict(_axes(case.grid))
    size = len(case.seeds) * math.prod(map(len, axes.values()))
    if size > MAX_RUNS:
        raise ValueError(f"the grid makes {size:,} runs, and the limit is {MAX_RUNS:,}")
    for point in itertools.product(*axes.values()):
        settings = copy.deepcopy(case.settings)
        labels = [case.name] if case.name else []
        for key, value in zip(axes, point, strict=True):
            assign(settings, key, copy.deepcopy(value))
            labels.append(f"{key.rpartition('.')[2]} = {value}")
        if quick:
            small = training.QUICK if case.measure == measures.TRAIN else {}
            settings = merge(settings, small, case.quick)
        if "seed" in settings:
            raise ValueError("list the seeds under `seeds`, not among the settings")
        if case.measure == measures.TRAIN:
            settings, engine, files = training.prepare(settings, folder)
            data = _files_digest(tuple((files or training.read_files("mnist", "")[1]).items()))
        else:
            settings = _with_defaults(case.measure, settings)
            engine, files, data = "native", {}, ""
        seeds = case.seeds[:1] if quick else case.seeds
        runs = [Run(case.measure, settings, engine, seed, data) for seed in seeds]
        yield Variant(", ".join(labels) or case.measure, case, runs, files)


def _axes(grid: Values, prefix: str = "") -> Iterator[tuple[str, list[Any]]]:
    for key, values in grid.items():
        if isinstance(values, dict):
            yield from _axes(values, f"{prefix}{key}.")
        elif isinstance(values, list) and values:
            yield prefix + key, values
        else:
            raise ValueError(f"grid.{prefix}{key} must be a list of values, not {values!r}")


def _with_defaults(measure: str, settings: Values) -> Values:
    parameters = dict(inspect.signature(measures.find(measure)).parameters)
    parameters.pop("seed", None)
    named = {name: p.default for name, p in parameters.items() if p.kind is not p.VAR_KEYWORD}
    if len(named) == len(parameters) and (unknown := settings.keys() - named.keys()):
        raise ValueError(unknown_key(min(unknown), named))
    complete = named | settings
    for name, value in complete.items():
        if value is inspect.Parameter.empty:
            raise ValueError(f"the measure {measure} needs the setting {name!r}")
    try:
        json.dumps(complete, allow_nan=False)
    except (TypeError, ValueError):
        raise ValueError("settings must be finite numbers, text, lists or tables") from None
    return complete


@functools.cache
def _files_digest(files: tuple[tuple[str, bytes], ...]) -> str:
    return _digest(json.dumps([(name, _digest(content)) for name, content in files]).encode())


def forget_files() -> None:
    """Clear the cache of data files, since they may change before the next plan is made."""
    training.read_files.cache_clear()
    _files_digest.cache_clear()


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]
