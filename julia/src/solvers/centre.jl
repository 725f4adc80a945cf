# Getting into a region, and staying there through rounding.

# The barrier's force is lost to rounding where a slack is below this, so such a row is held instead.
const THIN = 3.0e-10
# The furthest that a margin may take the centre from the nearest point of the region.
const FAR = 100.0
# What rounding leaves of a variable that should be zero.
const NOTHING = 1.0e-22

"""
A point `y` of a region, which is inside every limit but those of the rows that are `held`: the
equalities, and the rows whose slack is nowhere more than their `reach`. `plane` spans the normals of
the held rows, of which those in `independent` suffice.
"""
mutable struct Centre
    const y::Vector{Float64}
    const values::Vector{Float64}
    const held::Vector{Bool}
    const reach::Vector{Float64}
    const independent::Vector{Int}
    const plane::Basis
    const pinned::Metric # in which a variable that is on its bound hardly moves
    status::Status
end

Centre(n::Int, m::Int) = Centre(
    zeros(n),
    zeros(m),
    zeros(Bool, m),
    zeros(m),
    [],
    Basis(),
    Metric(zeros(0, 0), zeros(n)),
    STALLED,
)

"Aim inside row `i` by `margin`, or by as much as its width allows."
function keep_inside!(near::Nearest, i::Int, margin::Float64)
    (; lower, upper) = near.region
    width = near.reach[i] = upper[i] - lower[i]
    kept = min(margin, width / (width <= THIN ? 2 : 4))
    near.lower[i], near.upper[i] = lower[i] + kept, max(upper[i] - kept, lower[i] + kept)
    return nothing
end

function approach_from_zero!(near::Nearest, margin::Float64)
    fill!(restart!(near).y, 0)
    foreach(i -> keep_inside!(near, i, margin), eachindex(near.lower))
    status = approach!(near)
    status == STALLED && margin == 0 && is_out_of_reach(near) || return status
    fill!(near.weights, 0)
    foreach((side, λ) -> near.weights[side.row] = side.sign * λ, near.working, near.λ)
    return INFEASIBLE
end

"No point is nearer to zero than `near.y`. Whether that is so far that rounding swamps the limits."
function is_out_of_reach(near::Nearest)
    largest(limits) = maximum(x -> isfinite(x) ? abs(x) : 0.0, limits)
    return magnitude(near.y) > 1.0e7 * max(largest(near.lower), largest(near.upper))
end

"""
Find the point nearest to zero that is `margin` inside the limits, as far as they leave room. Limits
that conflict only by rounding give way first.
"""
function locate!(centre::Centre, near::Nearest, margin::Float64)
    for i in eachindex(centre.held)
        uncross!(near.region, i) && continue
        fill!(near.weights, 0)[i] = 1
        return centre.status = INFEASIBLE
    end
    find_centre!(centre, near, margin) == INFEASIBLE || return centre.status
    centre.status = reconcile!(near)
    return centre.status == CONVERGED ? find_centre!(centre, near, margin) : centre.status
end

function find_centre!(centre::Centre, near::Nearest, margin::Float64)
    (; region, column, r) = near
    (; y, held, plane) = centre
    status = approach_from_zero!(near, margin)
    copyto!(y, near.y)
    copyto!(centre.reach, near.reach)
    status == CONVERGED && margin > 0 && !meets_limits(near, y) && (status = STALLED)
    # Between nearly parallel limits a margin lies far away, where rounding hides a conflict.
    if margin > 0 && status != INFEASIBLE && (status != CONVERGED || magnitude(y) > FAR)
        found, status = status == CONVERGED, approach_from_zero!(near, 0.0)
        distance = found ? magnitude(combine!(y, y, -1.0, near.y)) : Inf
        found ? combine!(y, near.y, min(FAR / distance, 1.0), y) : copyto!(y, near.y)
    end
    status == CONVERGED || return centre.status = status
    multiply_rows!(centre.values, region, y)
    empty!(centre.independent)
    empty!(plane)
    for (i, reach) in enumerate(centre.reach)
        lost = reach < Inf ?
            64 * rounding(region, i, row_size(region.G, i, y) + region.blur[i], 0.0) :
            0.0
        held[i] = is_equality(region, i) || margin > 0 && reach <= THIN + lost
        held[i] || continue
        left = remainder!(normal!(column, region, i), plane)
        is_dependent!(r, plane, left) || (push!(plane, column, left); push!(centre.independent, i))
    end
    return centre.status = status
end

"""
Write to `out` a point near `y` that meets the limits as it stands, in whatever order a row is summed.
A region that is too thin for that is met to rounding, but bounds always hold. Returns whether
that succeeded.

With `narrow_sums`, the margins also cover a row that is summed in `T`. Equalities may then drift by
about the rounding of such a sum, which saves solving for them all again.
"""
function round_inside!(
    out::Vector{T},
    y::Vector{Float64},
    near::Nearest,
    centre::Centre,
    narrow_sums::Bool = false,
) where {T}
    (; region, values) = near
    (; G, lower, upper, blur) = region
    copyto!(near.y, y)
    fill!(centre.pinned.scale, 1)
    for i in region.bounds
        value, (j, _) = multiply_row(G, i, y), bounded(region, i)
        min(value - lower[i], upper[i] - value) <= 8 * eps() * abs(value) + NOTHING &&
            (centre.pinned.scale[j] = 1.0e-6)
    end
    drift = narrow_sums ? 1.5 * eps(T) : 0.0
    for _ in 1:3
        size = magnitude(restart!(near, centre.pinned).y)
        multiply_rows!(values, region, near.y)
        for i in eachindex(values)
            is_bound(region, i) && continue
            if centre.held[i]
                leeway = drift > 0 ? drift * row_size(G, i, near.y) : 0.0
                near.lower[i] -= leeway
                near.upper[i] += leeway
                continue
            end
            terms = length(entries(G, i))
            share = eps(T) + (2 * terms + 12) * eps()
            summing = narrow_sums ? eps(T) * sqrt(terms) / 3 * abs(values[i]) : 0.0
            margin = share * (size + blur[i]) + summing
            if min(values[i] - lower[i], upper[i] - values[i]) <= 2 * margin
                margin = share * (row_size(G, i, near.y) + blur[i] + 1.0e-8 * size) + summing
            end
            keep_inside!(near, i, margin)
        end
        approach!(near) == CONVERGED || (copyto!(near.y, y); break)
        magnitude(near.y) <= 1.1 * size && break
    end
    if magnitude(near.y) <= NOTHING && all(<=(0), lower) && all(>=(0), upper)
        fill!(out, 0)
        return true
    end
    for j in eachindex(y)
        stays = centre.pinned.scale[j] < 1 && abs(near.y[j] - y[j]) <= 1.0e-9 * eps(T) * near.size
        out[j] = stays ? y[j] : near.y[j]
    end
    foreach(i -> clamp_bound!(out, near, i), region.bounds)
    return meets_limits(near, out, drift)
end

"The check that every result passes, whatever found it. A row may `drift` by a further share of its terms."
function meets_limits(near::Nearest, out::Vector{T}, drift::Float64 = 0.0) where {T}
    (; region, values, y) = near
    multiply_rows!(values, region, copyto!(y, out))
    size = magnitude(y) + 1.0e-8 * near.size
    for (i, value) in enumerate(values)
        over = max(value - region.upper[i], region.lower[i] - value)
        over <= 0 && continue
        allowed = 6 * rounding(region, i, size + region.blur[i], value)
        over <= allowed + (eps(T) + drift) * row_size(region.G, i, y) || return false
    end
    return true
end

"Put a variable that is on or past its bound, but for rounding, on the last number that meets it."
function clamp_bound!(out::Vector{T}, near::Nearest, i::Int) where {T}
    lengths, (j, direction) = near.region.lengths, bounded(near.region, i)
    direction == 0 && return nothing
    for side in (Side(i, 1), Side(i, -1))
        edge = limit(near.region, side)
        isfinite(edge) || continue
        # A limit that was divided by a coefficient has been rounded already.
        lengths[i] == 1 || is_equality(near.region, i) || (edge -= side.sign * eps() * abs(edge))
        outward = side.sign * direction
        if outward * out[j] >= side.sign * edge - rounding(near.region, i, 1.0e-8 * near.size, edge)
            out[j] = T(direction * edge, outward > 0 ? RoundDown : RoundUp)
        end
    end
    return nothing
end

"""
About how far a point moves when the limit of each of `rows` moves by its `errors`, with the worst
signs. Rows that are nearly parallel magnify an error.
"""
function magnified(near::Nearest, rows::Vector{Int}, errors::Vector{Float64})
    (; basis, column, r) = restart!(near)
    moves = empty!(near.changes)
    for i in rows
        left = remainder!(normal!(column, near.region, i), basis)
        is_dependent!(r, basis, left) && continue
        push!(moves, (errors[i] + abs(inner(basis.along, moves))) / left)
        push!(basis, column, left)
    end
    return magnitude(moves)
end
