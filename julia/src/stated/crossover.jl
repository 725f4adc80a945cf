# The method for any small or dense convex program, linear ones included. The interior-point method
# suggests which constraints are active, and the minimiser under those is then found exactly, in
# their null space. Where the suggestion is not quite right, primal active-set steps finish the work.
# With few variables those steps are first tried alone.

"Up to this many variables, active-set steps alone are quicker than the interior-point method."
const FEW_FOR_EXCHANGES = 16

"""
    solve_by_crossover!(solver) -> Status

A point is `CONVERGED` once its error in norm is small and it `is_optimal`. `INFEASIBLE` leaves its
proof in `candidate.λ`, and `UNBOUNDED` its ray in `candidate.step`.
"""
function solve_by_crossover!(solver::QuadraticSolver)
    candidate = solver.candidate
    projector = solver.constrained.projector
    y = fill!(clear_active!(candidate).y, 0)
    status = find_centre!(solver)
    if status != CONVERGED
        status == INFEASIBLE && store_proof!(candidate.λ, projector)
        y[1] = NaN
        return status
    end
    if variables(candidate.region) <= FEW_FOR_EXCHANGES
        status = exchange_from_centre!(solver, 4 * variables(candidate.region))
        status == CONVERGED && return status
        clear_active!(candidate)
    end
    method = start_interior_point!(solver)
    target = has_objective(method.program) ? FIRST_POLISH.linear : 0.0
    status = STALLED
    while target > 0 && status != CONVERGED
        is_near = advance!(method, target) == CONVERGED
        method.best_error <= FIRST_POLISH.linear || break
        target = is_near && target > LAST_POLISH ? POLISH_INTERVAL * method.solution_error : 0.0
        take_active_set!(solver, method)
        status = exchange_constraints!(solver, 2)
    end
    candidate.iterations += method.iterations
    # The method leaves multipliers on constraints that depend on others too.
    candidate.degenerate |= count(!iszero, candidate.sides) > length(solver.space.active)
    status == CONVERGED && return status
    # A ray, or a program that defeats the interior-point method, is followed from the centre.
    return exchange_from_centre!(solver, 20 + 10 * (length(y) + length(candidate.λ)))
end

function exchange_from_centre!(solver::QuadraticSolver, rounds::Int)
    candidate = solver.candidate
    copyto!(clear_active!(candidate).y, solver.constrained.centre.y)
    candidate.largest_norm = 0
    set_active!(solver.space, candidate.equalities)
    return exchange_constraints!(solver, rounds)
end

"Load the scaled sample, with any bounds that were relaxed, into the solver's `Embedding`."
function start_interior_point!(solver::QuadraticSolver)
    (; region, objective) = solver.candidate
    n = variables(region)
    sides = list_sides!(solver.sides, region.lower, region.upper, 0)
    columns = objective.is_diagonal ? 1 : n
    if solver.method === nothing ||
            solver.method.program.sides != sides ||
            length(solver.P.values) != n * columns
        solver.P = sparse_pattern(
            j -> objective.is_diagonal ? ((j - 1):(j - 1)) : (0:(n - 1)),
            n,
            n,
        )
        program = ConicProgram(solver.P, region.G, sides, NO_CONES)
        solver.method = Embedding(NormalFactor, program)
    end
    (; P, method) = solver
    method::Embedding
    for j in 1:n, k in entries(P, j)
        P.values[k] = objective.P[P.indices[k] + 1, j]
    end
    stated = SparseProgram(P, objective.q[1:n], region.G, region.lower, region.upper)
    load_matrices!(method.program, stated, own_sizes!(solver) ./ solver.units)
    load_vectors!(load_rows!(method.kkt).program, stated)
    return start!(method)
end

"Move to the method's best point, and make active each side whose multiplier there exceeds its slack."
function take_active_set!(solver::QuadraticSolver, method::Embedding)
    (; candidate, space) = solver
    (; program, best) = method
    linear = linear_cones(program)
    clear_active!(candidate)
    foreach(j -> candidate.y[j] = best.x[j] * variable_unit(program, j), eachindex(best.x))
    candidate.largest_norm = padded_length(solver.constrained.centre.y) +
        program.point_size * method.best_error
    # The null space keeps the first of several constraints that depend on each other.
    active = filter(k -> !linear.is_absent[k] && best.s[k] <= abs(best.z[k]), eachindex(linear))
    sort!(active; by = k -> linear.is_inequality[k] ? -best.z[k] : -Inf, alg = InsertionSort)
    indices = empty!(space.indices)
    for k in active
        side = program.sides[k]
        side.index in indices && continue
        activate_side!(candidate, side)
        candidate.λ[side.index] = best.z[k] * multiplier_unit(program, k)
        push!(indices, side.index)
    end
    return set_active!(space, indices)
end

"""
The primal active-set method, for at most this many `rounds`. Each goes to the minimiser under the
active constraints, and then releases one whose multiplier has the wrong sign.
"""
function exchange_constraints!(solver::QuadraticSolver, rounds::Int)
    (; candidate, space) = solver
    (; region, λ, sides) = candidate
    least_value = Inf
    for _ in 1:rounds
        descend!(solver) || return UNBOUNDED
        error = normwise_error!(candidate, space)
        value = candidate.value
        isfinite(value) || return NON_FINITE
        is_idle = !(value < least_value - AIMED_ERROR * abs(value))
        least_value = min(least_value, value)
        error <= (is_idle ? ACCEPTED_ERROR : AIMED_ERROR) && is_optimal(solver) && return CONVERGED

        find_multipliers!(fill!(λ, 0), space, gradient!(candidate))
        noise = AIMED_ERROR / 4 * gradient_scale(candidate)
        pull(i::Int) = is_equality(region, i) ? 0.0 : -sides[i] * λ[i]
        wrong = filter(i -> pull(i) > noise, space.active)
        isempty(wrong) && is_idle && return STALLED
        isempty(wrong) && continue
        # At a degenerate vertex, Bland's rule of the least index prevents cycling.
        released = is_idle ? minimum(wrong) : argmax(pull, wrong)
        kept = filter!(!=(released), copy!(space.indices, space.active))
        for i in eachindex(sides)
            sides[i] = i in kept || is_equality(region, i) ? sides[i] : 0.0
        end
        fill!(λ, 0)
        set_active!(space, kept)
    end
    return MAX_ITER
end

"""
Go to the minimiser under the active constraints, and add each constraint that blocks the way.
Returns `false` if the objective falls for ever.
"""
function descend!(solver::QuadraticSolver)
    (; candidate, space) = solver
    (; y, residual, step, λ) = candidate
    while true
        checkpoint()
        candidate.iterations += 1
        conjugate!(space)
        # The second step mends the rounding of the first.
        blocked = any(1:2) do _
            meet_targets!(y, space, candidate.targets)
            descent!(step, space, gradient!(candidate))
            advance!(solver, 1.0) < 1
        end
        blocked && continue
        space.flat == 0 && return true
        find_multipliers!(λ, space, gradient!(candidate))
        noise = AIMED_ERROR / 4 * gradient_scale(candidate)
        foreach(i -> λ[i] = 0, space.active)
        descent!(step, space, residual, 1:space.flat)
        step ./= max(padded_length(step), floatmin())
        slope = -padded_inner(step, residual)
        slope > noise || return true
        advance!(solver, Inf) == Inf && return slope <= slope_error(candidate, step)
    end
end

"Move along `candidate.step`, by `most` or up to a constraint, which becomes active. Returns how far."
function advance!(solver::QuadraticSolver, most::Float64)
    (; candidate, space) = solver
    (; region, y, step, sides, values) = candidate
    multiply_rows!(values, region, y)
    changes = multiply_rows!(solver.constrained.values, region, step)
    least_change = most == Inf ? PARALLEL : 0.0
    while true
        α, blocking = most, NO_SIDE
        for (i, change) in enumerate(changes)
            sides[i] == 0 && abs(change) > least_change || continue
            side = Side(i, sign(change))
            distance = max((bound(region, side) - values[i]) / change, 0)
            if distance < α
                α, blocking = distance, side
            end
        end
        if blocking == NO_SIDE || add_active!(space, blocking.index)
            α < Inf && combine!(y, y, α, step)
            blocking == NO_SIDE || activate_side!(candidate, blocking)
            return α
        end
        # The active constraints already fix the value of this one.
        changes[blocking.index] = 0
    end
end
