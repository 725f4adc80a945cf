"""The CVXPY problems that `CvxpyLayer` refuses, each with its reason."""

from collections.abc import Iterator, Sequence
from typing import Any

import cvxpy as cp
from packaging.version import Version

from pyoptprog.quadratic.limits import check_program_size

OLDEST_CVXPY = "1.9.4"
"""Earlier releases reduce some products with a parameter, or some concatenations, wrongly."""

OTHER_CONES = (
    "the problem needs semi-definite or power cones, which CVXPY cannot rewrite as the linear, "
    "second-order and exponential ones that this layer solves. Use cvxpylayers for it."
)


def check_problem(
    problem: Any, parameters: Sequence[Any], variables: Sequence[Any], gp: bool
) -> None:
    """Check all that can be told before the problem is reduced."""
    if Version(cp.__version__) < Version(OLDEST_CVXPY):
        raise ImportError(
            f"CvxpyLayer needs CVXPY {OLDEST_CVXPY} or later, since {cp.__version__} reduces some "
            f'problems wrongly. Run: pip install "cvxpy>={OLDEST_CVXPY}"'
        )
    _check_leaves(problem, parameters, variables)
    counts = [
        sum(each.size for each in group) for group in (problem.variables(), problem.constraints)
    ]
    check_program_size("the problem", *counts)
    if problem.is_mixed_integer():
        raise ValueError("the problem has integer variables, whose solution has no useful gradient")
    if gp and not problem.is_dgp(dpp=True):
        raise ValueError(
            "with gp=True the problem must be log-log convex by CVXPY's rules (DGP, DPP)"
        )
    if not gp and not problem.is_dpp(quad_form_dpp="qp"):
        raise ValueError(_why_not_dpp(problem))


def dual_owners(problem: Any) -> dict[int, Any]:
    """The constraint of each dual variable, by that variable's id."""
    return {dual.id: each for each in problem.constraints for dual in each.dual_variables}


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
            "a constraint has a quad_form whose matrix is a parameter, which CVXPY cannot reduce. "
            "Make a square root R of that matrix the parameter, and write sum_squares(R @ x)."
        )
    if not problem.is_dcp() and problem.is_dgp():
        return "the problem is convex only in the logarithms of its variables: pass gp=True"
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


def _check_leaves(problem: Any, parameters: Sequence[Any], variables: Sequence[Any]) -> None:
    if not isinstance(problem, cp.Problem):
        raise ValueError(f"problem must be a cvxpy.Problem, not {type(problem).__name__}")
    duals = [dual for each in problem.constraints for dual in each.dual_variables]
    for kind, given, own in (
        ("parameters", parameters, problem.parameters()),
        ("variables", variables, [*problem.variables(), *duals]),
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
