# Adam (Kingma and Ba, 2015), with the thesis's constants and ε = 10⁻⁸:
#
#     m ← β₁ m + (1 - β₁) g,   v ← β₂ v + (1 - β₂) g²,   θ ← shrink θ - rate m / (√v + ε)

const β₁, β₂ = 0.9, 0.999

"The constants of one step, with both bias corrections folded into `rate` and `ε`."
struct AdamStep{T}
    rate::T
    ε::T
    shrink::T
end

"`decay` is decoupled weight decay (Loshchilov and Hutter, 2019)."
function AdamStep{T}(rate::Real, step::Int; decay::Real = 0) where {T}
    correction = sqrt(1 - β₂^step)
    shrink = max(1 - rate * decay, 0)
    return AdamStep{T}(rate * correction / (1 - β₁^step), 1.0e-8 * correction, shrink)
end

"The amount to subtract from a parameter with gradient `g`, and the new moments `m` and `v`."
@inline function adam(step::AdamStep{T}, g, m, v) where {T}
    # A sum of finite gradients can still overflow, and so can its square.
    limit = sqrt(floatmax(T)) / 2
    g = bounded(g, limit)
    m = muladd(g - m, T(1 - β₁), m)
    v = muladd(g * g - v, T(1 - β₂), v)
    return m * step.rate / (sqrt(v) + step.ε), m, v
end

@inline bounded(g::Vec, limit::Real) = min(limit, max(-limit, g))
@inline bounded(g::Real, limit::Real) = clamp(g, -limit, limit)

"""
    adam!(θ, g, m, v, rate, step)

Step number `step` of Adam on the array `θ`, with gradient `g` and moments `m` and `v`.
"""
function adam!(θ::Array{T}, g::Array{T}, m::Array{T}, v::Array{T}, rate::Real, step::Int) where {T}
    constants = AdamStep{T}(rate, step)
    length(θ) == length(g) == length(m) == length(v) ||
        throw(DimensionMismatch("Adam's arrays differ in size"))
    @inbounds for i in eachindex(θ)
        change, m[i], v[i] = adam(constants, g[i], m[i], v[i])
        θ[i] -= change
    end
    return θ
end

"Adam on padded arrays. The weights shrink by `shrink` first."
function adam_step!(θ::M, g::M, m::M, v::M, step::AdamStep{T}, shrink::T) where {T, M <: Matrix{T}}
    for i in lanes(θ)
        change, m[i], v[i] = adam(step, g[i], m[i], v[i])
        θ[i] = θ[i] * shrink - change
    end
    return nothing
end

"Adam on the entries `[i, k]`, with the gradient `g` and `scale` times the rate."
@inline function adam_entries!(θ, m, v, i, k::Int, g, step::AdamStep{T}, scale::T) where {T}
    scaled = AdamStep{T}(step.rate * scale, step.ε, step.shrink)
    change, m[i, k], v[i, k] = adam(scaled, g, m[i, k], v[i, k])
    θ[i, k] = θ[i, k] * step.shrink - change
    return nothing
end

"Adam on the logarithm of `θ`, which keeps it positive."
function positive_adam_step!(θ::M, g::M, m::M, v::M, step::AdamStep{T}) where {T, M <: Matrix{T}}
    for i in lanes(θ)
        change, m[i], v[i] = adam(step, g[i] * θ[i], m[i], v[i])
        θ[i] *= bounded_exp(bounded(-change, 1))
    end
    return nothing
end
