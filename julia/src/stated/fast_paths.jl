# Two quick ways to the solution of a strictly convex program. Either may fail or be inaccurate, so
# each returns whether its error in norm is small.

const MOST_EXCHANGES = 10

"Whether `try_primal_dual!` is likely to pay. A null space then costs little, whatever is active."
function suits_primal_dual(candidate::Candidate)
    (; region, objective) = candidate
    general = length(region) - length(region.simple)
    return objective.whitened && 4 * general <= max(variables(region), 4)
end

"By how much a value may pass `bound`: by `noise`, unless that is much for a bound of its size."
function tolerated(noise::Float64, bound::Float64)
    most = ACCEPTED_ERROR * abs(bound)
    return ifelse((bound == 0) | (noise < most), noise, most)
end

"""
The primal-dual active-set method (Hintermüller, Ito and Kunisch, 2002). It minimises under the
active constraints, and then at once adds every violated one and drops every one whose multiplier
has the wrong sign. It can cycle.
"""
function try_primal_dual!(solver::QuadraticSolver)
    candidate = clear_active!(solver.candidate)
    (; region, y, λ, sides, targets, values) = candidate
    space = equality_space!(solver.reduced)
    for exchange in 1:MOST_EXCHANGES
        noise = AIMED_ERROR / 2 * minimise_on!(candidate, space)
        exchange > 1 && find_multipliers!(fill!(λ, 0), space, gradient!(candidate))
        multiply_rows!(values, region, y)
        changes = 0
        # Which constraints are active is as good as random, so no branch depends on it.
        @inbounds @simd ivdep for i in eachindex(sides)
            lower, upper, side = region.lower[i], region.upper[i], sides[i]
            over = values[i] - upper > tolerated(noise, upper)
            under = lower - values[i] > tolerated(noise, lower)
            violated = ifelse(over, 1.0, ifelse(under, -1.0, 0.0))
            sides[i] = ifelse((side * λ[i] > 0) | (lower == upper), side, violated)
            targets[i] = ifelse(sides[i] > 0, upper, lower)
            changes += sides[i] != side
        end
        changes == 0 && return normwise_error!(candidate, space) <= AIMED_ERROR
        space = conjugate!(set_active!(i -> @inbounds(sides[i] != 0), solver.space))
    end
    return false
end

"The `ActiveSet` method, in the variables of the `ReducedProgram`."
function try_reduced!(solver::QuadraticSolver)
    (; candidate, reduced) = solver
    (; region, y, λ, values) = clear_active!(candidate)
    update!(reduced, values) || return false
    minimise_on!(candidate, reduced.space)
    project!(y, reduced, multiply_rows!(values, region, y)) || return false
    projector = reduced.projector
    for (side, weight) in zip(projector.working, projector.λ)
        i = reduced.inequalities[side.index]
        activate_side!(candidate, Side(i, side.sign))
        λ[i] = side.sign * max(weight, 0) / projector.region.lengths[side.index]
    end
    return normwise_error!(candidate, reduced.space) <= AIMED_ERROR
end
