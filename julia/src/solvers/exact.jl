"""
Newton's method with each step confined to the region: it goes to the minimiser there of the energy's
quadratic model, which is the nearest point to the free minimiser in the metric of the Hessian.
"""
function solve_exactly!(solver::ConstrainedSolver{T}, limits::Limits{T}) where {T}
    (; near, centre, saddle) = solver
    point = solver.point
    copyto!(restart!(near).y, point.y)
    inside = !iszero(point.y) && approach!(near) == CONVERGED
    point.f = inside ? evaluate!(point.gradient, saddle, copyto!(point.y, near.y)) : NaN
    isfinite(point.f) || (point.f = evaluate!(point.gradient, saddle, copyto!(point.y, centre.y)))
    restart!(near, saddle.metric)
    fill!(saddle.curvature, 0)
    bound = least = exact_bound!(solver, point)
    iterations, idle, reusable = 0, 0, false
    while true
        point = solver.point
        status = stopping_status(point.f, bound, limits, idle)
        if status != MAX_ITER || iterations >= limits.max_iter
            hold_active!(solver)
            return Outcome{Float64}(point.f, iterations, status, bound)
        end
        iterations += 1
        reusable || (factorise!(saddle, true); renew!(near, saddle.metric))
        copyto!(near.y, point.y)
        solve_lower!(
            copyto!(near.column, residual!(gather_multipliers!(solver), point)),
            near.metric,
        )
        move!(near, -1.0)
        found, before = approach!(near) == CONVERGED, bound
        found || restart!(near, saddle.metric)
        gather_multipliers!(solver)
        found && backtrack_exactly!(solver, before)
        bound = exact_bound!(solver, solver.point)
        reusable = bound <= CONTRACTION * before
        idle = bound < 0.9 * least || solver.point.f < point.f - rounding(T(point.f)) ? 0 : idle + 1
        least = min(least, bound)
    end
end

function gather_multipliers!(solver::ConstrainedSolver)
    fill!(solver.multipliers, 0)
    for (side, λ) in zip(solver.near.working, solver.near.λ)
        solver.multipliers[side.row] = side.sign * λ
    end
    return solver
end

function exact_bound!(solver::ConstrainedSolver, point::Point)
    (; near, region, doubtful) = solver
    gap, values = 0.0, multiply_rows!(solver.pull, region, point.y)
    fill!(doubtful, 0)
    for (side, λ) in zip(near.working, near.λ)
        slack = side.sign * (limit(region, side) - values[side.row])
        if slack <= rough_tolerance(near, side) || is_equality(region, side.row)
            doubtful[side.row] = abs(slack)
        else
            gap += λ * slack
        end
    end
    return distance_bound(solver, padded_length(residual!(solver, point)), gap)
end

"Move towards `solver.near.y`, halving the step until the energy falls."
function backtrack_exactly!(solver::ConstrainedSolver{T}, bound::Float64) where {T}
    (; point, trial, saddle) = solver
    step = combine!(saddle.x, solver.near.y, -1.0, point.y)
    decrease, α = max(-inner(point.gradient, step), 0), 1.0
    # Within rounding of a limit, a move across it changes the energy by the multiplier's work.
    allowed = 2 *
        sum(
            side -> abs(solver.multipliers[side.row]) * rough_tolerance(solver.near, side),
            solver.near.working;
            init = 0.0,
        )
    for _ in 1:60
        α == 1 ? copyto!(trial.y, solver.near.y) : combine!(trial.y, point.y, α, step)
        trial.f = evaluate!(trial.gradient, saddle, trial.y)
        if is_acceptable(
                () -> exact_bound!(solver, trial) / bound,
                T(trial.f),
                T(point.f + allowed),
                T(α * decrease),
            )
            solver.point, solver.trial = trial, point
            return nothing
        end
        α /= 2
    end
    evaluate!(point.gradient, saddle, point.y)
    return nothing
end

"Mark the equalities and the working sides as held, but for those that the others imply."
function hold_active!(solver::ConstrainedSolver)
    (; region, near, centre, above, below) = solver
    (; column, r), plane = near, centre.plane
    count = plane.count
    foreach(i -> above[i] = below[i] = 0, centre.independent)
    for side in near.working
        centre.held[side.row] && continue
        if count > 0
            left = remainder!(normal!(column, region, side.row), plane)
            is_dependent!(r, plane, left) && continue
            push!(plane, column, left)
        end
        (side.sign > 0 ? above : below)[side.row] = 0
    end
    foreach(k -> deleteat!(plane, k), plane.count:-1:(count + 1))
    return nothing
end
