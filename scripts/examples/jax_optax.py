"""The thesis's main program, trained on MNIST by JAX and Optax."""

import argparse
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

import pyoptprog as op
from pyoptprog.jax import solve

PROGRAM = op.TermSum(500, quadratic_rows=100)
OPTIMIZER = optax.adam(3e-3)
Weights = dict[str, jax.Array]
"""The program's parameters, with the logarithm of `p`, which must stay positive."""


def logits(weights: Weights, x: np.ndarray) -> jax.Array:
    return solve(PROGRAM, weights | {"p": jnp.exp(weights["p"])}, x)


def loss(weights: Weights, x: np.ndarray, labels: np.ndarray) -> jax.Array:
    return optax.softmax_cross_entropy_with_integer_labels(logits(weights, x), labels).mean()


@jax.jit
def step(weights: Weights, state: Any, x: np.ndarray, labels: np.ndarray) -> tuple[Any, Any]:
    updates, state = OPTIMIZER.update(jax.grad(loss)(weights, x, labels), state)
    return optax.apply_updates(weights, updates), state


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=2)
    epochs = parser.parse_args().epochs

    params, rng = PROGRAM.init(784, 10, random_state=0), np.random.default_rng(0)
    weights = jax.tree.map(jnp.float32, params | {"p": np.log(params["p"])})
    state = OPTIMIZER.init(weights)
    (X, labels), (test_X, test_labels) = op.load_mnist("train"), op.load_mnist("test")
    for epoch in range(1, epochs + 1):
        for rows in rng.permutation(len(X)).reshape(-1, 120):
            weights, state = step(weights, state, X[rows], labels[rows].astype(np.int32))
        accuracy = (logits(weights, test_X).argmax(1) == test_labels).mean()
        print(f"epoch {epoch}: test accuracy {accuracy:.2%}")


if __name__ == "__main__":
    main()
