"""`pyoptprog.jax.solve` in the loop of the JAX peer."""

import warnings

import jax.numpy as jnp
from jax import Array
from sklearn.exceptions import ConvergenceWarning

from contenders import with_jax
from contenders.work import Work
from pyoptprog.jax import solve

warnings.simplefilter("error", ConvergenceWarning)


def headline(params: with_jax.Params, x: Array, y: Array, tol: float) -> with_jax.Solved:
    return solve(Work().program, params | {"p": jnp.exp(params["p"])}, x, tol=tol), jnp.array(0)


class Model(with_jax.Model):
    def __init__(self, work: Work) -> None:
        super().__init__(work)
        self.solve = headline
