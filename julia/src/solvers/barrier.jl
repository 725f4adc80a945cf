"""
A point strictly inside the limits, with the energy `f` there and its `gradient`. The slacks `s`
are moved along with `y` and not computed from it, so a tiny one keeps its relative accuracy.
"""
mutable struct Interior
    const y::Vector{Float64}
    const s::Vector{Float64}
    const gradient::Vector{Float64}
    f::Float64
end

Interior(n::Int, m::Int) = Interior(zeros(n), zeros(m), zeros(n), 0)

"""
The primal-dual form of Newton's method on `f(y) - τ Σᵢ log(hᵢ - Gᵢ y)`, with multipliers `λ`. All
but the energy is in Float64, since the barrier's curvature spans many decades.
"""
mutable struct Barrier{T, E <: Energy{T}} <: Solver{T}
    const constraints::FeasibleSet
    const τ::Float64
    const hessian::BarrierHessian{T, E}
    const system::LinearSystem{Float64}
    const room::Vector{Float64} # the slacks at the centre
    const λ::Vector{Float64}
    const residual::Vector{Float64}
    const step::Vector{Float64}
    const change::Vector{Float64} # of the slacks, along the step
    point::Interior
    trial::Interior
end

function Barrier(
    energy::Energy,
    workspace::Workspace,
    constraints::FeasibleSet,
    τ::Float64,
    system::LinearSystem{Float64},
)
    n, m = length(workspace.y), length(constraints.h)
    room = central_slacks(constraints, n)
    τ > 0 || throw(ArgumentError("the barrier must be positive"))
    reserve!(workspace, :slacks, m)
    hessian = BarrierHessian(energy, constraints.G, constraints.Q, system)
    return Barrier(
        constraints,
        τ,
        hessian,
        system,
        room,
        zeros(m),
        zeros(n),
        zeros(n),
        zeros(m),
        Interior(n, m),
        Interior(n, m),
    )
end

refresh!(barrier::Barrier) = refresh!(barrier.hessian.energy)

function visit!(point::Interior, barrier::Barrier)
    (; energy, input, output) = barrier.hessian
    point.f = evaluate!(output, energy, copyto!(input, point.y))
    copyto!(point.gradient, output)
    return point
end

"The energy plus the barrier of weight `t`."
merit(point::Interior, t::Float64) = point.f - t * sum(log, point.s; init = 0.0)

"Write the projected gradient of `merit` to `barrier.residual`, and return its length."
function residual!(barrier::Barrier, point::Interior, t::Float64)
    (; constraints, residual) = barrier
    checkpoint(length(constraints.G.values))
    copyto!(residual, point.gradient)
    foreach(i -> add_row!(residual, constraints.G, i, t / point.s[i]), eachindex(point.s))
    return magnitude(project!(residual, constraints.Q))
end

"""
Put `y` on the equalities, and draw it towards the centre until every slack exceeds `margin` times
the sizes in its sum. If it has to move, it keeps only `share` of the distance that would suffice.
"""
function retreat!(barrier::Barrier, margin::Float64, share::Float64)
    (; G, h, Q, centre) = barrier.constraints
    (; y, s) = barrier.point
    offset, kept = project!(combine!(barrier.step, y, -1.0, centre), Q), 1.0
    for (i, room) in enumerate(barrier.room)
        spare = room - margin * (row_size(G, i, centre) + abs(h[i]))
        needed = multiply_row(G, i, offset) + margin * row_size(G, i, offset)
        needed < spare || (kept = min(kept, share * max(spare, 0) / needed))
    end
    kept > 0 ? combine!(y, centre, kept, offset) : copyto!(y, centre)
    s .= h .- multiply_rows!(s, G, y)
    return nothing
end

"The longest step, up to 1, that leaves a hundredth of each entry of `x`."
function longest_step(x::Vector{Float64}, change::Vector{Float64})
    α = 1.0
    for i in eachindex(x)
        0.99 * x[i] < -α * change[i] && (α = -0.99 * x[i] / change[i])
    end
    return α
end

# The barrier's weight `t` is normally the program's own. If a step runs into the limits, it is
# raised once and then lowered again, since a path along them takes a step for each limit.
function minimise!(barrier::Barrier{T}, workspace::Workspace{T}, limits::Limits{T}) where {T}
    (; λ, step, change) = barrier
    τ, μ = barrier.τ, convexity(barrier.hessian.energy)
    copyto!(barrier.point.y, workspace.y)
    retreat!(barrier, 2 * eps(), 0.9)
    if !isfinite(visit!(barrier.point, barrier).f)
        copyto!(barrier.point.y, barrier.constraints.centre)
        copyto!(barrier.point.s, barrier.room)
        visit!(barrier.point, barrier)
    end
    λ .= τ ./ barrier.point.s
    t, raised, least, iterations, idle = τ, false, Inf, 0, 0
    while true
        point = barrier.point
        size = residual!(barrier, point, τ)
        status = newton_status(point.f, size / μ, limits.tol, idle)
        if status != MAX_ITER || iterations >= limits.max_iter
            return conclude!(barrier, workspace, iterations, status, size / μ)
        end
        iterations += 1
        t > τ && (size = residual!(barrier, point, t))
        barrier.hessian.curvature .= λ ./ point.s
        solve_scaled!(step, barrier.hessian, barrier.system, barrier.residual, min(1.0e-3, size))
        α = longest_step(point.s, multiply_rows!(change, barrier.constraints.G, step))
        if α < 0.3 && !raised
            reach = min(minimum(barrier.room), maximum(abs, step))
            wider = 0.1 * reach * maximum(abs, point.gradient)
            if wider > τ
                t, raised = wider, true
                point.y .= 0.9 .* point.y .+ 0.1 .* barrier.constraints.centre
                point.s .= 0.9 .* point.s .+ 0.1 .* barrier.room
                λ .= t ./ visit!(point, barrier).s
                continue
            end
        end
        change_multipliers!(barrier, t)
        before = merit(point, t)
        α = backtrack!(barrier, α, t, before, size)
        # Multipliers far from `t / s` would make the Hessian useless.
        λ .= clamp.(λ, 1.0e-10 * t ./ barrier.point.s, 1.0e10 * t ./ barrier.point.s)
        progress = size < 0.9 * least || merit(barrier.point, t) < before - rounding(T(before))
        idle, least = progress ? 0 : idle + 1, min(least, size)
        if t > τ && (α > 0.5 || idle > 0)
            t, idle, least = max(τ, t * (α > 0.9 ? 0.05 : 0.3)), 0, Inf
        end
    end
end

"Newton's step on `λ s = t`."
function change_multipliers!(barrier::Barrier, t::Float64)
    (; λ, change, point) = barrier
    Δ = barrier.hessian.curvature .= (t .- λ .* change) ./ point.s .- λ
    return combine!(λ, λ, longest_step(λ, Δ), Δ)
end

"Move against `barrier.step`, halving `α` until the merit falls below `value`. Returns `α`."
function backtrack!(
    barrier::Barrier{T},
    α::Float64,
    t::Float64,
    value::Float64,
    size::Float64,
) where {T}
    (; point, trial, step, change) = barrier
    decrease = inner(barrier.residual, step)
    for _ in 1:60
        combine!(trial.y, point.y, -α, step)
        combine!(trial.s, point.s, α, change)
        all(>(0), trial.s) || break
        found = merit(visit!(trial, barrier), t)
        if is_acceptable(
                () -> residual!(barrier, trial, t) / size,
                T(found),
                T(value),
                T(α * decrease),
            )
            barrier.point, barrier.trial = trial, point
            return α
        end
        α /= 2
    end
    visit!(point, barrier)
    return 0.0
end

function conclude!(
    barrier::Barrier{T},
    workspace::Workspace{T},
    iterations::Int,
    status::Status,
    bound::Float64,
) where {T}
    point = barrier.point
    objective = merit(point, barrier.τ)
    copyto!(workspace.saved, point.s)
    # The limits must hold after `y` is rounded to `T`, and in whatever order they are summed.
    retreat!(barrier, 2.0 * eps(T) + (length(point.y) + 4) * eps(), 1.0)
    copyto!(workspace.y, point.y)
    return Outcome{T}(objective, iterations, status, status == NON_FINITE ? Inf : bound)
end

function adjoint!(barrier::Barrier{T}, workspace::Workspace{T}, fresh::Bool) where {T}
    (; hessian, residual, step) = barrier
    fresh || evaluate!(hessian.output, hessian.energy, workspace.y)
    hessian.curvature .= barrier.τ ./ Float64.(workspace.saved).^2
    project!(copyto!(residual, workspace.dy), barrier.constraints.Q)
    solved = solve_scaled!(step, hessian, barrier.system, residual, fresh ? 1.0e-4 : eps(T)^0.75)
    pullback!(hessian.energy, workspace.y, copyto!(hessian.input, step))
    return solved
end
