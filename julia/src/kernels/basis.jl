"""
An updatable factorization `A = Q R` of `count` padded columns. Gram-Schmidt appends a column, and
Givens rotations delete one, whose memory is then reused. `R[k]` is column `k`, of length `k`.
"""
mutable struct Basis
    const Q::Vector{Vector{Float64}}
    const R::Vector{Vector{Float64}}
    const lengths::Vector{Float64} # of the columns of A
    const along::Vector{Float64}   # Q'a, for the last `a` given to `remainder!`
    const scratch::Vector{Float64}
    count::Int
end

Basis() = Basis([], [], [], [], [], 0)

function Base.empty!(basis::Basis)
    basis.count = 0
    empty!(basis.lengths)
    return basis
end

padded_inner(a::Vector{Float64}, b::Vector{Float64}) = sum_lanes(i -> a[i] * b[i], a)

"`‖a‖`, from `square = a'a` unless that has overflowed or may have underflowed."
function safe_length(square::Float64, a::AbstractVector{Float64})
    return 1.0e-280 < square < Inf ? sqrt(square) : norm(a)
end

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

"Set `basis.along = Q'a` and `a -= Q Q'a`, and return the new `‖a‖`."
function remainder!(a::Vector{Float64}, basis::Basis)
    (; Q, count) = basis
    checkpoint(count * length(a))
    along = fill!(resize!(basis.along, count), 0)
    projection = resize!(basis.scratch, count)
    residual_norm = padded_length(a)
    count == 0 && return residual_norm
    # Reorthogonalise after any cancellation. Otherwise each new column magnifies the errors of
    # those before it, and a few hundred updates leave no orthogonality.
    for _ in 1:3
        @inbounds for k in 1:count
            projection[k] = padded_inner(Q[k], a)
            along[k] += projection[k]
        end
        before = residual_norm
        residual_norm = padded_length(add_columns!(a, basis, projection, -1.0))
        residual_norm >= 0.9 * before && break
    end
    return residual_norm
end

"Append the column that `remainder!` has just reduced to `a`, whose norm is `residual_norm`."
function Base.push!(basis::Basis, a::Vector{Float64}, residual_norm::Float64)
    (; Q, R, along) = basis
    k = basis.count += 1
    if k > length(Q)
        push!(Q, Float64[])
        push!(R, Float64[])
    end
    q = resize!(Q[k], length(a))
    each_lane(i -> q[i] = a[i] * inv(residual_norm), q)
    push!(basis.lengths, magnitude(push!(copy!(R[k], along), residual_norm)))
    return basis
end

function Base.deleteat!(basis::Basis, first::Int)
    (; Q, R, count) = basis
    checkpoint(count * length(Q[1]))
    for k in first:(count - 1)
        R[k], R[k + 1] = R[k + 1], R[k]
        radius = hypot(R[k][k], R[k][k + 1])
        c, s = R[k][k] / radius, pop!(R[k]) / radius
        R[k][k] = radius
        @inbounds for column in view(R, (k + 2):count)
            upper, lower = column[k], column[k + 1]
            column[k], column[k + 1] = c * upper + s * lower, c * lower - s * upper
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
Whether the column last given to `remainder!` is, up to rounding error, a linear combination of the
columns of `A`. The coefficients of that combination are written to `weights`.
"""
function is_dependent!(weights::Vector{Float64}, basis::Basis, residual_norm::Float64)
    solve_upper!(copy!(weights, basis.along), basis)
    scale = 0.0
    @inbounds @simd for k in eachindex(weights)
        scale += abs(weights[k]) * basis.lengths[k]
    end
    return !(residual_norm > 16 * eps() * scale)
end
