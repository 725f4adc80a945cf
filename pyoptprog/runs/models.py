"""From a config to an estimator, and from a fitted estimator back to a complete config."""

import copy
import math
from collections.abc import Sequence
from typing import Any

from pyoptprog.data.datasets import Dataset
from pyoptprog.data.options import Task
from pyoptprog.estimators.classifier import ProgramClassifier
from pyoptprog.estimators.policy import PolicyClassifier
from pyoptprog.estimators.regressor import ProgramRegressor
from pyoptprog.names import locate
from pyoptprog.programs import registry
from pyoptprog.programs.description import build, describe
from pyoptprog.runs.config import Config, Constraint, Training, parse_config, unknown_key
from pyoptprog.training.defaults import default_program

_SET_ELSEWHERE = {*Training.model_fields, "encode", "random_state", "verbose"}
_SET_ELSEWHERE |= {"ramps", "trials", "group_copies"}


def build_estimator(
    config: Config, task: Task, targets: Sequence[str] = (), *, verbose: bool = False
) -> Any:
    """The unfitted estimator that `config` describes. Constraints go by the names `targets`."""
    if config.has_constraints and task != "regression":
        raise ValueError(
            "constraints bind the targets of a regression, and this task is classification: "
            "choose a --target of numbers, and --set data.task=regression"
        )
    if config.policy is None:
        model_class = ProgramRegressor if task == "regression" else ProgramClassifier
        model = model_class(build(_constrained(_program(config), config.constraints, targets)))
    elif task == "regression":
        raise ValueError(
            "a policy predicts classes, and this task is regression: if the target holds classes, "
            "use --set data.task=classification"
        )
    else:
        model = PolicyClassifier()
        known = _policy_options(model)
        if unknown := sorted(config.policy.keys() - known):
            keys = [f"policy.{name}" for name in known]
            keys += [f"training.{name}" for name in Training.model_fields]
            raise ValueError(unknown_key(f"policy.{unknown[0]}", keys))
        model.set_params(**config.policy)
    if config.plain and task == "classification":
        model.set_params(calibrate=False)
    if config.splits_copies:
        model.set_params(group_copies=False)
    options = config.training.model_dump(exclude_none=True)
    if unknown := sorted(options.keys() - model.get_params()):
        raise ValueError(f"training.{unknown[0]} does not apply to a {type(model).__name__}")
    return model.set_params(**options, random_state=config.seed, verbose=verbose)


def complete_config(config: Config, model: Any) -> Config:
    """`config` with every option that the fitted `model` took by default or chose from the data."""
    values = config.to_values()
    options = model.get_params(deep=False)
    used = {name: model.settings_.get(name, value) for name, value in options.items()}
    values["training"] = {name: used[name] for name in Training.model_fields if name in used}
    if "engine" in values["training"]:
        values["training"]["engine"] = model.engine_
    if config.policy is None:
        values["program"] = describe(build(_program(config)))
    else:
        values["policy"] = {name: used[name] for name in _policy_options(model)}
    return parse_config(values)


def _policy_options(model: Any) -> list[str]:
    return [name for name in model.get_params(deep=False) if name not in _SET_ELSEWHERE]


def with_program(config: Config, data: Dataset) -> Config:
    """`config`, with the default program for `data` under whatever keys it gives."""
    if config.policy is not None:
        return config
    return config.model_copy(update={"program": _program(config, data.ramps, data.outputs)})


def _program(config: Config, table: bool = False, outputs: int = 1) -> dict[str, Any]:
    """A program without a kind is the default one, changed by the keys that are given."""
    given = copy.deepcopy(config.program or {})
    return given if "kind" in given else describe(default_program(table, outputs)) | given


def _constrained(
    program: dict[str, Any], constraints: Sequence[Constraint], targets: Sequence[str]
) -> dict[str, Any]:
    if not constraints:
        return program
    # Building it first reports its own mistakes, and shows which options it takes.
    last = program = describe(build(program))
    while "programs" in last:
        last = last["programs"][-1]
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
    names = constraint.each or constraint.sum or list(constraint.weights)
    places = locate(names, targets, "a constraint can bind only targets, and the list of targets")
    lower, upper = constraint.limits
    if constraint.each:
        return {
            "lower": [lower if at in places else -math.inf for at in range(len(targets))],
            "upper": [upper if at in places else math.inf for at in range(len(targets))],
        }
    row = [0.0] * len(targets)
    for name, place in zip(names, places, strict=True):
        row[place] += constraint.weights.get(name, 1.0)
    return {"matrix": [row], "lower": [lower], "upper": [upper]}
