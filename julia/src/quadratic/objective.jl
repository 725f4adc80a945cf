"The share of a sum of `n` products that is put down to rounding."
noise_share(n::Int) = 16 * sqrt(n) * eps()

"""
`y'P y / 2 + q'y`, with `P` symmetric and padded, and `size` its largest entry. If `P` is `whitened`,
it is `diag(scale)⁻²`, and otherwise `scale` is all ones. As an `Energy`, for a barrier of weight
`smoothing`, it has the further term `ridge ‖y‖² / 2`.
"""
mutable struct Objective <: Energy{Float64}
    const P::Matrix{Float64}
    const q::Vector{Float64}
    const diagonal::Vector{Float64}
    const scale::Vector{Float64}
    const product::Vector{Float64}
    const smoothing::Float64
    ridge::Float64
    size::Float64
    is_diagonal::Bool
    whitened::Bool
end

function Objective(n::Int, smoothing::Float64)
    height = padded(Float64, n)
    return Objective(
        zeros(height, n),
        (zeros(height) for _ in 1:4)...,
        smoothing,
        0,
        0,
        true,
        false,
    )
end

"Take the symmetric part of `P`, which is finite, for variables in the given `units`."
function load_matrix!(objective::Objective, P::Matrix{Float64}, units::Vector{Float64})
    (; diagonal, scale), n = objective, size(P, 1)
    largest, count = 0, 0
    @inbounds for j in 1:n
        checkpoint(length(P))
        @simd for i in 1:n
            entry = objective.P[i, j] = (P[i, j] / 2 + P[j, i] / 2) * units[i] * units[j]
            largest, count = max(largest, reinterpret(Int64, abs(entry))), count + (entry != 0)
        end
        diagonal[j] = objective.P[j, j]
        count -= diagonal[j] != 0
    end
    objective.size, objective.is_diagonal = reinterpret(Float64, largest), count == 0
    # A wider range would blur the test of which rows depend on others.
    objective.whitened = count == 0 && minimum(view(diagonal, 1:n)) > 1.0e-4 * objective.size
    foreach(j -> scale[j] = objective.whitened ? inv(sqrt(diagonal[j])) : 1.0, 1:n)
    return objective
end

"""
The metric of `P + shift I + share diag(P)`, in `room`, or `nothing` if that is not positive definite.
"""
function metric!(room::Metric, objective::Objective, shift::Float64, share::Float64 = 0.0)
    (; P, diagonal), n = objective, size(objective.P, 2)
    raised(j::Int) = diagonal[j] + shift + share * diagonal[j]
    if objective.is_diagonal
        all(j -> raised(j) > 0, 1:n) || return nothing
        foreach(j -> room.scale[j] = inv(sqrt(raised(j))), 1:n)
        return Metric(EUCLIDEAN.L, room.scale)
    end
    copyto!(room.L, P)
    foreach(j -> room.L[j, j] = raised(j), 1:n)
    return factor_cholesky!(room.L) ? Metric(room.L, EUCLIDEAN.scale) : nothing
end

"""
Whether `P` is positive semi-definite but for rounding. Its entries have the `relative` error, so each
diagonal entry may be too small by a share of itself. Then it is raised by that share.
"""
function make_convex!(objective::Objective, room::Metric, relative::Float64)
    (; P, diagonal), n = objective, size(objective.P, 2)
    objective.size == 0 && return true
    noise, share = max(noise_share(n) * objective.size, floatmin()), 0.0
    while metric!(room, objective, noise, share) === nothing
        share = max(2 * share, noise_share(n))
        share > max(1.0e-10, 8 * sqrt(n) * relative) && return false
    end
    for j in 1:n
        diagonal[j] = P[j, j] += share * diagonal[j]
    end
    return true
end

"`out = start + P y`, on padded vectors."
function add_curvature!(out::V, start::V, objective::Objective, y::V) where {V <: Vector{Float64}}
    objective.is_diagonal || return affine!(out, start, objective.P, y)
    each_lane(i -> out[i] = muladd(objective.diagonal[i], y[i], start[i]), out)
    return out
end

gradient!(out::Vector{Float64}, objective::Objective, y::Vector{Float64}) = add_curvature!(
    out,
    objective.q,
    objective,
    y,
)

# No true modulus: it makes the barrier's bound a measure of error, in place of a distance.
convexity(objective::Objective) = objective.smoothing

function hessian_product!(out::Vector{Float64}, objective::Objective, u::Vector{Float64})
    return combine!(out, product!(objective.product, objective.P, u), objective.ridge, u)
end

function evaluate!(g::Vector{Float64}, objective::Objective, y::Vector{Float64})
    f = inner(y, hessian_product!(g, objective, y)) / 2 + inner(y, objective.q)
    combine!(g, g, 1.0, objective.q)
    return f
end

function hessian!(H::Matrix{Float64}, objective::Objective)
    copyto!(H, objective.P)
    foreach(j -> H[j, j] += objective.ridge, axes(H, 2))
    return H
end

pullback!(::Objective, ::Vector{Float64}, ::Vector{Float64}) = nothing
