"""
`A = Q R` for `count` columns that come and go, by Gram-Schmidt and Givens rotations. The columns
are padded, and their memory is kept when they go. `R[k]` has `k` entries.
"""
mutable struct Basis
    const Q::Vector{Vector{Float64}}
    const R::Vector{Vector{Float64}}
    const lengths::Vector{Float64} # of the columns of A
    const along::Vector{Float64}
    const scratch::Vector{Float64}
    count::Int
end

Basis() = Basis([], [], [], [], [], 0)

Base.empty!(basis::Basis) = (basis.count = 0; empty!(basis.lengths); basis)

padded_inner(a::Vector{Float64}, b::Vector{Float64}) = sum_lanes(i -> a[i] * b[i], a)

"The length of `a`, from its `square` unless that has left the range of floats."
safe_length(square::Float64, a::AbstractVector{Float64}) = 1.0e-280 < square < Inf ?
    sqrt(square) :
    norm(a)

padded_length(a::Vector{Float64}) = safe_length(padded_inner(a, a), a)

"`a += factor Q w`"
function add_columns!(a::Vector{Float64}, basis::Basis, w::Vector{Float64}, factor::Float64 = 1.0)
    each_lane(a) do i
        total = a[i]
        @inbounds for k in 1:basis.count
            total = muladd(basis.Q[k][i], factor * w[k], total)
        end
        a[i] = total
    end
    return a
end

"Move `Q'a` from `a` to `basis.along`, and return the length of what is left."
function remainder!(a::Vector{Float64}, basis::Basis)
    (; Q, count) = basis
    checkpoint(count * length(a))
    along, parts = fill!(resize!(basis.along, count), 0), resize!(basis.scratch, count)
    left = padded_length(a)
    # After any cancellation, what is left must go through again. Otherwise each new column magnifies
    # the errors of those before it, and a few hundred exchanges leave no orthogonality.
    for _ in 1:(3 * (count > 0))
        @inbounds for k in 1:count
            along[k] += parts[k] = padded_inner(Q[k], a)
        end
        left, before = padded_length(add_columns!(a, basis, parts, -1.0)), left
        left >= 0.9 * before && break
    end
    return left
end

"Add the column of which `remainder!` has just left `a`, of length `left`."
function Base.push!(basis::Basis, a::Vector{Float64}, left::Float64)
    (; Q, R, along) = basis
    k = basis.count += 1
    k > length(Q) && (push!(Q, Float64[]); push!(R, Float64[]))
    q = resize!(Q[k], length(a))
    each_lane(i -> q[i] = a[i] * inv(left), q)
    push!(basis.lengths, magnitude(push!(copy!(R[k], along), left)))
    return basis
end

function Base.deleteat!(basis::Basis, first::Int)
    (; Q, R, count) = basis
    checkpoint(count * length(Q[1]))
    for k in first:(count - 1)
        R[k], R[k + 1] = R[k + 1], R[k]
        size = hypot(R[k][k], R[k][k + 1])
        c, s = R[k][k] / size, pop!(R[k]) / size
        R[k][k] = size
        @inbounds for column in view(R, (k + 2):count)
            column[k], column[k + 1] = c * column[k] + s * column[k + 1],
                c * column[k + 1] - s * column[k]
        end
        p, q = Q[k], Q[k + 1]
        each_lane(i -> (p[i], q[i]) = (c * p[i] + s * q[i], c * q[i] - s * p[i]), p)
    end
    basis.count -= 1
    deleteat!(basis.lengths, first)
    return basis
end

"`w = R⁻¹ w`"
function solve_upper!(w::Vector{Float64}, basis::Basis)
    @inbounds for k in basis.count:-1:1
        column = basis.R[k]
        factor = w[k] /= column[k]
        @simd ivdep for j in 1:(k - 1)
            w[j] = muladd(-factor, column[j], w[j])
        end
    end
    return w
end

"`w = R'⁻¹ w`"
function solve_lower!(w::Vector{Float64}, basis::Basis)
    @inbounds for k in 1:basis.count
        column, total = basis.R[k], w[k]
        @simd for j in 1:(k - 1)
            total -= column[j] * w[j]
        end
        w[k] = total / column[k]
    end
    return w
end

"""
Whether the last column, of which `left` is left, is a sum of the others but for rounding. `weights`
takes that sum's weights.
"""
function is_dependent!(weights::Vector{Float64}, basis::Basis, left::Float64)
    solve_upper!(copy!(weights, basis.along), basis)
    size = 0.0
    @inbounds @simd for k in eachindex(weights)
        size += abs(weights[k]) * basis.lengths[k]
    end
    return !(left > 16 * eps() * size)
end
