"""
The dual method of Goldfarb and Idnani (1983), with `t` eliminated. The weights `w` of the active
planes sum to one, and `y = -A'w`. `Q R` factors the differences between the slope of the first
active plane and those of the others. `P` has room for the penalty form, if that is wanted.
"""
struct DualProjection{T} <: ActiveSet{T}
    planes::Planes{T}
    Q::Matrix{Float64}
    R::Matrix{Float64}
    P::Matrix{Float64}
    residual::Vector{Float64}
    coordinates::Vector{Float64}
    α::Vector{Float64}
end

function DualProjection(workspace::Workspace{T}, penalty::Bool) where {T}
    n = length(workspace.y)
    rank, size = min(n, workspace.terms), penalty ? n + 1 : 0
    method = DualProjection{T}(
        Planes(workspace),
        zeros(n, rank),
        zeros(rank, rank),
        zeros(padded(Float64, size), size),
        zeros(n),
        zeros(n + 1),
        zeros(n + 1),
    )
    refresh!(method)
    return method
end

refresh!(method::DualProjection) = copy_slopes!(method.planes)
regulariser(method::DualProjection) = inner(method.planes.y, method.planes.y) / 2

"Split `residual` into its `coordinates` in the first `rank` columns of `Q`, and what is left."
function project!(method::DualProjection, rank::Int)
    (; Q, residual, coordinates) = method
    checkpoint(length(Q))
    fill!(coordinates, 0)
    # Gram-Schmidt is orthogonal to rounding when it is done twice.
    @inbounds for _ in 1:2, k in 1:rank
        along = 0.0
        @simd for j in eachindex(residual)
            along = muladd(Q[j, k], residual[j], along)
        end
        coordinates[k] += along
        @simd for j in eachindex(residual)
            residual[j] = muladd(-along, Q[j, k], residual[j])
        end
    end
    rank == length(residual) && fill!(residual, 0)
    return inner(residual, residual)
end

function project_plane!(method::DualProjection, plane::Int, rank::Int)
    (; A, active) = method.planes
    for j in eachindex(method.residual)
        method.residual[j] = A[plane, j] - A[active[1], j]
    end
    return project!(method, rank)
end

"Write to `α` the weights on the active planes that give `coordinates` and sum to `total`."
function spread!(method::DualProjection, total::Float64)
    (; R, coordinates, α) = method
    rank = method.planes.count - 1
    for k in rank:-1:1
        value = coordinates[k]
        for later in (k + 1):rank
            value -= R[k, later] * α[later + 1]
        end
        total -= α[k + 1] = value / R[k, k]
    end
    α[1] = total
    return α
end

"Make the last projection, whose residual has the squared length `square`, column `k` of `Q R`."
function append_column!(method::DualProjection, k::Int, square::Float64)
    (; Q, R) = method
    copyto!(R, (k - 1) * size(R, 1) + 1, method.coordinates, 1, size(R, 1))
    R[k, k] = sqrt(square)
    for j in axes(Q, 1)
        Q[j, k] = method.residual[j] / R[k, k]
    end
    return nothing
end

function factorise!(method::DualProjection)
    planes = method.planes
    for k in 1:(planes.count - 1)
        square = project_plane!(method, planes.active[k + 1], k - 1)
        square > 0 || return false
        append_column!(method, k, square)
    end
    return true
end

"Remove active plane number `leaving`, and restore `Q R` by Givens rotations."
function drop!(method::DualProjection, leaving::Int)
    (; planes, Q, R) = method
    planes.count -= 1
    for k in leaving:planes.count
        planes.active[k], planes.weights[k] = planes.active[k + 1], planes.weights[k + 1]
    end
    leaving == 1 && return factorise!(method)
    rank = planes.count - 1
    for k in (leaving - 1):rank, i in 1:(k + 1)
        R[i, k] = R[i, k + 1]
    end
    for k in (leaving - 1):rank
        size = hypot(R[k, k], R[k + 1, k])
        c, s = R[k, k] / size, R[k + 1, k] / size
        for j in k:rank
            R[k, j], R[k + 1, j] = c * R[k, j] + s * R[k + 1, j], c * R[k + 1, j] - s * R[k, j]
        end
        for j in axes(Q, 1)
            Q[j, k], Q[j, k + 1] = c * Q[j, k] + s * Q[j, k + 1], c * Q[j, k + 1] - s * Q[j, k]
        end
    end
    return true
end

"How far a plane lies above the first active one at `y`."
function excess(planes::Planes, plane::Int)
    (; A, y, z) = planes
    first = planes.active[1]
    total = z[plane] - z[first]
    for j in eachindex(y)
        total = muladd(A[plane, j] - A[first, j], y[j], total)
    end
    return total
end

"Move `y` the least distance that makes the active planes level again."
function polish!(method::DualProjection)
    (; planes, Q, R, coordinates) = method
    rank = planes.count - 1
    for k in 1:rank
        value = excess(planes, planes.active[k + 1])
        for earlier in 1:(k - 1)
            value -= R[earlier, k] * coordinates[earlier]
        end
        coordinates[k] = value / R[k, k]
    end
    for k in 1:rank, j in eachindex(planes.y)
        planes.y[j] -= coordinates[k] * Q[j, k]
    end
    return true
end

function begin_at!(method::DualProjection, plane::Int)
    planes = method.planes
    planes.active[1], planes.weights[1], planes.count = plane, 1, 1
    for j in eachindex(planes.y)
        planes.y[j] = -planes.A[plane, j]
    end
    return true
end

function most_violated!(method::DualProjection)
    planes = method.planes
    (; sizes, z) = planes
    heights, first = heights!(planes), planes.active[1]
    # Where all planes meet at zero, `y` is pure rounding and cannot be its own scale.
    reach, best, worst = maximum(abs, planes.y) + 1.0e-8 * sizes[first], 0, 0.0
    for i in eachindex(sizes)
        above = heights[i] - heights[first]
        above > worst && planes.eligible[i] || continue
        above > FEASIBILITY * ((sizes[i] + sizes[first]) * reach - z[i] - z[first]) || continue
        is_active(planes, i) || ((best, worst) = (i, above))
    end
    return best
end

# Weight moves to the new plane until it is level with the others. Any that runs out of weight
# before that leaves. One always does if the new slope depends on theirs, since α sums to one.
function enter!(method::DualProjection, plane::Int)
    planes, gained = method.planes, 0.0
    (; weights, y) = planes
    while planes.count > 0
        square = project_plane!(method, plane, planes.count - 1)
        α = spread!(method, 1.0)
        leaving, step = 0, square > 0 ? max(excess(planes, plane), 0) / square : Inf
        for k in 1:planes.count
            α[k] > 0 && weights[k] < step * α[k] && ((leaving, step) = (k, weights[k] / α[k]))
        end
        isfinite(step) || return false
        for k in 1:planes.count
            weights[k] = max(weights[k] - step * α[k], 0)
        end
        gained += step
        combine!(y, y, -step, method.residual)
        if leaving == 0
            append_column!(method, planes.count, square)
            planes.count += 1
            planes.active[planes.count], weights[planes.count] = plane, gained
            return polish!(method)
        end
        drop!(method, leaving) || return false
    end
    return begin_at!(method, plane)
end

"The weights are never negative, so what remains to check is `y + A'w = 0`."
function certify!(method::DualProjection)
    (; A, active, weights, sizes, count, y) = method.planes
    residual, scale = copyto!(method.residual, y), 0.0
    for k in 1:count
        scale = max(scale, sizes[active[k]])
        for j in eachindex(y)
            residual[j] += weights[k] * A[active[k], j]
        end
    end
    return maximum(abs, residual) <= OPTIMALITY * scale
end

# The system 3.21 says that dy = u + A'v, with u along the active planes and v summing to zero.
function adjoint!(method::DualProjection{T}, workspace::Workspace{T}, fresh::Bool) where {T}
    planes = method.planes
    fresh || recall!(planes, workspace, workspace.terms) || return overflow!(workspace)
    isempty(method.P) || return penalty_adjoint!(method, workspace)
    fresh || factorise!(method) || return overflow!(workspace)
    u = copyto!(method.residual, workspace.dy)
    project!(method, planes.count - 1)
    v = spread!(method, 0.0)
    for k in 1:planes.count
        pull_plane!(planes, workspace.dz, planes.active[k], v[k], planes.weights[k], u)
    end
    return true
end

"The weight of the penalty on slopes of unit size. It balances bias against rounding."
const PENALTY = 1.0e8

"""
Equations 3.15 to 3.19, on `[y; t / unit]`: with `Q = [A, -unit]` on the active planes and
`P = diag(1, …, 1, 0) + M Q'Q`, solve `P u = [dy; 0]` and take `v = M Q u`. The penalised optimum is
found as a shift `δ` from the exact one, since its weights `M Q δ` would otherwise cancel away.
"""
function penalty_adjoint!(method::DualProjection, workspace::Workspace)
    (; planes, P) = method
    (; A, sizes, y) = planes
    n, active = length(y), view(planes.active, 1:planes.count)
    unit = max(maximum(i -> sizes[i], active) / sqrt(n), sqrt(floatmin(Float32)))
    entry(i, j) = j > n ? -1.0 : A[i, j] / unit
    fill!(P, 0)
    u, δ = copyto!(fill!(method.coordinates, 0), workspace.dy), fill!(method.α, 0)
    for j in 1:(n + 1)
        P[j, j] = j <= n
        for (k, i) in enumerate(active)
            δ[j] += planes.weights[k] * unit * entry(i, j)
            for row in j:(n + 1)
                P[row, j] += PENALTY * entry(i, row) * entry(i, j)
            end
        end
    end
    definite = factor_cholesky!(P)
    solve_cholesky!(u, P)
    solve_cholesky!(δ, P)
    combine!(y, y, 1.0, δ)
    for i in active
        v = PENALTY / unit * sum(j -> entry(i, j) * u[j], eachindex(u))
        w = PENALTY / unit * sum(j -> entry(i, j) * δ[j], eachindex(δ))
        pull_plane!(planes, workspace.dz, i, v, w, u)
    end
    return definite
end
