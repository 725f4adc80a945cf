"""Experiment files: what they may hold, and how to find and read them."""

import difflib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from pyoptprog.data.options import Section
from pyoptprog.runs.config import read_values, validate
from pyoptprog.storage.configs import EXPERIMENT_VERSION, check_version

FILES = Path(__file__).parent / "files"

Values = dict[str, Any]
Seeds = Annotated[list[Annotated[int, Field(ge=0, lt=2**32)]], Field(min_length=1)]


class Claim(Section):
    """A statement about the mean of a figure. `verdicts.RULE` says how each kind is judged."""

    figure: str
    says: str = ""
    published: float | None = None
    tolerance: float = Field(default=0.01, ge=0)
    better: Literal["higher", "lower"] = "higher"
    at_least: float | None = None
    at_most: float | None = None
    versus: str | None = None
    ratio: bool = False
    goal: bool = False
    comparable: bool = True

    @model_validator(mode="after")
    def _one_test(self) -> Self:
        given = sum(value is not None for value in (self.published, self.at_least, self.at_most))
        if given > 1 or not (given or self.versus):
            raise ValueError("give one of published, at_least and at_most, or versus alone")
        if self.ratio and not (given and self.versus):
            raise ValueError("a ratio needs versus, and one of published, at_least and at_most")
        return self


class Shared(Section):
    """What an experiment sets for all its cases, and a case may set for itself."""

    measure: str = "train"
    recipe: Literal["thesis", "departure", "ours"] = "ours"
    seeds: Seeds = [0]
    show: list[str] | None = None
    settings: Values = {}
    quick: Values = {}
    grid: Values = {}

    @field_validator("seeds")
    @classmethod
    def _distinct(cls, seeds: list[int]) -> list[int]:
        if len(set(seeds)) < len(seeds):
            raise ValueError("a seed is listed twice")
        return seeds


class Case(Shared):
    name: str = ""
    claims: list[Claim] = []
    published_minutes: float | None = None
    slow: bool = False
    stand_in: str | None = None
    """If none of this case's runs was run, its claims are judged on this other case."""


class Experiment(Shared):
    format_version: int = EXPERIMENT_VERSION
    title: str = ""
    about: str = ""
    findings: str = ""
    position: int = 1000
    curve: str | None = None
    thesis: Values = {}
    case: list[Case] = Field(default=[Case()], min_length=1)

    def complete(self, case: Case) -> Case:
        """Return `case` with every value that it inherits from the experiment."""
        inherited = Shared.model_fields.keys() - case.model_fields_set
        case = case.model_copy(update={name: getattr(self, name) for name in inherited})
        own = {} if "settings" in inherited else case.settings
        merged = {
            "settings": merge(self.settings, {} if case.recipe == "ours" else self.thesis, own),
            "quick": merge(self.quick, case.quick),
            "grid": merge(self.grid, case.grid),
        }
        return case.model_copy(update=merged)


def merge(*layers: Mapping[str, Any]) -> Values:
    """Later layers override earlier ones key by key, but a program of another kind starts anew."""
    merged: Values = {}
    for layer in layers:
        for key, value in layer.items():
            if isinstance(value, dict):
                below = merged.get(key)
                kind = value.get("kind")
                fits = isinstance(below, dict) and kind in (None, below.get("kind", kind))
                value = merge(merged[key], value) if fits else merge(value)
            merged[key] = value
    return merged


def shipped() -> dict[str, Experiment]:
    """The package's own experiments, in the order of the thesis."""
    found = {path.stem: read(path) for path in sorted(FILES.glob("*.toml"))}
    return dict(sorted(found.items(), key=lambda item: item[1].position))


def locate(name: str) -> Path:
    """The file of the package's experiment `name`, or else the user's file of that name."""
    names = sorted(path.stem for path in FILES.glob("*.toml"))
    if name in names:
        return FILES / f"{name}.toml"
    if (path := Path(name).expanduser()).is_file():
        return path.resolve()
    near = difflib.get_close_matches(name, names, n=1)
    raise ValueError(
        f"{name} is neither an experiment nor a file"
        + (f" (did you mean {near[0]}?)" if near else "")
        + f"; the experiments are {', '.join(names)}"
    )


def read(path: Path) -> Experiment:
    values = read_values(path)
    try:
        check_version(values, EXPERIMENT_VERSION)
        return validate(Experiment, values)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
