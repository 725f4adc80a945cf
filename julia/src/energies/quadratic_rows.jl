"""
The term `‖C y - d‖² / 2`. Its expanded form is `y' gram y / 2 + linear'y + constant`, with
`gram = C'C` and `linear = -C'd`. These are computed on first use, and again once they are `stale`.
The term is `expandable` if `gram` is small enough that little cancels in that form.
"""
mutable struct Quadratic{T}
    const C::Parameter{T}
    const d::Parameter{T}
    const residual::Vector{T}
    const Cu::Vector{T}
    const linear::Vector{T}
    const slope::Vector{T}
    gram::Matrix{T}
    constant::T
    expandable::Bool
    stale::Bool
end

function Quadratic(C::Parameter{T}, d::Parameter{T}) where {T}
    residual = zeros(T, length(d.value))
    linear = zeros(T, padded(T, size(C.value, 2)))
    buffers = residual, zero(residual), linear, zero(linear)
    return Quadratic{T}(C, d, buffers..., zeros(T, 0, 0), 0, false, true)
end

# The expanded form loses up to this factor of the energy's precision.
const MAX_GRAM_NORM = 32

"Return `C'C`, after bringing the whole expanded form up to date."
function gram(quadratic::Quadratic{T}) where {T}
    quadratic.stale || return quadratic.gram
    (; C, d, linear, Cu) = quadratic
    n = size(C.value, 2)
    if isempty(quadratic.gram)
        quadratic.gram = zeros(T, length(linear), n)
    end
    G = add_gram!(fill!(quadratic.gram, 0), C.value, fill!(Cu, 1))
    largest = zero(T)
    @inbounds for j in 1:n
        foreach(i -> @inbounds(G[j, i] = G[i, j]), (j + 1):n)
        largest = max(largest, sum_lanes(i -> abs(G[i, j]), linear))
    end
    each_lane(i -> Cu[i] = -d.value[i], Cu)
    add_transposed!(fill!(linear, 0), C.value, Cu)
    quadratic.constant = inner(Cu, Cu) / 2
    quadratic.expandable = largest <= MAX_GRAM_NORM
    quadratic.stale = false
    return G
end

function residual!(quadratic::Quadratic{T}, y::Vector{T}) where {T}
    (; C, d, residual) = quadratic
    each_lane(i -> residual[i] = -d.value[i], residual)
    return affine!(residual, residual, C.value, y)
end

"Whether the expanded form is both cheaper and accurate. If it is, it is also up to date."
function use_expanded!(quadratic::Quadratic, y::Vector)
    2 * length(y) <= min(size(quadratic.C.value, 1), 64) || return false
    gram(quadratic)
    return quadratic.expandable
end

"Return the value at `y`, and add the gradient to `g`."
function add_gradient!(g::Vector{T}, quadratic::Quadratic{T}, y::Vector{T}) where {T}
    (; C, linear, slope) = quadratic
    if use_expanded!(quadratic, y)
        combine!(g, g, one(T), affine!(slope, linear, quadratic.gram, y))
        return (inner(y, slope) + inner(y, linear)) / 2 + quadratic.constant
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
