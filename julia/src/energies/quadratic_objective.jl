"""
`y'P y / 2 + q'y`, with `P` symmetric and padded, and `size` its largest entry. `whitened` says that
`P` is `diag(scale)⁻²`, and otherwise `scale` is all ones. As an `Energy`, for a barrier of weight
`smoothing`, it has the further term `ridge ‖y‖² / 2`.
"""
Base.@kwdef mutable struct QuadraticObjective <: Energy{Float64}
    const P::Matrix{Float64}
    const q::Vector{Float64} = zeros(Base.size(P, 1))
    const diagonal::Vector{Float64} = zero(q)
    const scale::Vector{Float64} = zero(q)
    const product::Vector{Float64} = zero(q)
    const smoothing::Float64
    ridge::Float64 = 0
    size::Float64 = 0
    is_diagonal::Bool = true
    whitened::Bool = false
end

"Take the symmetric part of `P`, which is finite, for variables in the given `units`."
function load_matrix!(objective::QuadraticObjective, P::Matrix{Float64}, units::Vector{Float64})
    (; diagonal, scale) = objective
    n = size(P, 1)
    largest_bits = off_diagonal = 0
    @inbounds for j in 1:n
        checkpoint(length(P))
        # Positive numbers are ordered as their bits are, and a maximum of integers vectorises.
        @simd for i in 1:n
            entry = objective.P[i, j] = (P[i, j] / 2 + P[j, i] / 2) * units[i] * units[j]
            largest_bits = max(largest_bits, reinterpret(Int64, abs(entry)))
            off_diagonal += entry != 0
        end
        diagonal[j] = objective.P[j, j]
        off_diagonal -= diagonal[j] != 0
    end
    objective.size = reinterpret(Float64, largest_bits)
    objective.is_diagonal = off_diagonal == 0
    least = minimum(view(diagonal, 1:n))
    objective.whitened = objective.is_diagonal && least > LEAST_WHITENED * objective.size
    foreach(j -> scale[j] = objective.whitened ? inv(sqrt(diagonal[j])) : 1.0, 1:n)
    return objective
end

"The metric of `P + shift I + share diag(P)`, in `scratch`, or `nothing` if that is not definite."
function metric!(scratch::Metric, objective::QuadraticObjective, shift::Real, share::Real = 0.0)
    (; P, diagonal) = objective
    raised(j::Int) = diagonal[j] + shift + share * diagonal[j]
    if objective.is_diagonal
        all(j -> raised(j) > 0, axes(P, 2)) || return nothing
        return diagonal_metric(map!(j -> inv(sqrt(raised(j))), scratch.scale, axes(P, 2)))
    end
    L = copyto!(scratch.L, P)
    foreach(j -> L[j, j] = raised(j), axes(P, 2))
    return factor_cholesky!(L) ? factored_metric(L) : nothing
end

"""
The entries of a matrix of size `n` have the `relative` error, so each diagonal entry may be too
small by a share of itself. This is about the least share that makes it `is_definite`, or `nothing`.
"""
function least_raise(is_definite::F, n::Int, relative::Float64) where {F}
    share = 0.0
    while !is_definite(share)
        share = max(2 * share, noise_share(n))
        share > max(1.0e-10, 8 * sqrt(n) * relative) && return nothing
    end
    return share
end

"Whether `P` is positive semi-definite but for rounding. Its diagonal gets the `least_raise`."
function make_convex!(objective::QuadraticObjective, scratch::Metric, relative::Float64)
    (; P, diagonal) = objective
    objective.size == 0 && return true
    n = size(P, 2)
    noise = max(noise_share(n) * objective.size, floatmin())
    share = least_raise(trial -> metric!(scratch, objective, noise, trial) !== nothing, n, relative)
    share === nothing && return false
    for j in 1:n
        diagonal[j] = P[j, j] += share * diagonal[j]
    end
    return true
end

"`out = start + P y`, on padded vectors."
function add_curvature!(out::V, start::V, objective::QuadraticObjective, y::V) where {V <: Vector}
    objective.is_diagonal || return affine!(out, start, objective.P, y)
    each_lane(i -> out[i] = muladd(objective.diagonal[i], y[i], start[i]), out)
    return out
end

"Entry `j` of `|P| |y|`."
function curvature_terms(objective::QuadraticObjective, j::Int, y::Vector{Float64})
    objective.is_diagonal && return abs(objective.diagonal[j] * y[j])
    return sum(i -> abs(objective.P[i, j] * y[i]), axes(objective.P, 2))
end

# This is no true modulus. It makes the barrier's error bound a measure of error, and not a
# distance.
convexity(objective::QuadraticObjective) = objective.smoothing

function hessian_product!(out::Vector{Float64}, objective::QuadraticObjective, u::Vector{Float64})
    return combine!(out, product!(objective.product, objective.P, u), objective.ridge, u)
end

function evaluate!(g::Vector{Float64}, objective::QuadraticObjective, y::Vector{Float64})
    f = inner(y, hessian_product!(g, objective, y)) / 2 + inner(y, objective.q)
    combine!(g, g, 1.0, objective.q)
    return f
end

function hessian!(H::Matrix{Float64}, objective::QuadraticObjective)
    copyto!(H, objective.P)
    foreach(j -> H[j, j] += objective.ridge, axes(H, 2))
    return H
end

pullback!(::QuadraticObjective, ::Vector{Float64}, ::Vector{Float64}) = nothing
