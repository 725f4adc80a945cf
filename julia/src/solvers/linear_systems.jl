# Two ways to solve `H x = r` with the Hessian of an energy at its last point. `factorise!` and
# `solve_system!` both return whether they succeeded.

struct CholeskySystem{T}
    factor::Matrix{T}
end

CholeskySystem{T}(n::Int) where {T} = CholeskySystem{T}(zeros(T, padded(T, n), n))

factorise!(system::CholeskySystem, energy::Energy) = (
    hessian!(system.factor, energy);
    factor_cholesky!(system.factor)
)

function solve_system!(
    x::Vector{T},
    system::CholeskySystem{T},
    ::Energy,
    r::Vector{T},
    ::T,
) where {T}
    solve_cholesky!(copyto!(x, r), system.factor)
    return true
end

"Conjugate gradients (Hestenes and Stiefel, 1952), which need only products with `H`."
struct ConjugateGradients{T}
    residual::Vector{T}
    direction::Vector{T}
    product::Vector{T}
end

ConjugateGradients{T}(n::Int) where {T} = ConjugateGradients{T}(
    zeros(T, n),
    zeros(T, n),
    zeros(T, n),
)

factorise!(::ConjugateGradients, ::Energy) = true

function solve_system!(
    x::Vector{T},
    system::ConjugateGradients{T},
    energy::Energy,
    r::Vector{T},
    accuracy::T,
) where {T}
    (; residual, direction, product) = system
    fill!(x, 0)
    # Solving for r / scale keeps the squares of a tiny or huge right-hand side in range.
    scale = maximum(abs, r)
    scale == 0 && return true
    direction .= residual .= r ./ scale
    square = inner(residual, residual)
    goal = accuracy^2 * square
    for _ in 1:(100 + 4 * length(x))
        curvature = inner(direction, hessian_product!(product, energy, direction))
        0 < curvature < Inf || return false
        step = square / curvature
        combine!(x, x, step * scale, direction)
        combine!(residual, residual, -step, product)
        square, before = inner(residual, residual), square
        square <= goal && return true
        combine!(direction, residual, square / before, direction)
    end
    return false
end

const LinearSystem{T} = Union{CholeskySystem{T}, ConjugateGradients{T}}

# Forming and factoring H costs about as much as n / 4 products with it, and a solve by conjugate
# gradients takes a few dozen.
const MOST_CHOLESKY_VARIABLES = 96

function linear_system(::Type{T}, name::String, n::Int) where {T}
    name in ("auto", "cholesky", "cg") || throw(ArgumentError("unknown linear solver $name"))
    direct = name == "auto" ? n <= MOST_CHOLESKY_VARIABLES : name == "cholesky"
    return direct ? CholeskySystem{T}(n) : ConjugateGradients{T}(n)
end
