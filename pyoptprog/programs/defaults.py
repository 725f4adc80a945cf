"""The defaults and initial values that the Julia package shares, read from its one file of them."""

import math
from typing import Any

import numpy as np

from pyoptprog.runtime.sources import DEFAULTS


def default_tolerance(dtype: np.dtype) -> float:
    return DEFAULTS["solve"]["tol"]["float32" if dtype == np.float32 else "float64"]


def initial_rules(julia_type: str) -> dict[str, dict[str, Any]]:
    return DEFAULTS["Program"]["initial"] | DEFAULTS.get(julia_type, {}).get("initial", {})


def draw(
    rule: dict[str, Any], shape: tuple[int, ...], program: Any, rng: np.random.Generator
) -> np.ndarray:
    """A parameter's initial values, by one of those rules."""
    mean = rule.get("mean", 0.0)
    if (gain := rule.get("gain")) is not None:
        gain = gain[program.activation] if isinstance(gain, dict) else gain
        return gain * rng.normal(0, math.sqrt(2 / shape[1]), shape)
    if "spread" not in rule:
        return np.full(shape, mean)
    if not rule.get("mirrored"):
        return rng.normal(mean, rule["spread"], shape)
    half = rng.normal(0, rule["spread"], (shape[0] - shape[0] // 2, shape[1]))
    return np.concatenate([half, -half])[: shape[0]]
