"""
    f(y) = Σᵢ pᵢ g(hᵢ) + ‖C y - d‖² / 2 + ridge ‖y‖² / 2,   h = A y + z

`evaluate!` leaves `slope = g′(h)`, `w = p g′(h)` and `D = p g″(h)`. `v` is scratch space.
"""
struct TermSumEnergy{T} <: Energy{T}
    activation::Activation
    ridge::T
    A::Parameter{T}
    p::Parameter{T}
    quadratic::Union{Nothing, Quadratic{T}}
    z::Vector{T}
    dz::Vector{T}
    slope::Vector{T}
    w::Vector{T}
    D::Vector{T}
    v::Vector{T}
end

function TermSumEnergy(workspace::Workspace{T}, activation, ridge, p, quadratic) where {T}
    (; z, dz, terms, y) = workspace
    A = parameter(workspace, :A, terms, length(y))
    slope, w, D, v = zero(z), zero(z), zero(z), zero(z)
    return TermSumEnergy{T}(activation, ridge, A, p, quadratic, z, dz, slope, w, D, v)
end

"Weights of one for each term, and of zero for the padding."
function unit_weights(workspace::Workspace{T}) where {T}
    value = zeros(T, length(workspace.z), 1)
    value[1:workspace.terms] .= 1
    return Parameter(value, zero(value))
end

function refresh!(energy::TermSumEnergy)
    if energy.quadratic !== nothing
        energy.quadratic.stale = true
    end
    return nothing
end

"Return `Σᵢ pᵢ g(hᵢ)`, and set `slope`, `w` and `D`."
function sum_terms!(activation, energy::TermSumEnergy, h::Vector)
    (; slope, w, D) = energy
    p = energy.p.value
    return @raw h p slope w D sum_lanes(h) do i
        value, first, second = activate(activation, h[i])
        weight = p[i]
        slope[i], w[i], D[i] = first, weight * first, weight * second
        weight * value
    end
end

function evaluate!(g::Vector{T}, energy::TermSumEnergy{T}, y::Vector{T}) where {T}
    (; A, ridge, quadratic) = energy
    h = all(iszero, y) ? energy.z : affine!(energy.v, energy.z, A.value, y)
    f = sum_terms!(energy.activation, energy, h)
    @inbounds for j in eachindex(g)
        g[j] = ridge * y[j]
    end
    add_transposed!(g, A.value, energy.w)
    if quadratic !== nothing
        f += add_gradient!(g, quadratic, y)
    end
    return f + ridge * inner(y, y) / 2
end

"`H = C'C + ridge I`, the part of the Hessian that is the same at every point."
function fixed_hessian!(H::Matrix{T}, energy::TermSumEnergy{T}) where {T}
    quadratic = energy.quadratic
    quadratic === nothing ? fill!(H, 0) : copyto!(H, gram(quadratic))
    @inbounds for j in axes(H, 2)
        H[j, j] += energy.ridge
    end
    return H
end

function hessian!(H::Matrix{T}, energy::TermSumEnergy{T}) where {T}
    return add_gram!(fixed_hessian!(H, energy), energy.A.value, energy.D)
end

function hessian_product!(out::Vector{T}, energy::TermSumEnergy{T}, u::Vector{T}) where {T}
    (; A, D, v, quadratic) = energy
    product!(v, A.value, u)
    each_lane(i -> v[i] *= D[i], v)
    @inbounds for j in eachindex(out)
        out[j] = energy.ridge * u[j]
    end
    if quadratic !== nothing
        add_transposed!(out, quadratic.C.value, product!(quadratic.Cu, quadratic.C.value, u))
    end
    return add_transposed!(out, A.value, v)
end

function pullback!(energy::TermSumEnergy{T}, y::Vector{T}, u::Vector{T}) where {T}
    product!(energy.v, energy.A.value, u)
    return finish_pullback!(energy, y, u)
end

"The rest of `pullback!`, once `energy.v` holds `A u`."
function finish_pullback!(energy::TermSumEnergy{T}, y::Vector{T}, u::Vector{T}) where {T}
    (; dz, slope, D, v, quadratic) = energy
    dp = energy.p.gradient
    @raw dp dz slope D v for i in lanes(v)
        dp[i] -= slope[i] * v[i]
        v[i] = curved = v[i] * D[i]
        dz[i] -= curved
    end
    subtract_outers!(energy.A, energy.w, u, v, y)
    quadratic === nothing || pullback!(quadratic, y, u)
    return nothing
end
