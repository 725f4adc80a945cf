# Limits that agree in exact arithmetic can conflict once they are rounded, as two sets of totals of
# the same table do. Such a region is not called empty: its limits give way, each within its error.

"A side whose weight in a proof is below this share of the largest takes no part in it."
const FAINT_WEIGHT = 1.0e-10

"How far rounding may have moved the limit of `side`."
function limit_error(region::Region, side::Side)
    return side.sign > 0 ? region.upper_error[side.row] : region.lower_error[side.row]
end

"""
Make the limits of row `i` meet if the lower one is above the upper one only by rounding. Each moves in
proportion to its error. Returns `false` if no value meets them.
"""
function uncross!(region::Region, i::Int)
    lower, upper = region.lower[i], region.upper[i]
    lower < Inf && upper > -Inf || return false
    lower <= upper && return true
    errors = region.lower_error[i] + region.upper_error[i]
    lower - upper <= errors + 4 * rounding(region, i, region.blur[i], lower) || return false
    share = errors > 0 ? region.lower_error[i] / errors : 0.0
    region.lower[i] = region.upper[i] = lower - share * (lower - upper)
    return region.moved = true
end

"The largest distance from zero that one limit enforces."
function forced_distance(region::Region)
    distance = 0.0
    for (lower, upper) in zip(region.lower, region.upper)
        distance = max(distance, lower, -upper)
    end
    return distance
end

"The sides that take part in the proof that `near` has found, each with its positive weight."
function sides_in_proof(near::Nearest)
    least = FAINT_WEIGHT * maximum(abs, near.weights)
    return [(Side(i, sign(w)), abs(w)) for (i, w) in enumerate(near.weights) if abs(w) > least]
end

"""
    reconcile!(near) -> Status

Call this when `near` has proved its region empty. The proof is a weighted sum of sides whose normals
cancel, and its *margin* is by how much their limits do not. If the margin exceeds the same sum of the
limits' errors, the result is `INFEASIBLE`. Otherwise those sides move outward until the proof is void,
and the search is repeated. If it finds a point, the limits are left as close to the stated ones as that
point allows, and the result is `CONVERGED`.
"""
function reconcile!(near::Nearest)
    region = near.region
    stated = (lower = copy(region.lower), upper = copy(region.upper))
    # Between nearly parallel sides the search goes far away, where terms say nothing of the data.
    largest_terms = 100 * forced_distance(region)
    function allowance(side::Side)
        is_bound(region, side.row) && return limit_error(region, side)
        terms = min(row_size(region.G, side.row, near.y), largest_terms)
        return limit_error(region, side) + region.matrix_error * terms
    end
    # The share of its allowance by which a side moves. It grows, so that the loop ends.
    status, share = INFEASIBLE, 1 / 64
    for _ in 1:(20 + 4 * length(region))
        proof = sides_in_proof(near)
        margin = allowed = 0.0
        for (side, weight) in proof
            margin -= weight * side.sign * limit(stated, side)
            allowed += weight * allowance(side)
        end
        margin <= allowed || break
        share = min(2 * max(share, margin / max(allowed, floatmin())), 2.0)
        widened = false
        for (side, _) in proof
            moved = limit(stated, side) + side.sign * share * allowance(side)
            side.sign * (moved - limit(region, side)) > 0 || continue
            (side.sign > 0 ? region.upper : region.lower)[side.row] = moved
            widened = true
        end
        widened || break
        status = approach_from_zero!(near, 0.0)
        status == INFEASIBLE || break
    end
    if status == CONVERGED
        adopt_point!(near, stated)
    else
        copyto!(region.lower, stated.lower)
        copyto!(region.upper, stated.upper)
    end
    return status
end

"""
Replace the region's widened limits by the `stated` ones, moved only as far as `near.y` needs. Bounds
must hold exactly, so the point first goes within them, and the other rows take up the difference.
"""
function adopt_point!(near::Nearest, stated::NamedTuple)
    (; region, y) = near
    # The second round decides between bounds that conflict with each other.
    for limits in (stated, (; region.lower, region.upper)), i in region.bounds
        j, direction = bounded(region, i)
        direction == 0 && continue
        y[j] = direction * clamp(direction * y[j], limits.lower[i], limits.upper[i])
    end
    for (i, value) in enumerate(multiply_rows!(near.values, region, y))
        lower, upper = stated.lower[i], stated.upper[i]
        region.lower[i] = lower == upper ? value : min(lower, value)
        region.upper[i] = lower == upper ? value : max(upper, value)
    end
    region.moved = true
    return nothing
end
