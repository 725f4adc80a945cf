"""Initial parameters, drawn by the recipes in the Julia package's `defaults.toml`."""

import math
from typing import Any

import numpy as np

from pyoptprog.runtime.sources import DEFAULTS


def draw(program: Any, name: str, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """The values of `program`'s parameter `name`. A family's recipe overrides the general one."""
    own = DEFAULTS.get(program.julia_type, {}).get("initial", {})
    recipe = (DEFAULTS["Program"]["initial"] | own).get(name, {})
    mean = recipe.get("mean", 0.0)
    if (gain := recipe.get("gain")) is not None:
        gain = gain[program.activation] if isinstance(gain, dict) else gain
        return gain * rng.normal(0, math.sqrt(2 / shape[1]), shape)
    if "spread" not in recipe:
        return np.full(shape, mean)
    if not recipe.get("mirrored"):
        return rng.normal(mean, recipe["spread"], shape)
    half = rng.normal(0, recipe["spread"], (shape[0] - shape[0] // 2, shape[1]))
    return np.concatenate([half, -half])[: shape[0]]
