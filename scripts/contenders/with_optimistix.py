"""The headline program with Optimistix's root finder and its implicit gradient."""

import jax
import jax.numpy as jnp
import lineax
import optimistix
from jax import Array

from contenders import with_jax
from contenders.work import Work


def term_sum(params: with_jax.Params, z: Array, y: Array, tol: float) -> Array:
    _, *shared = with_jax.term_sum_parts(params, z)
    # With an infinite relative tolerance, only the gradient's norm decides.
    solver: optimistix.Newton = optimistix.Newton(
        float(jnp.finfo("f").max), tol, optimistix.two_norm, linear_solver=lineax.Cholesky()
    )

    def solve_row(z: Array, start: Array) -> Array:
        return optimistix.root_find(
            lambda y, parts: with_jax.term_sum_derivatives(y, *parts)[0],
            solver,
            start,
            (z, *shared),
            max_steps=50,
            throw=False,
            tags=frozenset({lineax.positive_semidefinite_tag}),
        ).value

    return jax.vmap(solve_row)(z, y)


class Model(with_jax.Model):
    def __init__(self, work: Work) -> None:
        super().__init__(work)
        self.solve = term_sum
