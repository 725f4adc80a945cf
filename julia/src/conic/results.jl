# The results and the reverse pass of one sparse or conic sample, in the caller's units.

"A state has `y`, the multipliers, and the sizes from which the scaling began."
state_size(solver::ConicSolver) = 2 * length(solver.sizes) + length(solver.stated.lower)

"Write the polisher's point to `solution`."
function record!(solution::QuadraticSolution, sample::Int, solver::ConicSolver, status::Status)
    (; program, polisher) = solver
    (; x, z) = polisher.point
    n, m = length(x), solution.constraints
    state = view(solution.state, :, sample)
    solution.status[sample] = status
    solution.iterations[sample] = solver.iterations
    unit(j::Int) = variable_unit(program, j)
    if status == UNBOUNDED
        normalize!(map!(j -> solver.ray[j] * unit(j), view(solution.ray, :, sample), 1:n))
        solution.objective[sample] = -Inf
    end
    # A point that misses its constraints is of no use, however near the optimum.
    found = is_converged(status) || !is_certified(status) && is_nearly_feasible(solver)
    for j in 1:n
        solution.y[j, sample] = state[j] = found ? x[j] * unit(j) : NaN
    end
    λ = fill!(view(state, (n + 1):(n + m)), 0)
    copyto!(state, n + m + 1, solver.sizes, 1, n)
    found || status == INFEASIBLE || return nothing
    for (k, side) in enumerate(program.sides)
        λ[side.index] += z[k] * multiplier_unit(program, k)
    end
    found || return nothing
    solution.objective[sample] = (inner(x, polisher.curved) / 2 + inner(x, program.q)) /
        program.objective_scale
    solution.dual_residual[sample] = maximum(j -> abs(polisher.dual_residual[j]) / unit(j), 1:n) /
        program.objective_scale
    slacks = polisher.v .= polisher.point.s .+ polisher.primal_residual
    linear = linear_cones(program)
    violation = gap = 0.0
    for k in eachindex(linear)
        miss = linear.is_inequality[k] ? -slacks[k] : abs(slacks[k])
        violation = max(violation, miss / abs(bound_scale(program, k)))
        gap += abs(z[k] * slacks[k])
    end
    solution.primal_residual[sample] = violation
    solution.gap[sample] = gap / program.objective_scale
    return nothing
end

function is_nearly_feasible(solver::ConicSolver)
    isfinite(measure!(solver.polisher)) || return false
    return holds(scales -> is_feasible(solver, UNPOLISHED, scales), solver)
end

"Write the solution that `round_solution!` has found."
function record_rounded!(y::AbstractVector, solver::ConicSolver)
    return map!(j -> solver.narrow[j] * variable_unit(solver.program, j), y, eachindex(y))
end

"Solve the adjoint's equations at the solution of `sample`, and write their solution to `job`."
function adjoint!(job::QuadraticReversal, solver::ConicSolver, sample::Int)
    (; program, polisher) = solver
    (; kkt, point, v, Δs, Δz) = polisher
    state, cotangent = view(job.state, :, sample), view(job.dY, :, sample)
    n, m = length(point.x), size(job.ν, 1)
    λ = view(state, (n + 1):(n + m))
    use_sizes!(solver, view(state, (n + m + 1):length(state)))
    function load_point!()
        map!(j -> state[j] / variable_unit(program, j), point.x, 1:n)
        map!(k -> λ[program.sides[k].index] / multiplier_unit(program, k), point.z, eachindex(v))
        return excess_size(max_norm(point.x)), excess_size(max_norm(point.z))
    end
    resize_units!(program, load_point!()...)
    load_point!()
    slacks!(v, program, point.x, 1.0)
    linear = linear_cones(program)
    for (k, z) in enumerate(point.z)
        is_inactive = is_inequality(program, k) && z <= 0
        v[k] = is_inactive ? 1.0 : v[k] - z
    end
    guess_ratios!(last(program.cones), slacks!(Δs, program, point.x, 1.0))
    project!(polisher)

    set_forces!(kkt, 1.0, map!(j -> cotangent[j] * variable_unit(program, j), polisher.curved, 1:n))
    has_duals = length(cotangent) > n
    for (k, side) in enumerate(program.sides)
        Δz[k] = has_duals ? cotangent[n + side.index] * multiplier_unit(program, k) : 0.0
    end
    to_frame!(kkt.g, kkt, Δz)
    from_frame!(Δs, Δz, kkt, solve_consistent_part!(kkt).ν)
    for j in 1:n
        job.x[j, sample] = kkt.x[j] * variable_unit(program, j) * program.objective_scale
    end
    for (k, side) in enumerate(program.sides)
        i = side.index
        job.ν[i, sample] += Δz[k] * bound_scale(program, k)
        job.upper_shares[i, sample] = k in eachindex(linear) ? upper_share(λ[i]) : 0.0
    end
    return nothing
end
