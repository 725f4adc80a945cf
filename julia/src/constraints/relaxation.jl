# Bounds that agree in exact arithmetic can conflict once they are rounded, as two sets of totals of
# the same table do. Such a region is not called empty: each bound is relaxed, within its error.

"How far rounding may have moved the bound of `side`."
function bound_error(region::Region, side::Side)
    return side.sign > 0 ? region.upper_error[side.index] : region.lower_error[side.index]
end

"""
Make the bounds of constraint `i` meet if the lower one is above the upper one only by rounding.
Each moves in proportion to its error. Returns `false` if no value meets them.
"""
function uncross!(region::Region, i::Int)
    lower, upper = region.lower[i], region.upper[i]
    lower < Inf && upper > -Inf || return false
    lower <= upper && return true
    errors = region.lower_error[i] + region.upper_error[i]
    allowed = errors + 4 * rounding_error(region, i, region.origin_terms[i], lower)
    lower - upper <= allowed || return false
    share = errors > 0 ? region.lower_error[i] / errors : 0.0
    region.lower[i] = region.upper[i] = lower - share * (lower - upper)
    return region.relaxed = true
end

"The largest distance from zero that one bound enforces."
forced_distance(region::Region) = max(0.0, maximum(region.lower), -minimum(region.upper))

"The sides that take part in the projector's proof of infeasibility, each with its positive weight."
function sides_in_proof(projector::ActiveSet)
    least = FAINT_WEIGHT * maximum(abs, projector.proof)
    return [(Side(i, sign(w)), abs(w)) for (i, w) in enumerate(projector.proof) if abs(w) > least]
end

"""
    relax_bounds!(projector) -> Status

Call this when `projector` has proved its region empty. The proof is a weighted sum of sides whose
normals cancel, and the *conflict* is by how much their bounds do not. If the conflict exceeds the
same sum of the bounds' errors, the result is `INFEASIBLE`. Otherwise those sides move outward until
the proof is void, and the projection is repeated. If it finds a point, the bounds are left as close
to the stated ones as that point allows, and the result is `CONVERGED`.
"""
function relax_bounds!(projector::ActiveSet)
    region = projector.region
    stated = (lower = copy(region.lower), upper = copy(region.upper))
    # Between nearly parallel sides the projection goes far away, where terms say nothing of the
    # data.
    largest_terms = 100 * forced_distance(region)
    function allowance(side::Side)
        is_simple(region, side.index) && return bound_error(region, side)
        terms = min(row_size(region.G, side.index, projector.y), largest_terms)
        return bound_error(region, side) + region.matrix_error * terms
    end
    status = INFEASIBLE
    # The share of its allowance by which a side moves. It grows, so that the loop ends.
    share = 1 / 64
    for _ in 1:(20 + 4 * length(region))
        proof = sides_in_proof(projector)
        conflict = allowed = 0.0
        for (side, weight) in proof
            conflict -= weight * side.sign * bound(stated, side)
            allowed += weight * allowance(side)
        end
        conflict <= allowed || break
        share = min(2 * max(share, conflict / max(allowed, floatmin())), 2.0)
        widened = false
        for (side, _) in proof
            moved = bound(stated, side) + side.sign * share * allowance(side)
            slack(region, side, moved) < 0 || continue
            bounds_of(region, side)[side.index] = moved
            widened = true
        end
        widened || break
        status = project_zero!(projector, 0.0)
        status == INFEASIBLE || break
    end
    if status == CONVERGED
        tighten_to_point!(projector, stated)
    else
        copyto!(region.lower, stated.lower)
        copyto!(region.upper, stated.upper)
    end
    return status
end

"""
Replace the region's widened bounds by the `stated` ones, moved only as far as `projector.y` needs.
Simple bounds must hold exactly, so the point first goes within them, and the others take up the
difference.
"""
function tighten_to_point!(projector::ActiveSet, stated::NamedTuple)
    (; region, y) = projector
    # The second round decides between simple bounds that conflict with each other.
    for bounds in (stated, (; region.lower, region.upper)), i in region.simple
        j, coefficient = bounded_variable(region, i)
        coefficient == 0 && continue
        y[j] = coefficient * clamp(coefficient * y[j], bounds.lower[i], bounds.upper[i])
    end
    for (i, value) in enumerate(multiply_rows!(projector.values, region, y))
        lower, upper = stated.lower[i], stated.upper[i]
        region.lower[i] = lower == upper ? value : min(lower, value)
        region.upper[i] = lower == upper ? value : max(upper, value)
    end
    region.relaxed = true
    return nothing
end
