"""
Sequential quadratic programming, which meets linear constraints exactly. Each step goes to the
minimiser on the region of the energy's quadratic model. That is the projection of the model's free
minimiser in the metric of the Hessian, which the `ActiveSet` finds, starting from its last working
set.
"""
mutable struct SequentialQP <: ConstrainedMethod
    reusable::Bool # whether the Hessian's factor serves another step
end

SequentialQP() = SequentialQP(false)

function start!(method::SequentialQP, solver::ConstrainedSolver)
    (; energy, projector, centre, point) = solver
    copyto!(restart!(projector).y, point.y)
    # The centre is the projection of zero.
    is_warm = !iszero(point.y) && project!(projector) == CONVERGED
    point.f = is_warm ? evaluate!(point.gradient, energy, copyto!(point.y, projector.y)) : NaN
    if !isfinite(point.f)
        point.f = evaluate!(point.gradient, energy, copyto!(point.y, centre.y))
    end
    restart!(projector, solver.system.metric)
    clear_curvature!(solver.kkt)
    method.reusable = false
    return Progress(point.f, active_set_bound!(solver, point))
end

function step!(method::SequentialQP, solver::ConstrainedSolver{T}, progress::Progress) where {T}
    (; projector, system, multipliers) = solver
    if !method.reusable
        renew_hessian!(solver.energy)
        factorise!(system, solver.kkt)
        change_metric!(projector, system.metric)
    end
    store_multipliers!(multipliers, projector)
    start_at_minimiser!(projector, solver.point.y, residual!(solver, solver.point))
    found = project!(projector) == CONVERGED
    found || restart!(projector, system.metric)
    store_multipliers!(multipliers, projector)
    found && move_towards_projection!(solver, progress.error_bound)

    f = solver.point.f
    error_bound = active_set_bound!(solver, solver.point)
    method.reusable = error_bound <= CONTRACTION * progress.error_bound
    return after_step(progress, f, error_bound, has_fallen(T, progress.objective, f))
end

"The error bound at `point`, with the multipliers of the working set."
function active_set_bound!(solver::ConstrainedSolver, point::Point)
    (; projector, region) = solver
    values = multiply_rows!(solver.values, region, point.y)
    errors = fill!(solver.linear.errors, 0)
    gap = 0.0
    for (side, λ) in zip(projector.working, projector.λ)
        s = slack(region, side, values[side.index])
        if s <= rough_tolerance(projector, side) || is_equality(region, side.index)
            errors[side.index] = abs(s)
        else
            gap += λ * s
        end
    end
    return distance_bound(solver, padded_length(residual!(solver, point)), gap)
end

"The line search from `solver.point`, whose error bound is given, towards the projector's point."
function move_towards_projection!(solver::ConstrainedSolver{T}, error_bound::Float64) where {T}
    (; energy, projector, point, trial) = solver
    step = combine!(solver.system.x, projector.y, -1.0, point.y)
    decrease = max(-inner(point.gradient, step), 0)
    # Within rounding of a bound, a move across it changes the energy by the multiplier's work.
    work(side::Side) = abs(solver.multipliers[side.index]) * rough_tolerance(projector, side)
    highest = point.f + 2 * sum(work, projector.working; init = 0.0)
    shrinkage() = active_set_bound!(solver, trial) / error_bound
    accepted = backtrack(1.0) do α
        α == 1 ? copyto!(trial.y, projector.y) : combine!(trial.y, point.y, α, step)
        trial.f = evaluate!(trial.gradient, energy, trial.y)
        is_acceptable(shrinkage, T(trial.f), T(highest), T(α * decrease))
    end
    accepted > 0 ? accept_trial!(solver) : evaluate!(point.gradient, energy, point.y)
    return nothing
end

"Record the equalities and the working sides as active, but for those that the others imply."
function finish!(::SequentialQP, solver::ConstrainedSolver)
    (; region, projector, centre, linear) = solver
    plane = centre.plane
    equalities = plane.count
    record_fixed!(linear)
    for side in projector.working
        centre.fixed[side.index] && continue
        # The working sides are independent of each other, but perhaps not of all the equalities.
        if equalities > 0
            normal!(projector.column, region, side.index)
            add_if_independent!(plane, projector) || continue
        end
        record_slack!(linear, side, 0.0)
    end
    foreach(k -> deleteat!(plane, k), plane.count:-1:(equalities + 1))
    return nothing
end
