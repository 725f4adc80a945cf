"""The networks that `products.py` compares programs with, and their settings on each problem."""

from collections.abc import Iterator
from typing import Any

from product_problems import Problem
from sklearn.compose import TransformedTargetRegressor
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

STOPPING = {"early_stopping": True, "n_iter_no_change": 30, "tol": 1e-6, "max_iter": 2000}
SMOOTH = {"solver": "lbfgs", "activation": "tanh", "tol": 0}
NETWORKS: dict[str, list[dict[str, Any]]] = {
    "pooling": [
        {"hidden_layer_sizes": (100,), "alpha": 0.1, **STOPPING},
        {"hidden_layer_sizes": (64, 64), "alpha": 1e-4, **STOPPING},
        {"hidden_layer_sizes": (16,), "alpha": 0.3, "max_iter": 1000, **SMOOTH},
    ],
    "curve": [
        {"hidden_layer_sizes": (16, 16), "alpha": 0, "max_iter": 10_000, **SMOOTH},
        {"hidden_layer_sizes": (32, 32), "alpha": 1e-6, "max_iter": 4000, **SMOOTH},
    ],
    "power": [
        {"hidden_layer_sizes": (200,), "alpha": 0.1, **STOPPING, "max_iter": 300},
        {"hidden_layer_sizes": (64,), "alpha": 0.02, "max_iter": 1500, **SMOOTH},
        {"hidden_layer_sizes": (64,), "alpha": 0.1, "max_iter": 1500, **SMOOTH},
    ],
}
POOLING = {"batch_size": 64, "regularisation": 1e-3}
CURVE = {"batch_size": 1000, "weighting": 5}
ENFORCE: dict[str, list[dict[str, Any]]] = {
    "pooling": [
        {"stages": [(15, 3e-3), (5, 3e-4)], **POOLING},
        {"stages": [(60, 1e-3), (15, 1e-4)], "projected_from": 1, **POOLING},
    ],
    "curve": [
        {"stages": [(3000, 1e-2), (2000, 1e-3), (1000, 1e-4)], "projected_from": 2, **CURVE},
    ],
    "power": [
        {"stages": [(200, 1e-2), (50, 1e-3), (5, 3e-4)], "projected_from": 2, "batch_size": 200},
    ],
}
"""Recipes of under a minute. The longer ones warm up without the projection, as ENFORCE allows."""

PUBLISHED: dict[str, list[dict[str, Any]]] = {
    "pooling": [{"stages": [(10_000, 5e-5)], **POOLING}],
    "curve": [{"stages": [(50_000, 1e-3)], **CURVE}],
}
"""The recipes of ENFORCE's authors."""


def networks(name: str) -> Iterator[Any]:
    for settings in NETWORKS[name]:
        scaled = make_pipeline(StandardScaler(), MLPRegressor(random_state=0, **settings))
        yield TransformedTargetRegressor(scaled, transformer=StandardScaler())


def enforced_networks(name: str, problem: Problem, published: bool) -> Iterator[Any]:
    from enforce_regressor import Enforce

    for recipe in ENFORCE[name] + (PUBLISHED.get(name, []) if published else []):
        yield Enforce(problem.residuals, problem.inequalities, **recipe)
