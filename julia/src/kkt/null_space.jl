"""
The null-space method for a quadratic objective, on the plane where some constraints are `active`.
Unlike `SchurComplement` it needs no factor of `P`, which may be singular.

The active constraints are independent. The first `pinned` are simple bounds, which only take their
variable away. The first `free` columns of `V` span the null space. Each further constraint has left
a column behind those, which moves its own value by its entry of `pivots`, and no earlier one's.

`conjugate!` finds another basis `T` of the null space. Its first `flat` columns have no curvature,
and the others have `T'P T = I`. `W` is `P T`.
"""
Base.@kwdef mutable struct NullSpace <: KKTSystem
    const region::Region
    const objective::QuadraticObjective
    const active::Vector{Int} = Int[]
    const pivots::Vector{Float64} = zeros(variables(region))
    const is_pinned::Vector{Bool} = zeros(Bool, variables(region))
    const V::Matrix{Float64} = zero(objective.P)
    const conjugated::Matrix{Float64} = zero(V) # holds `T`, unless `V` serves as it is
    const W::Matrix{Float64} = zero(V)
    T::Matrix{Float64} = V
    pinned::Int = 0
    free::Int = 0
    flat::Int = 0
    # Scratch:
    const indices::Vector{Int} = Int[]
    const weights::Vector{Float64} = zero(pivots)
    const curvatures::Vector{Float64} = zero(pivots)
    const column::Vector{Float64} = zero(objective.q)
end

"List in `indices` those of `1:count` that pass `test`, without a branch on it."
@inline function list_indices!(test::F, indices::Vector{Int}, count::Int) where {F}
    kept = 0
    resize!(indices, count)
    @inbounds for i in 1:count
        indices[kept + 1] = i
        kept += test(i)
    end
    return resize!(indices, kept)
end

function set_active!(test::F, space::NullSpace) where {F}
    return set_active!(space, list_indices!(test, space.indices, length(space.region)))
end

"Make active each of the constraints `indices` that is independent of those before it, simple ones first."
function set_active!(space::NullSpace, indices::Vector{Int})
    (; region, active, is_pinned, V) = space
    fill!(is_pinned, false)
    empty!(active)
    for i in indices
        is_simple(region, i) || continue
        j, coefficient = bounded_variable(region, i)
        if !is_pinned[j] && coefficient != 0
            is_pinned[j] = true
            push!(active, i)
        end
    end
    space.pinned = length(active)
    space.free = length(is_pinned) - length(active)
    @inbounds @simd for k in 1:(space.free * size(V, 1))
        V[k] = 0
    end
    k = 0
    @inbounds for j in eachindex(is_pinned)
        V[j, k + 1] = ifelse(is_pinned[j], 0.0, space.objective.scale[j])
        k += !is_pinned[j]
    end
    foreach(i -> is_simple(region, i) || add_active!(space, i), indices)
    return space
end

"Make constraint `i` active by a Householder reflection of `V`, or return `false` if it is dependent."
function add_active!(space::NullSpace, i::Int)
    (; V, column, free) = space
    free == 0 && return false
    scale = space.objective.scale
    u = add_transposed!(fill!(space.weights, 0), V, normal!(column, space.region, i), 1:free)
    whole = sqrt(sum_lanes(k -> (column[k] * scale[k]) * (column[k] * scale[k]), column))
    left = magnitude(u)
    left > DEPENDENT * whole || return false
    pivot = space.pivots[free] = -copysign(left, u[free])
    u[free] -= pivot
    product!(column, V, u, 1:free) .*= inv(pivot) / u[free]
    add_outer!(V, column, u, 1:free)
    push!(space.active, i)
    space.free -= 1
    return true
end

"Find `T` by Gram-Schmidt in the metric of `P`, taking the most curved direction first."
function conjugate!(space::NullSpace)
    (; objective, V, W, weights, curvatures, column, free) = space
    height = length(column)
    space.T = objective.whitened ? V : copy_columns!(space.conjugated, 1, V, 1, height, free)
    space.flat = objective.whitened ? 0 : free
    (objective.whitened || objective.size == 0) && return space
    T, product = space.T, objective.product
    for j in 1:free
        copy_columns!(column, 1, T, j, height)
        add_curvature!(product, fill!(product, 0), objective, column)
        copy_columns!(W, j, product, 1, height)
        curvatures[j] = padded_inner(column, product)
    end
    least = noise_share(size(T, 2)) * objective.size
    for k in free:-1:1
        best = k
        @inbounds for j in 1:(k - 1)
            best = ifelse(curvatures[j] > curvatures[best], j, best)
        end
        copy_columns!(column, 1, T, best, height)
        add_transposed!(fill!(weights, 0), W, column, 1:k)
        weights[best] > least * padded_inner(column, column) || break
        scale = inv(sqrt(weights[best]))
        column .*= scale
        copy_columns!(T, best, T, k, height)
        copy_columns!(W, best, W, k, height)
        weights[best], curvatures[best] = weights[k], curvatures[k]
        @inbounds @simd for j in 1:(k - 1)
            weights[j] *= -scale
            curvatures[j] -= weights[j]^2
        end
        add_outer!(copy_columns!(T, k, column, 1, height), column, weights, 1:(k - 1))
        space.flat -= 1
    end
    return space
end

curved(space::NullSpace) = (space.flat + 1):space.free

"The column of `V` that belongs to `space.active[k]`, which is not pinned."
own_column(space::NullSpace, k::Int) = size(space.V, 2) - k + 1

"Move `y` until each active constraint has its entry of `targets` as its value."
function meet_targets!(y::Vector{Float64}, space::NullSpace, targets::Vector{Float64})
    (; region, V) = space
    @inbounds for (k, i) in enumerate(space.active)
        if k <= space.pinned
            j, coefficient = bounded_variable(region, i)
            y[j] = coefficient * targets[i]
        else
            own = own_column(space, k)
            step = (targets[i] - multiply_row(region, i, y)) / space.pivots[own]
            each_lane(j -> y[j] = muladd(V[j, own], step, y[j]), y)
        end
    end
    return y
end

"`x = -T T'g` over `columns`: Newton's step for the curved ones, and a ray for the flat ones."
function descent!(x::Vector{Float64}, space::NullSpace, g::Vector{Float64}, columns = curved(space))
    weights = add_transposed!(fill!(space.weights, 0), space.T, g, columns)
    return product!(x, space.T, weights .= .-weights, columns)
end

"Set the active constraints' `λ` to cancel all that they can of `residual`, and add their `G'λ` to it."
function find_multipliers!(λ::Vector{Float64}, space::NullSpace, residual::Vector{Float64})
    (; region, active, V) = space
    @inbounds for k in length(active):-1:1
        i = active[k]
        if k <= space.pinned
            j, coefficient = bounded_variable(region, i)
            λ[i] = -coefficient * residual[j]
            residual[j] = 0
        else
            own = own_column(space, k)
            λ[i] = -sum_lanes(j -> V[j, own] * residual[j], residual) / space.pivots[own]
            add_row!(residual, region, i, λ[i])
        end
    end
    return λ
end

function factorise!(space::NullSpace, kkt::KKT)
    conjugate!(set_active!(i -> @inbounds(kkt.curvature[i] == Inf), space))
    return true
end

# The equations have many solutions or none along a flat direction, and `x` has no part in those.
function solve_kkt!(kkt::KKT, space::NullSpace)
    descent!(kkt.x, space, kkt.gradient)
    residual = add_curvature!(space.column, kkt.gradient, space.objective, kkt.x)
    find_multipliers!(fill!(kkt.ν, 0), space, residual)
    return true
end
