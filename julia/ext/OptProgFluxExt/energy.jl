"""
An energy `f = model(x, y)` for a batch, with every derivative from automatic differentiation.
Samples are independent, so the gradient of the sum of their energies holds the gradient of each.
`θ` names the arrays that are trained, and `rebuild(θ)` is the model. Several threads may call a
model at once if it is `thread_safe`, which a user's is not known to be.
"""
struct ModelEnergy{T}
    # These have no declared types, so a new type of model compiles its derivatives, and no solver.
    rebuild::Any
    θ::NamedTuple
    model::Any
    thread_safe::Bool
end

function ModelEnergy{T}(rebuild, θ::NamedTuple; thread_safe::Bool) where {T}
    return ModelEnergy{T}(rebuild, θ, rebuild(θ), thread_safe)
end

function values_and_slopes(model, X::Matrix{T}, Y::Matrix) where {T}
    values, pull = Zygote.pullback(y -> model(X, y), Y)
    return vec(values), unthunk(only(pull(ones(T, size(values)))))
end

"`∇f` of each column."
slopes(model, X, Y) = last(values_and_slopes(model, X, Y))

"`f` and `∇f` of each column."
function evaluate(energy::ModelEnergy{T}, X::Matrix{T}, Y::Matrix{T}) where {T}
    f, G = values_and_slopes(energy.model, X, Y)
    return convert(Vector{T}, f)::Vector{T}, convert(Matrix{T}, G)::Matrix{T}
end

"`∇²f u` for each column `u` of `U`."
hessian_products(model, X, Y, U) = derivatives(slopes(model, X, along.(Y, U)), Y)

"`H[:, :, i]` is `∇²f` of column `i`. One pass for each variable serves the whole batch."
function hessians(model, X::Matrix{T}, Y::Matrix{T}) where {T}
    n, samples = size(Y)
    H = Array{T}(undef, n, n, samples)
    for j in 1:n
        checkpoint()
        H[:, j, :] = hessian_products(model, X, Y, T.((1:n) .== j))
    end
    return H
end

function hessians(energy::ModelEnergy{T}, X::Matrix{T}, Y::Matrix{T}) where {T}
    return hessians(energy.model, X, Y)::Array{T, 3}
end

"The gradients of `Σ u'∇f` in `θ`, in `X` and in `Y`."
function mixed_derivatives(rebuild, θ::NamedTuple, X::Matrix, Y::Matrix, U::Matrix)
    values, pull = Zygote.pullback((θ, x, y) -> rebuild(θ)(x, y), θ, X, along.(Y, U))
    dθ, dX, dY = pull(ones(eltype(X), size(values)))
    return derivatives(dθ, θ), derivatives(dX, X), derivatives(dY, Y)
end

"""
A way to minimise a `ModelEnergy`. Each defines:

- `minimise(method, energy, X, Y, stopping)`: start from `Y`, and return `(states, outcomes)`.
- `adjoint_pass(method, energy, X, states, dY)`: return `(dθ, dX, failed)`.
- `state_height(method, n)`: the rows of `states`, of which the first `n` are the solution.
"""
abstract type Minimiser end
