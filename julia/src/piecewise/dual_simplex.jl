"""
The dual simplex method on `x = [y; t / unit]`, with constraints `g x ≤ d` of 1-norm one: the `m`
planes, then the upper bounds, then the lower ones. `inverse` is that of the active rows `G`, so
the multipliers are minus its last row. `perturbation` is an infinitesimal part of each multiplier,
which decides ties and so prevents cycling.
"""
Base.@kwdef mutable struct DualSimplex{T} <: EnvelopeMethod{T}
    const planes::Planes{T}
    const α::Vector{Float64} = zero(planes.weights)
    const x::Vector{Float64} = zeros(padded(Float64, length(α)))
    const g::Vector{Float64} = zero(x)
    const inverse::Matrix{Float64} = zeros(length(x), length(α))
    const perturbation::Vector{Float64} = zeros(length(planes.sizes) + 2 * length(planes.y))
    const order::Vector{Int} = zero(planes.active)
    unit::Float64 = 1
end

function DualSimplex(workspace::Workspace{T}) where {T}
    method = DualSimplex{T}(; planes = Planes(workspace))
    refresh!(method)
    return method
end

function refresh!(method::DualSimplex)
    sizes = method.planes.sizes
    copy_slopes!(method.planes)
    # A geometric mean, so that one steep plane does not make the others look parallel.
    logarithms = sum(size -> size > 0 ? log(size) : 0.0, sizes)
    method.unit = exp(logarithms / max(count(>(0), sizes), 1))
    return nothing
end

regulariser(::DualSimplex) = 0.0
plane_norm(method::DualSimplex, i::Int) = method.planes.sizes[i] + method.unit
multiplier(method::DualSimplex, k::Int) = max(-method.inverse[length(method.α), k], 0.0)

"The variable of a constraint that follows the planes, and its bound."
function box_side(planes::Planes, constraint::Int)
    j, n = constraint - length(planes.sizes), length(planes.y)
    return j <= n ? (j, 1.0) : (j - n, -1.0)
end

"Write a constraint's row to `g`, and to `α` its coordinates in the active rows."
function express!(method::DualSimplex, constraint::Int)
    (; planes, g, α) = method
    if constraint <= length(planes.sizes)
        scale = inv(plane_norm(method, constraint))
        for j in eachindex(planes.y)
            g[j] = planes.A[constraint, j] * scale
        end
        g[length(α)] = -method.unit * scale
    else
        j, edge = box_side(planes, constraint)
        fill!(g, 0)[j] = edge
    end
    return add_transposed!(fill!(α, 0), method.inverse, g)
end

"Put the constraint of the last `express!` in the place of active row `k`."
function pivot!(method::DualSimplex, k::Int, constraint::Int)
    (; inverse, g, α) = method
    scale = -inv(α[k])
    for i in eachindex(g)
        g[i], inverse[i, k] = inverse[i, k] * scale, 0
    end
    α[k] = -1
    add_outer!(inverse, g, α)
    method.planes.active[k] = constraint
    return nothing
end

"Invert the active rows afresh, by Gauss-Jordan elimination with partial pivoting."
function invert!(method::DualSimplex)
    (; planes, inverse, order) = method
    copyto!(order, planes.active)
    fill!(planes.active, 0)
    fill!(inverse, 0)
    foreach(k -> inverse[k, k] = 1, eachindex(order))
    for constraint in order
        α = express!(method, constraint)
        best = argmax(k -> planes.active[k] == 0 ? abs(α[k]) : -1.0, eachindex(α))
        pivot!(method, best, constraint)
    end
    return isfinite(sum_lanes(i -> inverse[i], inverse))
end

"Move `x` to the vertex where the active constraints meet."
function move_to_vertex!(method::DualSimplex)
    (; planes, x, α) = method
    (; A, y, z) = planes
    fill!(x, 0)
    # The second pass is iterative refinement.
    for _ in 1:2
        for (k, constraint) in enumerate(planes.active)
            if constraint <= length(planes.sizes)
                slack = method.unit * x[length(α)] - z[constraint]
                for j in eachindex(y)
                    slack -= A[constraint, j] * x[j]
                end
                α[k] = slack / plane_norm(method, constraint)
            else
                j, edge = box_side(planes, constraint)
                α[k] = 1 - edge * x[j]
            end
        end
        affine!(x, x, method.inverse, α)
    end
    copyto!(y, 1, x, 1, length(y))
    return true
end

polish!(method::DualSimplex) = invert!(method) && move_to_vertex!(method)

function perturb!(method::DualSimplex)
    for constraint in method.planes.active
        method.perturbation[constraint] = 1 + mix(UInt64(0), constraint) / 2.0^64
    end
    return nothing
end

function begin_at!(method::DualSimplex, plane::Int)
    planes = method.planes
    m, n = length(planes.sizes), length(planes.y)
    for j in 1:n
        planes.active[j] = m + j + n * (planes.A[plane, j] >= 0)
    end
    planes.active[n + 1], planes.count = plane, n + 1
    perturb!(method)
    return polish!(method)
end

function most_violated!(method::DualSimplex)
    planes = method.planes
    m, n = length(planes.sizes), length(planes.y)
    heights = heights!(planes)
    t = method.unit * method.x[n + 1]
    best, worst = 0, 0.0
    for i in 1:m
        excess, norm = heights[i] - t, plane_norm(method, i)
        excess > worst * norm && excess > PLANE_FEASIBILITY * (norm + abs(t)) || continue
        planes.eligible[i] && !is_active(planes, i) || continue
        best, worst = i, excess / norm
    end
    for (j, value) in enumerate(planes.y)
        excess, constraint = abs(value) - 1, m + j + n * (value < 0)
        excess > max(worst, PLANE_FEASIBILITY) && !is_active(planes, constraint) || continue
        best, worst = constraint, excess
    end
    return best
end

# Harris's ratio test: multipliers may fall a rounding error below zero, which leaves a choice
# of pivots, and tiny ones are passed over.
function enter!(method::DualSimplex, constraint::Int)
    (; planes, perturbation) = method
    α = express!(method, constraint)
    least_pivot = 1.0e-12 * maximum(abs, α)
    longest = Inf
    for k in eachindex(α)
        α[k] > least_pivot || continue
        longest = min(longest, (multiplier(method, k) + PLANE_FEASIBILITY) / α[k])
    end
    largest = 0.0
    for k in eachindex(α)
        α[k] > least_pivot && multiplier(method, k) <= longest * α[k] || continue
        largest = max(largest, α[k])
    end
    leaving, step = 0, Inf
    for k in eachindex(α)
        α[k] > 1.0e-3 * largest && multiplier(method, k) <= longest * α[k] || continue
        ratio = perturbation[planes.active[k]] / α[k]
        ratio < step || continue
        leaving, step = k, ratio
    end
    largest > 0 && leaving > 0 || return false
    progress = multiplier(method, leaving) > PLANE_FEASIBILITY
    for (k, active) in enumerate(planes.active)
        perturbation[active] = abs(perturbation[active] - step * α[k])
    end
    perturbation[constraint] = step
    pivot!(method, leaving, constraint)
    progress && perturb!(method)
    return move_to_vertex!(method)
end

"Put `y` exactly in its box, and compare its objective with the dual bound `w'z - ‖A'w‖₁`."
function is_certified!(method::DualSimplex)
    planes = method.planes
    slope = fill!(method.g, 0)
    clamp!(planes.y, -1, 1)
    mass = bound = scale = 0.0
    for (k, constraint) in enumerate(planes.active)
        planes.weights[k] = multiplier(method, k)
        if constraint > length(planes.sizes)
            j, edge = box_side(planes, constraint)
            planes.y[j] = edge
            continue
        end
        w = planes.weights[k] / plane_norm(method, constraint)
        mass += w
        bound += w * planes.z[constraint]
        scale = max(scale, plane_norm(method, constraint))
        for j in eachindex(planes.y)
            slope[j] += w * planes.A[constraint, j]
        end
    end
    top = highest!(planes)
    gap = planes.heights[top] - (bound - sum(abs, slope)) / mass
    return gap <= ACCEPTED_ERROR * (scale + abs(planes.heights[top]))
end

function is_degenerate(method::DualSimplex{T}, top::Int) where {T}
    planes = method.planes
    touching = count(value -> abs(value) >= 1 - tie_tolerance(T), planes.y)
    return touching > count(>(length(planes.sizes)), planes.active) || has_tie(planes, top)
end

# Equations 3.10 and 3.11: solve G'k = [dy; 0], and pull back the planes' entries of k.
function adjoint!(method::DualSimplex{T}, workspace::Workspace{T}, training::Bool) where {T}
    (; planes, g, α) = method
    m = workspace.terms
    training ||
        restore!(planes, workspace, length(method.perturbation)) ||
        return overflow!(workspace)
    # One plane alone leaves `y` in a corner of the box, where the gradient is exactly zero.
    count(<=(m), planes.active) == 1 && return true
    planes.count == length(α) && (training || invert!(method)) || return overflow!(workspace)
    copyto!(fill!(g, 0), workspace.dy)
    add_transposed!(fill!(α, 0), method.inverse, g)
    for (k, i) in enumerate(planes.active)
        i <= m && pull_plane!(planes, workspace.dz, i, α[k] / plane_norm(method, i), 0.0, g)
    end
    return true
end
