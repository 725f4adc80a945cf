"""The headline program with Optimistix's root finder and its implicit gradient."""

import jax
import jax.numpy as jnp
import lineax
import optimistix
from jax import Array

from contenders import with_jax
from contenders.work import MAX_STEPS, Work


def term_sum(params: with_jax.Params, x: Array, y: Array, tol: float) -> with_jax.Solved:
    z, *shared = with_jax.term_sum_parts(params, x)
    # With an infinite relative tolerance, only the gradient's norm decides.
    solver: optimistix.Newton = optimistix.Newton(
        float(jnp.finfo("f").max), tol, optimistix.two_norm, linear_solver=lineax.Cholesky()
    )

    def solve_row(z: Array, start: Array) -> tuple[Array, Array]:
        solution: optimistix.Solution = optimistix.root_find(
            lambda y, parts: with_jax.term_sum_derivatives(y, *parts)[0],
            solver,
            start,
            (z, *shared),
            max_steps=MAX_STEPS,
            throw=False,
            tags=frozenset({lineax.positive_semidefinite_tag}),
        )
        return solution.value, jnp.asarray(solution.result == optimistix.RESULTS.successful)

    y, solved = jax.vmap(solve_row)(z, y)
    return y, jnp.sum(~solved)


class Model(with_jax.Model):
    def __init__(self, work: Work) -> None:
        super().__init__(work)
        self.solve = term_sum
