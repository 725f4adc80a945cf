"""The options with which cvxpylayers chooses and tunes a solver.

`CvxpyLayer` always solves exactly, so it accepts them and they have no effect. Any other option is
refused, since the caller expects something of it.
"""

import difflib
from collections.abc import Mapping
from typing import Any

_LAYER_OPTIONS = ("solver", "verbose", "canon_backend", "solver_args")

_SETTINGS_BY_SOLVER = {
    "diffcp": """
        derivative_kwargs eps mode n_jobs_backward n_jobs_forward raise_on_error solve_method
        tol warm_start warm_starts
    """,
    "SCS": """
        acceleration_interval acceleration_lookback acceleration_regularization
        acceleration_relaxation acceleration_type_1 adaptive_diag_scale adaptive_scale alpha eps_abs
        eps_infeas eps_rel gpu linear_solver log_csv_filename max_iters mkl normalize rho_x scale
        time_limit_secs use_indirect verbose write_data_filename
    """,
    "ECOS": "abstol abstol_inacc feastol feastol_inacc nitref reltol reltol_inacc",
    "Clarabel": """
        chordal_decomposition_compact chordal_decomposition_complete_dual
        chordal_decomposition_enable chordal_decomposition_merge_method direct_kkt_solver
        direct_solve_method dynamic_regularization_delta dynamic_regularization_enable
        dynamic_regularization_eps equilibrate_enable equilibrate_max_iter equilibrate_max_scaling
        equilibrate_min_scaling input_sparse_dropzeros iterative_refinement_abstol
        iterative_refinement_enable iterative_refinement_max_iter iterative_refinement_reltol
        iterative_refinement_stop_ratio linesearch_backtrack_step max_iter max_step_fraction
        max_threads min_switch_step_length min_terminate_step_length presolve_enable
        reduced_tol_feas reduced_tol_gap_abs reduced_tol_gap_rel reduced_tol_infeas_abs
        reduced_tol_infeas_rel reduced_tol_ktratio static_regularization_constant
        static_regularization_enable static_regularization_proportional time_limit tol_feas
        tol_gap_abs tol_gap_rel tol_infeas_abs tol_infeas_rel tol_ktratio
    """,
    "Moreau": """
        active_set_settings auto_tune batch_size device device_id enable_grad ipm_settings solver
        yolo yolo_num_iters
    """,
    "MPAX": """
        algorithm eps_dual_infeasible eps_primal_infeasible feasibility_polishing
        initial_dual_solution initial_primal_solution iteration_limit
    """,
}
_SETTINGS = frozenset(" ".join(_SETTINGS_BY_SOLVER.values()).split())


def check_layer_options(options: Mapping[str, Any]) -> None:
    """Check the keyword arguments of the layer's constructor that are not its own."""
    if unknown := options.keys() - _LAYER_OPTIONS:
        raise TypeError(f"CvxpyLayer has no option {min(unknown)!r}")
    check_solver_args(options.get("solver_args"))


def check_solver_args(solver_args: Mapping[str, Any] | None) -> None:
    """Refuse a key that is not a known setting of a solver that cvxpylayers can call.

    A setting that would change the gradient is refused too.
    """
    if solver_args is None:
        return
    if not isinstance(solver_args, Mapping):
        raise ValueError(f"solver_args must be a dict, not {type(solver_args).__name__}")
    for key in solver_args:
        if key not in _SETTINGS:
            similar = difflib.get_close_matches(str(key), _SETTINGS, n=1)
            guess = f" Did you mean {similar[0]!r}?" if similar else ""
            raise ValueError(
                f"solver_args has the unknown setting {key!r}.{guess} This layer solves exactly "
                "and needs no solver_args. Its one setting is CvxpyLayer(..., smoothing=)."
            )
    if _asks_for_smoothed_gradients(solver_args):
        raise ValueError(
            "solver_args asks for smoothed gradients, in place of which this layer would give the "
            "exact ones. Use CvxpyLayer(..., smoothing=) instead."
        )


def _asks_for_smoothed_gradients(solver_args: Mapping[str, Any]) -> bool:
    """diffcp has its `lpgd` modes for that. Moreau has `diff_method`, in a dict or an object."""
    for name in ("ipm_settings", "active_set_settings"):
        settings = solver_args.get(name)
        if settings is not None and dict(settings).get("diff_method") == "smoothed":
            return True
    return solver_args.get("mode") in ("lpgd", "lpgd_left", "lpgd_right")
