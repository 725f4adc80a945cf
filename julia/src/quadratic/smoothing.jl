# One row of `solve_qp` with a logarithmic barrier in place of its inequalities.

"""
A barrier has no minimiser where `y` can move away from a limit for ever at no cost, and has many where
it can move along a line. Only then is `RIDGE smoothing ‖y‖² / 2` added, with each variable
measured by its own size. It is weakened if the exact solution is longer than one.
"""
const RIDGE = 1.0e-6

"The row's status in the present units, and whether that is certified."
function smooth_row!(solver::QuadraticSolver)
    (; candidate, constrained) = locate!(solver)
    if constrained.centre.status == CONVERGED
        minimise_barrier!(solver, 0.0) && return CONVERGED, true
        # The barrier's margins and the ridge are meant for variables of size one.
        solver.units == own_sizes!(solver) || return STALLED, false
    end
    # The exact program says why that failed. The ridge is called for only if it has many minimisers.
    status, certified = solve_exactly!(solver)
    is_converged(status) || return status, certified
    ridge = RIDGE * constrained.τ / max(padded_inner(candidate.y, candidate.y), 1)
    found = status == DEGENERATE && minimise_barrier!(solver, ridge)
    return found ? CONVERGED : STALLED, found
end

"Prepare the barrier's linear systems, whose `P` may be singular, for this `ridge`."
function set_ridge!(solver::QuadraticSolver, ridge::Float64)
    objective = solver.candidate.objective
    (; saddle, τ) = solver.constrained
    objective.ridge = ridge
    saddle.augmentation = τ + objective.size
    return nothing
end

"Minimise with the barrier and this `ridge`. Returns whether the result is certified."
function minimise_barrier!(solver::QuadraticSolver, ridge::Float64)
    (; candidate, constrained, workspace) = solver
    (; region, y, λ, residual) = candidate
    set_ridge!(solver, ridge)
    candidate.flat = false
    fill!(workspace.y, 0)
    outcome = minimise!(constrained, workspace, Limits(ACCEPTED / 10, DEFAULT_MAX_ITER))
    (; τ, above, below) = constrained
    copyto!(fill!(y, 0), workspace.y)
    copyto!(λ, constrained.multipliers)
    candidate.iterations = outcome.iterations
    isnan(y[1]) && return false
    foreach(i -> above[i] > 0 && (λ[i] = τ / above[i] - τ / below[i]), eachindex(λ))
    evaluate!(candidate)
    add_rows!(combine!(residual, residual, ridge, y), region, λ)
    multiply_rows!(candidate.values, region, y)
    decrement = newton_decrement(solver)
    decrement <= 0.1 && moves_are_rounding(solver, y) || return false
    ridge == 0 && has_free_line(solver) && return false
    forces = map!(i -> above[i] > 0 ? τ / above[i] + τ / below[i] : λ[i], solver.ν, eachindex(λ))
    return holds(solver) do scales
        is_feasible(candidate, y, nothing, scales) &&
            has_true_slacks(solver, scales) &&
            (decrement <= 10 * ACCEPTED || is_stationary(candidate, forces, scales))
    end
end

"""
Newton's decrement at the present point, or `Inf` if the Hessian is singular. It depends on no units.
The barrier problem is self-concordant, so a decrement well below one proves that a minimiser exists,
and is about the share by which any slack differs there. A point that is running away from a limit has
a small residual too, but a decrement of at least one.
"""
function newton_decrement(solver::QuadraticSolver)
    (; candidate, constrained) = solver
    (; saddle, pull, drift) = constrained
    foreach(i -> saddle.curvature[i] = curvature(constrained, i), eachindex(saddle.curvature))
    factorise!(saddle, true) || return Inf
    gradient = copyto!(constrained.trial.gradient, 1, candidate.residual, 1, length(saddle.x))
    solve_saddle!(saddle, gradient, fill!(pull, 0), fill!(drift, 0), ACCEPTED)
    return sqrt(abs(inner(gradient, saddle.x)) / constrained.τ)
end

"Whether `y` can move along a line that neither `P` nor any finite limit sees."
function has_free_line(solver::QuadraticSolver)
    (; candidate, face, rows) = solver
    region = candidate.region
    candidate.objective.whitened && return false
    is_limited(i::Int) = min(solver.constrained.above[i], solver.constrained.below[i]) < Inf
    return conjugate!(open_face!(face, list_rows!(is_limited, rows, length(region)))).flat > 0
end

"""
Whether the slacks that the barrier worked with are those of `y`, and each row that it held as too thin
is so by its own terms too.
"""
function has_true_slacks(solver::QuadraticSolver, scales)
    (; region, centre, above, below) = solver.constrained
    (; y, values) = solver.candidate
    # The bound on a thin row's slack is itself only as fine as the margins that found it.
    noise = scales === nothing ? nothing : point_noise(y, scales) .* (ACCEPTED / NOISE)
    return all(1:length(region)) do i
        (is_equality(region, i) || iszero(view(region.G.values, entries(region.G, i)))) &&
            return true
        if centre.held[i]
            side = Side(i, abs(region.upper[i]) < abs(region.lower[i]) ? 1.0 : -1.0)
            return is_negligible(centre.reach[i], region, side, y, noise)
        end
        side, slack = Side(i, above[i] < below[i] ? 1.0 : -1.0), min(above[i], below[i])
        isinf(slack) && return true
        drift = side.sign * (limit(region, side) - values[i]) - slack
        is_negligible(abs(drift), region, side, y, noise)
    end
end
