"""A CVXPY problem as a pure function."""

from pyoptprog.jax.quadratic import JAX
from pyoptprog.quadratic.reduced import CvxpyLayerBase


class CvxpyLayer(CvxpyLayerBase):
    """`pyoptprog.torch.CvxpyLayer` for JAX's arrays, under `jit`, `grad` and `vmap`."""

    framework = JAX
    __call__ = CvxpyLayerBase.forward
