"""
The primal-dual interior-point method on `f(y) + τ barrier(y)`, over the solver's constraint blocks.
It starts inside the region, and its line search uses that function as the merit.

The barrier's weight `t` is normally the program's own `τ`. But with a small weight, a path along
the boundary takes a step for each constraint on the way. So if a step runs into the boundary, `t`
is raised once, and then lowered again by Mehrotra's predictor and corrector.
"""
Base.@kwdef mutable struct InteriorPoint <: ConstrainedMethod
    t::Float64 = 0
    was_raised::Bool = false
    step_length::Float64 = 0    # of the last step, or 0 if there was none at this weight
    reusable::Bool = false      # whether the KKT system's factor serves another step
    renews_hessian::Bool = true # whether the next factor needs the energy's Hessian anew
end

# These were chosen for the least work on random dense constraints and on simplices, of 10 to 50
# outputs.
const BLOCKED_STEP = 0.5 # a step that the boundary cuts to less than this raises the weight,
const RAISED_SHARE = 0.2 # to this share of the decrease along it, over the root of the degree,
const RECENTRING = 0.03 # from a point that has moved by this share towards the centre
const FAST_CONTRACTION = 0.05 # a factor is kept while each step shrinks the error bound to this share
const HESSIAN_ERROR = 0.09 # the Hessian is kept while it predicts the gradient's change this well

"The energy plus the barrier of weight `t`."
merit(point::Point, t::Float64) = point.f + t * point.barrier

function start!(method::InteriorPoint, solver::ConstrainedSolver)
    (; τ, point) = solver
    start_inside!(solver)
    each_block(block -> centre!(block, τ), solver)
    method.t = τ
    # From a cold start, a gradient step shows for less work whether the boundary is in the way.
    if degree(solver) > 0 && point.y == solver.centre.y
        stationarity!(solver, point)
        gradient_direction!(solver)
        method.t = raised_weight(solver)
        each_block(block -> centre!(block, method.t), solver)
    end
    method.was_raised = method.t > τ
    method.step_length = 0
    method.reusable = false
    method.renews_hessian = true
    return Progress(merit(point, τ), measure!(solver))
end

function step!(method::InteriorPoint, solver::ConstrainedSolver{T}, progress::Progress) where {T}
    (; τ, kkt) = solver
    error_bound = progress.error_bound
    if !method.reusable
        clear_curvature!(kkt)
        each_block(block -> linearise!(kkt, block), solver)
        method.renews_hessian && renew_hessian!(solver.energy)
        factorise!(solver.system, kkt)
    end
    kkt.accuracy = min(1.0e-3, error_bound)
    newton_direction!(solver, τ, 0.0)
    if !method.was_raised && raise_weight!(method, solver)
        return after_step(progress, merit(solver.point, τ), measure!(solver), true)
    end

    longest = longest_step(solver)
    lowered = lower_weight!(method, solver, longest, progress.idle > 0)
    t = method.t
    if t > τ || longest < 1 || (!method.reusable && error_bound > 1.0e-3)
        correct_direction!(solver, t, t > τ ? 1.0 : longest)
    end
    before = merit(solver.point, t)
    move_along!(method, solver, error_bound)

    new_bound = measure!(solver)
    method.reusable = t == τ &&
        method.step_length == 1 &&
        new_bound <= FAST_CONTRACTION * error_bound
    descended = lowered || has_fallen(T, before, merit(solver.point, t))
    return after_step(progress, merit(solver.point, τ), new_bound, descended)
end

function finish!(::InteriorPoint, solver::ConstrainedSolver)
    linear = solver.linear
    record_fixed!(linear)
    for (side, s) in zip(linear.sides, linear.s)
        record_slack!(linear, side, s)
    end
    return nothing
end

"Draw `solver.point` towards the centre until it is strictly inside all blocks and has a finite merit."
function start_inside!(solver::ConstrainedSolver)
    (; centre, point) = solver
    each_block(block -> start!(block, centre.values), solver)
    offset = fill!(solver.kkt.x, 0)
    if !iszero(point.y)
        view(offset, eachindex(point.y)) .= point.y .- centre.y
    end
    remainder!(offset, centre.plane)
    copyto!(point.y, centre.y)
    follow_direction!(solver)
    distance = reduce_blocks(step_to_boundary, min, solver)
    move_point!(point, solver, centre.y, distance > 1 ? 1.0 : 0.9 * distance)
    isfinite(merit(point, 1.0)) || move_point!(point, solver, centre.y, 0.0)
    return nothing
end

"Give the blocks the direction `kkt.x`, which is not the solution of the KKT equations."
function follow_direction!(solver::ConstrainedSolver)
    (; x, change) = solver.kkt
    multiply_rows!(change, solver.region, x)
    return each_block(block -> set_direction!(block, change), solver)
end

"Put `point` at `from + α kkt.x`, with the blocks' slacks, and evaluate it if that is inside."
function move_point!(point::Point, solver::ConstrainedSolver, from::Vector{Float64}, α::Float64)
    α > 0 ? combine!(point.y, from, α, solver.kkt.x) : copyto!(point.y, from)
    point.barrier = reduce_blocks(block -> move_slacks!(block, α > 0 ? α : 0.0), +, solver)
    point.f = point.barrier < Inf ? evaluate!(point.gradient, solver.energy, point.y) : Inf
    return point
end

"""
Collect the blocks' multipliers, choose those of the fixed constraints by least squares, and return
the length of `∇f + G'λ`. That vector is left in `solver.residual`.
"""
function stationarity!(solver::ConstrainedSolver, point::Point)
    (; multipliers, centre) = solver
    # Starting from their last values keeps the fixed constraints' part of the residual small.
    multipliers .*= centre.fixed
    each_block(block -> add_multipliers!(multipliers, block), solver)
    size = remainder!(residual!(solver, point), centre.plane)
    for (i, change) in zip(centre.independent, solve_upper!(centre.plane.along, centre.plane))
        multipliers[i] -= change
    end
    return size
end

"The error bound at `point`, for the barrier of weight `t`."
function barrier_bound!(solver::ConstrainedSolver, point::Point, t::Float64)
    gap = reduce_blocks(block -> centrality(block, t), +, solver)
    return distance_bound(solver, stationarity!(solver, point), gap)
end

"Set the gradient and the drift of the KKT equations at the present point, and return its error bound."
function measure!(solver::ConstrainedSolver)
    (; point, kkt) = solver
    error_bound = barrier_bound!(solver, point, solver.τ)
    copyto!(kkt.gradient, solver.residual)
    values = multiply_rows!(solver.values, solver.region, point.y)
    measure_drift!(kkt, solver.linear, values, magnitude(point.y))
    return error_bound
end

"Newton's direction towards `λ s = t`, less a `share` of the last direction's second-order term."
function newton_direction!(solver::ConstrainedSolver, t::Float64, share::Float64)
    (; kkt) = solver
    fill!(kkt.force, 0)
    each_block(block -> aim!(kkt, block, t, share), solver)
    solve_kkt!(kkt, solver.system)
    return each_block(block -> set_direction!(block, kkt.change), solver)
end

"Mehrotra's corrector. It is dropped unless it descends enough."
function correct_direction!(solver::ConstrainedSolver, t::Float64, share::Float64)
    # Corrected steps that descend ever less can come to rest short of the minimiser.
    enough = t == solver.τ ? min(merit_slope(solver, t), 0) / 10 : 0.0
    newton_direction!(solver, t, share)
    merit_slope(solver, t) < enough || newton_direction!(solver, t, 0.0)
    return nothing
end

"The direction of steepest descent, scaled to reach the minimiser of the energy's quadratic model."
function gradient_direction!(solver::ConstrainedSolver)
    x = copyto!(solver.kkt.x, solver.residual)
    product = hessian_product!(solver.trial.gradient, solver.energy, x)
    x .*= -inner(x, x) / inner(product, x)
    return follow_direction!(solver)
end

degree(solver::ConstrainedSolver) = reduce_blocks(degree, +, solver)

longest_step(solver::ConstrainedSolver) = damped_step(reduce_blocks(step_to_boundary, min, solver))

"The slope along the direction of the merit of weight `t`."
function merit_slope(solver::ConstrainedSolver, t::Float64)
    return inner(solver.point.gradient, solver.kkt.x) + t * reduce_blocks(barrier_slope, +, solver)
end

"The weight that suits the present direction. It is `τ` unless the boundary blocks the way."
function raised_weight(solver::ConstrainedSolver)
    τ = solver.τ
    longest = longest_step(solver)
    longest < BLOCKED_STEP || return τ
    t = -RAISED_SHARE * longest * merit_slope(solver, τ) / sqrt(degree(solver))
    return t > τ ? t : τ
end

"Raise the weight if the direction calls for it, from a point nearer the centre. Returns whether it did."
function raise_weight!(method::InteriorPoint, solver::ConstrainedSolver)
    (; point, centre) = solver
    method.t = raised_weight(solver)
    method.t > solver.τ || return false
    if point.y != centre.y
        view(solver.kkt.x, eachindex(point.y)) .= centre.y .- point.y
        follow_direction!(solver)
        move_point!(point, solver, point.y, RECENTRING)
    end
    each_block(block -> centre!(block, method.t), solver)
    method.was_raised = true
    method.step_length = 0
    method.reusable = method.renews_hessian = false
    return true
end

"""
Lower a raised weight by Mehrotra's rule: the more the `longest` step would reduce `λ's`, the lower.
After a short step the weight stays, unless the method is `idle`. Returns whether the rule was
applied.
"""
function lower_weight!(method::InteriorPoint, solver::ConstrainedSolver, longest::Real, idle::Bool)
    (; t, step_length) = method
    t > solver.τ && (step_length > 0.5 || step_length == 0 || idle) || return false
    now, after = reduce_blocks(block -> complementarity(block, longest), .+, solver)
    aimed = now / degree(solver) * (after / now)^3
    method.t = max(solver.τ, min(aimed, idle ? t / 3 : t))
    return true
end

"The line search on the merit, from a point with the given error bound."
function move_along!(method::InteriorPoint, solver::ConstrainedSolver{T}, error_bound) where {T}
    (; point, trial, kkt, multipliers) = solver
    t = method.t
    longest = longest_step(solver)
    decrease = max(-merit_slope(solver, t), 0)
    # Mending the drift changes the energy by the multipliers' work.
    work = sum(i -> abs(multipliers[i] * kkt.drift[i]), eachindex(multipliers); init = 0.0)
    highest = merit(point, t) + 2 * work
    function shrinkage()
        each_block(block -> move_multipliers!(block, t), solver)
        return barrier_bound!(solver, trial, t) / error_bound
    end
    α = method.step_length = backtrack(longest) do α
        value = merit(move_point!(trial, solver, point.y, α), t)
        is_acceptable(shrinkage, T(value), T(highest), T(α * decrease))
    end
    if α > 0
        each_block(block -> move_multipliers!(block, t), solver)
        method.renews_hessian = α < longest || is_hessian_outdated(solver, α)
        accept_trial!(solver)
    else
        move_point!(point, solver, point.y, 0.0)
        each_block(block -> centre!(block, t), solver)
        method.renews_hessian = true
    end
    return nothing
end

"Whether a step of length `α`, to the trial point, changed the gradient by much other than `α H x`."
function is_hessian_outdated(solver::ConstrainedSolver, α::Float64)
    (; point, trial, kkt) = solver
    # By the KKT equations, this is `-H x`.
    opposite = add_rows!(copyto!(solver.residual, kkt.gradient), solver.region, kkt.ν)
    missed = predicted = 0.0
    @inbounds @simd for j in eachindex(point.gradient)
        missed += (trial.gradient[j] - point.gradient[j] + α * opposite[j])^2
        predicted += (α * opposite[j])^2
    end
    return !(missed <= HESSIAN_ERROR^2 * predicted)
end
