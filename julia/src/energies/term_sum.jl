"`‖C y - d‖² / 2`, with `gram = C'C` formed when a Hessian first needs it."
mutable struct Quadratic{T}
    const C::Parameter{T}
    const d::Parameter{T}
    const residual::Vector{T}
    const Cu::Vector{T}
    gram::Matrix{T}
    stale::Bool
end

function Quadratic(C::Parameter{T}, d::Parameter{T}) where {T}
    residual = zeros(T, length(d.value))
    return Quadratic{T}(C, d, residual, copy(residual), zeros(T, 0, 0), true)
end

"A term sum with `ridge ‖y‖² / 2`. At the last point, `slope = g′(h)`, `w = p g′(h)` and `D = p g″(h)`."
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
    return TermSumEnergy{T}(
        activation,
        ridge,
        A,
        p,
        quadratic,
        z,
        dz,
        zero(z),
        zero(z),
        zero(z),
        zero(z),
    )
end

"Weights of one for each term, and of zero for the padding."
function unit_weights(workspace::Workspace{T}) where {T}
    value = zeros(T, length(workspace.z), 1)
    value[1:workspace.terms] .= 1
    return Parameter(value, zero(value))
end

function refresh!(energy::TermSumEnergy)
    energy.quadratic === nothing || (energy.quadratic.stale = true)
    return nothing
end

function sum_terms!(activation, energy::TermSumEnergy, h::Vector)
    (; slope, w, D) = energy
    p = energy.p.value
    return sum_lanes(h) do i
        value, first, second = activate(activation, h[i])
        slope[i], w[i], D[i] = first, p[i] * first, p[i] * second
        p[i] * value
    end
end

function evaluate!(g::Vector{T}, energy::TermSumEnergy{T}, y::Vector{T}) where {T}
    (; A, ridge, quadratic) = energy
    f = sum_terms!(energy.activation, energy, affine!(energy.v, energy.z, A.value, y))
    @inbounds for j in eachindex(g)
        g[j] = ridge * y[j]
    end
    add_transposed!(g, A.value, energy.w)
    if quadratic !== nothing
        (; C, d, residual) = quadratic
        each_lane(i -> residual[i] = -d.value[i], residual)
        add_transposed!(g, C.value, affine!(residual, residual, C.value, y))
        f += sum_lanes(i -> residual[i] * residual[i], residual) / 2
    end
    return f + ridge * inner(y, y) / 2
end

function gram(quadratic::Quadratic{T}, H::Matrix{T}) where {T}
    if quadratic.stale
        size(quadratic.gram) == size(H) || (quadratic.gram = similar(H))
        add_gram!(fill!(quadratic.gram, 0), quadratic.C.value, fill!(quadratic.Cu, 1))
        quadratic.stale = false
    end
    return quadratic.gram
end

function hessian!(H::Matrix{T}, energy::TermSumEnergy{T}) where {T}
    quadratic = energy.quadratic
    quadratic === nothing ? fill!(H, 0) : copyto!(H, gram(quadratic, H))
    @inbounds for j in axes(H, 2)
        H[j, j] += energy.ridge
    end
    return add_gram!(H, energy.A.value, energy.D)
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
    (; A, dz, slope, D, v, quadratic) = energy
    dp = energy.p.gradient
    product!(v, A.value, u)
    for i in lanes(v)
        dp[i] -= slope[i] * v[i]
        v[i] *= D[i]
        dz[i] -= v[i]
    end
    subtract_outers!(A.gradient, energy.w, u, v, y)
    if quadratic !== nothing
        (; C, d, residual, Cu) = quadratic
        subtract_outers!(C.gradient, residual, u, product!(Cu, C.value, u), y)
        each_lane(i -> d.gradient[i] += Cu[i], Cu)
    end
    return nothing
end
