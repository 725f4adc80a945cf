# Rounding a solution to its final precision so that it stays in its region, and the check that it
# has.

"In the projection that adds the margins, a variable on its bound moves this much less than another."
const PINNED_SCALE = 1.0e-6

"""
    round_inside!(out, y, projector, fixed, metric, narrow_sums = false) -> Bool

Write to `out` a point near `y` that meets the inequalities as it stands, in whatever order their
terms are summed. The constraints that are `fixed` are met to rounding, but simple bounds always
hold. `metric` is a diagonal one, for scratch. Returns whether that succeeded.

With `narrow_sums`, the margins also cover sums that are taken in `T`. Equalities may then drift by
about the rounding error of such a sum, which saves solving for them all again.
"""
function round_inside!(
    out::Vector{T},
    y::Vector{Float64},
    projector::ActiveSet,
    fixed::Vector{Bool},
    metric::Metric,
    narrow_sums::Bool = false,
) where {T}
    region = projector.region
    pin_variables!(metric, region, y)
    drift = narrow_sums ? 1.5 * eps(T) : 0.0
    copyto!(projector.y, y)
    # The margins depend on the length of the point, so they are set again if that grows.
    for _ in 1:3
        size = magnitude(restart!(projector, metric).y)
        set_rounding_margins!(projector, T, fixed, size, drift)
        if project!(projector) != CONVERGED
            copyto!(projector.y, y)
            break
        end
        magnitude(projector.y) <= 1.1 * size && break
    end
    if magnitude(projector.y) <= NEGLIGIBLE && all(<=(0), region.lower) && all(>=(0), region.upper)
        fill!(out, 0)
        return true
    end
    for j in eachindex(y)
        hardly_moved = abs(projector.y[j] - y[j]) <= 1.0e-9 * eps(T) * projector.scale
        out[j] = metric.scale[j] == PINNED_SCALE && hardly_moved ? y[j] : projector.y[j]
    end
    foreach(i -> clamp_to_bound!(out, projector, i), region.simple)
    return is_inside(projector, out, drift)
end

"Set the diagonal `metric` so that the variables of `y` that are on a simple bound hardly move."
function pin_variables!(metric::Metric, region::Region, y::Vector{Float64})
    fill!(metric.scale, 1)
    for i in region.simple
        value = multiply_row(region.G, i, y)
        slack = min(value - region.lower[i], region.upper[i] - value)
        if slack <= 8 * eps() * abs(value) + NEGLIGIBLE
            metric.scale[first(bounded_variable(region, i))] = PINNED_SCALE
        end
    end
    return nothing
end

"Aim inside each general constraint by what rounding a point of length `size` to `T` could cost it."
function set_rounding_margins!(projector::ActiveSet, ::Type{T}, fixed, size, drift) where {T}
    (; region, y) = projector
    (; G, lower, upper, origin_terms) = region
    for (i, value) in enumerate(multiply_rows!(projector.values, region, y))
        is_simple(region, i) && continue
        if fixed[i]
            leeway = drift > 0 ? drift * row_size(G, i, y) : 0.0
            projector.lower[i] -= leeway
            projector.upper[i] += leeway
            continue
        end
        count = length(entries(G, i))
        share = eps(T) + (2 * count + 12) * eps()
        summing = drift > 0 ? eps(T) * sqrt(count) / 3 * abs(value) : 0.0
        margin = share * (size + origin_terms[i]) + summing
        # Where the margin matters, it is worth reading the constraint's own terms for a finer one.
        if min(value - lower[i], upper[i] - value) <= 2 * margin
            margin = share * (row_size(G, i, y) + origin_terms[i] + LEAST_SHARE * size) + summing
        end
        set_margin!(projector, i, margin)
    end
    return nothing
end

"Put a variable that is on or past the simple bound `i`, but for rounding, on the last number within it."
function clamp_to_bound!(out::Vector{T}, projector::ActiveSet, i::Int) where {T}
    region = projector.region
    j, coefficient = bounded_variable(region, i)
    coefficient == 0 && return nothing
    for side in (Side(i, 1), Side(i, -1))
        edge = bound(region, side)
        isfinite(edge) || continue
        # A bound that was divided by a coefficient has been rounded already.
        if region.lengths[i] != 1 && !is_equality(region, i)
            edge -= side.sign * eps() * abs(edge)
        end
        outward = side.sign * coefficient
        error = rounding_error(region, i, LEAST_SHARE * projector.scale, edge)
        if outward * out[j] >= side.sign * edge - error
            out[j] = T(coefficient * edge, outward > 0 ? RoundDown : RoundUp)
        end
    end
    return nothing
end

"""
The check that every result passes, whatever found it. A constraint may `drift` by a further share
of its terms. The constraints' values are left in `projector.values`.
"""
function is_inside(projector::ActiveSet, point::Vector{T}, drift::Float64 = 0.0) where {T}
    (; region, values, y) = projector
    multiply_rows!(values, region, copyto!(y, point))
    size = magnitude(y) + LEAST_SHARE * projector.scale
    for (i, value) in enumerate(values)
        excess = max(value - region.upper[i], region.lower[i] - value)
        excess <= 0 && continue
        allowed = 6 * rounding_error(region, i, size + region.origin_terms[i], value)
        excess <= allowed + (eps(T) + drift) * row_size(region.G, i, y) || return false
    end
    return true
end
