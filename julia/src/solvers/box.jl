# A fast path for a barrier on simple bounds alone. Most samples then need one or two plain Newton
# steps, which cost far less than the bookkeeping of the interior-point method.

"""
    φ(y) = f(y) - τ Σ log s

An energy with the barrier of a `region` that has only simple bounds. It is `Inf` outside.
`evaluate!` leaves `∇φ` in `gradient`, the length of `∇f` in `force`, and the slack of each of the
`sides` in `s`.
"""
Base.@kwdef mutable struct BoxBarrier{T} <: Energy{T}
    const energy::OpaqueEnergy{T}
    const region::Region
    const τ::Float64
    const sides::Vector{Side} = Side[]
    const s::Vector{Float64} = Float64[]
    const gradient::Vector{Float64} = zeros(variables(region))
    force::Float64 = 0
end

convexity(box::BoxBarrier{T}) where {T} = T(convexity(box.energy))
pullback!(box::BoxBarrier, y::Vector, u::Vector) = pullback!(box.energy, y, u)

"The variable that `side` bounds, and the sign of the direction in which its slack falls."
function outward(region::Region, side::Side)
    j, coefficient = bounded_variable(region, side.index)
    return j, side.sign * coefficient
end

function slack_at(region::Region, side::Side, y::Vector)
    j, coefficient = bounded_variable(region, side.index)
    return slack(region, side, coefficient * y[j])
end

"Whether a slack is so large that its barrier is not stiff."
is_roomy(box::BoxBarrier, s::Float64) = s > sqrt(box.τ / STIFF)

"List the sample's sides, and move `y` inside those that it breaks. Returns whether all have room."
function enter!(y::Vector, box::BoxBarrier)
    (; region, sides) = box
    empty!(sides)
    for i in 1:length(region), side in (Side(i, 1), Side(i, -1))
        s = slack_at(region, side, y)
        s >= DISTANT_BOUND && continue
        push!(sides, side)
        if s <= 0
            j, sign = outward(region, side)
            y[j] += sign * (s - min(START_MARGIN, (region.upper[i] - region.lower[i]) / 4))
        end
    end
    resize!(box.s, length(sides))
    return all(side -> is_roomy(box, slack_at(region, side, y)), sides)
end

function evaluate!(g::Vector{T}, box::BoxBarrier{T}, y::Vector{T}) where {T}
    (; region, τ, sides, s, gradient) = box
    map!(side -> slack_at(region, side, y), s, sides)
    all(>(0), s) || return T(Inf)
    f = evaluate!(gradient, box.energy, y)
    box.force = magnitude(gradient)
    for (k, side) in enumerate(sides)
        j, sign = outward(region, side)
        gradient[j] += sign * τ / s[k]
    end
    copyto!(g, gradient)
    return T(f + τ * log_barrier(s))
end

"""
Each side adds the curvature `τ / (s s⁺)` in place of `τ / s²`, where `s⁺` is the slack at which its
variable would come to rest alone. That is the secant of the barrier's gradient from `s` to `s⁺`, so
a step neither overshoots a distant bound nor creeps away from a near one. At the minimiser `s⁺ = s`.
"""
function hessian!(H::Matrix{T}, box::BoxBarrier{T}) where {T}
    (; region, τ, sides, s, gradient) = box
    own = renew_hessian!(box.energy).hessian
    copyto!(H, own)
    for (k, side) in enumerate(sides)
        j, sign = outward(region, side)
        resting = resting_slack(s[k], sign * gradient[j] - τ / s[k], Float64(own[j, j]), τ)
        H[j, j] += sign^2 * τ / (s[k] * resting)
    end
    return H
end

"The slack `s - d` at the minimiser `d` of `slope d + curvature d² / 2 - τ log(s - d)`."
function resting_slack(s::Float64, slope::Float64, curvature::Float64, τ::Float64)
    b = curvature * s + slope
    root = sqrt(b^2 + 4 * curvature * τ)
    return b > 0 ? (b + root) / (2 * curvature) : 2τ / (root - b)
end

"""
Tries Newton's method on the `BoxBarrier`. A sample that has too little room, or that does not
converge in a few steps, goes on with the `general` solver. Both save the same state.
"""
mutable struct BoxSolver{T} <: Solver{T}
    const general::ConstrainedSolver{T}
    const region::Region
    const newton::Newton{T, BoxBarrier{T}}
    was_fast::Bool # whether Newton's method solved the last sample
end

const MOST_BOX_STEPS = 12

"Whether a `BoxSolver` can stand in front of `solver`."
function suits_box(solver::ConstrainedSolver)
    (; τ, region, system, nonlinear) = solver
    is_box = length(region.simple) == length(region) && isempty(nonlinear)
    return is_box && τ > 0 && system.solver isa CholeskySystem
end

function BoxSolver(general::ConstrainedSolver{T}) where {T}
    (; energy, region, τ) = general
    n = variables(region)
    newton = Newton(BoxBarrier{T}(; energy, region, τ), CholeskySystem{T}(n), n)
    return BoxSolver{T}(general, region, newton, false)
end

refresh!(solver::BoxSolver) = refresh!(solver.general)

function minimise!(solver::BoxSolver{T}, workspace::Workspace{T}, stopping::Stopping{T}) where {T}
    (; general, newton) = solver
    (; tol, max_iter) = stopping
    box, y = newton.energy, workspace.y
    solver.was_fast = false
    start = copyto!(newton.trial, y)
    enter!(start, box) || return minimise!(general, workspace, stopping)
    copyto!(y, start)

    # Half of the tolerance is left for the errors of rounding.
    few_steps = Stopping{T}(tol / 2, min(MOST_BOX_STEPS, max_iter ÷ 3))
    (; objective, iterations, status, error_bound) = newton_steps!(newton, y, few_steps)
    error_bound += rounding_distance(box, y)
    if status == CONVERGED && error_bound <= tol && all(s -> is_roomy(box, s), box.s)
        solver.was_fast = true
        save_solution!(workspace, general, box)
        return Outcome{T}(objective, iterations, status, error_bound)
    end
    rest = minimise!(general, workspace, Stopping{T}(tol, max_iter - iterations))
    return Outcome{T}(rest.objective, iterations + rest.iterations, rest.status, rest.error_bound)
end

"Newton's method with a new factor at every step, since the barrier's curvature changes quickly."
function newton_steps!(newton::Newton{T}, y::Vector{T}, stopping::Stopping{T}) where {T}
    f = evaluate!(newton.gradient, newton.energy, y)
    start = Progress(f, magnitude(newton.gradient) / convexity(newton.energy))
    return drive(start, stopping) do progress
        newton.reusable = false
        step!(newton, y, progress, stopping)
    end
end

"How far the rounding of the bounds and of the gradient can move the minimiser."
function rounding_distance(box::BoxBarrier{T}, y::Vector{T}) where {T}
    μ = convexity(box.energy)
    size = Float64(magnitude(y))
    curvature = sum(s -> box.τ / s^2, box.s; init = 0.0)
    bound_error = eps() * (size + maximum(box.region.origin_terms; init = 0.0))
    return eps(T) * (size + box.force / μ) + bound_error * sqrt(curvature / μ)
end

"Save the slacks and multipliers as the `general` solver would, whose adjoint can thus read them."
function save_solution!(workspace::Workspace, general::ConstrainedSolver, box::BoxBarrier)
    clear_solution!(general.linear)
    fill!(general.multipliers, 0)
    for (side, s) in zip(box.sides, box.s)
        record_slack!(general.linear, side, s)
        general.multipliers[side.index] += side.sign * box.τ / s
    end
    return save!(workspace, general)
end

function adjoint!(solver::BoxSolver{T}, workspace::Workspace{T}, training::Bool) where {T}
    training && solver.was_fast || return adjoint!(solver.general, workspace, training)
    solver.newton.reusable = false
    return adjoint!(solver.newton, workspace, training)
end

function store_constraint_gradients!(gradients, solver::BoxSolver, y::Vector, sample::Int)
    return store_constraint_gradients!(gradients, solver.general, y, sample)
end
