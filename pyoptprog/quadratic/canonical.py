"""CVXPY's reduction of a problem, as affine maps from its parameters to a quadratic program.

For a conic solver CVXPY makes `min x'P x / 2 + q'x` with `A x + b` in a product of cones, the zero
cone first. Each array is a sparse tensor times the parameters, flattened by columns and followed by
a one. `[A b]` and `[q; offset]` are flattened by columns too.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import cvxpy as cp
import numpy as np
from packaging.version import Version
from scipy import sparse

from pyoptprog.quadratic.declarations import is_symmetric

OLDEST_CVXPY = "1.9.4"
"""Earlier releases reduce some products with a parameter, or some concatenations, wrongly."""

MAX_VARIABLES = 1_000
MAX_ENTRIES = 5_000_000
"""The size cap of the dense `A`."""

OTHER_CONES = {
    "soc": "second-order cones, as from a 2-norm or a quadratic constraint",
    "exp": "exponential cones, as from log, exp or entropy",
    "psd": "semi-definite cones",
    "p3d": "power cones",
    "pnd": "power cones",
}


Terms = tuple[np.ndarray, np.ndarray, np.ndarray]
"""`(places, sources, weights)`: a parameter's entries at `sources`, weighted, go to `places`."""

AffineMap = tuple[np.ndarray, dict[int, Terms]]
"""An array, as a constant plus the terms of each parameter by its number, all in C order."""


def canonicalise(
    problem: Any, parameters: Sequence[Any], variables: Sequence[Any]
) -> tuple[list[AffineMap], list[np.ndarray]]:
    """The five arguments of `solve_qp`, and for each variable the places of its entries in `y`."""
    _check_version()
    _check_leaves(problem, parameters, variables)
    _check_size(sum(variable.size for variable in problem.variables()), 0)
    # CVXPY keeps only some entries of a variable with structure, so a plain one is tied to it.
    plain = [cp.Variable(v.shape) if _has_structure(v) else v for v in variables]
    ties = [copy == v for copy, v in zip(plain, variables, strict=True) if copy is not v]
    whole: Any = cp.Problem(problem.objective, [*problem.constraints, *ties])
    if whole.is_mixed_integer():
        raise ValueError("the problem has integer variables, whose solution has no useful gradient")
    if not whole.is_dpp(quad_form_dpp="qp"):
        raise ValueError(_why_not_dpp(whole))
    data, chain, _ = whole.get_problem_data(cp.CLARABEL, enforce_dpp=True, canon_backend="SCIPY")
    program = data[cp.settings.PARAM_PROB]
    cones = program.cone_dims
    if needed := dict.fromkeys(text for name, text in OTHER_CONES.items() if getattr(cones, name)):
        raise ValueError(
            f"the problem is no linear or quadratic program: it needs {'; and '.join(needed)}. "
            "Use cvxpylayers for it. In an objective, sum_squares can often replace a 2-norm."
        )
    n, m = program.x.size, cones.zero + cones.nonneg
    _check_size(n, m)
    selections = [_selection(parameter, program, chain) for parameter in parameters]

    def affine(tensor: Any, rows: np.ndarray, sign: float = 1) -> AffineMap:
        if tensor is None or rows.size == 0:
            return np.zeros(rows.shape), {}
        part = sign * sparse.csr_array(tensor)[rows.ravel()]
        products = {k: (part @ selection).tocoo() for k, selection in enumerate(selections)}
        terms = {
            k: (product.row.astype(np.int64), product.col.astype(np.int64), product.data)
            for k, product in products.items()
            if product.nnz
        }
        return part[:, [-1]].toarray().reshape(rows.shape), terms

    joined = np.arange(m * (n + 1)).reshape(n + 1, m).T
    equal_to, equality_terms = affine(program.A, joined[: cones.zero, n], -1)
    maps = [
        affine(program.P, np.arange(n * n).reshape(n, n).T),
        affine(program.q, np.arange(n)),
        affine(program.A, joined[:, :n]),
        affine(program.A, joined[:, n], -1),
        (np.r_[equal_to, np.full(cones.nonneg, np.inf)], equality_terms),
    ]
    renamed = chain.compose_var_id_map()
    starts = [program.var_id_to_col[renamed.get(v.id, [v.id])[0]] for v in plain]
    pairs = zip(starts, plain, strict=True)
    return maps, [np.arange(at, at + v.size).reshape(v.shape, order="F") for at, v in pairs]


def _check_version() -> None:
    if Version(cp.__version__) < Version(OLDEST_CVXPY):
        raise ImportError(
            f"CvxpyLayer needs CVXPY {OLDEST_CVXPY} or later, since {cp.__version__} reduces some "
            f'problems wrongly. Run: pip install "cvxpy>={OLDEST_CVXPY}"'
        )


def _why_not_dpp(problem: Any) -> str:
    """The likeliest reason why `problem` breaks CVXPY's rules for parameters, with its remedy."""
    for matrix in _quad_form_matrices(problem.objective):
        if not (matrix.is_psd() or matrix.is_nsd()):
            return (
                f"CVXPY cannot tell that the quad_form with the matrix {matrix} is convex. Make "
                "that matrix one parameter, and declare it with PSD=True."
            )
    if any(list(_quad_form_matrices(constraint)) for constraint in problem.constraints):
        return (
            "the problem is no linear or quadratic program: a constraint has a quad_form, which "
            "needs second-order cones. Use cvxpylayers for it."
        )
    if not problem.is_dcp():
        return (
            "the problem is not convex by CVXPY's rules (DCP). If its convexity depends on the "
            "sign of a parameter, such as a weight, declare that parameter with nonneg=True."
        )
    return (
        "the problem must be convex by CVXPY's rules for parameters (DPP). Make each product "
        "of parameters a parameter of its own, and compute it before the layer."
    )


def _quad_form_matrices(node: Any) -> Iterator[Any]:
    """The matrix of each `quad_form` under `node`, if that matrix depends on parameters."""
    if isinstance(node, cp.QuadForm) and node.args[1].parameters():
        yield node.args[1]
    for argument in node.args:
        yield from _quad_form_matrices(argument)


def _has_structure(leaf: Any) -> bool:
    return is_symmetric(leaf) or leaf.attributes["diag"] or leaf.sparse_idx is not None


def _selection(parameter: Any, program: Any, chain: Any) -> sparse.csr_array:
    """The matrix that takes the entries of `parameter`, by rows, to CVXPY's vector of parameters.

    That holds half of a symmetric one, which is read from both halves so that its gradient is
    symmetric too.
    """
    numbers = np.arange(parameter.size).reshape(parameter.shape)
    readings = [numbers, numbers.swapaxes(-1, -2)] if is_symmetric(parameter) else [numbers]
    selection = sparse.csr_array((program.total_param_size + 1, parameter.size))
    for reading in readings:
        kept = {parameter.id: reading}
        for reduction in chain.reductions:
            kept = reduction.param_forward(kept)
        for key, sources in kept.items():
            if key in program.param_id_to_col:
                places = program.param_id_to_col[key] + np.arange(np.size(sources))
                entries = np.full(len(places), 1 / len(readings)), (places, np.ravel(sources, "F"))
                selection += sparse.csr_array(entries, shape=selection.shape)
    return selection


def _check_leaves(problem: Any, parameters: Sequence[Any], variables: Sequence[Any]) -> None:
    if not isinstance(problem, cp.Problem):
        raise ValueError(f"problem must be a cvxpy.Problem, not {type(problem).__name__}")
    for kind, given, own in (
        ("parameters", parameters, problem.parameters()),
        ("variables", variables, problem.variables()),
    ):
        if not isinstance(given, list | tuple):
            raise ValueError(f"{kind} must be a list, not {type(given).__name__}")
        for leaf in given:
            if not any(leaf is other for other in own):
                raise ValueError(f"{kind} has {leaf}, which is not one of the problem's {kind}")
        for leaf in own:
            if leaf.is_complex():
                raise ValueError(f"{leaf} is complex: state its real and imaginary parts instead")
    for parameter in problem.parameters():
        if (count := sum(parameter is other for other in parameters)) != 1:
            raise ValueError(f"parameters must list {parameter} once, not {count} times")
    if not variables:
        raise ValueError("variables must list at least one variable")


def _check_size(variables: int, count: int) -> None:
    if variables > MAX_VARIABLES or variables * count > MAX_ENTRIES:
        size = f"{variables:,} variables" + (f" and {count:,} constraints" if count else "")
        raise ValueError(
            f"the problem has {size}, which is too large for dense algebra: the most is "
            f"{MAX_VARIABLES:,} variables, and {MAX_ENTRIES:,} for variables times constraints. "
            "Use cvxpylayers, whose solvers are sparse."
        )
