"""Each program's energy as a plain formula of one row, which shares nothing with the kernels."""

import numpy as np
from scipy import optimize, special

import pyoptprog as op

ACTIVATIONS = {
    "q": lambda h: np.where(h.real < 0, np.exp(np.where(h.real < 0, h, 0)), h**2 / 2 + h + 1),
    "exp": np.exp,
    "logistic": lambda h: (
        np.where(h.real < 0, 0, h) + np.log(1 + np.exp(np.where(h.real < 0, h, -h)))
    ),
}


def energy(program, params, x, y):
    """It takes complex `y`, for `gradient`."""
    h = params["A"] @ y + params["B"] @ x + params["b"]
    if isinstance(program, op.LogSumExp):
        return special.logsumexp(program.sharpness * h) / program.sharpness + y @ y / 2
    if isinstance(program, op.UnrolledDescent):
        return params["w"] @ (1 / (1 + np.exp(-h))) + 1e-4 * y @ y / 2
    if isinstance(program, op.CoordinateCycling):
        owner = {j: group for group, block in enumerate(blocks(program, len(y))) for j in block}
        pairs = [y[j] * y[k] for k in range(len(y)) for j in range(k) if owner[j] != owner[k]]
        return ACTIVATIONS["q"](h + params["Q"] @ pairs).sum() + y @ y / 2
    terms = ACTIVATIONS[program.activation](h)
    if not program.quadratic_rows:
        return terms.sum() + y @ y / 2
    residual = params["C"] @ y - params["d"]
    return params["p"] @ terms + residual @ residual / 2 + y @ y / 2


def blocks(program, n):
    return program.blocks or [[j] for j in range(n)]


def gradient(function, y):
    """By complex steps, which are exact to rounding."""
    return np.array([function(y + 1e-30j * axis).imag / 1e-30 for axis in np.eye(len(y))])


def minimise(function, n):
    """SciPy's minimiser, polished by its root finder."""
    with np.errstate(over="ignore", invalid="ignore"):
        rough = optimize.minimize(function, np.zeros(n), jac=lambda y: gradient(function, y))
    return optimize.root(lambda y: gradient(function, y), rough.x, tol=1e-14).x


def problem(program, std=1.0, seed=0, inputs=3, outputs=3, rows=4):
    """Normal parameters of the given spread, with positive weights, and inputs."""
    rng = np.random.default_rng(seed)
    params = {
        name: rng.uniform(0.5, 2, array.shape)
        if name[-1] == "p"
        else rng.normal(0, std, array.shape)
        for name, array in program.init(inputs, outputs, seed).items()
    }
    return params, rng.normal(size=(rows, inputs))


def relative(a, b):
    return np.linalg.norm(a - b) / max(np.linalg.norm(b), 1e-300)
