# The method for any convex quadratic program, linear ones included. Each round begins with a
# proximal step, which the `ActiveSet` finds, and which changes many active constraints at once. The
# minimiser under those is then found exactly. The objective falls each time, so no set of them
# comes twice.

const MOST_ROUNDS = 60
const MOST_IDLE_ROUNDS = 6

"How far a proximal step may go, as a multiple of the length of `y`."
const STRIDE = 1.0e3

"""
    solve_proximally!(solver) -> Status

A point is `CONVERGED` once its error in norm is small and it `is_optimal`. `INFEASIBLE` leaves its
proof in `candidate.λ`, and `UNBOUNDED` its ray in `candidate.step`.
"""
function solve_proximally!(solver::QuadraticSolver)
    (; candidate, space) = solver
    (; projector, centre) = solver.constrained
    y = fill!(clear_active!(candidate).y, 0)
    status = find_centre!(solver)
    if status != CONVERGED
        status == INFEASIBLE && store_proof!(candidate.λ, projector)
        y[1] = NaN
        return status
    end
    copyto!(y, centre.y)
    candidate.largest_norm = 0
    least_value = Inf
    idle = 0
    for _ in 1:MOST_ROUNDS
        checkpoint()
        clear_active!(candidate)
        working = empty!(space.indices)
        # Where rounding defeats a projection, a shorter step in a rounder metric serves.
        if any(caution -> proximal_step!(solver, caution), (1.0, 1.0e3, 1.0e6))
            for side in projector.working
                activate_side!(candidate, side)
                push!(working, side.index)
            end
        end
        set_active!(space, working)
        foreach(i -> i in working || add_active!(space, i), candidate.equalities)
        descend!(solver) || return UNBOUNDED
        error = normwise_error!(candidate, space)
        value = candidate.value
        isfinite(value) || return NON_FINITE
        idle = value < least_value - AIMED_ERROR * abs(value) ? 0 : idle + 1
        least_value = min(least_value, value)
        error <= (idle > 0 ? ACCEPTED_ERROR : AIMED_ERROR) && is_optimal(solver) && return CONVERGED
        idle >= MOST_IDLE_ROUNDS && return STALLED
    end
    return MAX_ITER
end

"Move to the feasible minimiser of the objective plus `ρ ‖y - y₀‖² / 2`. Returns whether it was found."
function proximal_step!(solver::QuadraticSolver, caution::Float64)
    (; candidate, scratch_metric) = solver
    (; objective, y) = candidate
    gradient = gradient!(candidate)
    stride = STRIDE * (iszero(y) ? 1.0 : padded_length(y))
    ρ = caution * max(1.0e-6 * objective.size, padded_length(gradient) / stride)
    metric = metric!(scratch_metric, objective, ρ)
    metric === nothing && return false
    projector = restart!(solver.constrained.projector, metric)
    start_at_minimiser!(projector, y, gradient)
    candidate.largest_norm = max(candidate.largest_norm, padded_length(y), projector.scale)
    project!(projector) == CONVERGED || return false
    copyto!(y, projector.y)
    return true
end

"""
Go to the minimiser under the active constraints, and add each constraint that blocks the way.
Returns `false` if the objective falls for ever.
"""
function descend!(solver::QuadraticSolver)
    (; candidate, space) = solver
    (; y, residual, step, λ) = candidate
    while true
        checkpoint()
        candidate.iterations += 1
        conjugate!(space)
        # The second step mends the rounding of the first.
        blocked = any(1:2) do _
            meet_targets!(y, space, candidate.targets)
            descent!(step, space, gradient!(candidate))
            advance!(solver, 1.0) < 1
        end
        blocked && continue
        space.flat == 0 && return true
        find_multipliers!(λ, space, gradient!(candidate))
        noise = AIMED_ERROR / 4 * gradient_scale(candidate)
        fill!(λ, 0)
        descent!(step, space, residual, 1:space.flat)
        step ./= max(padded_length(step), floatmin())
        slope = -padded_inner(step, residual)
        slope > noise || return true
        advance!(solver, Inf) == Inf && return slope <= slope_error(candidate, step)
    end
end

"Move along `candidate.step`, by `most` or up to a constraint, which becomes active. Returns how far."
function advance!(solver::QuadraticSolver, most::Float64)
    (; candidate, space) = solver
    (; region, y, step, sides, values) = candidate
    multiply_rows!(values, region, y)
    changes = multiply_rows!(solver.constrained.values, region, step)
    least_change = most == Inf ? PARALLEL : 0.0
    while true
        α, blocking = most, NO_SIDE
        for (i, change) in enumerate(changes)
            sides[i] == 0 && abs(change) > least_change || continue
            side = Side(i, sign(change))
            distance = max((bound(region, side) - values[i]) / change, 0)
            if distance < α
                α, blocking = distance, side
            end
        end
        if blocking == NO_SIDE || add_active!(space, blocking.index)
            α < Inf && combine!(y, y, α, step)
            blocking == NO_SIDE || activate_side!(candidate, blocking)
            return α
        end
        # The active constraints already fix the value of this one.
        changes[blocking.index] = 0
    end
end
