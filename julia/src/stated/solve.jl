# One sample of `solve_qp`: the choice of units and of a method.

"""
Solve the sample that is loaded, in the first units that give a certified verdict. Those of the
matrices nearly always do. The next are the variables' own sizes, and the last are the caller's.
"""
function solve_sample!(solver::QuadraticSolver)
    status, certified = solve_in_units!(solver)
    if !certified && solver.units != own_sizes!(solver) && use_units!(solver, solver.own_sizes)
        status, certified = solve_in_units!(solver)
    end
    if !certified && any(!=(1), solver.shared_units) && use_units!(solver, one.(solver.units))
        status, certified = solve_in_units!(solver)
    end
    certified && return status
    if status in (INFEASIBLE, UNBOUNDED)
        solver.candidate.y[1] = NaN
    end
    return status in (MAX_ITER, NON_FINITE) ? status : STALLED
end

"The sample's status in the present units, and whether that is certified."
function solve_in_units!(solver::QuadraticSolver)
    solver.candidate.largest_norm = 0
    solver.candidate.iterations = 0
    return solver.constrained.τ > 0 ? solve_smoothly!(solver) : solve_exactly!(solver)
end

"The status of the program without a barrier, and whether that is certified."
function solve_exactly!(solver::QuadraticSolver)
    candidate = solver.candidate
    solved() = candidate.degenerate ? DEGENERATE : CONVERGED
    try_fast_paths!(solver) && return solved(), true
    # The fast paths fail on bounds that conflict by rounding, until those are relaxed.
    is_relaxed = find_centre!(solver) == CONVERGED && candidate.region.relaxed
    is_relaxed && try_fast_paths!(solver) && return solved(), true
    status = solve_by_crossover!(solver)
    status == CONVERGED && return solved(), true
    status == INFEASIBLE && return status, holds(s -> proves_infeasible(candidate, s), solver)
    return status, status == UNBOUNDED && is_unbounded(solver)
end

"Whether one of the fast paths finds a certified solution."
function try_fast_paths!(solver::QuadraticSolver)
    if suits_primal_dual(solver.candidate) && try_primal_dual!(solver)
        is_optimal(solver) && return true
    end
    return try_reduced!(solver) && is_optimal(solver)
end

"Whether `test(scales)` holds without any, which is quick and usual, or else with the sample's `Scales`."
holds(test::F, solver) where {F} = test(nothing) || test(Scales(solver))

Scales(solver::QuadraticSolver) = Scales(solver.candidate, own_sizes!(solver) ./ solver.units)

"Whether the candidate passes the componentwise test of a minimiser."
function is_optimal(solver::QuadraticSolver)
    candidate = solver.candidate
    (; y, λ) = candidate
    is_relaxed_by_rounding(solver, y) || return false
    return holds(solver) do scales
        is_feasible(candidate, y, λ, scales) && is_stationary(candidate, λ, scales)
    end
end

"Whether the candidate's ray passes the componentwise test."
function is_unbounded(solver::QuadraticSolver)
    start = solver.constrained.centre.y
    is_relaxed_by_rounding(solver, start) || return false
    return holds(scales -> proves_unbounded(solver.candidate, start, scales), solver)
end

"""
Round the solution to Float32, into `solver.narrow`, so that it still meets its inequalities
wherever they leave room. Returns whether that succeeded.
"""
function round_solution!(solver::QuadraticSolver)
    (; candidate, workspace, narrow) = solver
    (; τ, region, projector, centre, metric) = solver.constrained
    y = copyto!(workspace.y, 1, candidate.y, 1, length(narrow))
    τ > 0 || map!(i -> is_equality(region, i), centre.fixed, 1:length(region))
    round_inside!(narrow, y, projector, centre.fixed, metric, true) || return false
    return magnitude(y .-= narrow) <= MOST_INWARD_MOVE * padded_length(candidate.y)
end
