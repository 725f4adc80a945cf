# What the linear and the quadratic program share. Both minimise over the envelope of the planes
# `Aᵢ y + zᵢ` by a dual method: solve on a few constraints, then bring in the most violated one.
# They work in Float64 whatever the data's precision, because ties must be decided consistently.

"""
The planes of one sample, lowered so that the highest `z` is zero. `sizes` are the 1-norms of the
rows of `A`. The first `count` entries of `active` name the constraints that hold with equality.
"""
Base.@kwdef mutable struct Planes{T}
    const parameter::Parameter{T}
    const A::Matrix{Float64}
    const sizes::Vector{Float64}
    const z::Vector{Float64} = zeros(size(A, 1))
    const y::Vector{Float64} = zeros(size(A, 2))
    const heights::Vector{Float64} = zero(z)
    const eligible::Vector{Bool} = fill(true, length(sizes))
    const active::Vector{Int} = zeros(Int, length(y) + 1)
    const weights::Vector{Float64} = zeros(length(active))
    count::Int = 0
    offset::Float64 = 0
end

function Planes(workspace::Workspace{T}) where {T}
    m, n = workspace.terms, length(workspace.y)
    reserve!(workspace, :active, n + 1)
    reserve!(workspace, :weights, n + 1)
    A = zeros(padded(Float64, m), n)
    return Planes{T}(; parameter = parameter(workspace, :A, m, n), A, sizes = zeros(m))
end

function copy_slopes!(planes::Planes)
    (; A, sizes) = planes
    fill!(sizes, 0)
    for j in axes(A, 2), i in eachindex(sizes)
        A[i, j] = planes.parameter.value[i, j]
        sizes[i] += abs(A[i, j])
    end
    return nothing
end

heights!(planes::Planes) = affine!(planes.heights, planes.z, planes.A, planes.y)

"The plane that is highest at `y`."
function highest!(planes::Planes)
    heights = heights!(planes)
    best = 1
    for i in eachindex(planes.sizes)
        best = heights[i] > heights[best] ? i : best
    end
    return best
end

is_active(planes::Planes, index::Int) = index in view(planes.active, 1:planes.count)

"""
A dual active-set method, with a field `planes`. Each defines:

- `begin_at!(method, plane)`: solve the program that has this plane alone.
- `most_violated!(method)`: an eligible constraint that `y` breaks, or 0.
- `enter!(method, constraint)`: solve again with it, and return whether rounding allowed that.
- `polish!(method)`: remove the rounding errors that updates have left.
- `is_certified!(method)`: whether the optimality conditions hold at a feasible `y`.
- `regulariser(method)`: the objective less the envelope.
"""
abstract type EnvelopeMethod{T} <: Solver{T} end

"Bring in up to `budget` constraints. Returns `false` on a breakdown."
function exchange!(method::EnvelopeMethod, budget::Int)
    for _ in 1:budget
        constraint = most_violated!(method)
        constraint == 0 && break
        enter!(method, constraint) || return false
    end
    return true
end

"Whether plane `i` is level with plane `top` at `y`, whose entries are about `y_size` in size."
function is_level(planes::Planes{T}, i::Int, top::Int, y_size::Float64) where {T}
    (; heights, sizes, z, offset) = planes
    scale = abs(z[i] + offset) + abs(z[top] + offset) + (sizes[i] + sizes[top]) * y_size
    return heights[top] - heights[i] <= tie_tolerance(T) * scale
end

# An iteration is a round of n + 1 exchanges, which costs about as much as a step of Newton's
# method. The planes that are highest at the start come first, so an optimal start needs no round.
function minimise!(method::EnvelopeMethod{T}, workspace::Workspace, stopping::Stopping) where {T}
    planes = method.planes
    (; z, y, eligible) = planes
    m = workspace.terms
    round = length(y) + 1
    planes.offset = maximum(view(workspace.z, 1:m))
    for i in 1:m
        z[i] = workspace.z[i] - planes.offset
    end
    if !all(isfinite, z)
        fill!(workspace.y, NaN)
        fill!(workspace.saved, 0)
        return Outcome{T}(NaN, 0, NON_FINITE, Inf)
    end
    copyto!(y, workspace.y)
    top = highest!(planes)
    y_size = 100 * maximum(abs, y)
    for i in 1:m
        eligible[i] = is_level(planes, i, top, y_size)
    end
    begin_at!(method, top)
    sound = exchange!(method, 20 * round)
    iterations = 0
    fill!(eligible, true)
    while sound && iterations < stopping.max_iter && most_violated!(method) != 0
        sound = exchange!(method, round) && polish!(method)
        iterations += 1
    end
    feasible = most_violated!(method) == 0
    status = is_certified!(method) && sound ? CONVERGED : STALLED
    return conclude!(method, workspace, iterations, feasible || !sound ? status : MAX_ITER)
end

function conclude!(method::EnvelopeMethod{T}, workspace, iterations::Int, status::Status) where {T}
    planes = method.planes
    saved = fill!(workspace.saved, 0)
    top = highest!(planes)
    objective = T(planes.heights[top] + planes.offset + regulariser(method))
    copyto!(workspace.y, planes.y)
    for k in 1:planes.count
        saved[k] = planes.active[k]
        saved[length(planes.active) + k] = planes.weights[k]
    end
    if !(isfinite(objective) && all(isfinite, workspace.y))
        status = NON_FINITE
    elseif status == CONVERGED && is_degenerate(method, top)
        status = DEGENERATE
    end
    return Outcome{T}(objective, iterations, status, Inf)
end

is_degenerate(method::EnvelopeMethod, top::Int) = has_tie(method.planes, top)

"Whether an active constraint has no weight, or a plane outside the active set is as high."
function has_tie(planes::Planes, top::Int)
    any(<=(tie_tolerance(Float64)), view(planes.weights, 1:planes.count)) && return true
    y_size = maximum(abs, planes.y) + 1.0e-4 * min(planes.sizes[top], 1)
    is_tied(i::Int) = is_level(planes, i, top, y_size) && !is_active(planes, i)
    return any(is_tied, eachindex(planes.sizes))
end

"Load the active set that `minimise!` saved. Returns `false` if there is none."
function restore!(planes::Planes, workspace::Workspace, constraints::Int)
    (; saved) = workspace
    planes.count = 0
    for k in eachindex(planes.active)
        saved[k] == 0 && break
        isinteger(saved[k]) && 1 <= saved[k] <= constraints ||
            throw(ArgumentError("the solution does not belong to this program"))
        planes.active[k] = Int(saved[k])
        planes.weights[k] = saved[length(planes.active) + k]
        planes.count = k
    end
    copyto!(planes.y, workspace.y)
    return planes.count > 0
end

"Pull back through plane `i`: `dzᵢ = -v` and `dAᵢ -= w u' + v y'`."
function pull_plane!(planes::Planes, dz::Vector, i::Int, v::Float64, w::Float64, u::Vector{Float64})
    dz[i] = -v
    for j in eachindex(planes.y)
        planes.parameter.gradient[i, j] -= w * u[j] + v * planes.y[j]
    end
    return nothing
end

"Mark a sample that has no derivative, so that it adds nothing to the gradients."
function overflow!(workspace::Workspace)
    workspace.dz[1] = NaN
    return false
end
