"""From a config to its data and its estimator, and from a fit to its scores and complete config."""

import copy
import math
from collections.abc import Sequence
from typing import Any

from pyoptprog.data.datasets import Dataset, load_dataset
from pyoptprog.data.options import Task
from pyoptprog.estimators import outputs
from pyoptprog.estimators.classifier import ProgramClassifier
from pyoptprog.estimators.policy import PolicyClassifier
from pyoptprog.estimators.regressor import ProgramRegressor
from pyoptprog.names import locate
from pyoptprog.programs import registry
from pyoptprog.programs.base import Program
from pyoptprog.programs.description import build, describe
from pyoptprog.runs.config import Config, Constraint, last_layer, parse_config, unknown_key
from pyoptprog.training.defaults import default_program
from pyoptprog.training.options import OPTIONS

_NOT_POLICY_KEYS = {*OPTIONS, "encode", "random_state", "verbose"}


def load_data(config: Config) -> Dataset:
    """The training and test samples of `config`."""
    read = {"ramps", "group_copies", "monotonic_cst"}
    options = config.training.model_dump(include=read, exclude_none=True)
    data = config.data
    if config.training.loss is not None and data.task is None:
        # Counts are often few whole numbers, which would otherwise be taken for classes.
        data = data.model_copy(update={"task": "regression"})
    return load_dataset(data, config.seed, constrained=config.has_constraints, **options)


def estimator_for(config: Config, data: Dataset) -> Any:
    """The unfitted estimator that `config` describes, for the samples of `data`."""
    model = build_estimator(config, data.task, data.targets)
    if data.encoding and model.monotonic_cst is not None:
        model.set_params(monotonic_cst=data.monotone)
    return model


def build_estimator(config: Config, task: Task, targets: Sequence[str] = ()) -> Any:
    """The unfitted estimator that `config` describes. Constraints name the `targets`."""
    if config.has_constraints and task != "regression":
        raise ValueError(
            "constraints bind the targets of a regression, and this task is classification: "
            "choose a --target of numbers, and --set data.task=regression"
        )
    if config.policy is None:
        model_class = ProgramRegressor if task == "regression" else ProgramClassifier
        model = model_class(build(_constrained(_program(config), config.constraints, targets)))
    else:
        model = _build_policy(config.policy, task)
    options = config.training.model_dump(exclude_none=True)
    if unknown := sorted(options.keys() - model.get_params()):
        raise ValueError(f"training.{unknown[0]} does not apply to a {type(model).__name__}")
    return model.set_params(**options, random_state=config.seed)


def _build_policy(options: dict[str, Any], task: Task) -> Any:
    if task == "regression":
        raise ValueError(
            "a policy predicts classes, and this task is regression: if the target holds classes, "
            "use --set data.task=classification"
        )
    model = PolicyClassifier()
    known = model.get_params().keys() - _NOT_POLICY_KEYS
    if unknown := options.keys() - known:
        keys = [*(f"policy.{name}" for name in known), *(f"training.{name}" for name in OPTIONS)]
        raise ValueError(unknown_key(f"policy.{min(unknown)}", keys))
    return model.set_params(**options)


def complete_config(config: Config, data: Dataset, model: Any) -> Config:
    """`config` with every option that was left to its default or chosen from the data."""
    values = config.to_values()
    values["data"] |= {"task": data.task, "dtype": data.train.X.dtype.name}
    if data.encoding:
        values["data"]["target"] = config.data.target or data.targets
    chosen = model.settings_ | {"engine": model.engine_}
    used = {name: chosen.get(name, value) for name, value in model.get_params(deep=False).items()}
    # The config's own monotonic_cst stays, since it may count columns that the model leaves out.
    values["training"] |= {
        name: used[name] for name in OPTIONS if name in used and name != "monotonic_cst"
    }
    if config.policy is None:
        values["program"] = describe(build(_program(config)))
    else:
        values["policy"] = {name: used[name] for name in used if name not in _NOT_POLICY_KEYS}
    return parse_config(values)


def with_program(config: Config, data: Dataset) -> Config:
    """`config` with its program stated in full, since the default one depends on `data`."""
    if config.policy is not None:
        return config
    ramps = data.encoding is not None and data.encoding.ramps
    levels = config.training.quantile
    outputs = len(levels) if isinstance(levels, list) else data.outputs
    default = default_program(ramps, outputs, bool(data.monotone))
    return config.model_copy(update={"program": _program(config, default)})


def score_parts(model: Any, data: Dataset) -> tuple[dict[str, outputs.Outputs], dict[str, Any]]:
    """The model's outputs for each part of `data`, and their figures, such as "test_r2"."""
    results, figures = {}, {}
    for name, part in data.parts.items():
        results[name] = outputs.compute(model, data.inputs(part), f"{name} rows")
        for key, value in outputs.score(results[name], part.y, data.targets).items():
            figures[f"{name}_{key}"] = value
    return results, figures


def _program(config: Config, default: Program | None = None) -> dict[str, Any]:
    """A program without a kind is the default one, changed by the keys that are given."""
    given = copy.deepcopy(config.program or {})
    return given if "kind" in given else describe(default or default_program(False, 1)) | given


def _constrained(
    program: dict[str, Any], constraints: Sequence[Constraint], targets: Sequence[str]
) -> dict[str, Any]:
    if not constraints:
        return program
    # Building it first reports its own mistakes, and shows which options it takes.
    program = describe(build(program))
    last = last_layer(program)
    if not registry.find(last["kind"]).takes_constraints:
        raise ValueError(
            f"{last['kind']} takes no constraints: use TermSum or LogSumExp, "
            "alone or as the last program of a Stack"
        )
    last["constraints"] = [
        *(last.get("constraints") or []),
        *(constraint.text or _by_position(constraint, targets) for constraint in constraints),
    ]
    return program


def _by_position(constraint: Constraint, targets: Sequence[str]) -> dict[str, Any]:
    """Describe a constraint that names its targets as one on the outputs in their order."""
    names = constraint.each or constraint.sum or list(constraint.weights)
    places = locate(names, targets, "a constraint can bind only targets, and the list of targets")
    lower, upper = constraint.bounds
    if constraint.each:
        return {
            "lower": [lower if at in places else -math.inf for at in range(len(targets))],
            "upper": [upper if at in places else math.inf for at in range(len(targets))],
        }
    row = [0.0] * len(targets)
    for name, place in zip(names, places, strict=True):
        row[place] += constraint.weights.get(name, 1.0)
    return {"matrix": [row], "lower": [lower], "upper": [upper]}
