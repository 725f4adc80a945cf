# The thesis's energies as Flux models. Each takes the offsets `z = B x + b` and the variables `y`,
# with a sample in each column. So `B x` is computed once, and not at every step of a solver.

"Equation 4.19."
q(h) = h < 0 ? exp(h) : h^2 / 2 + h + 1

"`log(1 + exp(h))`. Neither branch overflows, and either has the true derivatives at zero."
logistic(h) = h < 0 ? log1p(exp(h)) : h + log1p(exp(-h))

const ACTIVATIONS = Dict("q" => q, "exp" => exp, "logistic" => logistic)

"`‖v‖² / 2` of each column."
half_square(V) = sum(abs2, V; dims = 1) ./ 2

"""
Equation 4.20: `Σᵢ pᵢ g(Aᵢ y + zᵢ) + ‖C y - d‖² / 2 + ‖y‖² / 2`. With `p = 1`, `C = 0` and `d = 0`,
it is 4.18.
"""
struct TermSumModel{G, T}
    g::G
    A::Matrix{T}
    p::Vector{T}
    C::Matrix{T}
    d::Vector{T}
end

(f::TermSumModel)(z, y) = f.p' * f.g.(f.A * y .+ z) + quadratic(f, y)
quadratic(f::TermSumModel, y) = half_square(f.C * y .- f.d) + half_square(y)

second_derivative(g, h) = ForwardDiff.derivative(v -> ForwardDiff.derivative(g, v), h)

"""
`∇²f = A' D A + ∇²quadratic` by the chain rule, where `D` is the diagonal of `pᵢ g″(hᵢ)`. That takes
one pass over the terms, where the method for any model takes one for each variable.
"""
function hessians(f::TermSumModel, Z::Matrix{T}, Y::Matrix{T}) where {T}
    n, samples = size(Y)
    D = f.p .* second_derivative.(f.g, f.A * Y .+ Z)
    constant = hessian_products((_, y) -> quadratic(f, y), Z, zeros(T, n, n), Matrix{T}(I, n, n))
    H = Array{T}(undef, n, n, samples)
    for j in 1:n
        checkpoint(length(f.A))
        H[:, j, :] = (f.A .* view(f.A, :, j))' * D .+ view(constant, :, j)
    end
    return H
end

"Equation 4.11: `log(Σᵢ exp(λ (Aᵢ y + zᵢ))) / λ + ‖y‖² / 2`."
struct LogSumExpModel{T}
    λ::T
    A::Matrix{T}
end

(f::LogSumExpModel)(z, y) = Flux.logsumexp(f.λ .* (f.A * y .+ z); dims = 1) ./ f.λ + half_square(y)

"Equation 5.2: `w' σ(A y + z) + ridge ‖y‖² / 2`."
struct SigmoidModel{T}
    A::Matrix{T}
    w::Vector{T}
    ridge::T
end

(f::SigmoidModel)(z, y) = f.w' * Flux.sigmoid.(f.A * y .+ z) + f.ridge .* half_square(y)

Flux.@layer TermSumModel
Flux.@layer LogSumExpModel
Flux.@layer SigmoidModel

"""
    model_builder(program, A) -> (θ -> model)

The function that makes the program's energy from its parameters other than `B` and `b`.
"""
function model_builder(program::TermSum, A::Matrix{T}) where {T}
    g = ACTIVATIONS[program.activation]
    # The entries that the program fixes at zero get no gradient (equations 4.45 and 4.46).
    free = OptProg.mask!(program, :A, one.(A))
    program.quadratic_rows > 0 && return θ -> TermSumModel(g, free .* θ.A, θ.p, θ.C, θ.d)
    p, C, d = ones(T, size(A, 1)), zeros(T, 1, size(A, 2)), zeros(T, 1)
    return θ -> TermSumModel(g, free .* θ.A, p, C, d)
end

function model_builder(program::LogSumExp, ::Matrix{T}) where {T}
    λ = T(program.sharpness)
    return θ -> LogSumExpModel(λ, θ.A)
end

function model_builder(::UnrolledDescent, ::Matrix{T}) where {T}
    ridge = T(OptProg.DESCENT_RIDGE)
    return θ -> SigmoidModel(θ.A, θ.w, ridge)
end

function model_builder(program::Program, ::Matrix)
    throw(ArgumentError(
        "a $(nameof(typeof(program))) has no Flux model: use it without WithFlux, as a ProgramLayer",
    ))
end
