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
    is_sound = is_certified(status) && !has_visible_residual(solver, status)
    is_sound && !wants_polishing(solver, status) && return status

    first_sizes = copy(solver.sizes)
    other_sizes = first_sizes == own_sizes!(solver) ? solver.ones : solver.own_sizes
    if other_sizes != first_sizes && use_sizes!(solver, other_sizes)
        second = solve_scaled!(solver)
        # Scales that are far from the variables' own can let a vast point pass for a solution.
        distance = maximum(relative_sizes(solver.polisher.point.x, Scales(solver)))
        may_be_vast = other_sizes === solver.ones && is_converged(second) && !is_converged(status)
        is_better = is_sound ? is_converged(second) && solver.is_polished : is_certified(second)
        is_better && !(may_be_vast && distance > HOPELESS_DISTANCE) && return second
    end
    use_sizes!(solver, first_sizes)
    if !is_certified(status)
        solver.method.conflict = max(constraint_error(solver.errors), AIMED_ERROR)
    end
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

"Up to this many variables and sides, an exact result is worth solving twice more."
const MOST_REPOLISHED = 2000

"Whether a small program without cones has only an interior point, whose multipliers are inexact."
function wants_polishing(solver::ConicSolver, status::Status)
    program = solver.program
    is_small = length(program.q) + length(program.h) <= MOST_REPOLISHED
    return is_converged(status) && !solver.is_polished && is_linear(program) && is_small
end

is_certified(status::Status) = is_converged(status) || status in (INFEASIBLE, UNBOUNDED)

"Whether one constraint's own bounds leave it no value. Its multiplier is then the proof."
function has_crossed_bounds!(solver::ConicSolver)
    for k in eachindex(linear_cones(solver.program))
        weight = crossing_weight(solver, solver.program.sides[k])
        weight == 0 && continue
        fill!(solver.polisher.point.z, 0)[k] = weight
        return true
    end
    return false
end

"The multiplier with which `side` alone proves that there is no point, or else zero."
function crossing_weight(solver::ConicSolver, side::Side)
    (; stated, errors) = solver
    lower, upper = stated.lower[side.index], stated.upper[side.index]
    lower <= 0 <= upper && return 0.0
    lower_error, upper_error = bound_error(lower, errors.lower), bound_error(upper, errors.upper)
    lower - upper <= lower_error + upper_error || return 1.0
    # A row of zeros has the value zero. An equality has only its upper side.
    iszero(view(stated.A.values, entries(stated.A, side.index))) || return 0.0
    side.sign > 0 && upper < -upper_error && return 1.0
    lower > lower_error && (side.sign < 0 || lower >= upper) && return -side.sign
    return 0.0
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
    solver.is_polished = false
    status = next_verdict!(solver)
    solver.iterations += method.iterations + polisher.iterations
    return status
end

function next_verdict!(solver::ConicSolver)
    (; method, polisher) = solver
    target = is_linear(solver.program) ? FIRST_POLISH.linear : FIRST_POLISH.conic
    refutation_target = FIRST_POLISH.refutation
    polished_error = Inf
    while true
        status = advance!(method, target, refutation_target)
        refutation_error = min(method.proof_error, method.ray_error)
        is_exhausted = min(method.solution_error, refutation_error) <= LAST_POLISH
        is_last = is_exhausted || status in (STALLED, MAX_ITER)
        has_better_point = method.best_error < min(polished_error, FIRST_POLISH.conic)
        if status == CONVERGED || is_last && has_better_point
            polished_error = method.best_error
            if polish!(polisher, method.best, method.δ) && is_optimal(solver, POLISHED)
                solver.is_polished = true
                return is_degenerate(solver) ? DEGENERATE : CONVERGED
            end
            target = max(POLISH_INTERVAL * polished_error, LAST_POLISH)
        end
        is_last && is_unpolished_solution(solver) && return DEGENERATE
        if refutation_error <= (is_last ? 1.0 : refutation_target)
            verdict = refute_by_point!(solver)
            verdict == STALLED || return verdict
            refutation_target = max(POLISH_INTERVAL * refutation_error, LAST_POLISH)
        end
        if status === nothing || is_last
            verdict = refute_by_null_space!(solver)
            verdict == STALLED || return verdict
            method.lagging = -LAGGING_STEPS.later
        end
        if is_last
            take_best_point!(solver)
            return status == MAX_ITER ? MAX_ITER : STALLED
        end
    end
end

"Put the method's best point in the polisher, without the multipliers that are only a trace."
function take_best_point!(solver::ConicSolver)
    (; method, polisher, program) = solver
    (; s, z) = copy_scaled!(polisher.point, method.best, 1.0)
    polisher.τ = 1
    faint = AIMED_ERROR * max_norm(z)
    for k in eachindex(linear_cones(program))
        z[k] = s[k] > abs(z[k]) && abs(z[k]) <= faint ? 0.0 : z[k]
    end
    return solver
end

"Whether the method's best point will do as it is."
function is_unpolished_solution(solver::ConicSolver)
    solver.method.best_error <= FIRST_POLISH.linear || return false
    return is_optimal(take_best_point!(solver), UNPOLISHED)
end

"Whether the polished point has no unique derivative."
function is_degenerate(solver::ConicSolver)
    polisher = solver.polisher
    size = min(max_norm(polisher.point.x), 1.0)
    return polisher.margin <= 10 * AIMED_ERROR * size || was_singular(polisher)
end
