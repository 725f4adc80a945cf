"""The functions that an experiment file can name as its `measure`.

A measure takes plain settings as keywords, and `seed` if it draws random numbers. It returns a
dict whose numbers are figures, whose lists are curves over the epochs, and whose strings are
pictures made by `page.plot`.
"""

from collections.abc import Callable
from importlib import import_module
from typing import Any

Measure = Callable[..., dict[str, Any]]

TRAIN = "train"
_NAMES = (
    "convex.activations",
    "convex.flat_gradient",
    "convex.printed_xor",
    "convex.table_error",
    "convex.xor",
    "lecture.against_peer",
    "lecture.hypergradient_error",
    "lecture.low_rank_recovery",
    "lecture.per_feature_tuning",
    "lecture.shared_tuning",
    "predicates.beliefs",
    "predicates.family_trees",
    "predicates.kinships",
    "predicates.kinships_bilinear",
    "predicates.kinships_frequency",
    "predicates.query_times",
    "predicates.three_arguments",
)


def find(name: str) -> Measure:
    if name != TRAIN and name not in _NAMES:
        raise ValueError(f"unknown measure {name!r}; there are {TRAIN}, {', '.join(_NAMES)}")
    module, function = ("training", TRAIN) if name == TRAIN else name.split(".")
    measure: Measure = getattr(import_module(f"pyoptprog.experiments.{module}"), function)
    return measure
