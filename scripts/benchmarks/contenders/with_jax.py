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

from contenders.work import (
    MAX_STEPS,
    PREDICTION_TOL,
    TRAINING_TOL,
    Work,
    require_convergence,
)

Params = dict[str, Array]
Solved = tuple[Array, Array]
"""The solutions, and how many of them miss their tolerance."""
Solve = Callable[[Params, Array, Array, float], Solved]
"""From the parameters, the inputs, a start and a tolerance."""


def offsets(params: Params, x: Array) -> Array:
    return x @ params["B"].T + params["b"]


def q_derivatives(h: Array) -> tuple[Array, Array]:
    curvature = jnp.exp(jnp.where(h < 0, h, 0))
    return curvature + jnp.where(h < 0, 0, h), curvature


def outers(left: Array, right: Array) -> Array:
    return jnp.einsum("mi,mj->mij", left, right).reshape(len(left), -1)


def backtrack(energy: Callable[[Array], Array], y: Array, gradient: Array, step: Array) -> Array:
    """`y - step`, with each row's step halved until Armijo's test passes, up to rounding."""
    before, decrease = energy(y), (gradient * step).sum(1)

    def fails(size: Array) -> Array:
        allowed = before - 1e-4 * size * decrease + 1e-6 * (1 + abs(before))
        return energy(y - size[:, None] * step) > allowed

    size, _ = lax.while_loop(
        lambda state: state[1].any(),
        lambda state: (size := jnp.where(state[1], state[0] / 2, state[0]), fails(size)),
        (size := jnp.ones(len(y)), fails(size)),
    )
    return y - size[:, None] * step


def newton(
    derivatives: Callable[..., Any],
    arguments: tuple,
    y: Array,
    tol: float,
    energy: Callable[..., Array] | None = None,
) -> Solved:
    """Steps outside the graph, and one inside it with the last factor, for the gradient.

    `derivatives(y, *arguments)` gives the gradient, and what gives the Hessian of `y`. Without
    `energy(y, *arguments)` the steps are full, which is faster wherever it converges.
    """
    fixed, n = lax.stop_gradient(arguments), y.shape[1]
    hessian = derivatives(y, *fixed)[2]

    def step(state: tuple) -> tuple:
        y, gradient, curvature, _, count = state
        factor = jnp.linalg.cholesky(hessian(curvature).reshape(-1, n, n))
        full = cho_solve((factor, True), gradient[..., None])[..., 0]
        y = backtrack(lambda y: energy(y, *fixed), y, gradient, full) if energy else y - full
        return y, *derivatives(y, *fixed)[:2], factor, count + 1

    def unsolved(gradient: Array) -> Array:
        return jnp.sum(~(jnp.linalg.norm(gradient, axis=1) <= tol))

    def unfinished(state: tuple) -> Array:
        return (state[4] == 0) | (unsolved(state[1]) > 0) & (state[4] < MAX_STEPS)

    start: tuple = y, *derivatives(y, *fixed)[:2], jnp.zeros((len(y), n, n)), 0
    y, gradient, _, factor, _ = lax.while_loop(unfinished, step, start)
    last = cho_solve((factor, True), derivatives(y, *arguments)[0][..., None])[..., 0]
    return y - last, unsolved(gradient)


def term_sum_parts(params: Params, x: Array) -> tuple:
    z, A, C = offsets(params, x), params["A"], params["C"]
    return z, A, jnp.exp(params["p"])[:, None] * A, C.T @ C + jnp.eye(A.shape[1]), params["d"] @ C


def term_sum_derivatives(y: Array, *parts: Array) -> tuple:
    z, A, weighted, gram, pull = parts
    slope, curvature = q_derivatives(z + y @ A.T)
    products = outers(weighted, A)
    return slope @ weighted + y @ gram - pull, curvature, lambda D: D @ products + gram.ravel()


def term_sum(params: Params, x: Array, y: Array, tol: float) -> Solved:
    return newton(term_sum_derivatives, term_sum_parts(params, x), y, tol)


def log_sum_exp(params: Params, x: Array, y: Array, tol: float) -> Solved:
    def derivatives(y: Array, z: Array, A: Array) -> tuple:
        w, products, identity = (
            jax.nn.softmax(z + y @ A.T),
            outers(A, A),
            jnp.eye(y.shape[1]).ravel(),
        )
        return w @ A + y, w, lambda w: w @ products - outers(w @ A, w @ A) + identity

    def energy(y: Array, z: Array, A: Array) -> Array:
        return jax.nn.logsumexp(z + y @ A.T, axis=1) + (y**2).sum(1) / 2

    return newton(derivatives, (offsets(params, x), params["A"]), y, tol, energy)


def descent(params: Params, x: Array, y: Array, tol: float) -> Solved:
    z, A, y = offsets(params, x), params["A"], jnp.zeros_like(y)
    for _ in range(10):
        s = jax.nn.sigmoid(z + y @ A.T)
        y = y - 0.5 * ((params["w"] * s * (1 - s)) @ A + 1e-4 * y)
    return y, jnp.array(0)


def cycling(params: Params, x: Array, y: Array, tol: float) -> Solved:
    n = y.shape[1]
    z, (later, earlier) = offsets(params, x), np.tril_indices(n, -1)
    Q = jnp.zeros((n, n, z.shape[1])).at[later, earlier].set(params["Q"].T)
    Q = Q + Q.swapaxes(0, 1)

    def derivatives(t: Array, base: Array, along: Array) -> tuple[Array, Array]:
        slope, curvature = q_derivatives(base + along * t[:, None])
        return (slope * along).sum(1) + t, (curvature * along**2).sum(1) + 1

    def coordinate(state: tuple, j: Array) -> tuple:
        y, h = state
        along = params["A"][:, j] + y @ Q[j]
        line = h - along * y[:, j, None], along
        start, *fixed = lax.stop_gradient((y[:, j], *line))
        t, first, second, _ = lax.while_loop(
            lambda s: (abs(s[1]).max() > PREDICTION_TOL) & (s[3] < MAX_STEPS),
            lambda s: (t := s[0] - s[1] / s[2], *derivatives(t, *fixed), s[3] + 1),
            (start, *derivatives(start, *fixed), 0),
        )
        t = t - derivatives(t, *line)[0] / second
        return (y.at[:, j].set(t), line[0] + along * t[:, None]), abs(first) <= PREDICTION_TOL

    order = jnp.tile(jnp.arange(n), 5)
    solved: Array
    (y, _), solved = lax.scan(coordinate, (jnp.zeros_like(y), z), order)
    return y, jnp.sum(~solved.all(0))


def forward(
    solve: Solve, layers: list[Params], x: Array, starts: list[Array], tol: float
) -> tuple[list[Array], Array]:
    outputs: list[Array] = []
    unsolved = jnp.array(0)
    for params, start in zip(layers, starts, strict=True):
        x, missed = solve(params, x, start, tol)
        outputs, unsolved = [*outputs, x], unsolved + missed
    return outputs, unsolved


@functools.partial(jax.jit, static_argnums=(0, 1), donate_argnums=2)
def train_step(
    solve: Solve, plain: bool, state: tuple, X: Array, labels: Array, rows: Array, rate: float
) -> tuple:
    layers, moments, starts, unsolved = state

    def loss(layers: list[Params]) -> tuple[Array, tuple]:
        first = zeros(layers, len(rows)) if plain else [y[rows] for y in starts]
        found = forward(solve, layers, X[rows], first, PREDICTION_TOL if plain else TRAINING_TOL)
        losses = optax.softmax_cross_entropy_with_integer_labels(found[0][-1], labels[rows])
        return losses.mean(), found

    grads, (outputs, missed) = jax.grad(loss, has_aux=True)(layers)
    changes, moments = optax.scale_by_adam().update(grads, moments)
    layers = jax.tree.map(lambda value, change: value - rate * change, layers, changes)
    if not plain:
        starts = [y.at[rows].set(new) for y, new in zip(starts, outputs, strict=True)]
    return layers, moments, starts, unsolved + missed


@functools.partial(jax.jit, static_argnums=0)
def classify(solve: Solve, layers: list[Params], x: Array) -> Array:
    """Each row's class. All are -1 if a row is unsolved, which spares a second transfer."""
    outputs, unsolved = forward(solve, layers, x, zeros(layers, len(x)), PREDICTION_TOL)
    return jnp.where(unsolved > 0, -1, outputs[-1].argmax(1))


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
        moments = optax.scale_by_adam().init(self.layers)
        state = self.layers, moments, zeros(self.layers, len(X)), jnp.zeros((), int)
        for rows, rate in self.work.batches():
            state = train_step(self.solve, self.work.plain, state, *data, rows, rate)
        self.layers = jax.block_until_ready(state[0])
        require_convergence(self, state[3] == 0)

    def predict(self, X: np.ndarray) -> np.ndarray:
        parts = np.split(X, range(self.rows_at_once, len(X), self.rows_at_once))
        classes = np.concatenate([classify(self.solve, self.layers, x) for x in parts])
        require_convergence(self, classes.min() >= 0)
        return classes
