# A point that a method proposes for one quadratic program, and the error in norm that guides it.

"""
A point `y` with the multipliers `λ` of the region's constraints. `sides` is 1 or -1 for a
constraint that is taken to be active at its upper or lower bound, which is then in `targets`, and
otherwise 0. The vectors over the variables are padded. `errors` are those of the caller's numbers.

`normwise_error!` fills `values` and `residual` with `G y` and `P y + q + G'λ`, and sets the last
fields.
"""
Base.@kwdef mutable struct Candidate
    const region::Region
    const objective::QuadraticObjective
    const y::Vector{Float64} = zero(objective.q)
    const residual::Vector{Float64} = zero(y)
    const step::Vector{Float64} = zero(y)
    const terms::Vector{Float64} = zero(y) # scratch
    const λ::Vector{Float64} = zeros(length(region))
    const sides::Vector{Float64} = zero(λ)
    const targets::Vector{Float64} = zero(λ)
    const values::Vector{Float64} = zero(λ)
    const equalities::Vector{Int} = Int[]
    errors::RelativeErrors = NO_ERRORS
    largest_norm::Float64 = 0 # of any `y` on the way
    iterations::Int = 0
    value::Float64 = 0
    flat::Bool = false # whether the objective has no curvature in some direction that is free at `y`
    degenerate::Bool = false
end

function activate_side!(candidate::Candidate, side::Side)
    candidate.sides[side.index] = side.sign
    candidate.targets[side.index] = bound(candidate.region, side)
    return nothing
end

"Take only the equalities to be active, and all multipliers to be zero."
function clear_active!(candidate::Candidate)
    foreach(vector -> fill!(vector, 0), (candidate.sides, candidate.λ))
    foreach(i -> activate_side!(candidate, Side(i, 1)), candidate.equalities)
    return candidate
end

"The size of `y` for tolerances. Its floor serves a solution of zero."
function point_scale!(candidate::Candidate)
    size = padded_length(candidate.y)
    candidate.largest_norm = max(candidate.largest_norm, size)
    return size + 0.01 * min(candidate.largest_norm, 1)
end

"""
How large the terms of `P y + q + G'λ` are. Multipliers count only so far: constraints that rounding
alone has made independent have vast ones, under which any point would pass.
"""
function gradient_scale(candidate::Candidate)
    (; objective, y) = candidate
    diagonal = objective.diagonal
    # Variables without curvature count little, but their rounding does reach the others.
    least = LEAST_SHARE * objective.size
    curved = sqrt(objective.size) * sqrt(sum_lanes(j -> max(diagonal[j], least) * y[j] * y[j], y))
    size = padded_length(objective.q) + curved
    return size + min(magnitude(candidate.λ), MOST_FORCE * size)
end

"How much of the objective's slope along `direction` may come of rounding the caller's numbers."
function slope_error(candidate::Candidate, direction::Vector{Float64})
    (; objective, errors, y) = candidate
    return sum(axes(objective.P, 2)) do j
        direction[j] == 0 && return 0.0
        error = errors.q * abs(objective.q[j]) + errors.P * curvature_terms(objective, j, y)
        abs(direction[j]) * error
    end
end

"`P y + q`, in `candidate.residual`."
function gradient!(candidate::Candidate)
    (; objective, y, residual) = candidate
    return add_curvature!(residual, objective.q, objective, y)
end

"Set `value`, and return the gradient."
function evaluate!(candidate::Candidate)
    (; objective, y) = candidate
    gradient = gradient!(candidate)
    candidate.value = (padded_inner(gradient, y) + padded_inner(objective.q, y)) / 2
    return gradient
end

"Move `y` to the minimiser under the active constraints of `space`, which has no flat direction."
function minimise_on!(candidate::Candidate, space::NullSpace)
    y = meet_targets!(fill!(candidate.y, 0), space, candidate.targets)
    combine!(y, y, 1.0, descent!(candidate.step, space, gradient!(candidate)))
    candidate.iterations += 1
    return point_scale!(candidate)
end

"""
Put `y` within its simple bounds, choose the multipliers of the active constraints of `space`, and
return the largest error in the optimality conditions, relative to the norms of their terms.
"""
function normwise_error!(candidate::Candidate, space::NullSpace)
    (; region, y, λ, sides, targets) = candidate
    @inbounds for i in region.simple
        j, coefficient = bounded_variable(region, i)
        coefficient == 0 && continue
        clamped = clamp(coefficient * y[j], region.lower[i], region.upper[i])
        y[j] = coefficient * ifelse(λ[i] == 0, clamped, targets[i]) + 0.0
    end
    residual = evaluate!(candidate)
    foreach(i -> λ[i] = 0, space.active)
    foreach(i -> @inbounds(λ[i] == 0 || add_row!(residual, region, i, λ[i])), eachindex(λ))
    find_multipliers!(λ, space, residual)
    gradient_size = gradient_scale(candidate)
    for i in space.active
        if sides[i] * λ[i] < 0 && !is_equality(region, i)
            add_row!(residual, region, i, -λ[i])
            λ[i] = 0
        end
    end

    size = point_scale!(candidate)
    values = multiply_rows!(candidate.values, region, y)
    primal_error = 0.0
    tight = with_multiplier = 0
    @inbounds @simd for i in eachindex(values)
        slack = min(region.upper[i] - values[i], values[i] - region.lower[i])
        off = ifelse(λ[i] == 0, -slack, abs(values[i] - targets[i]))
        primal_error = max(primal_error, max(off, -slack))
        tight += slack <= 10 * AIMED_ERROR * size
        is_inequality = region.lower[i] != region.upper[i]
        with_multiplier += (abs(λ[i]) > 10 * AIMED_ERROR * gradient_size) & is_inequality
    end
    independent = count(i -> is_equality(region, i), space.active)
    candidate.flat = space.flat > 0
    candidate.degenerate = candidate.flat || tight > with_multiplier + independent
    dual_error = padded_length(residual)
    if candidate.flat && dual_error > 0
        dual_error -= slope_error(candidate, residual) / dual_error
    end
    isfinite(candidate.value + gradient_size + dual_error) || return Inf
    return max(share_of(primal_error, size), share_of(dual_error, gradient_size))
end

share_of(error::Float64, size::Float64) = error <= 0 ? 0.0 : error / size
