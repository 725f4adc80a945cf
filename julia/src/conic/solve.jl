# One sparse or conic sample: the interior-point method, polished as soon as that succeeds.

"""
Solve the sample that is loaded, and leave the result in the polisher's point. The first attempt
nearly always succeeds. The next uses the other scales: the variables' own, or those of the
matrices. The last allows for the errors of the caller's numbers from the start.
"""
function solve_sample!(solver::ConicSolver)
    solver.iterations = 0
    solver.method.conflict = 0
    has_crossed_bounds!(solver) && return INFEASIBLE
    status = solve_scaled!(solver)
    is_certified(status) && !has_visible_residual(solver, status) && return status

    first_sizes = copy(solver.sizes)
    other_sizes = first_sizes == own_sizes!(solver) ? solver.ones : solver.own_sizes
    if other_sizes != first_sizes && use_sizes!(solver, other_sizes)
        second = solve_scaled!(solver)
        # Scales that are far from the variables' own can let a vast point pass for a solution.
        distance = maximum(relative_sizes(solver.polisher.point.x, Scales(solver)))
        may_be_vast = other_sizes === solver.ones && is_converged(second) && !is_converged(status)
        is_certified(second) && !(may_be_vast && distance > HOPELESS_DISTANCE) && return second
    end
    use_sizes!(solver, first_sizes)
    solver.method.conflict = is_certified(status) ?
        0 :
        max(constraint_error(solver.errors), AIMED_ERROR)
    return solve_scaled!(solver)
end

"""
Whether a solution in the variables' own scales has a dual residual that is large in the caller's.
Bounds that are only rounding can make a variable seem too small to matter.
"""
function has_visible_residual(solver::ConicSolver, status::Status)
    is_converged(status) && solver.sizes != solver.ones || return false
    in_units(v::Vector{Float64}) = max_norm(v ./ solver.program.column_scales)
    return in_units(solver.polisher.dual_residual) > UNPOLISHED_ERROR * in_units(solver.dual_terms)
end

is_certified(status::Status) = is_converged(status) || status in (INFEASIBLE, UNBOUNDED)

"Whether one constraint's own bounds leave it no value. Its multiplier is then the proof."
function has_crossed_bounds!(solver::ConicSolver)
    (; program, stated, errors) = solver
    for k in eachindex(linear_cones(program))
        i = program.sides[k].index
        lower, upper = stated.lower[i], stated.upper[i]
        lower < upper && continue
        allowed = bound_error(lower, errors.lower) + bound_error(upper, errors.upper)
        lower - upper <= allowed && continue
        fill!(solver.polisher.point.z, 0)[k] = 1
        return true
    end
    return false
end

function solve_scaled!(solver::ConicSolver)
    status = follow_path!(solver)
    status == UNBOUNDED || return status
    # A ray proves nothing unless there is a point to start from.
    (; program, polisher) = solver
    copyto!(solver.ray, polisher.point.x)
    fill!(load_vectors!(program, solver.stated).q, 0)
    program.curvature = 0
    status = follow_path!(solver)
    return is_converged(status) ? UNBOUNDED : status
end

"Run the interior-point method until a verdict is certified, or it can go no further."
function follow_path!(solver::ConicSolver)
    (; method, polisher) = solver
    start!(method)
    polisher.iterations = 0
    status = next_verdict!(solver)
    solver.iterations += method.iterations + polisher.iterations
    return status
end

function next_verdict!(solver::ConicSolver)
    (; method, polisher) = solver
    target = FIRST_POLISH[is_linear(solver.program) ? :linear : :conic]
    refutation_target = FIRST_POLISH.refutation
    polished_error = Inf
    while true
        status = advance!(method, target, refutation_target)
        refutation_error = min(method.proof_error, method.ray_error)
        is_last = !is_certified(status) ||
            min(method.solution_error, refutation_error) <= LAST_POLISH
        if status == CONVERGED ||
                is_last && method.best_error < min(polished_error, FIRST_POLISH.conic)
            polished_error = method.best_error
            if polish!(polisher, method.best, method.δ) && is_optimal(solver, POLISHED)
                return is_degenerate(solver) ? DEGENERATE : CONVERGED
            end
            target = max(POLISH_INTERVAL * polished_error, LAST_POLISH)
        end
        if refutation_error <= (is_last ? 1.0 : refutation_target)
            polish!(polisher, method.point, REGULARISATION, 0.0)
            (refuted = refutation(solver)) == STALLED || return refuted
            copy_scaled!(polisher.point, method.point, 1.0)
            (refuted = refutation(solver)) == STALLED || return refuted
            refutation_target = max(POLISH_INTERVAL * refutation_error, LAST_POLISH)
        end
        if status == DEGENERATE || is_last
            (refuted = refute_by_residuals!(solver)) == STALLED || return refuted
            method.lagging = -10
        end
        is_last || continue
        is_unpolished_solution(solver) && return DEGENERATE
        return status == MAX_ITER ? MAX_ITER : STALLED
    end
end

"""
Singular equations leave the part of each residual that no step can remove. That of the dual one is
a ray, and that of the primal one is a proof of infeasibility. The last step may be either too, up to its sign. Returns
the first `refutation` that one of these gives.
"""
function refute_by_residuals!(solver::ConicSolver)
    (; method, polisher, program) = solver
    start = method.direction
    for (x, z) in (
            (copy(start.x), 0.0),
            (-start.x, 0.0),
            (0.0, copy(start.z)),
            (0.0, -start.z),
            (-method.dual_residual, 0.0),
            (0.0, method.primal_residual),
        )
        slacks!(start.s, program, start.x .= x, 0.0)
        start.z .= z
        iszero(start.x) && iszero(start.z) && continue
        polish!(polisher, start, REGULARISATION, 0.0)
        (refuted = refutation(solver)) == STALLED || return refuted
    end
    return STALLED
end

"Put the method's best point in the polisher, and return whether that will do as it is."
function is_unpolished_solution(solver::ConicSolver)
    (; method, polisher, program) = solver
    (; s, z) = copy_scaled!(polisher.point, method.best, 1.0)
    polisher.τ = 1
    faint = AIMED_ERROR * max_norm(z)
    for k in eachindex(linear_cones(program))
        z[k] = s[k] > abs(z[k]) && abs(z[k]) <= faint ? 0.0 : z[k]
    end
    return method.best_error <= FIRST_POLISH.linear && is_optimal(solver, UNPOLISHED)
end

"`INFEASIBLE` or `UNBOUNDED` if the polisher's point is a proof or a ray, and otherwise `STALLED`."
function refutation(solver::ConicSolver)
    (; x, z) = solver.polisher.point
    # The part of the point that tends to zero is only rounding.
    least = AIMED_ERROR / ACCEPTED_ERROR * max(max_norm(x), max_norm(z))
    max_norm(z) > least && proves_infeasible(solver) && return INFEASIBLE
    return max_norm(x) > least && is_ray(solver) ? UNBOUNDED : STALLED
end

"Whether the polished point has no unique derivative."
function is_degenerate(solver::ConicSolver)
    polisher = solver.polisher
    size = min(max_norm(polisher.point.x), 1.0)
    return polisher.margin <= 10 * AIMED_ERROR * size || was_singular(polisher)
end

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
    for round in 1:MOST_TIGHTENINGS
        stated_bounds = bounds ./ program.point_size
        round_within_bounds!(solver, stated_bounds)
        tighten!(solver, stated_bounds, round > 2) || return true
        start = copy_scaled!(solver.method.best, polisher.point, 1.0)
        is_solved = polish!(polisher, start, REGULARISATION) && measure!(polisher) <= ACCEPTED_ERROR
        is_solved || is_converged(follow_path!(solver)) || return false
        magnitude(x .* program.point_size .- solution) <= MOST_INWARD_MOVE * magnitude(solution) ||
            return false
    end
    return false
end

const MOST_TIGHTENINGS = 5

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
Tighten each inequality and cone that `solver.narrow` breaks under the bounds `h`, and with `all`
every other one too. Returns whether any was broken.
"""
function tighten!(solver::ConicSolver, h::Vector{Float64}, all::Bool)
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
    program.h .= ifelse.(is_broken .| all, h .- margins .* centre, program.h)
    return true
end
