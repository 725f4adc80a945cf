# The test that every verdict passes, whatever found it. Each condition is held to the size of its
# own terms, so the units of a variable or of a constraint change nothing.
#
# A condition whose terms should all be zero is left with the rounding of the others. So it may also
# be off by the share `INHERITED_ERROR` of the terms that it would have if each variable had its own
# size. Each test takes those `Scales`, or `nothing` for a stricter and quicker test without them.

"""
The variables' own `sizes` in the solver's units, from `estimate_sizes!`. Variables have the same
entry in `labels` if constraints or curvature link them, and each such component is a program in
itself. `is_forced` says, by label, whether a bound keeps the component from zero.
"""
struct Scales
    sizes::Vector{Float64}
    labels::Vector{Int}
    is_forced::Vector{Bool}
end

function Scales(candidate::Candidate, sizes::Vector{Float64})
    (; region, objective) = candidate
    labels = connected_components(region.G, objective.is_diagonal ? zeros(0, 0) : objective.P)
    is_forced = zeros(Bool, length(labels))
    for i in 1:length(region)
        label = component_of(region.G, i, labels)
        if label > 0
            is_forced[label] |= region.lower[i] > 0 || region.upper[i] < 0
        end
    end
    return Scales(sizes, labels, is_forced)
end

"""
For each variable, the rounding that the largest of its component's `magnitudes` leaves: that
`share` of it. A component that is all rounding beside the `typical` magnitude gets the rounding of
that, unless it `is_real`.
"""
function noise_levels(
    is_real::F,
    magnitudes::Vector,
    labels::Vector{Int},
    typical::Float64,
    share::Float64 = INHERITED_ERROR,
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
function relative_sizes(y::Vector{Float64}, scales::Scales)
    return abs.(view(y, eachindex(scales.sizes))) ./ scales.sizes
end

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
    (; sizes, labels) = scales
    magnitudes = view(terms, eachindex(sizes)) .* sizes
    return noise_levels(Returns(false), magnitudes, labels, maximum(magnitudes)) ./ sizes
end

"""
What may be left of each entry of the gradient of an `objective`, whose entries have the given `terms`
at `y`: `factor` times the solver's rounding, and the share `slope` of the component's largest terms.
"""
function stationarity_noise(objective, y, terms, scales::Scales, slope::Float64, factor::Float64)
    # At a perfect fit the terms vanish too, and the gradient is left with the rounding of `y`.
    in_y = point_noise(y, scales)
    widened = [
        terms[j] + curvature_terms(objective, j, in_y) / INHERITED_ERROR
        for j in eachindex(in_y)
    ]
    noise = factor .* gradient_noise(widened, scales)
    return noise .+= slope / INHERITED_ERROR .* gradient_noise(terms, scales)
end

"The rounding in the value of constraint `i`, from the `noise` in each variable."
value_noise(region::Region, i::Int, noise::Vector{Float64}) = row_size(region.G, i, noise)
value_noise(::Region, ::Int, ::Nothing) = 0.0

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
    edge = abs(bound(region, side))
    excess <= ACCEPTED_ERROR * edge && return true
    terms = edge + row_size(region.G, side.index, y)
    return excess <= ACCEPTED_ERROR * terms + value_noise(region, side.index, noise)
end

"""
Whether `y`, at which the constraints have `candidate.values`, meets the bounds. With multipliers
`λ`, it must also lie on each bound that has one.
"""
function is_feasible(candidate::Candidate, y::Vector{Float64}, λ, scales)
    (; region, values) = candidate
    noise = point_noise(y, scales)
    @inbounds for (i, value) in enumerate(values)
        weight = λ === nothing ? 0.0 : λ[i]
        weight == 0 && region.lower[i] <= value <= region.upper[i] && continue
        side = Side(i, weight != 0 ? sign(weight) : value > region.upper[i] ? 1.0 : -1.0)
        is_negligible(abs(value - bound(region, side)), region, side, y, noise) || return false
    end
    return true
end

"""
Whether each entry of `candidate.residual`, which is `P y + q + G'λ`, is negligible.
`multiplier_terms` are the sizes of the terms that each multiplier was summed from.
"""
function is_stationary(candidate::Candidate, multiplier_terms::Vector{Float64}, scales)
    (; region, objective, errors, y, residual, terms) = candidate
    (; q, diagonal) = objective
    variables = axes(objective.P, 2)
    some_terms(j::Int) = abs(q[j]) + abs(diagonal[j] * y[j])
    all(j -> abs(residual[j]) <= ACCEPTED_ERROR * some_terms(j), variables) && return true
    foreach(j -> terms[j] = abs(q[j]) + curvature_terms(objective, j, y), variables)
    add_row_terms!(terms, region.G, multiplier_terms)
    # Along a flat direction, the rounding of the caller's numbers leaves a slope that nothing
    # cancels.
    slope = candidate.flat ? max(errors.P, errors.q) : 0.0
    share = ACCEPTED_ERROR + slope
    scales === nothing && return all(j -> abs(residual[j]) <= share * terms[j], variables)
    noise = stationarity_noise(objective, y, terms, scales, slope, 1.0)
    return all(j -> abs(residual[j]) <= share * terms[j] + noise[j], variables)
end

"""
Whether `candidate.λ` proves the region empty: the normals that it weighs cancel in every variable,
and their bounds do not. What is left of the normals must not explain the margin even at a point
that is a thousand times the variables' sizes.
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
        abs(residual[j]) <= ACCEPTED_ERROR * terms[j] && continue
        scales === nothing && return false
        left += abs(residual[j]) * scales.sizes[j]
    end
    return margin > 1.0e3 * left
end

"""
Whether the objective falls for ever along `candidate.step`, from the feasible point `start`: no
bound stops that ray, `P` does not bend it, and its slope is negative.
"""
function proves_unbounded(candidate::Candidate, start::Vector{Float64}, scales)
    (; region, objective, errors, step, values, residual) = candidate
    multiply_rows!(values, region, start)
    is_feasible(candidate, start, nothing, scales) || return false
    noise = ray_noise(step, scales)
    for (i, move) in enumerate(multiply_rows!(values, region, step))
        allowed = ACCEPTED_ERROR * row_size(region.G, i, step) + value_noise(region, i, noise)
        abs(move) <= allowed || isinf(bound(region, Side(i, sign(move)))) || return false
    end
    add_curvature!(residual, fill!(residual, 0), objective, step)
    slope = slope_noise = 0.0
    for j in axes(objective.P, 2)
        allowed = ACCEPTED_ERROR * curvature_terms(objective, j, step)
        abs(residual[j]) <= allowed + curvature_terms(objective, j, noise) || return false
        slope += objective.q[j] * step[j]
        slope_noise += abs(objective.q[j]) * (errors.q * abs(step[j]) + noise[j])
    end
    return slope < -slope_noise
end
