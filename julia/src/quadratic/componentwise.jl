# The test that every verdict passes, whatever found it. Each condition is held to the size of its own
# terms, so the units of a variable or of a constraint change nothing.
#
# A condition whose terms should all be zero is left with the rounding of the others. So it may also be
# off by the share `NOISE` of the terms that it would have if each variable had its own size, from
# `estimate_sizes!`. Those change with the units as the variables do. Each test takes them as `sizes`,
# in the solver's units, and is stricter if they are zeros.

const NOISE = 1.0e-12

"""
The multiple of `sizes` that describes the point `y`. It is bounded below for a solution of zero, and
above so that one vast variable excuses no error in the others.
"""
function size_factor(y::Vector{Float64}, sizes::Vector{Float64})
    return clamp(largest_ratio(y, sizes), 1.0e-3, 1.0e3)
end

function largest_ratio(y::Vector{Float64}, sizes::Vector{Float64})
    return iszero(sizes[1]) ? 0.0 : maximum(j -> abs(y[j]) / sizes[j], eachindex(sizes))
end

"`|P| |y|`, in entry `j`."
function curvature_terms(objective::Objective, j::Int, y::Vector{Float64})
    objective.is_diagonal && return abs(objective.diagonal[j] * y[j])
    return sum(i -> abs(objective.P[i, j] * y[i]), axes(objective.P, 2))
end

"`terms += |G|' |weights|`"
function add_row_terms!(terms::Vector{Float64}, G::SparseRows{Float64}, weights::Vector{Float64})
    for (i, weight) in enumerate(weights)
        weight == 0 && continue
        for k in entries(G, i)
            terms[G.indices[k] + 1] += abs(weight * G.values[k])
        end
    end
    return terms
end

"Whether a miss of `side` by `excess` at the point `y` is negligible, with `floor` times `sizes`."
function is_negligible(
    excess::Float64,
    region::Region,
    side::Side,
    y::Vector{Float64},
    sizes::Vector{Float64},
    floor::Float64,
)
    edge = abs(limit(region, side))
    excess <= ACCEPTED * edge && return true
    terms = row_size(region.G, side.row, y)
    allowed = ACCEPTED * (edge + terms) + floor * row_size(region.G, side.row, sizes)
    return excess <= allowed
end

"Whether `y` meets the limits, and lies on each one that has a multiplier in `λ`, if that is given."
function is_feasible(
    candidate::Candidate,
    y::Vector{Float64},
    λ::Union{Nothing, Vector{Float64}},
    sizes::Vector{Float64},
)
    (; region, values) = candidate
    floor = NOISE * size_factor(y, sizes)
    @inbounds for (i, value) in enumerate(values)
        weight = λ === nothing ? 0.0 : λ[i]
        weight == 0 && region.lower[i] <= value <= region.upper[i] && continue
        side = Side(i, weight != 0 ? sign(weight) : value > region.upper[i] ? 1.0 : -1.0)
        is_negligible(abs(value - limit(region, side)), region, side, y, sizes, floor) ||
            return false
    end
    return true
end

"Whether each entry of `candidate.residual`, which is `P y + q + G'λ`, is negligible."
function is_stationary(candidate::Candidate, sizes::Vector{Float64})
    (; region, objective, y, λ, residual, terms) = candidate
    (; q, diagonal) = objective
    is_plainly_small(j::Int) = abs(residual[j]) <= ACCEPTED * (abs(q[j]) + abs(diagonal[j] * y[j]))
    all(is_plainly_small, eachindex(sizes)) && return true
    foreach(j -> terms[j] = abs(q[j]) + curvature_terms(objective, j, y), eachindex(sizes))
    add_row_terms!(terms, region.G, λ)
    # Along a flat direction, the rounding of the caller's numbers leaves a slope that nothing cancels.
    slope = candidate.flat ? max(candidate.errors.P, candidate.errors.q) : 0.0
    factor, natural, largest = size_factor(y, sizes), 0.0, 0.0
    for (j, size) in enumerate(sizes)
        natural = max(natural, (abs(q[j]) + factor * diagonal[j] * size) * size)
        largest = max(largest, terms[j] * size)
    end
    floor = (NOISE + slope) * clamp(largest, natural, 1.0e3 * max(natural, objective.smoothing))
    return all(eachindex(sizes)) do j
        abs(residual[j]) <= (ACCEPTED + slope) * terms[j] + (floor > 0 ? floor / sizes[j] : 0.0)
    end
end

"""
Whether `candidate.λ` proves the region empty: the normals that it weighs cancel in every variable, and
their limits do not. What is left of the normals must not explain the margin at any point in reach.
"""
function proves_infeasible(candidate::Candidate, sizes::Vector{Float64})
    (; region, λ, residual, terms) = candidate
    margin = 0.0
    for (i, weight) in enumerate(λ)
        weight == 0 && continue
        has_value = region.lower[i] <= region.upper[i] && region.lower[i] < Inf
        has_value && region.upper[i] > -Inf || return true
        margin -= weight * limit(region, Side(i, sign(weight)))
    end
    add_rows!(fill!(residual, 0), region, λ)
    add_row_terms!(fill!(terms, 0), region.G, λ)
    left = 0.0
    for (j, size) in enumerate(sizes)
        abs(residual[j]) <= ACCEPTED * terms[j] && continue
        size > 0 || return false
        left += abs(residual[j]) * size
    end
    return margin > left * sqrt(inv(NOISE))
end

"""
Whether the objective falls for ever along `candidate.step`, from the feasible point `start`: no limit
stops that ray, `P` does not bend it, and its slope is negative.
"""
function proves_unbounded(candidate::Candidate, start::Vector{Float64}, sizes::Vector{Float64})
    (; region, objective, step, values, residual) = candidate
    multiply_rows!(values, region, start)
    is_feasible(candidate, start, nothing, sizes) || return false
    floor = NOISE * largest_ratio(step, sizes)
    for (i, move) in enumerate(multiply_rows!(values, region, step))
        move == 0 && continue
        allowed = ACCEPTED * row_size(region.G, i, step) + floor * row_size(region.G, i, sizes)
        abs(move) <= allowed || isinf(limit(region, Side(i, sign(move)))) || return false
    end
    add_curvature!(residual, fill!(residual, 0), objective, step)
    slope = noise = 0.0
    for (j, size) in enumerate(sizes)
        allowed = ACCEPTED * curvature_terms(objective, j, step)
        abs(residual[j]) <= allowed + floor * curvature_terms(objective, j, sizes) || return false
        slope += objective.q[j] * step[j]
        noise += abs(objective.q[j]) * (candidate.errors.q * abs(step[j]) + floor * size)
    end
    return slope < -noise
end
