# A quadratic program on the points at which some rows of its region hold exactly, by the null-space
# method. Unlike `Saddle` it needs no factor of `P`, which may be singular.

"A row depends on those before it if this share of it, or less, is left on their face."
const DEPENDENT = 1.0e-11

"""
The independent `rows` that are held. The first `pinned` are bounds, which only take their variable
away. The first `free` columns of `V` span the face, and each further row has left a column behind
them that moves no row before it, and its own by its entry of `pivots`.

`conjugate!` finds `T`, whose first `flat` columns have no curvature and whose others, up to `free`,
have `T'P T = I`. `W` is `P V`.
"""
mutable struct Face
    const region::Region
    const objective::Objective
    const rows::Vector{Int}
    const pivots::Vector{Float64}
    const is_pinned::Vector{Bool}
    const V::Matrix{Float64}
    const conjugated::Matrix{Float64}
    const W::Matrix{Float64}
    const weights::Vector{Float64}
    const curvatures::Vector{Float64}
    const column::Vector{Float64}
    T::Matrix{Float64}
    pinned::Int
    free::Int
    flat::Int
end

function Face(region::Region, objective::Objective)
    height, n = size(objective.P)
    V, T, W = (zeros(height, n) for _ in 1:3)
    return Face(
        region,
        objective,
        Int[],
        zeros(n),
        zeros(Bool, n),
        V,
        T,
        W,
        zeros(n),
        zeros(n),
        zeros(height),
        V,
        0,
        0,
        0,
    )
end

"List in `rows` those of `1:count` that pass `test`, without a branch on it."
@inline function list_rows!(test::F, rows::Vector{Int}, count::Int) where {F}
    kept = 0
    resize!(rows, count)
    @inbounds for i in 1:count
        rows[kept + 1] = i
        kept += test(i)
    end
    return resize!(rows, kept)
end

"Hold those of `rows` that are independent of the ones before them, bounds first."
function open_face!(face::Face, rows::Vector{Int})
    (; region, is_pinned, V) = face
    fill!(is_pinned, false)
    empty!(face.rows)
    for i in rows
        is_bound(region, i) || continue
        j, direction = bounded(region, i)
        is_pinned[j] || direction == 0 || (is_pinned[j] = true; push!(face.rows, i))
    end
    face.pinned, face.free = length(face.rows), length(is_pinned) - length(face.rows)
    @inbounds @simd for k in 1:(face.free * size(V, 1))
        V[k] = 0
    end
    k = 0
    @inbounds for j in eachindex(is_pinned)
        V[j, k + 1] = ifelse(is_pinned[j], 0.0, face.objective.scale[j])
        k += !is_pinned[j]
    end
    foreach(i -> is_bound(region, i) || hold!(face, i), rows)
    return face
end

"Hold row `i` too, by a Householder reflection of `V`. Returns `false` if it depends on the others."
function hold!(face::Face, i::Int)
    (; V, column, free), u = face, face.weights
    free == 0 && return false
    add_transposed!(fill!(u, 0), V, normal!(column, face.region, i), 1:free)
    left, scale = magnitude(u), face.objective.scale
    left >
        DEPENDENT * sqrt(sum_lanes(k -> (column[k] * scale[k]) * (column[k] * scale[k]), column)) ||
        return false
    pivot = face.pivots[free] = -copysign(left, u[free])
    u[free] -= pivot
    product!(column, V, u, 1:free) .*= inv(pivot) / u[free]
    add_outer!(V, column, u, 1:free)
    push!(face.rows, i)
    face.free -= 1
    return true
end

"Find `T` by Gram-Schmidt in the metric of `P`, taking the most curved direction first."
function conjugate!(face::Face)
    (; objective, W, weights, curvatures, column, free) = face
    objective.whitened && ((face.T, face.flat) = (face.V, 0); return face)
    T = face.T = copy_columns!(face.conjugated, 1, face.V, 1, size(W, 1), free)
    face.flat, product = free, objective.product
    objective.size == 0 && return face
    for j in 1:free
        add_curvature!(
            fill!(product, 0),
            product,
            objective,
            copy_columns!(column, 1, T, j, length(column)),
        )
        copy_columns!(W, j, product, 1, length(column))
        curvatures[j] = padded_inner(column, product)
    end
    least = noise_share(size(T, 2)) * objective.size
    for k in free:-1:1
        best = k
        @inbounds for j in 1:(k - 1)
            best = ifelse(curvatures[j] > curvatures[best], j, best)
        end
        copy_columns!(column, 1, T, best, length(column))
        add_transposed!(fill!(weights, 0), W, column, 1:k)
        weights[best] > least * padded_inner(column, column) || break
        scale = inv(sqrt(weights[best]))
        column .*= scale
        for A in (T, W)
            copy_columns!(A, best, A, k, length(column))
        end
        weights[best], curvatures[best] = weights[k], curvatures[k]
        @inbounds @simd for j in 1:(k - 1)
            weights[j] *= -scale
            curvatures[j] -= weights[j]^2
        end
        add_outer!(copy_columns!(T, k, column, 1, length(column)), column, weights, 1:(k - 1))
        face.flat -= 1
    end
    return face
end

curved(face::Face) = (face.flat + 1):face.free

"The column of `V` that belongs to `face.rows[k]`, which is not pinned."
own_column(face::Face, k::Int) = size(face.V, 2) - k + 1

"Move `y` until each row that is held has its entry of `targets` as its value."
function place!(y::Vector{Float64}, face::Face, targets::Vector{Float64})
    (; region, V) = face
    @inbounds for (k, i) in enumerate(face.rows)
        if k <= face.pinned
            j, direction = bounded(region, i)
            y[j] = direction * targets[i]
        else
            own = own_column(face, k)
            step = (targets[i] - multiply_row(region, i, y)) / face.pivots[own]
            each_lane(j -> y[j] = muladd(V[j, own], step, y[j]), y)
        end
    end
    return y
end

"`x = -T T'g` over `columns`: Newton's step for the curved ones, and a ray for the flat ones."
function descent!(x::Vector{Float64}, face::Face, g::Vector{Float64}, columns::UnitRange{Int})
    weights = add_transposed!(fill!(face.weights, 0), face.T, g, columns)
    return product!(x, face.T, weights .= .-weights, columns)
end

"Set `λ` for the rows that are held, to cancel all that they can of `residual`, and add `G'λ` to that."
function absorb!(λ::Vector{Float64}, face::Face, residual::Vector{Float64})
    (; region, rows, V) = face
    @inbounds for k in length(rows):-1:1
        i = rows[k]
        if k <= face.pinned
            j, direction = bounded(region, i)
            λ[i], residual[j] = -direction * residual[j], 0
        else
            own = own_column(face, k)
            λ[i] = -sum_lanes(j -> V[j, own] * residual[j], residual) / face.pivots[own]
            add_row!(residual, region, i, λ[i])
        end
    end
    return λ
end
