"""Each program in JAX, with a compiled training step and hand-written derivatives in `y`."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax
from jax.scipy.linalg import cho_solve

from contenders.work import CLASSES, PREDICTION_TOL, TRAINING_TOL, Work

Params = dict[str, Array]
Solve = Callable[[Params, Array, Array, float], Array]
"""From the parameters, `z = B x + b`, a start and a tolerance to the solution."""


def q_derivatives(h: Array) -> tuple[Array, Array]:
    curvature = jnp.exp(jnp.where(h < 0, h, 0))
    return curvature + jnp.where(h < 0, 0, h), curvature


def outers(left: Array, right: Array) -> Array:
    return jnp.einsum("mi,mj->mij", left, right).reshape(len(left), -1)


def newton(derivatives: Callable[..., Any], arguments: tuple, y: Array, tol: float) -> Array:
    """Full steps outside the graph, and one inside it with the last factor, for the gradient.

    `derivatives(y, *arguments)` gives the gradient, and what gives the Hessian of `y`.
    """
    fixed, n = lax.stop_gradient(arguments), y.shape[1]
    hessian = derivatives(y, *fixed)[2]

    def step(state: tuple) -> tuple:
        y, gradient, curvature, _, count = state
        factor = jnp.linalg.cholesky(hessian(curvature).reshape(-1, n, n))
        y = y - cho_solve((factor, True), gradient[..., None])[..., 0]
        return y, *derivatives(y, *fixed)[:2], factor, count + 1

    def unfinished(state: tuple) -> Array:
        return (state[4] == 0) | (jnp.linalg.norm(state[1], axis=1).max() > tol) & (state[4] < 50)

    start: tuple = y, *derivatives(y, *fixed)[:2], jnp.zeros((len(y), n, n)), 0
    y, _, _, factor, _ = lax.while_loop(unfinished, step, start)
    return y - cho_solve((factor, True), derivatives(y, *arguments)[0][..., None])[..., 0]


def term_sum_parts(params: Params, z: Array) -> tuple:
    A, C = params["A"], params["C"]
    return z, A, jnp.exp(params["p"])[:, None] * A, C.T @ C + jnp.eye(A.shape[1]), params["d"] @ C


def term_sum_derivatives(y: Array, *parts: Array) -> tuple:
    z, A, weighted, gram, pull = parts
    slope, curvature = q_derivatives(z + y @ A.T)
    products = outers(weighted, A)
    return slope @ weighted + y @ gram - pull, curvature, lambda D: D @ products + gram.ravel()


def term_sum(params: Params, z: Array, y: Array, tol: float) -> Array:
    return newton(term_sum_derivatives, term_sum_parts(params, z), y, tol)


def log_sum_exp(params: Params, z: Array, y: Array, tol: float) -> Array:
    def derivatives(y: Array, z: Array, A: Array) -> tuple:
        w, products, identity = jax.nn.softmax(z + y @ A.T), outers(A, A), jnp.eye(CLASSES).ravel()
        return w @ A + y, w, lambda w: w @ products - outers(w @ A, w @ A) + identity

    return newton(derivatives, (z, params["A"]), y, tol)


def descent(params: Params, z: Array, y: Array, tol: float) -> Array:
    A, y = params["A"], jnp.zeros_like(y)
    for _ in range(10):
        s = jax.nn.sigmoid(z + y @ A.T)
        y = y - 0.5 * ((params["w"] * s * (1 - s)) @ A + 1e-4 * y)
    return y


def cycling(params: Params, z: Array, y: Array, tol: float) -> Array:
    later, earlier = np.tril_indices(CLASSES, -1)
    Q = jnp.zeros((CLASSES, CLASSES, z.shape[1])).at[later, earlier].set(params["Q"].T)
    Q = Q + Q.swapaxes(0, 1)

    def derivatives(t: Array, base: Array, along: Array) -> tuple[Array, Array]:
        slope, curvature = q_derivatives(base + along * t[:, None])
        return (slope * along).sum(1) + t, (curvature * along**2).sum(1) + 1

    def coordinate(state: tuple, j: Array) -> tuple:
        y, h = state
        along = params["A"][:, j] + y @ Q[j]
        line = h - along * y[:, j, None], along
        start, *fixed = lax.stop_gradient((y[:, j], *line))
        t, _, second, _ = lax.while_loop(
            lambda s: (abs(s[1]).max() > PREDICTION_TOL) & (s[3] < 50),
            lambda s: (t := s[0] - s[1] / s[2], *derivatives(t, *fixed), s[3] + 1),
            (start, *derivatives(start, *fixed), 0),
        )
        t = t - derivatives(t, *line)[0] / second
        return (y.at[:, j].set(t), line[0] + along * t[:, None]), None

    return lax.scan(coordinate, (jnp.zeros_like(y), z), jnp.tile(jnp.arange(CLASSES), 5))[0][0]


def forward(solve: Solve, layers: list[Params], x: Array, starts: list[Array], tol: float) -> list:
    outputs = []
    for params, start in zip(layers, starts, strict=True):
        outputs.append(x := solve(params, x @ params["B"].T + params["b"], start, tol))
    return outputs


@functools.partial(jax.jit, static_argnums=0, donate_argnums=1)
def train_step(
    solve: Solve, state: tuple, X: Array, labels: Array, rows: Array, rate: float
) -> tuple:
    layers, moments, starts = state

    def loss(layers: list[Params]) -> tuple[Array, list]:
        outputs = forward(solve, layers, X[rows], [y[rows] for y in starts], TRAINING_TOL)
        losses = optax.softmax_cross_entropy_with_integer_labels(outputs[-1], labels[rows])
        return losses.mean(), outputs

    grads, outputs = jax.grad(loss, has_aux=True)(layers)
    changes, moments = optax.scale_by_adam().update(grads, moments)
    layers = jax.tree.map(lambda value, change: value - rate * change, layers, changes)
    return layers, moments, [y.at[rows].set(new) for y, new in zip(starts, outputs, strict=True)]


@functools.partial(jax.jit, static_argnums=0)
def classify(solve: Solve, layers: list[Params], x: Array) -> Array:
    return forward(solve, layers, x, zeros(layers, len(x)), PREDICTION_TOL)[-1].argmax(1)


def zeros(layers: list[Params], rows: int) -> list[Array]:
    return [jnp.zeros((rows, params["A"].shape[1])) for params in layers]


class Model:
    rows_at_once = 1000

    def __init__(self, work: Work) -> None:
        others = {"log-sum-exp": log_sum_exp, "descent": descent, "cycling": cycling}
        self.work, self.solve = work, others.get(work.model, term_sum)
        layers: dict[str, Params] = {}
        for name, array in work.initial().items():
            layers.setdefault(name[:-1], {})[name[-1]] = jnp.array(array)
        self.layers = list(layers.values())

    def fit(self, X: np.ndarray, labels: np.ndarray) -> None:
        data = jnp.asarray(X), jnp.asarray(labels)
        state = self.layers, optax.scale_by_adam().init(self.layers), zeros(self.layers, len(X))
        for rows, rate in self.work.batches():
            state = train_step(self.solve, state, *data, rows, rate)
        self.layers = jax.block_until_ready(state[0])

    def predict(self, X: np.ndarray) -> np.ndarray:
        parts = np.split(X, range(self.rows_at_once, len(X), self.rows_at_once))
        return np.concatenate([classify(self.solve, self.layers, x) for x in parts])
