# What the two constrained methods share: the verdict on a row's region, the error bound, the rounding
# of the result, and the adjoint.

"A point with the energy `f` there and its `gradient`. The barrier keeps slacks `s`, and their `logs`."
mutable struct Point
    const y::Vector{Float64}
    const gradient::Vector{Float64}
    const s::Vector{Float64}
    f::Float64
    logs::Float64
end

Point(n::Int) = Point(zeros(n), zeros(n), [], 0, 0)

"""
Minimises an energy on each row's region, with a barrier of weight `τ`, or exactly if that is zero.
All but the energy is in Float64, since the curvatures span many decades.

A method leaves its result in `point`, and for each row of the region its multiplier, the slacks
`above` and `below` that the derivative sees, and by how much the row's value is `doubtful`. A slack is
zero where the row is held, and infinite where that side does nothing.
"""
mutable struct ConstrainedSolver{T} <: Solver{T}
    const τ::Float64
    const region::Region
    const near::Nearest
    const centre::Centre
    const saddle::Saddle{T}
    const multipliers::Vector{Float64}
    const above::Vector{Float64}
    const below::Vector{Float64}
    const doubtful::Vector{Float64}
    const pull::Vector{Float64}
    const drift::Vector{Float64}
    const residual::Vector{Float64}
    const tight::Vector{Int}
    const sides::Vector{Side}
    const duals::NTuple{5, Vector{Float64}}
    point::Point
    trial::Point
end

function ConstrainedSolver(
    energy::Energy,
    workspace::Workspace,
    set::FeasibleSet,
    τ::Float64,
    system::LinearSystem{Float64},
)
    τ >= 0 || throw(ArgumentError("the barrier must not be negative"))
    n, m = length(workspace.y), length(set.lower)
    foreach(name -> reserve!(workspace, name, m), (:multipliers, :above, :below))
    region = Region(set, n)
    return ConstrainedSolver(
        τ,
        region,
        Nearest(region),
        Centre(n, m),
        Saddle(energy, region, system),
        (zeros(m) for _ in 1:6)...,
        zeros(padded(Float64, n)),
        Int[],
        Side[],
        ntuple(_ -> Float64[], 5),
        Point(n),
        Point(n),
    )
end

refresh!(solver::ConstrainedSolver) = (ask(ask_refresh, solver.saddle); nothing)

# How far inside the limits the barrier starts, for outputs of about unit size.
const START_MARGIN = 0.3

"Find the centre of the region, unless that is the last row's."
function locate!(solver::ConstrainedSolver)
    (; τ, region, near, centre) = solver
    region.changed && locate!(centre, near, τ > 0 ? START_MARGIN : 0.0)
    region.changed = false
    return solver
end

function minimise!(
    solver::ConstrainedSolver{T},
    workspace::Workspace{T},
    limits::Limits{T},
) where {T}
    (; τ, near, centre, multipliers, above, below) = locate!(solver)
    foreach(vector -> fill!(vector, Inf), (above, below))
    centre.status == CONVERGED || return give_up!(solver, workspace, centre.status)
    foreach(vector -> fill!(vector, 0), (multipliers, solver.doubtful))
    all(isfinite, workspace.y) ? copyto!(solver.point.y, workspace.y) : fill!(solver.point.y, 0)
    (; objective, iterations, status, error_bound) = τ > 0 ?
        follow_barrier!(solver, limits) :
        solve_exactly!(solver, limits)
    round_inside!(workspace.y, solver.point.y, near, centre) ||
        round_inside!(workspace.y, centre.y, near, centre) ||
        return give_up!(solver, workspace, status == NON_FINITE ? status : STALLED)
    error_bound += rounding_error(solver, workspace.y)
    status == CONVERGED && !(error_bound <= limits.tol) && (status = STALLED)
    save!(workspace, solver)
    return Outcome{T}(objective, iterations, status, status == NON_FINITE ? Inf : error_bound)
end

"Return no point. For an empty region the multipliers are the proof."
function give_up!(solver::ConstrainedSolver{T}, workspace::Workspace{T}, status::Status) where {T}
    status == INFEASIBLE ?
        copy_proof!(solver.multipliers, solver.near) :
        fill!(solver.multipliers, 0)
    save!(workspace, solver)
    fill!(workspace.y, NaN)
    return Outcome{T}(NaN, 0, status, Inf)
end

"The weights under which the limits in conflict cancel, with the largest 1 and the faint ones 0."
function copy_proof!(weights::Vector{Float64}, near::Nearest)
    weights .= near.weights ./ max(maximum(abs, near.weights; init = 0.0), floatmin())
    return replace!(weight -> abs(weight) > FAINT_WEIGHT ? weight : 0.0, weights)
end

function save!(workspace::Workspace, solver::ConstrainedSolver)
    m = length(solver.region)
    for i in 1:m
        workspace.saved[i] = solver.multipliers[i] / solver.region.lengths[i]
        workspace.saved[m + i], workspace.saved[2m + i] = solver.above[i], solver.below[i]
    end
    return nothing
end

"`∇f + G'λ` at `point`, in `solver.residual`."
function residual!(solver::ConstrainedSolver, point::Point)
    return add_rows!(
        copyto!(fill!(solver.residual, 0), point.gradient),
        solver.region,
        solver.multipliers,
    )
end

"""
A bound `e` on the distance to the minimiser, from `μ e² ≤ e ‖∇f + G'λ‖ + gap`, where
`gap = Σ (√(λ s) - √τ)²` over the sides.
"""
function distance_bound(solver::ConstrainedSolver, size::Float64, gap::Float64)
    μ = solver.saddle.μ
    return (size + hypot(size, 2 * sqrt(μ * gap))) / (2μ)
end

"Part of the tolerance is left for `rounding_error`."
stopping_status(f::Float64, bound::Float64, limits::Limits, idle::Int) = newton_status(
    f,
    2 * bound,
    limits.tol,
    idle,
)

curvature(solver::ConstrainedSolver, slack::Float64) = slack == 0 ? Inf : solver.τ / slack^2

curvature(solver::ConstrainedSolver, i::Int) = curvature(solver, solver.above[i]) +
    curvature(solver, solver.below[i])

"What rounding adds to the distance from `out` to the minimiser."
function rounding_error(solver::ConstrainedSolver{T}, out::Vector{T}) where {T}
    (; region, centre, point, doubtful, tight) = solver
    μ, y, size = solver.saddle.μ, point.y, magnitude(point.y)
    values = multiply_rows!(solver.pull, region, y)
    copy!(tight, centre.independent)
    for (i, value) in enumerate(values)
        slack = min(value - region.lower[i], region.upper[i] - value)
        is_tight = curvature(solver, i) > STIFF || slack <= 4 * rounding(region, i, size, value)
        centre.held[i] || is_tight || continue
        doubtful[i] += eps() * (row_size(region.G, i, y) + abs(value))
        centre.held[i] && (doubtful[i] += is_equality(region, i) ? -slack : centre.reach[i])
        centre.held[i] || push!(tight, i)
    end
    shift, yielding = magnified(solver.near, tight, doubtful), 0.0
    for i in eachindex(values)
        D = curvature(solver, i)
        D <= STIFF && (yielding += D * (doubtful[i] + eps() * size + shift)^2 / 4)
    end
    forces = eps(T) * magnitude(point.gradient) + 2 * eps() * sum(abs, solver.multipliers)
    moved = sqrt(sum(j -> (out[j] - y[j])^2, eachindex(y)))
    return moved + eps(T) * size + 2 * shift + sqrt(yielding / μ) + forces / μ
end

"""
Solves the derivative of the conditions of optimality. In training an exact solution lets go of a
limit that the loss pulls away from, or else nothing would ever move it off.
"""
function adjoint!(solver::ConstrainedSolver{T}, workspace::Workspace{T}, fresh::Bool) where {T}
    (; region, saddle, multipliers, above, below, pull, drift, point) = solver
    m, saved = length(region), workspace.saved
    isnan(workspace.y[1]) && (fill!(saddle.ν, 0); return true)
    for i in 1:m
        multipliers[i], above[i], below[i] = saved[i], saved[m + i], saved[2m + i]
        saddle.curvature[i] = curvature(solver, i)
    end
    fresh || (copyto!(saddle.input, workspace.y); ask(ask_value, saddle))
    dy, accuracy = copyto!(point.gradient, workspace.dy), fresh ? 1.0e-4 : Float64(eps(T))^0.75
    foreach(vector -> fill!(vector, 0), (pull, drift))
    solved = factorise!(saddle, true) & solve_saddle!(saddle, dy, pull, drift, accuracy)
    is_wrong(i) = above[i] != below[i] && (above[i] == 0 ? saddle.ν[i] > 0 : saddle.ν[i] < 0)
    if fresh && solver.τ == 0 && any(is_wrong, saddle.stiff)
        foreach(i -> is_wrong(i) && (saddle.curvature[i] = 0), saddle.stiff)
        solved = factorise!(saddle, false) & solve_saddle!(saddle, dy, pull, drift, accuracy)
    end
    copyto!(saddle.output, workspace.y)
    copyto!(saddle.input, saddle.x)
    ask(ask_pullback, saddle)
    return solved
end

"The share of the derivative in the limits of row `i` that falls on the upper one."
function upper_share(solver::ConstrainedSolver, i::Int)
    above, below = solver.above[i], solver.below[i]
    return above == below ? 0.5 : 1 / (1 + (above / below)^2)
end

"After `adjoint!`, write the gradients of the limits and coefficients of `row` that are wanted."
function store_limits!(d_limits::RowLimits, solver::ConstrainedSolver, y::Vector, row::Int)
    (; region, multipliers) = solver
    (; set, lengths), (; x, ν) = region, solver.saddle
    (isempty(d_limits) || isnan(y[1])) && return nothing
    for i in eachindex(ν)
        share = upper_share(solver, i)
        isempty(d_limits.upper) || (d_limits.upper[i, row] = share * ν[i] / lengths[i])
        isempty(d_limits.lower) || (d_limits.lower[i, row] = (1 - share) * ν[i] / lengths[i])
    end
    for place in axes(d_limits.coefficients, 1)
        k = set.varying[place]
        i, j = searchsortedlast(set.A.offsets, k), set.A.indices[k + 1] + 1
        d_limits.coefficients[place, row] = -multipliers[i] * x[j] -
            ν[i] / lengths[i] * (y[j] + set.origin[j])
    end
    return nothing
end

store_limits!(::RowLimits, ::Solver, ::Vector, ::Int) = nothing
