# One sample of `solve_qp` with a logarithmic barrier in place of its inequalities.

"""
A barrier has no minimiser where `y` can move away from a bound for ever at no cost, and has many
where it can move along a line. Only then is `RIDGE smoothing ‖y‖² / 2` added, with each variable
measured by its own size. It is weakened if the exact solution is longer than one.
"""
const RIDGE = 1.0e-6

"The sample's status in the present units, and whether that is certified."
function solve_smoothly!(solver::QuadraticSolver)
    if find_centre!(solver) == CONVERGED
        minimise_barrier!(solver, 0.0) && return CONVERGED, true
        # The barrier's margins and the ridge are meant for variables of size one.
        solver.units == own_sizes!(solver) || return STALLED, false
    end
    # The exact program says why that failed. The ridge is called for only if it has many
    # minimisers.
    status, certified = solve_exactly!(solver)
    is_converged(status) || return status, certified
    y = solver.candidate.y
    ridge = RIDGE * solver.constrained.τ / max(padded_inner(y, y), 1)
    found = status == DEGENERATE && minimise_barrier!(solver, ridge)
    return found ? CONVERGED : STALLED, found
end

"Prepare the barrier's KKT system, whose `P` may be singular, for this `ridge`."
function set_ridge!(solver::QuadraticSolver, ridge::Float64)
    objective = solver.candidate.objective
    objective.ridge = ridge
    solver.constrained.system.augmentation = objective.smoothing + objective.size
    return nothing
end

"Minimise with the barrier and this `ridge`. Returns whether the result is certified."
function minimise_barrier!(solver::QuadraticSolver, ridge::Float64)
    (; candidate, constrained, workspace) = solver
    (; region, y, λ, residual) = candidate
    (; τ, linear) = constrained
    set_ridge!(solver, ridge)
    candidate.flat = false
    fill!(workspace.y, 0)
    outcome = minimise!(constrained, workspace, Stopping(ACCEPTED_ERROR / 10, DEFAULT_MAX_ITER))
    copyto!(fill!(y, 0), workspace.y)
    copyto!(λ, constrained.multipliers)
    candidate.iterations = outcome.iterations
    isnan(y[1]) && return false

    # The certificate is for the multipliers that the slacks imply, each a difference of two terms.
    terms = copyto!(constrained.values, λ)
    for (i, (upper_slack, lower_slack)) in enumerate(zip(linear.upper_slack, linear.lower_slack))
        upper_slack > 0 || continue
        λ[i] = τ / upper_slack - τ / lower_slack
        terms[i] = τ / upper_slack + τ / lower_slack
    end
    add_rows!(combine!(residual, evaluate!(candidate), ridge, y), region, λ)
    multiply_rows!(candidate.values, region, y)
    decrement = newton_decrement(solver)
    decrement <= 0.1 && is_relaxed_by_rounding(solver, y) || return false
    ridge == 0 && has_free_line(solver) && return false
    return holds(solver) do scales
        is_feasible(candidate, y, nothing, scales) &&
            has_true_slacks(solver, scales) &&
            (decrement <= 10 * ACCEPTED_ERROR || is_stationary(candidate, terms, scales))
    end
end

"""
Newton's decrement at the present point, or `Inf` if the Hessian is singular. It depends on no
units. The barrier problem is self-concordant, so a decrement well below one proves that a minimiser
exists, and is about the share by which any slack differs there. A point that is running away from a
bound has a small residual too, but a decrement of at least one.
"""
function newton_decrement(solver::QuadraticSolver)
    (; candidate, constrained, workspace) = solver
    # The adjoint solves the same equations as Newton's step.
    gradient = copyto!(workspace.dy, 1, candidate.residual, 1, length(workspace.dy))
    adjoint!(constrained, workspace, false) || return Inf
    return sqrt(abs(inner(gradient, constrained.kkt.x)) / constrained.τ)
end

"Whether `y` can move along a line that neither `P` nor any finite bound sees."
function has_free_line(solver::QuadraticSolver)
    (; upper_slack, lower_slack) = solver.constrained.linear
    solver.candidate.objective.whitened && return false
    is_bounded(i::Int) = min(upper_slack[i], lower_slack[i]) < Inf
    return conjugate!(set_active!(is_bounded, solver.space)).flat > 0
end

"""
Whether the slacks that the barrier worked with are those of `y`, and each inequality that it fixed
for lack of room has none by its own terms too.
"""
function has_true_slacks(solver::QuadraticSolver, scales)
    (; region, centre, linear) = solver.constrained
    (; y, values) = solver.candidate
    # The largest slack of a fixed inequality is itself only as fine as the margins that found it.
    noise = scales === nothing ?
        nothing :
        point_noise(y, scales) .* (ACCEPTED_ERROR / INHERITED_ERROR)
    return all(1:length(region)) do i
        is_zero = iszero(view(region.G.values, entries(region.G, i)))
        (is_equality(region, i) || is_zero) && return true
        if centre.fixed[i]
            side = Side(i, abs(region.upper[i]) < abs(region.lower[i]) ? 1 : -1)
            return is_negligible(centre.largest_slack[i], region, side, y, noise)
        end
        side = Side(i, linear.upper_slack[i] < linear.lower_slack[i] ? 1 : -1)
        recorded = min(linear.upper_slack[i], linear.lower_slack[i])
        drift = slack(region, side, values[i]) - recorded
        isinf(recorded) || is_negligible(abs(drift), region, side, y, noise)
    end
end
