"""CVXPY's reduction of a problem, as affine maps from its parameters to a cone program.

For a conic solver CVXPY makes `min x'P x / 2 + q'x` with `A x + b` in a product of cones: the zero
cone, the non-negative one, the second-order ones and the exponential ones, in that order. Each
array is a sparse tensor times the parameters, flattened by columns and followed by a one. `[A b]`
and `[q; offset]` are flattened by columns too.
"""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.constraints import Equality, Inequality
from cvxpy.reductions.solvers.conic_solvers.clarabel_conif import CLARABEL
from scipy import sparse

from pyoptprog.quadratic import limits, refusals
from pyoptprog.quadratic.declarations import is_symmetric

Terms = tuple[np.ndarray, np.ndarray, np.ndarray]
"""`(places, sources, weights)`: a parameter's entries at `sources`, weighted, go to `places`."""

AffineMap = tuple[np.ndarray, dict[int, Terms]]
"""An array, as a constant plus the terms of each parameter by its number, all in C order.

In a geometric program, the logarithm of parameter `k` has the number `-1 - k`.
"""


_CONES: list[Any] = [cp.Zero, cp.NonNeg, cp.SOC, cp.ExpCone]


class _SupportedCones(CLARABEL):
    """A solver for CVXPY to reduce to. CVXPY rewrites other cones in these where it can."""

    SUPPORTED_CONSTRAINTS = _CONES

    def name(self) -> str:
        return "PYOPTPROG"


def canonicalise(
    problem: Any, parameters: Sequence[Any], variables: Sequence[Any], gp: bool
) -> dict[str, Any]:
    """The fields of a `ReducedProblem` that come from CVXPY."""
    refusals.check_problem(problem, parameters, variables, gp)
    duals = refusals.dual_owners(problem)
    # CVXPY keeps only some entries of a variable with structure, so a plain one is tied to it.
    plain = [cp.Variable(v.shape, pos=gp) if _has_structure(v) else v for v in variables]
    ties = [copy == v for copy, v in zip(plain, variables, strict=True) if copy is not v]
    whole: Any = cp.Problem(problem.objective, [*problem.constraints, *ties])
    try:
        data, chain, inverse = whole.get_problem_data(
            _SupportedCones(), gp=gp, enforce_dpp=True, canon_backend="SCIPY", solver_opts={}
        )
    except cp.SolverError as error:
        raise ValueError(refusals.OTHER_CONES) from error
    program = data[cp.settings.PARAM_PROB]
    cones = program.cone_dims
    n, m = program.x.size, cones.zero + cones.nonneg + sum(cones.soc) + 3 * cones.exp
    limits.check_program_size("the reduced problem", n, m)
    maps, coordinates = _affine_maps(program, _selections(parameters, program, chain), n, m)

    renamed = chain.compose_var_id_map()
    numbers = _multiplier_numbers(chain, inverse, n, m) if any(v.id in duals for v in plain) else {}
    places = []
    outputs: list[Any] = []
    for variable in plain:
        if variable.id in duals:
            signed = _dual_numbers(variable, duals[variable.id], numbers)
            places.append(np.asarray(n + abs(signed) - 1))
            # A cone's multipliers are those of lower bounds, which are negative here.
            outputs.append(np.asarray(-np.sign(signed)))
        else:
            start = program.var_id_to_col[renamed.get(variable.id, [variable.id])[0]]
            places.append(
                np.arange(start, start + variable.size).reshape(variable.shape, order="F")
            )
            outputs.append("exp" if gp else None)
    sizes = (*map(int, cones.soc), int(cones.exp)) if cones.soc or cones.exp else ()
    return dict(maps=maps, coordinates=coordinates, cones=sizes, places=places, outputs=outputs)


def _affine_maps(
    program: Any, selections: dict[int, sparse.csr_array], n: int, m: int
) -> tuple[list[AffineMap], list[np.ndarray]]:
    """The five arguments of `solve_qp`, and the coordinates of the entries of `P` and `A`."""
    width = program.total_param_size + 1

    def entries(tensor: Any) -> tuple[np.ndarray, ...]:
        found = sparse.coo_array((0, width) if tensor is None else tensor)
        stored = found.data != 0
        return found.row[stored].astype(np.int64), found.col[stored], found.data[stored]

    def affine(shape: tuple[int, ...], places: Any, sources: Any, weights: Any) -> AffineMap:
        part = sparse.csr_array((weights, (places, sources)), shape=(shape[0], width))
        products = {k: (part @ selection).tocoo() for k, selection in selections.items()}
        terms = {
            k: (product.row.astype(np.int64), product.col.astype(np.int64), product.data)
            for k, product in products.items()
            if product.nnz
        }
        return part[:, [-1]].toarray().reshape(shape), terms

    def matrix(height: int, flat: np.ndarray, *rest: np.ndarray) -> tuple[AffineMap, np.ndarray]:
        columns, rows = np.divmod(flat, max(height, 1))
        keys, places = np.unique(rows * n + columns, return_inverse=True)
        limits.check_program_size("the reduced problem", n, m, len(keys))
        coordinates = np.stack(np.divmod(keys, n), -1).astype(np.int32)
        return affine((len(keys), 1), places, *rest), coordinates

    def part(found: Sequence[np.ndarray], chosen: np.ndarray) -> list[np.ndarray]:
        return [array[chosen] for array in found]

    costs, joined = entries(program.q), entries(program.A)
    P, P_coordinates = matrix(n, *entries(program.P))
    A, A_coordinates = matrix(m, *part(joined, joined[0] < m * n))
    flat, sources, weights = part(joined, joined[0] >= m * n)
    bounds = flat - m * n, sources, -weights
    equalities = program.cone_dims.zero
    equal_to, equality_terms = affine((m,), *part(bounds, bounds[0] < equalities))
    equal_to[equalities:] = np.inf
    q = affine((n,), *part(costs, costs[0] < n))
    maps = [P, q, A, affine((m,), *bounds), (equal_to, equality_terms)]
    return maps, [P_coordinates, A_coordinates]


def _has_structure(leaf: Any) -> bool:
    return is_symmetric(leaf) or leaf.attributes["diag"] or leaf.sparse_idx is not None


def _selections(parameters: Sequence[Any], program: Any, chain: Any) -> dict[int, sparse.csr_array]:
    """For each parameter's number, the matrix that takes its entries to CVXPY's vector of them."""
    geometric = [each for each in chain.reductions if isinstance(each, cp.reductions.Dgp2Dcp)]
    later = [each for each in chain.reductions if each not in geometric]
    selections = {}
    for k, parameter in enumerate(parameters):
        selections[k] = _selection(parameter, parameter.id, program, later)
        for reduction in geometric:
            for logarithm in reduction.param_id_map.get(parameter.id, ()):
                selections[-1 - k] = _selection(parameter, logarithm, program, later)
    return selections


def _selection(
    parameter: Any, identity: int, program: Any, reductions: Sequence[Any]
) -> sparse.csr_array:
    """The matrix for one `parameter`, which the `reductions` know by its `identity`.

    CVXPY holds half of a symmetric one, which is read from both halves so that its gradient is
    symmetric too.
    """
    numbers = np.arange(parameter.size).reshape(parameter.shape)
    readings = [numbers, numbers.swapaxes(-1, -2)] if is_symmetric(parameter) else [numbers]
    selection = sparse.csr_array((program.total_param_size + 1, parameter.size))
    for reading in readings:
        kept = {identity: reading}
        for reduction in reductions:
            kept = reduction.param_forward(kept)
        for key, sources in kept.items():
            if key in program.param_id_to_col:
                places = program.param_id_to_col[key] + np.arange(np.size(sources))
                entries = np.full(len(places), 1 / len(readings)), (places, np.ravel(sources, "F"))
                selection += sparse.csr_array(entries, shape=selection.shape)
    return selection


def _multiplier_numbers(chain: Any, inverse: Any, n: int, m: int) -> dict[int, Any]:
    """Each constraint's dual value, if the reduced program's multipliers were 1, 2, 3 and so on."""
    numbered = SimpleNamespace(
        status="Solved",
        x=np.zeros(n),
        z=np.arange(1.0, m + 1),
        obj_val=0,
        solve_time=0,
        iterations=0,
    )
    return chain.invert(numbered, inverse).dual_vars


def _dual_numbers(variable: Any, constraint: Any, numbers: dict[int, Any]) -> np.ndarray:
    """For each entry of a dual `variable`, the number of its multiplier, times its sign."""
    is_kept = type(constraint) in (Equality, Inequality, cp.NonPos, *_CONES)
    if not is_kept or numbers.get(constraint.id) is None:
        raise ValueError(
            f"CVXPY rewrites the constraint {constraint}, and loses its dual variables"
        )
    twin = constraint.copy()
    twin.save_dual_value(numbers[constraint.id])
    position = [other is variable for other in constraint.dual_variables].index(True)
    return np.reshape(twin.dual_variables[position].value, variable.shape).astype(np.int64)
