"""
A point `y` of a region, where the constraints have their `values`.

Without a barrier it is the point nearest to zero. With one, it is strictly inside all constraints
but those that are `fixed`: the equalities, and the inequalities whose `largest_slack` leaves a
barrier no room. `plane` is a QR factorization of the normals of the fixed constraints, of which
those in `independent` suffice. `status` is `CONVERGED` if there is a point.
"""
Base.@kwdef mutable struct Centre
    const y::Vector{Float64}
    const values::Vector{Float64}
    const largest_slack::Vector{Float64} = zero(values)
    const fixed::Vector{Bool} = zeros(Bool, length(values))
    const independent::Vector{Int} = Int[]
    const plane::Basis = Basis()
    status::Status = STALLED
end

Centre(region::Region) = Centre(; y = zeros(variables(region)), values = zeros(length(region)))

"""
Find the point nearest to zero that is `margin` inside the bounds, as far as they leave room. Bounds
that conflict only by rounding are relaxed first.
"""
function find_centre!(centre::Centre, projector::ActiveSet, margin::Float64)
    for i in eachindex(centre.fixed)
        uncross!(projector.region, i) && continue
        fill!(projector.proof, 0)[i] = 1
        return centre.status = INFEASIBLE
    end
    status = find_point!(centre, projector, margin)
    if status == INFEASIBLE
        status = relax_bounds!(projector)
        if status == CONVERGED
            status = find_point!(centre, projector, margin)
        end
    end
    status == CONVERGED && find_fixed_constraints!(centre, projector, margin)
    return centre.status = status
end

function find_point!(centre::Centre, projector::ActiveSet, margin::Float64)
    y = centre.y
    status = project_zero!(projector, margin)
    copyto!(y, projector.y)
    copyto!(centre.largest_slack, projector.largest_slack)
    (margin == 0 || status == INFEASIBLE) && return status
    found = status == CONVERGED && is_inside(projector, y)
    found && magnitude(y) <= FARTHEST_CENTRE && return CONVERGED
    # Between nearly parallel sides a margin lies far away, where rounding hides a conflict. So the
    # point without a margin decides, and the centre lies a bounded distance from it.
    status = project_zero!(projector, 0.0)
    if found
        offset = combine!(y, y, -1.0, projector.y)
        combine!(y, projector.y, min(FARTHEST_CENTRE / magnitude(offset), 1.0), offset)
    else
        copyto!(y, projector.y)
    end
    return status
end

function find_fixed_constraints!(centre::Centre, projector::ActiveSet, margin::Float64)
    (; y, fixed, independent, plane) = centre
    region = projector.region
    multiply_rows!(centre.values, region, y)
    empty!(independent)
    empty!(plane)
    for (i, largest_slack) in enumerate(centre.largest_slack)
        fixed[i] = is_equality(region, i)
        if margin > 0 && largest_slack < Inf
            terms = row_size(region.G, i, y) + region.origin_terms[i]
            fixed[i] |= largest_slack <= THIN + 64 * rounding_error(region, i, terms, 0.0)
        end
        fixed[i] || continue
        normal!(projector.column, region, i)
        add_if_independent!(plane, projector) && push!(independent, i)
    end
    return nothing
end

"Aim inside constraint `i` by `margin`, or by as much as its width allows."
function set_margin!(projector::ActiveSet, i::Int, margin::Float64)
    (; lower, upper) = projector.region
    width = projector.largest_slack[i] = upper[i] - lower[i]
    kept = min(margin, width / (width <= THIN ? 2 : 4))
    projector.lower[i] = lower[i] + kept
    projector.upper[i] = max(upper[i] - kept, lower[i] + kept)
    return nothing
end

"Project zero on the region that is `margin` inside the bounds, and return the status."
function project_zero!(projector::ActiveSet, margin::Float64)
    fill!(restart!(projector).y, 0)
    foreach(i -> set_margin!(projector, i, margin), eachindex(projector.lower))
    status = project!(projector)
    status == STALLED && margin == 0 && is_hopelessly_far(projector) || return status
    store_multipliers!(projector.proof, projector)
    return INFEASIBLE
end

"No feasible point is nearer to zero than `projector.y`. Whether rounding swamps the bounds there."
function is_hopelessly_far(projector::ActiveSet)
    (; y, lower, upper) = projector
    largest(bounds) = maximum(x -> isfinite(x) ? abs(x) : 0.0, bounds)
    return magnitude(y) > HOPELESS_DISTANCE * max(largest(lower), largest(upper))
end
