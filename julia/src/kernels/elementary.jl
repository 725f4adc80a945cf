# Elementary functions of a `Vec`, accurate to a few units in the last place.

"Horner's rule in `x²` over pairs of coefficients, which halves the chain of dependent steps."
@generated function polynomial(x::V, coefficients::NTuple{K}) where {V <: Vec, K}
    c(k) = :(V(coefficients[$k]))
    pairs = [k < K ? :(muladd(x, $(c(k + 1)), $(c(k)))) : c(k) for k in 1:2:K]
    return inlined(foldr((pair, rest) -> :(muladd($rest, x * x, $pair)), pairs))
end

"The Taylor coefficients of `exp(x)`."
@generated function exp_series(::Type{T}) where {T}
    return Tuple(T(1 / factorial(k)) for k in 0:(T === Float32 ? 6 : 12))
end

"The Taylor coefficients of `2 atanh(s) / s`, in powers of `s²`."
@generated function atanh_series(::Type{T}) where {T}
    return Tuple(T(2 / k) for k in 1:2:(T === Float32 ? 13 : 33))
end

exp_limit(::Type{Float32}) = 87.0f0
exp_limit(::Type{Float64}) = 708.0

"""
    bounded_exp(x)

`exp(x) = 2ᵏ exp(r)` with `|r| ≤ ln(2) / 2`, for `x ≤ exp_limit(T)`. For very negative `x` it
stays just above `floatmin(T)`.
"""
@inline function bounded_exp(x::Vec{N, T}) where {N, T}
    V = Vec{N, T}
    x = max(x, -exp_limit(T))
    # Adding this rounds to an integer, and leaves the biased exponent in the low bits.
    rounder = T(3) * T(Int64(1) << (Base.significand_bits(T) - 1)) + T(Base.exponent_bias(T))
    shifted = muladd(x, V(1.4426950408889634), V(rounder))
    k = shifted - rounder
    # r = x - k ln(2), with ln(2) in two parts so that the larger product is exact.
    r = muladd(k, V(0.00021219444005469057), muladd(k, V(-0.693359375), x))
    return polynomial(r, exp_series(T)) * low_bits_as_exponent(shifted)
end

@inline function Base.exp(x::Vec{N, T}) where {N, T}
    return if_less(Vec{N, T}(exp_limit(T)), x, Vec{N, T}(Inf), bounded_exp(x))
end

"`log(1 + x) = 2 atanh(x / (2 + x))` for `0 ≤ x ≤ 1`."
@inline function unit_log1p(x::Vec{N, T}) where {N, T}
    s = x / (x + 2)
    return s * polynomial(s * s, atanh_series(T))
end
