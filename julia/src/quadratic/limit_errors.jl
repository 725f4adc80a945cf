# How far the limits of one row of `solve_qp` may give way, so that rounding alone empties no region.

"""
Limits that were computed, as by eliminating variables, carry the rounding of numbers much larger than
themselves. So each may also be off by this share of the largest one that shares variables with it.
"""
const INHERITED_ERROR = 128 * eps()

"The error that each row of the region inherits. It is measured in the units of the matrices."
function inherited_errors(solver::QuadraticSolver)
    (; G, lower, upper) = solver.candidate.region
    labels, sizes = linked_variables(G), solver.shared_units ./ solver.units
    label_of(i::Int) = row_label(G, i, labels)
    largest = zeros(length(labels))
    for i in eachindex(lower)
        forced = max(lower[i], -upper[i])
        label_of(i) > 0 && isfinite(forced) || continue
        largest[label_of(i)] = max(largest[label_of(i)], forced / row_size(G, i, sizes))
    end
    return map(eachindex(lower)) do i
        label_of(i) > 0 ? INHERITED_ERROR * largest[label_of(i)] * row_size(G, i, sizes) : 0.0
    end
end

"Find the centre of the row's region, whose limits may give way within their errors."
function locate!(solver::QuadraticSolver)
    (; program, candidate, constrained) = solver
    (; region, errors) = candidate
    region.changed || return solver
    inherited = inherited_errors(solver)
    region.lower_error .= limit_error.(program.lower, errors.lower) ./ region.lengths .+ inherited
    region.upper_error .= limit_error.(program.upper, errors.upper) ./ region.lengths .+ inherited
    region.matrix_error = errors.A
    # Many limits that are only rounding would make the search wander. A bound must hold as stated.
    for limits in (region.lower, region.upper), i in eachindex(inherited)
        0 < abs(limits[i]) <= inherited[i] && !is_bound(region, i) || continue
        limits[i] = 0
        region.moved = true
    end
    locate!(constrained)
    region.moved && list_equalities!(candidate)
    return solver
end

"Whether each limit that has given way is still within rounding of the stated one, at the point `y`."
function moves_are_rounding(solver::QuadraticSolver, y::Vector{Float64})
    (; program, constrained) = solver
    (; region, errors) = solver.candidate
    region.moved || return true
    relative = max(errors.A, errors.lower, errors.upper)
    for i in 1:length(region), side in (Side(i, 1), Side(i, -1))
        stated = limit(program, side) / region.lengths[i]
        isfinite(stated) || continue
        terms = row_size(region.G, i, y) + row_size(region.G, i, constrained.centre.y)
        allowed = 4 * (region.lower_error[i] + region.upper_error[i] + relative * terms)
        side.sign * (limit(region, side) - stated) <= allowed + ACCEPTED * terms || return false
    end
    return true
end
