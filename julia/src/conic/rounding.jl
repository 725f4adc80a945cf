# Rounding the solution of a sparse or conic sample into its region.

const MOST_TIGHTENINGS = 5

"""
Round the solution to Float32, into `solver.narrow`, so that it still meets its inequalities and
cones wherever they leave room. Each one that rounding breaks is tightened by what rounding can
take, and the program is solved again. Returns whether that succeeded, at a point close by.
"""
function round_solution!(solver::ConicSolver)
    (; program, polisher) = solver
    x = polisher.point.x
    # Solving again may change the units.
    solution, bounds = x .* program.point_size, program.h .* program.point_size
    for attempt in 1:MOST_TIGHTENINGS
        stated_bounds = bounds ./ program.point_size
        meet_simple_bounds!(solver)
        round_within_bounds!(solver, stated_bounds)
        tighten!(solver, stated_bounds, attempt > 2) || return true
        start = copy_scaled!(solver.method.best, polisher.point, 1.0)
        is_solved = polish!(polisher, start, REGULARISATION) && measure!(polisher) <= ACCEPTED_ERROR
        is_solved || is_converged(follow_path!(solver)) || return false
        magnitude(x .* program.point_size .- solution) <= MOST_INWARD_MOVE * magnitude(solution) ||
            return false
    end
    return false
end

"Round the polisher's `x` to Float32 in the caller's units, towards the inside of its simple bounds."
function round_within_bounds!(solver::ConicSolver, h::Vector{Float64})
    (; program, narrow) = solver
    x, linear = solver.polisher.point.x, linear_cones(program)
    unit(j::Int) = variable_unit(program, j)
    map!(j -> Float32(x[j] * unit(j)) / unit(j), narrow, eachindex(x))
    each_simple_bound(solver) do k, j, coefficient
        if linear.is_inequality[k] && coefficient * narrow[j] > h[k]
            narrow[j] = nextfloat(Float32(narrow[j] * unit(j)), coefficient > 0 ? -1 : 1) / unit(j)
        end
    end
    return narrow
end

"""
Tighten each inequality and cone that `solver.narrow` breaks under the bounds `h`, or with
`tightens_all` every one. Returns whether any was broken.
"""
function tighten!(solver::ConicSolver, h::Vector{Float64}, tightens_all::Bool)
    (; program, narrow) = solver
    linear = linear_cones(program)
    slacks = h .- multiply_rows!(zero(h), program.G, narrow)
    inside, outside, centre = zero(h), zero(h), zero(h)
    each_block(block -> project!(inside, outside, solver.method.kkt.r, block, slacks), program)
    each_block(block -> start!(centre, inside, block, zero(h)), program)
    is_broken = share_largest!(outside .= abs.(outside), program) .> 0
    view(is_broken, eachindex(linear)) .&= linear.is_inequality
    is_broken[solver.simple] .= false
    any(is_broken) || return false
    margins = value_terms!(solver.primal_terms, program, narrow) .* eps(Float32)
    margins[solver.simple] .= 0
    each_block(program) do block
        each_cone(range -> view(margins, range) .*= 2 * sqrt(length(range)), block)
    end
    program.h .= ifelse.(is_broken .| tightens_all, h .- margins .* centre, program.h)
    return true
end
