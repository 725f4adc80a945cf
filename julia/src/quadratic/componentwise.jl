# The test that every verdict passes, whatever found it. Each condition is held to the size of its own
# terms, so the units of a variable or of a constraint change nothing.
#
# A condition whose terms should all be zero is left with the rounding of the others. So it may also be
# off by the share `NOISE` of the terms that it would have if each variable had its own size. Each test
# takes those `Scales`, or `nothing` for a stricter and quicker test without them.

const NOISE = 128 * eps()

"A ray that leaves the limits at a smaller angle than this runs along them."
const PARALLEL = 1.0e-10

"""
The variables' own `sizes` in the solver's units, from `estimate_sizes!`. Variables have the same entry
in `labels` if constraints or curvature link them, and each such group is a program of its own.
`is_forced` says, by label, whether a limit keeps the group from zero.
"""
struct Scales
    sizes::Vector{Float64}
    labels::Vector{Int}
    is_forced::Vector{Bool}
end

function Scales(candidate::Candidate, sizes::Vector{Float64})
    (; region, objective) = candidate
    labels = linked_variables(region.G, objective.is_diagonal ? zeros(0, 0) : objective.P)
    is_forced = zeros(Bool, length(labels))
    for i in 1:length(region)
        label = row_label(region.G, i, labels)
        label > 0 && (is_forced[label] |= region.lower[i] > 0 || region.upper[i] < 0)
    end
    return Scales(sizes, labels, is_forced)
end

"""
For each variable, the rounding that the largest of its group's `magnitudes` leaves: that `share` of it.
A group that is all rounding beside the `typical` magnitude gets the rounding of that, unless it `is_real`.
"""
function noise_levels(
    is_real::F,
    magnitudes::Vector,
    labels::Vector{Int},
    typical::Float64,
    share::Float64 = NOISE,
) where {F}
    largest = zero(magnitudes)
    for (magnitude, label) in zip(magnitudes, labels)
        largest[label] = max(largest[label], magnitude)
    end
    return map(labels) do label
        share * (largest[label] > share * typical || is_real(label) ? largest[label] : typical)
    end
end

"The entries of `y`, which is padded, as multiples of the variables' sizes."
relative_sizes(y::Vector{Float64}, scales::Scales) = abs.(view(y, eachindex(scales.sizes))) ./
    scales.sizes

"The rounding in each entry of the point `y`."
function point_noise(y::Vector{Float64}, scales::Scales)
    (; sizes, labels, is_forced) = scales
    return sizes .* noise_levels(label -> is_forced[label], relative_sizes(y, scales), labels, 1.0)
end

point_noise(::Vector{Float64}, ::Nothing) = nothing

"The rounding in each entry of a `ray`."
function ray_noise(ray::Vector{Float64}, scales::Scales)
    magnitudes = relative_sizes(ray, scales)
    levels = noise_levels(Returns(false), magnitudes, scales.labels, maximum(magnitudes), PARALLEL)
    return scales.sizes .* levels
end

ray_noise(ray::Vector{Float64}, ::Nothing) = zero(ray)

"The rounding in each entry of the gradient, whose entries have the given `terms`."
function gradient_noise(terms::Vector{Float64}, scales::Scales)
    magnitudes = view(terms, eachindex(scales.sizes)) .* scales.sizes
    return noise_levels(Returns(false), magnitudes, scales.labels, maximum(magnitudes)) ./
        scales.sizes
end

"The rounding in the value of row `i`, from the `noise` in each variable."
row_noise(region::Region, i::Int, noise::Vector{Float64}) = row_size(region.G, i, noise)
row_noise(::Region, ::Int, ::Nothing) = 0.0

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

"Whether a miss of `side` by `excess` is negligible, at a point `y` that has this `noise`."
function is_negligible(excess::Float64, region::Region, side::Side, y::Vector{Float64}, noise)
    edge = abs(limit(region, side))
    excess <= ACCEPTED * edge && return true
    terms = edge + row_size(region.G, side.row, y)
    return excess <= ACCEPTED * terms + row_noise(region, side.row, noise)
end

"""
Whether `y`, at which the rows have `candidate.values`, meets the limits. With multipliers `λ`, it must
also lie on each limit that has one.
"""
function is_feasible(candidate::Candidate, y::Vector{Float64}, λ, scales)
    (; region, values) = candidate
    noise = point_noise(y, scales)
    @inbounds for (i, value) in enumerate(values)
        weight = λ === nothing ? 0.0 : λ[i]
        weight == 0 && region.lower[i] <= value <= region.upper[i] && continue
        side = Side(i, weight != 0 ? sign(weight) : value > region.upper[i] ? 1.0 : -1.0)
        is_negligible(abs(value - limit(region, side)), region, side, y, noise) || return false
    end
    return true
end

"""
Whether each entry of `candidate.residual`, which is `P y + q + G'λ`, is negligible. `forces` are the
sizes of the terms that each multiplier was summed from.
"""
function is_stationary(candidate::Candidate, forces::Vector{Float64}, scales)
    (; region, objective, errors, y, residual, terms) = candidate
    (; q, diagonal) = objective
    variables = axes(objective.P, 2)
    is_plainly_small(j::Int) = abs(residual[j]) <= ACCEPTED * (abs(q[j]) + abs(diagonal[j] * y[j]))
    all(is_plainly_small, variables) && return true
    foreach(j -> terms[j] = abs(q[j]) + curvature_terms(objective, j, y), variables)
    add_row_terms!(terms, region.G, forces)
    # Along a flat direction, the rounding of the caller's numbers leaves a slope that nothing cancels.
    slope = candidate.flat ? max(errors.P, errors.q) : 0.0
    scales === nothing &&
        return all(j -> abs(residual[j]) <= (ACCEPTED + slope) * terms[j], variables)
    # At a perfect fit the terms vanish too, and the gradient is left with the rounding of `y`.
    in_y = point_noise(y, scales)
    widened = [terms[j] + curvature_terms(objective, j, in_y) / NOISE for j in variables]
    noise = gradient_noise(widened, scales) .+ slope / NOISE .* gradient_noise(terms, scales)
    return all(j -> abs(residual[j]) <= (ACCEPTED + slope) * terms[j] + noise[j], variables)
end

"""
Whether `candidate.λ` proves the region empty: the normals that it weighs cancel in every variable, and
their limits do not. What is left of the normals must not explain the margin even at a point that is a
thousand times the variables' sizes.
"""
function proves_infeasible(candidate::Candidate, scales)
    (; region, λ, residual, terms) = candidate
    margin = 0.0
    for (i, weight) in enumerate(λ)
        weight == 0 && continue
        lower, upper = region.lower[i], region.upper[i]
        (lower > upper || lower == Inf || upper == -Inf) && return true
        margin -= weight * (weight > 0 ? upper : lower)
    end
    add_rows!(fill!(residual, 0), region, λ)
    add_row_terms!(fill!(terms, 0), region.G, λ)
    left = 0.0
    for j in 1:size(region.G, 1)
        abs(residual[j]) <= ACCEPTED * terms[j] && continue
        scales === nothing && return false
        left += abs(residual[j]) * scales.sizes[j]
    end
    return margin > 1.0e3 * left
end

"""
Whether the objective falls for ever along `candidate.step`, from the feasible point `start`: no limit
stops that ray, `P` does not bend it, and its slope is negative.
"""
function proves_unbounded(candidate::Candidate, start::Vector{Float64}, scales)
    (; region, objective, errors, step, values, residual) = candidate
    multiply_rows!(values, region, start)
    is_feasible(candidate, start, nothing, scales) || return false
    noise = ray_noise(step, scales)
    for (i, move) in enumerate(multiply_rows!(values, region, step))
        allowed = ACCEPTED * row_size(region.G, i, step) + row_noise(region, i, noise)
        abs(move) <= allowed || isinf(limit(region, Side(i, sign(move)))) || return false
    end
    add_curvature!(residual, fill!(residual, 0), objective, step)
    slope = slope_noise = 0.0
    for j in axes(objective.P, 2)
        allowed = ACCEPTED * curvature_terms(objective, j, step)
        abs(residual[j]) <= allowed + curvature_terms(objective, j, noise) || return false
        slope += objective.q[j] * step[j]
        slope_noise += abs(objective.q[j]) * (errors.q * abs(step[j]) + noise[j])
    end
    return slope < -slope_noise
end
