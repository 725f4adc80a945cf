"""The headline program with many outputs in JAX, by conjugate gradients in both directions.

Newton's method with inner conjugate gradients, a finer line search and a shared preconditioner
are each slower here.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from contenders import with_jax
from contenders.with_jax import Params, Solved, offsets, q_derivatives
from contenders.work import ADJOINT_TOL, MAX_STEPS, Work


def dots(left: Array, right: Array) -> Array:
    return (left * right).sum(1, keepdims=True)


def ratio(top: Array, bottom: Array) -> Array:
    return jnp.where(bottom > 0, top / bottom, 0)


@jax.custom_jvp
def known(value: Array, formula: Array) -> Array:
    """`value`, with the derivative of the `formula` that it equals."""
    return value


known.defjvp(lambda primals, tangents: (primals[0], tangents[1]))


def linear_solve(product: Callable[[Array], Array], b: Array) -> Array:
    """A row that does not converge gets NaN, which fails the next check of the forward solve."""

    def step(state: tuple) -> tuple:
        x, r, direction, square, count = state
        curved = product(direction)
        length = ratio(square, dots(direction, curved))
        x, r = x + length * direction, r - length * curved
        return x, r, r + ratio(dots(r, r), square) * direction, dots(r, r), count + 1

    goal = ADJOINT_TOL**2 * dots(b, b)
    start = jnp.zeros_like(b), b, b, dots(b, b), 0
    end = lax.while_loop(lambda s: (s[3] > goal).any() & (s[4] < MAX_STEPS), step, start)
    return jnp.where(end[3] <= goal, end[0], jnp.nan)


def gradient(y: Array, h: Array, residual: Array, A: Array, C: Array, p: Array) -> Array:
    return (p * q_derivatives(h)[0]) @ A + residual @ C + y


def term_sum(params: Params, x: Array, y: Array, tol: float) -> Solved:
    """Polak and Ribière's directions, with one Newton step along each."""
    live = offsets(params, x), params["A"], params["C"], params["d"], jnp.exp(params["p"])
    z, A, C, d, p = lax.stop_gradient(live)

    def step(state: tuple) -> tuple:
        y, h, residual, g, direction, count = state
        v, w = direction @ A.T, direction @ C.T
        curvature = dots(p * q_derivatives(h)[1] * v, v) + dots(w, w) + dots(direction, direction)
        length = -ratio(dots(g, direction), curvature)
        point = y + length * direction, h + length * v, residual + length * w
        new = gradient(*point, A, C, p)
        kept = jnp.maximum(ratio(dots(new, new - g), dots(g, g)), 0)
        return *point, new, kept * direction - new, count + 1

    def unsolved(g: Array) -> Array:
        return jnp.sum(~(dots(g, g) <= tol**2))

    point = y, z + y @ A.T, y @ C.T - d
    start: tuple = *point, (g := gradient(*point, A, C, p)), -g, 0
    y, h, residual, g, _, _ = lax.while_loop(
        lambda state: (unsolved(state[3]) > 0) & (state[5] < MAX_STEPS), step, start
    )
    missed, D = unsolved(g), p * q_derivatives(h)[1]

    def product(u: Array) -> Array:
        return (D * (u @ A.T)) @ A + (u @ C.T) @ C + u

    h, residual = known(h, live[0] + y @ live[1].T), known(residual, y @ live[2].T - live[3])
    g = known(g, gradient(y, h, residual, live[1], live[2], live[4]))
    # This is zero, and only its transpose solves anything.
    change = lax.custom_linear_solve(
        product, g, lambda _, b: jnp.zeros_like(b), lambda _, b: linear_solve(product, b)
    )
    return y - change, missed


class Model(with_jax.Model):
    def __init__(self, work: Work) -> None:
        super().__init__(work)
        self.solve = term_sum
