"""
`‖C y - d‖² / 2`, which is also `y' gram y / 2 + pull'y + constant`. That form is made when it is
first needed. It is `compact` if it is cheaper, and small enough that little cancels in it.
"""
mutable struct Quadratic{T}
    const C::Parameter{T}
    const d::Parameter{T}
    const residual::Vector{T}
    const Cu::Vector{T}
    const pull::Vector{T}
    const slope::Vector{T}
    gram::Matrix{T}
    constant::T
    compact::Bool
    stale::Bool
end

function Quadratic(C::Parameter{T}, d::Parameter{T}) where {T}
    residual, pull = zeros(T, length(d.value)), zeros(T, padded(T, size(C.value, 2)))
    return Quadratic{T}(
        C,
        d,
        residual,
        copy(residual),
        pull,
        copy(pull),
        zeros(T, 0, 0),
        0,
        false,
        true,
    )
end

# The compact form loses up to this factor of the energy's precision.
const MOST_GRAM_NORM = 32

function gram(quadratic::Quadratic{T}) where {T}
    quadratic.stale || return quadratic.gram
    (; C, d, pull, Cu), n = quadratic, size(quadratic.C.value, 2)
    isempty(quadratic.gram) && (quadratic.gram = zeros(T, length(pull), n))
    G, largest = add_gram!(fill!(quadratic.gram, 0), C.value, fill!(Cu, 1)), zero(T)
    @inbounds for j in 1:n
        foreach(i -> @inbounds(G[j, i] = G[i, j]), (j + 1):n)
        largest = max(largest, sum_lanes(i -> abs(G[i, j]), pull))
    end
    each_lane(i -> Cu[i] = -d.value[i], Cu)
    add_transposed!(fill!(pull, 0), C.value, Cu)
    quadratic.constant, quadratic.compact = inner(Cu, Cu) / 2, largest <= MOST_GRAM_NORM
    quadratic.stale = false
    return G
end

function residual!(quadratic::Quadratic{T}, y::Vector{T}) where {T}
    (; C, d, residual) = quadratic
    each_lane(i -> residual[i] = -d.value[i], residual)
    return affine!(residual, residual, C.value, y)
end

"Return the value at `y`, and add the gradient to `g`."
function add_gradient!(g::Vector{T}, quadratic::Quadratic{T}, y::Vector{T}) where {T}
    (; C, pull, slope) = quadratic
    if 2 * length(y) <= min(size(C.value, 1), 64) && (gram(quadratic); quadratic.compact)
        combine!(g, g, one(T), affine!(slope, pull, quadratic.gram, y))
        return (inner(y, slope) + inner(y, pull)) / 2 + quadratic.constant
    end
    residual = residual!(quadratic, y)
    add_transposed!(g, C.value, residual)
    return sum_lanes(i -> residual[i] * residual[i], residual) / 2
end

function pullback!(quadratic::Quadratic{T}, y::Vector{T}, u::Vector{T}) where {T}
    (; C, d, Cu) = quadratic
    subtract_outers!(C, residual!(quadratic, y), u, product!(Cu, C.value, u), y)
    return each_lane(i -> d.gradient[i] += Cu[i], Cu)
end
