# Two ways to solve `H x = r` with the Hessian of an energy at its last point. `factorise!` and
# `solve_system!` both return whether they succeeded.

struct CholeskySystem{T}
    factor::Matrix{T}
end

CholeskySystem{T}(n::Int) where {T} = CholeskySystem{T}(zeros(T, padded(T, n), n))

function factorise!(system::CholeskySystem, energy::Energy)
    hessian!(system.factor, energy)
    return factor_cholesky!(system.factor)
end

function solve_system!(x::Vector, system::CholeskySystem, ::Energy, r::Vector, accuracy::Real)
    solve_cholesky!(copyto!(x, r), system.factor)
    return true
end

"""
Conjugate gradients (Hestenes and Stiefel, 1952), which need only products with `H`. Solving for
`r / scale` keeps the squares of a tiny or huge right-hand side in range. `square` is `r'r` for
the residual `r`, and `weighted` is `r'M⁻¹r` for the preconditioner `M`.
"""
mutable struct ConjugateGradients{T}
    const M::Deflation{T}
    const residual::Vector{T}
    const direction::Vector{T}
    const product::Vector{T}
    scale::T
    square::T
    weighted::T
    goal::T
end

function ConjugateGradients{T}(n::Int, M::Deflation{T} = Deflation{T}()) where {T}
    return ConjugateGradients{T}(M, zeros(T, n), zeros(T, n), zeros(T, n), 0, 0, 0, 0)
end

factorise!(::ConjugateGradients, ::Energy) = true

function Base.resize!(system::ConjugateGradients, n::Int)
    foreach(vector -> resize!(vector, n), (system.residual, system.direction, system.product))
    return system
end

"`operator` is anything with a `hessian_product!`."
function solve_system!(x::Vector, system::ConjugateGradients, operator, r::Vector, accuracy::Real)
    restart!(x, system, r, accuracy)
    for _ in 1:most_steps(system)
        is_solved(system) && break
        hessian_product!(system.product, operator, system.direction)
        advance!(x, system) || break
    end
    return is_solved(system)
end

most_steps(system::ConjugateGradients) = 100 + 4 * length(system.residual)
is_solved(system::ConjugateGradients) = system.square <= system.goal

function restart!(x::Vector{T}, system::ConjugateGradients{T}, r::Vector{T}, accuracy::T) where {T}
    (; residual, direction) = system
    fill!(x, 0)
    system.scale = scale = maximum(abs, r)
    residual .= r ./ (scale == 0 ? one(T) : scale)
    copyto!(direction, measure_residual!(system))
    system.goal = accuracy^2 * system.square
    return nothing
end

"One step, once `product = H direction`. Returns whether `H` has a usable curvature along that."
function advance!(x::Vector{T}, system::ConjugateGradients{T}) where {T}
    (; residual, direction, product, weighted) = system
    curvature = inner(direction, product)
    0 < curvature < Inf || return false
    step = weighted / curvature
    combine!(x, x, step * system.scale, direction)
    combine!(residual, residual, -step, product)
    steepest = measure_residual!(system)
    combine!(direction, steepest, system.weighted / weighted, direction)
    return true
end

"Set `square` and `weighted`, and return `M⁻¹r`."
function measure_residual!(system::ConjugateGradients)
    (; M, residual, product) = system
    steepest = precondition!(product, M, residual)
    system.square = inner(residual, residual)
    system.weighted = steepest === residual ? system.square : inner(residual, steepest)
    return steepest
end

const HessianSystem{T} = Union{CholeskySystem{T}, ConjugateGradients{T}}

# Forming and factoring H costs about as much as n / 4 products with it. A solve by conjugate
# gradients takes about ten on a smooth energy alone, and a few dozen with a barrier or steep terms.
const MOST_CHOLESKY_VARIABLES = (smooth = 40, steep = 96)

"Whether the linear solver `name` factors the Hessian of `n` variables."
function uses_cholesky(name::String, n::Int, most::Int)
    name in ("auto", "cholesky", "cg") || throw(ArgumentError("unknown linear solver $name"))
    return name == "auto" ? n <= most : name == "cholesky"
end

function hessian_system(::Type{T}, name::String, n, most = MOST_CHOLESKY_VARIABLES.steep) where {T}
    return uses_cholesky(name, n, most) ? CholeskySystem{T}(n) : ConjugateGradients{T}(n)
end
