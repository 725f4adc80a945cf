"""Programs as functions for JAX. It needs the extra `pyoptprog[jax]`."""

from pyoptprog.jax.cvxpy_layer import CvxpyLayer
from pyoptprog.jax.program import solve
from pyoptprog.jax.quadratic import solve_qp

__all__ = ["CvxpyLayer", "solve", "solve_qp"]
