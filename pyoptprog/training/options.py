"""The schema of the training options: each one's name, type, range and default.

The estimators' constructors take these options, and a config's `[training]` section is made from
this schema. `defaults.py` chooses the values that depend on the data.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from pyoptprog.programs import validation

Options = dict[str, Any]
"""A value for each name in `OPTIONS`. None leaves a number to be chosen from the data."""

Settings = dict[str, Any]
"""The values of `SETTINGS` with which a model trains, once the defaults have been chosen."""


class Count:
    """A whole number of at least 1, or None."""

    type = int
    default = None
    bounds = {"ge": 1}

    def check(self, name: str, value: Any) -> None:
        if value is not None:
            validation.check_count(name, value, 1, 10**9)


@dataclass(frozen=True)
class Number:
    """A positive number that is less than `below`, or None. With `zero`, it may also be 0."""

    zero: bool = False
    below: float = math.inf
    default: float | None = None
    type = float

    @property
    def bounds(self) -> dict[str, float]:
        lower: dict[str, float] = {"ge": 0} if self.zero else {"gt": 0}
        return lower if self.below == math.inf else lower | {"lt": self.below}

    def check(self, name: str, value: Any) -> None:
        if value is not None:
            validation.check_number(name, value, zero=self.zero, below=self.below)


class Choice:
    """One of some words, of which the first is the default."""

    bounds: dict[str, float] = {}

    def __init__(self, *words: str) -> None:
        self.words = words
        self.default = words[0]
        self.type: Any = Literal[words]

    def check(self, name: str, value: Any) -> None:
        validation.check_choice(name, value, self.words)


class Switch:
    """A step of the fit that is on unless it is set to False."""

    type = bool
    default = True
    bounds: dict[str, float] = {}

    def check(self, name: str, value: Any) -> None:
        if not isinstance(value, bool | np.bool_):
            raise ValueError(f"{name} must be True or False, not {value!r}")


Option = Count | Number | Choice | Switch

SETTINGS: dict[str, Option] = {
    "epochs": Count(),
    "batch_size": Count(),
    "learning_rate": Number(),
    "schedule": Choice("cosine", "constant"),
    "optimizer": Choice("adam", "line_search"),
    "weight_decay": Number(zero=True),
    "dropout": Number(zero=True, below=1),
    "label_smoothing": Number(zero=True, below=1),
    "validation_fraction": Number(zero=True, below=1, default=0.0),
    "patience": Count(),
    "tol": Number(),
}
"""The options that steer the epochs. A fitted estimator reports them as `settings_`."""

OPTIONS: dict[str, Option] = SETTINGS | {
    "engine": Choice("auto", "native", "flux"),
    "calibrate": Switch(),
    "ramps": Switch(),
    "trials": Switch(),
    "group_copies": Switch(),
}


def check_options(given: Mapping[str, Any]) -> Options:
    """Every option's checked value in `given`, or else its default. Other keys are ignored."""
    options = {name: given.get(name, option.default) for name, option in OPTIONS.items()}
    for name, option in OPTIONS.items():
        option.check(name, options[name])
    if options["patience"] and not options["validation_fraction"]:
        raise ValueError("patience watches the validation loss: set validation_fraction above 0")
    if options["optimizer"] == "line_search" and (options["weight_decay"] or options["dropout"]):
        raise ValueError("weight_decay and dropout need optimizer='adam'")
    return options


def without_none(options: Mapping[str, Any]) -> Options:
    """The options that have been given a value."""
    return {name: value for name, value in options.items() if value is not None}
