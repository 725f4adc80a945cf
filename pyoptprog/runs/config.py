"""The config of a run: a TOML file, changed by `KEY=VALUE` assignments, then validated."""

import copy
import difflib
import math
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self, TypeVar, get_args

import tomli_w
from pydantic import Field, ValidationError, create_model, field_validator, model_validator

from pyoptprog.constraints.parser import separate
from pyoptprog.data.options import DataOptions, Names, Section
from pyoptprog.storage.configs import CONFIG_VERSION, migrate_config
from pyoptprog.training.options import OPTIONS

SectionType = TypeVar("SectionType", bound=Section)

_FOR_TRAINING = {"source", "test", "test_fraction", "dtype", "task", "categorical", "ordered"}

_TRAINING_FIELDS: dict[str, Any] = {
    name: (option.type | None, Field(default=None, **option.bounds))
    for name, option in OPTIONS.items()
}
Training: Any = create_model("Training", __base__=Section, **_TRAINING_FIELDS)
"""The `[training]` section. The estimator chooses the options that are left out."""


class Constraint(Section):
    """A `text`, or bounds on `each` of some targets, on their `sum`, or on a sum with `weights`."""

    text: str | None = None
    each: Names = []
    sum: Names = []
    weights: dict[str, float] = {}
    lower: float | None = None
    upper: float | None = None
    equals: float | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, value: Any) -> Any:
        return {"text": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.text is not None:
            if self.model_dump(exclude_defaults=True).keys() != {"text"}:
                raise ValueError(
                    "a text states its own targets and bounds: leave the other keys out"
                )
            separate(self.text)
            return self
        if [bool(self.each), bool(self.sum), bool(self.weights)].count(True) != 1:
            raise ValueError("name the targets with one of each, sum and weights, or give a text")
        if (self.equals is None) == (self.lower is None and self.upper is None):
            raise ValueError("give either equals, or one or both of lower and upper")
        if self.bounds[0] > self.bounds[1]:
            raise ValueError(f"no value lies between lower {self.lower} and upper {self.upper}")
        return self

    @property
    def bounds(self) -> tuple[float, float]:
        if self.equals is not None:
            return self.equals, self.equals
        return (
            -math.inf if self.lower is None else self.lower,
            math.inf if self.upper is None else self.upper,
        )


class Config(Section):
    """Everything that decides a run. `program` and `policy` are checked when they are built."""

    format_version: int = CONFIG_VERSION
    seed: int = Field(default=0, ge=0, lt=2**32)
    data: DataOptions = DataOptions()
    program: dict[str, Any] | None = None
    policy: dict[str, Any] | None = None
    training: Training = Training()
    constraints: list[Constraint] = []

    @field_validator("constraints", mode="before")
    @classmethod
    def _listed(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value

    @model_validator(mode="after")
    def _one_model(self) -> Self:
        if self.policy is not None and (self.program is not None or self.constraints):
            raise ValueError("a policy has no program and no constraints: keep one or the other")
        return self

    @property
    def has_constraints(self) -> bool:
        return bool(self.constraints or last_layer(self.program or {}).get("constraints"))

    def to_values(self) -> dict[str, Any]:
        """The config as TOML values, without what is unset."""
        values = _without_none(self.model_dump())
        values["constraints"] = [
            c.text or c.model_dump(exclude_defaults=True) for c in self.constraints
        ]
        if not self.constraints:
            del values["constraints"]
        if not self.data.ordered:
            del values["data"]["ordered"]
        return values

    def to_toml(self) -> str:
        return tomli_w.dumps(self.to_values())


def last_layer(program: dict[str, Any]) -> dict[str, Any]:
    """The description of a stack's last program, or else `program`. It need not be valid yet."""
    layers = program.get("programs")
    if isinstance(layers, list) and layers and isinstance(layers[-1], dict):
        return last_layer(layers[-1])
    return program


def read_values(path: Path) -> dict[str, Any]:
    """The values of a config file. A relative path to data starts at the file's own folder."""
    try:
        values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeError) as error:
        raise ValueError(f"{path} is not TOML in UTF-8: {error}") from error
    anchor_paths(values, path.parent)
    return values


def anchor_paths(values: dict[str, Any], folder: Path) -> None:
    """Make the paths to data in `values` absolute. A relative one starts at `folder`."""
    data = values.get("data")
    for key in ("source", "test"):
        if isinstance(data, dict) and isinstance(data.get(key), str) and data[key] != "mnist":
            data[key] = str((folder / Path(data[key]).expanduser()).resolve())


def parse_config(values: Mapping[str, Any], assignments: Iterable[str] = ()) -> Config:
    """Validate `values`, as changed by assignments such as `training.epochs=5`."""
    values = copy.deepcopy(dict(values))
    for assignment in assignments:
        assign(values, *parse_assignment(assignment))
    return validate(Config, migrate_config(values))


def validate(schema: type[SectionType], values: Any) -> SectionType:
    """Validate `values`, and name each mistake. An unknown key is compared with those near it."""
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        problems = (_explain(each, schema) for each in error.errors())
        raise ValueError("; ".join(problems)) from None


def parse_reading_options(assignments: Iterable[str]) -> DataOptions:
    """The options with which a fitted model reads a file. Keys for training are refused."""
    config = parse_config({}, assignments)
    given = {f"data.{name}" for name in config.data.model_fields_set & _FOR_TRAINING}
    given |= config.model_fields_set - {"data"}
    if given:
        raise ValueError(f"{min(given)} is for training: here --set says how to read the data")
    return config.data


def parse_assignment(assignment: str) -> tuple[str, Any]:
    """The key and the value of `KEY=VALUE`. A value that is not valid TOML is text."""
    key, equals, text = assignment.partition("=")
    if not equals or not key.strip():
        raise ValueError(f"--set {assignment!r} is not KEY=VALUE, as in training.epochs=5")
    try:
        return key.strip(), tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return key.strip(), "\t" if text == r"\t" else text


def assign(values: dict[str, Any], key: str, value: Any) -> None:
    """Set a dotted key, in which a number is a position in a list."""
    *path, last = key.split(".")
    place: Any = values
    try:
        for part in path:
            place = place[int(part)] if isinstance(place, list) else place.setdefault(part, {})
        place[int(last) if isinstance(place, list) else last] = value
    except (AttributeError, IndexError, TypeError, ValueError):
        raise ValueError(f"cannot set {key}: the config has no such section") from None


def unknown_key(key: str, known: Iterable[str]) -> str:
    """The message for a dotted key that is not among `known`, with the nearest that is."""
    by_name = {name.rpartition(".")[2]: name for name in known}
    near = difflib.get_close_matches(key.rpartition(".")[2], by_name, n=1)
    return f"unknown config key {key}" + (f" (did you mean {by_name[near[0]]}?)" if near else "")


def _keys_near(schema: type[Section], place: Sequence[Any]) -> list[str]:
    """The valid keys of the item of a list in which `place` lies, or else all those of `schema`."""
    if len(place) > 2 and isinstance(place[1], int):
        (item,) = get_args(schema.model_fields[place[0]].annotation)
        return [f"{place[0]}.{place[1]}.{key}" for key in _keys_near(item, place[2:])]
    keys = list(schema.model_fields)
    for name, field in schema.model_fields.items():
        if isinstance(field.default, Section):
            keys += [f"{name}.{key}" for key in type(field.default).model_fields]
    return keys


def _explain(problem: Mapping[str, Any], schema: type[Section]) -> str:
    """Put one of pydantic's errors into words."""
    key = ".".join(map(str, problem["loc"]))
    if problem["type"] == "extra_forbidden":
        return unknown_key(key, _keys_near(schema, problem["loc"]))
    if problem["type"] == "value_error":
        return f"{key or 'config'}: {problem['ctx']['error']}"
    if problem["type"] == "model_type":
        return f"{key} must be a section of keys and values, not {problem['input']!r}"
    return f"{key} = {problem['input']!r}: {problem['msg'][0].lower()}{problem['msg'][1:]}"


def _without_none(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_none(item) for key, item in value.items() if item is not None}
    return [_without_none(item) for item in value] if isinstance(value, list | tuple) else value
