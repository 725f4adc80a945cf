# What is known of one row's quadratic program, and the error in norm that guides the search.

"The relative error that the search aims at, and the largest that counts as solved."
const AIM = 2.0e-13
const ACCEPTED = 1.0e-9

"""
A point `y` with the multipliers `λ` of the region's rows. `sides` is 1 or -1 for a row that is taken
to be at its upper or lower limit, which is then in `targets`, and otherwise 0. The vectors over the
variables are padded. `errors` are those of the caller's numbers, and `terms` is scratch.

`certify!` fills `values` and `residual` with `G y` and `P y + q + G'λ`, and sets the last fields.
"""
mutable struct Candidate
    const region::Region
    const objective::Objective
    const y::Vector{Float64}
    const residual::Vector{Float64}
    const step::Vector{Float64}
    const terms::Vector{Float64}
    const λ::Vector{Float64}
    const sides::Vector{Float64}
    const targets::Vector{Float64}
    const values::Vector{Float64}
    const equalities::Vector{Int}
    errors::RelativeErrors
    travelled::Float64 # the length of the longest `y` on the way
    iterations::Int
    value::Float64
    flat::Bool # whether the objective has no curvature in some direction that is free at `y`
    degenerate::Bool
end

function Candidate(region::Region, objective::Objective)
    return Candidate(
        region,
        objective,
        (zero(objective.q) for _ in 1:4)...,
        (zeros(length(region)) for _ in 1:4)...,
        [],
        RelativeErrors(0, 0, 0, 0, 0),
        0,
        0,
        0,
        false,
        false,
    )
end

function take_side!(candidate::Candidate, side::Side)
    candidate.sides[side.row], candidate.targets[side.row] = side.sign,
        limit(candidate.region, side)
    return nothing
end

"Let go of all rows but the equalities."
function release_all!(candidate::Candidate)
    foreach(vector -> fill!(vector, 0), (candidate.sides, candidate.λ))
    foreach(i -> take_side!(candidate, Side(i, 1)), candidate.equalities)
    return candidate
end

"The size of `y` for tolerances. Its floor serves a solution of zero."
function extent!(candidate::Candidate)
    size = padded_length(candidate.y)
    candidate.travelled = max(candidate.travelled, size)
    return size + 0.01 * min(candidate.travelled, 1)
end

"""
How large the terms of `P y + q + G'λ` are. Multipliers count only so far: rows that rounding alone has
made independent give vast ones, under which any point would pass.
"""
function force_size(candidate::Candidate)
    (; objective, y) = candidate
    # Variables without curvature count little, but their rounding does reach the others.
    least, diagonal = 1.0e-8 * objective.size, objective.diagonal
    curved = sqrt(objective.size) * sqrt(sum_lanes(j -> max(diagonal[j], least) * y[j] * y[j], y))
    size = padded_length(objective.q) + curved
    return size + min(magnitude(candidate.λ), 100 * size)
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

"Set `value`, and `residual` to the gradient."
function evaluate!(candidate::Candidate)
    (; objective, y, residual) = candidate
    gradient!(residual, objective, y)
    candidate.value = (padded_inner(residual, y) + padded_inner(objective.q, y)) / 2
    return nothing
end

"Move `y` to the minimiser on `face`, which has no flat direction."
function minimise_on!(candidate::Candidate, face::Face)
    (; objective, y, residual, step) = candidate
    place!(fill!(y, 0), face, candidate.targets)
    combine!(y, y, 1.0, descent!(step, face, gradient!(residual, objective, y), curved(face)))
    candidate.iterations += 1
    return extent!(candidate)
end

"""
    certify!(candidate, face) -> error

Put `y` within its bounds, choose the multipliers of the rows of `face`, and return the largest relative
error in the conditions of optimality.
"""
function certify!(candidate::Candidate, face::Face)
    (; region, y, residual, λ, sides, targets) = candidate
    @inbounds for i in region.bounds
        j, direction = bounded(region, i)
        direction == 0 && continue
        value = ifelse(
            λ[i] == 0,
            clamp(direction * y[j], region.lower[i], region.upper[i]),
            targets[i],
        )
        y[j] = direction * value + 0.0
    end
    evaluate!(candidate)
    foreach(i -> λ[i] = 0, face.rows)
    foreach(i -> @inbounds(λ[i] == 0 || add_row!(residual, region, i, λ[i])), eachindex(λ))
    absorb!(λ, face, residual)
    forces = force_size(candidate)
    for i in face.rows
        if sides[i] * λ[i] < 0 && !is_equality(region, i)
            add_row!(residual, region, i, -λ[i])
            λ[i] = 0
        end
    end
    size, values = extent!(candidate), multiply_rows!(candidate.values, region, y)
    missed, tight, pressing = 0.0, 0, 0
    @inbounds @simd for i in eachindex(values)
        slack = min(region.upper[i] - values[i], values[i] - region.lower[i])
        off = ifelse(λ[i] == 0, -slack, abs(values[i] - targets[i]))
        missed = max(missed, max(off, -slack))
        tight += slack <= 10 * AIM * size
        pressing += (abs(λ[i]) > 10 * AIM * forces) & (region.lower[i] != region.upper[i])
    end
    independent = count(i -> is_equality(region, i), face.rows)
    candidate.flat = face.flat > 0
    candidate.degenerate = candidate.flat || tight > pressing + independent
    unexplained = padded_length(residual)
    if candidate.flat && unexplained > 0
        unexplained -= slope_error(candidate, residual) / unexplained
    end
    isfinite(candidate.value + forces + unexplained) || return Inf
    return max(share_of(missed, size), share_of(unexplained, forces))
end

share_of(error::Float64, size::Float64) = error <= 0 ? 0.0 : error / size
