"""
The dual method of Goldfarb and Idnani (1983), with `t` eliminated. The weights `w` of the active
planes sum to one, and `y = -A'w`. `basis` factors the differences between the slope of the first
active plane and those of the others. `P` has room for the penalty form, if that is wanted.
"""
Base.@kwdef struct DualProjection{T} <: EnvelopeMethod{T}
    planes::Planes{T}
    P::Matrix{Float64}
    basis::Basis = Basis()
    residual::Vector{Float64} = zeros(padded(Float64, length(planes.y)))
    α::Vector{Float64} = zero(planes.weights)
    u::Vector{Float64} = zero(α)
end

function DualProjection(workspace::Workspace{T}, penalty::Bool) where {T}
    size = penalty ? length(workspace.y) + 1 : 0
    method = DualProjection{T}(; planes = Planes(workspace), P = zeros(padded(Float64, size), size))
    refresh!(method)
    return method
end

refresh!(method::DualProjection) = copy_slopes!(method.planes)
regulariser(method::DualProjection) = inner(method.planes.y, method.planes.y) / 2

"Take from `method.residual` its part in the span of the basis, and return the length of the rest."
function remainder!(method::DualProjection)
    left = remainder!(method.residual, method.basis)
    method.basis.count < length(method.planes.y) && return left
    fill!(method.residual, 0)
    return 0.0
end

"The same, for the slope of `plane` less that of the first active one."
function remainder!(method::DualProjection, plane::Int)
    (; A, active) = method.planes
    fill!(method.residual, 0)
    foreach(j -> method.residual[j] = A[plane, j] - A[active[1], j], axes(A, 2))
    return remainder!(method)
end

"The weights on the active planes that sum to `total`, and give the part that `remainder!` took."
function spread!(method::DualProjection, total::Float64)
    others = solve_upper!(copy!(method.basis.scratch, method.basis.along), method.basis)
    method.α[1] = total - sum(others)
    return copyto!(method.α, 2, others, 1, length(others))
end

function factorise!(method::DualProjection)
    (; planes, basis, residual) = method
    empty!(basis)
    for k in 2:planes.count
        left = remainder!(method, planes.active[k])
        left > 0 || return false
        push!(basis, residual, left)
    end
    return true
end

"Remove active plane number `leaving`."
function drop!(method::DualProjection, leaving::Int)
    (; active, weights) = method.planes
    for k in leaving:(method.planes.count -= 1)
        active[k], weights[k] = active[k + 1], weights[k + 1]
    end
    leaving == 1 && return factorise!(method)
    deleteat!(method.basis, leaving - 1)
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
    (; planes, basis, residual, u) = method
    map!(k -> excess(planes, planes.active[k]), u, 2:planes.count)
    add_columns!(fill!(residual, 0), basis, solve_lower!(u, basis))
    combine!(planes.y, planes.y, -1.0, residual)
    return true
end

function begin_at!(method::DualProjection, plane::Int)
    planes = method.planes
    planes.count = 1
    planes.active[1], planes.weights[1] = plane, 1
    planes.y .= .-view(planes.A, plane, :)
    empty!(method.basis)
    return true
end

function most_violated!(method::DualProjection)
    planes = method.planes
    (; sizes, z) = planes
    heights = heights!(planes)
    first = planes.active[1]
    # Where all planes meet at zero, `y` is pure rounding and cannot be its own scale.
    y_size = maximum(abs, planes.y) + LEAST_SHARE * sizes[first]
    best, worst = 0, 0.0
    for i in eachindex(sizes)
        above = heights[i] - heights[first]
        above > worst && planes.eligible[i] || continue
        terms = (sizes[i] + sizes[first]) * y_size - z[i] - z[first]
        above > PLANE_FEASIBILITY * terms && !is_active(planes, i) || continue
        best, worst = i, above
    end
    return best
end

# Weight moves to the new plane until it is level with the others. Any that runs out of weight
# before that leaves. One always does if the new slope depends on theirs, since α sums to one.
function enter!(method::DualProjection, plane::Int)
    planes = method.planes
    (; weights, y) = planes
    gained = 0.0
    while planes.count > 0
        left = remainder!(method, plane)
        α = spread!(method, 1.0)
        step = left > 0 ? max(excess(planes, plane), 0) / left / left : Inf
        leaving = 0
        for k in 1:planes.count
            α[k] > 0 && weights[k] < step * α[k] || continue
            leaving, step = k, weights[k] / α[k]
        end
        isfinite(step) || return false
        for k in 1:planes.count
            weights[k] = max(weights[k] - step * α[k], 0)
        end
        gained += step
        combine!(y, y, -step, method.residual)
        if leaving == 0
            push!(method.basis, method.residual, left)
            planes.count += 1
            planes.active[planes.count], weights[planes.count] = plane, gained
            return polish!(method)
        end
        drop!(method, leaving) || return false
    end
    return begin_at!(method, plane)
end

"The weights are never negative, so what remains to check is `y + A'w = 0`."
function is_certified!(method::DualProjection)
    (; A, active, weights, sizes, count, y) = method.planes
    residual = copyto!(fill!(method.residual, 0), y)
    scale = 0.0
    for k in 1:count
        scale = max(scale, sizes[active[k]])
        for j in eachindex(y)
            residual[j] += weights[k] * A[active[k], j]
        end
    end
    return maximum(abs, residual) <= ACCEPTED_ERROR * scale
end

# The system 3.21 says that dy = u + A'v, with u along the active planes and v summing to zero.
function adjoint!(method::DualProjection{T}, workspace::Workspace{T}, training::Bool) where {T}
    planes = method.planes
    training || restore!(planes, workspace, workspace.terms) || return overflow!(workspace)
    isempty(method.P) || return penalty_adjoint!(method, workspace)
    training || factorise!(method) || return overflow!(workspace)
    u = copyto!(fill!(method.residual, 0), workspace.dy)
    remainder!(method)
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
    n = length(y)
    active = view(planes.active, 1:planes.count)
    unit = max(maximum(i -> sizes[i], active) / sqrt(n), sqrt(floatmin(Float32)))
    entry(i, j) = j > n ? -1.0 : A[i, j] / unit
    fill!(P, 0)
    u = copyto!(fill!(method.u, 0), workspace.dy)
    δ = fill!(method.α, 0)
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
