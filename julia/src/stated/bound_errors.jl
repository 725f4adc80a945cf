# How far the bounds of one sample of `solve_qp` may be relaxed, so that rounding alone empties no
# region.

"""
Bounds that were computed, as by eliminating variables, carry the rounding of numbers much larger
than themselves. So each inherits an error from the largest one in its connected component, measured
in the units of the matrices.
"""
function inherited_errors(solver::QuadraticSolver)
    (; G, lower, upper) = solver.candidate.region
    labels = connected_components(G)
    units = solver.shared_units ./ solver.units
    components = [component_of(G, i, labels) for i in eachindex(lower)]
    sizes = [row_size(G, i, units) for i in eachindex(lower)]
    largest = zeros(length(labels))
    for (i, label) in enumerate(components)
        forced = max(lower[i], -upper[i])
        if label > 0 && isfinite(forced)
            largest[label] = max(largest[label], forced / sizes[i])
        end
    end
    inherited(label::Int, size::Float64) = label > 0 ? INHERITED_ERROR * largest[label] * size : 0.0
    return inherited.(components, sizes)
end

"Find the centre of the region, whose bounds may be relaxed within their errors. Returns its status."
function find_centre!(solver::QuadraticSolver)
    (; program, candidate, constrained) = solver
    (; region, errors) = candidate
    region.changed || return constrained.centre.status
    inherited = inherited_errors(solver)
    region.lower_error .= bound_error.(program.lower, errors.lower) ./ region.lengths .+ inherited
    region.upper_error .= bound_error.(program.upper, errors.upper) ./ region.lengths .+ inherited
    region.matrix_error = errors.A
    # Many bounds that are only rounding would make the method wander. A simple one must hold as
    # stated.
    for bounds in (region.lower, region.upper), i in eachindex(inherited)
        if 0 < abs(bounds[i]) <= inherited[i] && !is_simple(region, i)
            bounds[i] = 0
            region.relaxed = true
        end
    end
    status = find_centre!(constrained)
    region.relaxed && list_equalities!(candidate)
    return status
end

"Whether each relaxed bound is still within rounding of the stated one, at the point `y`."
function is_relaxed_by_rounding(solver::QuadraticSolver, y::Vector{Float64})
    (; program, constrained) = solver
    (; region, errors) = solver.candidate
    region.relaxed || return true
    relative = max(errors.A, errors.lower, errors.upper)
    for i in 1:length(region), side in (Side(i, 1), Side(i, -1))
        stated = bound(program, side) / region.lengths[i]
        isfinite(stated) || continue
        terms = row_size(region.G, i, y) + row_size(region.G, i, constrained.centre.y)
        allowed = 4 * (region.lower_error[i] + region.upper_error[i] + relative * terms)
        slack(region, side, stated) <= allowed + ACCEPTED_ERROR * terms || return false
    end
    return true
end
