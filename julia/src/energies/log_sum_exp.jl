"""
    f(y) = log Σᵢ exp(λ hᵢ) / λ + ‖y‖² / 2,   h = A y + z

`evaluate!` sets `w = softmax(λ h)` and `mean = A'w`, and `∇²f = λ (A' diag(w) A - A'w w'A) + I`.
"""
struct LogSumExpEnergy{T} <: Energy{T}
    λ::T
    terms::Int
    A::Parameter{T}
    z::Vector{T}
    dz::Vector{T}
    w::Vector{T}
    v::Vector{T}
    mean::Vector{T}
end

function LogSumExpEnergy(workspace::Workspace{T}, λ::Real) where {T}
    (; z, dz, terms, y) = workspace
    A = parameter(workspace, :A, terms, length(y))
    return LogSumExpEnergy{T}(λ, terms, A, z, dz, zero(z), zero(z), zero(y))
end

function evaluate!(g::Vector{T}, energy::LogSumExpEnergy{T}, y::Vector{T}) where {T}
    (; λ, terms, A, w, mean) = energy
    h = affine!(energy.v, energy.z, A.value, y)
    h[(terms + 1):end] .= -Inf
    largest = mapfoldl(i -> h[i], max, lanes(h))
    top = maximum(lane -> lane.value, largest.data)
    total = sum_lanes(i -> w[i] = bounded_exp((h[i] - top) * λ), w)
    w[(terms + 1):end] .= 0
    each_lane(i -> w[i] *= inv(total), w)
    combine!(g, y, one(T), add_transposed!(fill!(mean, 0), A.value, w))
    return top + log(total) / λ + inner(y, y) / 2
end

function hessian!(H::Matrix{T}, energy::LogSumExpEnergy{T}) where {T}
    (; λ, mean) = energy
    add_gram!(fill!(H, 0), energy.A.value, energy.w)
    @inbounds for j in eachindex(mean), i in j:length(mean)
        H[i, j] = λ * (H[i, j] - mean[i] * mean[j]) + (i == j)
    end
    return H
end

"`v = λ (diag(w) - w w') A u`"
function curvature!(energy::LogSumExpEnergy{T}, u::Vector{T}) where {T}
    (; λ, w, v) = energy
    centre = inner(energy.mean, u)
    product!(v, energy.A.value, u)
    each_lane(i -> v[i] = λ * w[i] * (v[i] - centre), v)
    return v
end

function hessian_product!(out::Vector{T}, energy::LogSumExpEnergy{T}, u::Vector{T}) where {T}
    return add_transposed!(copyto!(out, u), energy.A.value, curvature!(energy, u))
end

function pullback!(energy::LogSumExpEnergy{T}, y::Vector{T}, u::Vector{T}) where {T}
    v, dz = curvature!(energy, u), energy.dz
    each_lane(i -> dz[i] -= v[i], dz)
    subtract_outers!(energy.A, energy.w, u, v, y)
    return nothing
end
